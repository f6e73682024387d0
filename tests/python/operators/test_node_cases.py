"""The onnx package's backend suites: every case passes, or is listed with the reason it fails."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from conformance import ROUNDING, collect, judge
from graphs import load

import headrace

CASES = collect()
LINES = (Path(__file__).parent / "failing_cases.txt").read_text().splitlines()
ONNX_VERSION = tuple(map(int, onnx.__version__.split(".")[:2]))
FAILING = {line for line in LINES if line and not line.startswith("#")} & CASES.keys()
# onnx 1.24 corrected these, at the same opsets, to what ONNX Runtime and headrace compute.
if ONNX_VERSION < (1, 24):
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


@pytest.mark.parametrize("name", sorted(n for n in FAILING if n.startswith("logsoftmax")))
def test_log_softmax_is_right_to_the_rounding_of_its_sum(name, provider):
    (x,), (want,) = CASES[name].data_sets[0]
    (got,) = load(CASES[name].model, provider).run(None, CASES[name].feeds([x]))
    np.testing.assert_allclose(got, want, CASES[name].rtol, ROUNDING[want.dtype.name])
