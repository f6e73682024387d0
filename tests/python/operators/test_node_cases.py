"""The onnx package's backend suites: every case passes, or is listed with the reason it fails."""

from pathlib import Path

import onnx
import pytest
from conformance import collect, judge
from graphs import load

import headrace

CASES = collect()
LINES = (Path(__file__).parent / "failing_cases.txt").read_text().splitlines()
ONNX_VERSION = tuple(map(int, onnx.__version__.split(".")[:2]))
FAILING = {line for line in LINES if line and not line.startswith("#")} & CASES.keys()
if ONNX_VERSION < (1, 24):
    # Until then this one expected what ONNX Runtime and headrace compute.
    FAILING -= {"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"}
    # onnx 1.24 corrected these, at the same opsets, to what the two compute.
    FAILING |= {
        "maxunpool_export_with_output_shape",
        "resize_downsample_scales_cubic_align_corners",
        "resize_downsample_scales_linear_align_corners",
    }


def run(name, provider):
    judge(name, CASES[name], load(CASES[name].model, provider))


@pytest.mark.parametrize("name", sorted(CASES.keys() - FAILING))
def test_case_passes(name, provider):
    run(name, provider)


@pytest.mark.parametrize("name", sorted(FAILING))
def test_listed_case_still_fails(name):
    with pytest.raises((headrace.errors.NotImplemented, AssertionError)):
        run(name, "CPUExecutionProvider")


def test_at_least_98_percent_pass():
    assert len(FAILING) <= 0.02 * len(CASES)
