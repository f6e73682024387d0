"""The onnx package's own cases for each operator."""

import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import load
from onnx.backend.test.case.node import collect_testcases

import headrace

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    np.random.seed(0)
    CASES = {case.name.removeprefix("test_"): case for case in collect_testcases()}

LINES = (Path(__file__).parent / "unsupported_cases.txt").read_text().splitlines()
UNSUPPORTED = {line for line in LINES if line and not line.startswith("#")}
LISTED_ONNX_VERSION = re.search(r"onnx (\d+\.\d+)", LINES[0])[1]
LIST_IS_CURRENT = onnx.__version__.startswith(LISTED_ONNX_VERSION + ".")

# This case counts the part of a window that hangs over the padding. PyTorch and ONNX Runtime do
# not, and test_against_onnxruntime.py holds headrace to their answer.
DISPUTED = {"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"}
# onnx 1.24 corrected these, at the same opsets, to what ONNX Runtime and headrace compute.
if tuple(map(int, onnx.__version__.split(".")[:2])) < (1, 24):
    DISPUTED |= {
        "maxunpool_export_with_output_shape",
        "resize_downsample_scales_cubic_align_corners",
        "resize_downsample_scales_linear_align_corners",
    }
# These spell LogSoftmax as log(sum(exp)), yet expect digits that the sum has rounded away.
UNREACHABLE = {name for name in CASES if re.match("logsoftmax_small.*_expanded(_ver18)?$", name)}

# The expected values were themselves computed in the element type, rounding at every step. So
# where a case allows an absolute error, that is at least two roundings of its largest result.
ROUNDING = {"float16": 2**-10, "bfloat16": 2**-7, "float32": 2**-23, "float64": 2**-52}


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def compare(got, want, case):
    want = np.asarray(as_array(want))
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    if want.dtype.name not in ROUNDING:
        np.testing.assert_array_equal(got, want)
        return
    rounding = ROUNDING[want.dtype.name]
    got, want = got.astype(np.float64), want.astype(np.float64)
    largest = np.abs(want[np.isfinite(want)]).max(initial=0)
    floor = max(case.atol, 2 * rounding * largest) if case.atol else 0
    np.testing.assert_allclose(got, want, case.rtol, floor)


def run(case, provider):
    session = load(case.model, provider)
    names = [value.name for value in case.model.graph.input]
    for inputs, outputs in case.data_sets:
        feeds = {name: np.asarray(as_array(value)) for name, value in zip(names, inputs)}
        for got, want in zip(session.run(None, feeds), outputs, strict=True):
            compare(got, want, case)


@pytest.mark.parametrize("name", sorted(CASES.keys() - UNSUPPORTED - DISPUTED - UNREACHABLE))
def test_case_passes(name, provider):
    try:
        run(CASES[name], provider)
    except headrace.errors.NotImplemented as error:
        if LIST_IS_CURRENT:
            raise
        pytest.skip(f"onnx {onnx.__version__} has a case that the list does not know: {error}")


@pytest.mark.parametrize("name", sorted(UNREACHABLE))
def test_unreachable_case_is_right_to_the_rounding_of_its_sum(name, provider):
    (x,), (want,) = CASES[name].data_sets[0]
    session = load(CASES[name].model, provider)
    (got,) = session.run(None, {session.get_inputs()[0].name: x})
    np.testing.assert_allclose(got, want, CASES[name].rtol, ROUNDING[want.dtype.name])


@pytest.mark.parametrize("name", sorted(CASES.keys() & UNSUPPORTED))
def test_listed_case_is_refused(name):
    with pytest.raises(headrace.errors.NotImplemented):
        run(CASES[name], "CPUExecutionProvider")


@pytest.mark.skipif(not LIST_IS_CURRENT, reason=f"the list is for onnx {LISTED_ONNX_VERSION}")
def test_every_listed_case_exists():
    assert not UNSUPPORTED - CASES.keys()
