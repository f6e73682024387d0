"""3x3 convolutions, whose fast method on the CPU must not let a window see its neighbours."""

import os
import subprocess
import sys

import numpy as np
import pytest
from graphs import F32, build, check, load, noise, op, value
from numpy.lib.stride_tricks import sliding_window_view

ONES = np.ones((16, 16, 3, 3), F32)
SIZES = [5, 23]  # For tiles of 2 and of 4, both ragged.


def conv3x3(x, w):
    """With a border of zeros, by plain sums."""
    windows = sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), w.shape[2:], (2, 3))
    with np.errstate(invalid="ignore"):
        return np.einsum("nchwij,ocij->nohw", windows.astype(float), w.astype(float))


def conv_model(w):
    x = value("x", [1, w.shape[1], "h", "w"], w.dtype)
    return build([op("Conv", "x w", "y", pads=[1] * 4)], [x], [value("y", None, w.dtype)], {"w": w})


def convolved(provider, x, w):
    return load(conv_model(w), provider).run(None, {"x": x})[0]


def assert_as_good_as_direct(provider, x, w, tolerance=1e-4):
    """Each error must be small beside the terms of that result's own sum."""
    got, want, terms = convolved(provider, x, w), conv3x3(x, w), conv3x3(abs(x), abs(w))
    finite = np.isfinite(want)
    np.testing.assert_array_equal(got[~finite], want[~finite])
    assert (abs(got[finite] - want[finite]) <= tolerance * terms[finite]).all()


def test_mask_convolution_is_zero_inside_a_hole(provider):
    """Partial convolutions find their holes by comparing a sum of zeros and ones with 0."""
    mask = np.ones((1, 16, 24, 24), F32)
    mask[:, :, 5:14, 7:18] = 0
    np.testing.assert_array_equal(convolved(provider, mask, ONES), conv3x3(mask, ONES))


def test_update_of_an_inpainting_mask(provider):
    mask = np.ones((1, 16, 32, 32), F32)
    mask[:, :, 9:20, 9:22] = 0
    nodes = [
        op("Conv", "mask w", "count", pads=[1] * 4),
        op("Add", "count tiny", "safe"),
        op("Div", "whole safe", "ratio"),
        op("Clip", "count zero one", "kept"),
        op("Mul", "ratio kept", "y"),
    ]
    weights = {"w": ONES, "tiny": F32(1e-8), "whole": F32(144), "zero": F32(0), "one": F32(1)}
    count = conv3x3(mask, ONES)
    want = F32(144 / (count + 1e-8) * count.clip(0, 1))
    check(provider, nodes, {"mask": mask}, {"y": want}, weights)


@pytest.mark.parametrize("weights", [ONES, ONES / 9], ids=["integers", "fractions"])
def test_convolution_of_infinity_is_infinite(provider, weights):
    x = np.full((1, 16, 24, 24), np.inf, F32)
    assert np.isposinf(convolved(provider, x, weights)).all()


@pytest.mark.parametrize("unit", [1, 1 / 16])
def test_small_integers_sum_exactly(provider, unit):
    x, w = np.round(noise(0, 1, 16, 23, 23) * 9), np.round(noise(1, 16, 16, 3, 3) * 3) * F32(unit)
    np.testing.assert_array_equal(convolved(provider, x, w), conv3x3(x, w))


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("scale", [1, 1e-25, 1e25])
def test_windows_of_zeros(provider, size, scale):
    x = abs(noise(0, 1, 20, size, size)) * F32(scale)
    x[:, :, 1 : size // 2 + 2, 1:-1] = 0
    assert_as_good_as_direct(provider, x, abs(noise(1, 24, 20, 3, 3)))


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("outlier", [1e3, 1e4, 1e6, 1e12, 1e30, np.inf, np.nan])
def test_outlier_beside_weights_of_zero(provider, size, outlier):
    x, w = noise(0, 1, 16, size, size), noise(1, 16, 16, 3, 3)
    x[0, 3, 2, 2] = x[0, 5, -1, -1] = outlier
    w[:, :, 1, 1] = w[::2, :, 0] = 0
    assert_as_good_as_direct(provider, x, w)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("others", [1, 1e9])
def test_hole_in_the_one_channel_that_a_filter_reads(provider, size, others):
    x = abs(noise(0, 1, 16, size, size)) * F32(others)
    x[0, 3] = abs(noise(1, size, size))
    x[0, 3, 1:4, 1:] = 0
    w = abs(noise(2, 16, 16, 3, 3)) * np.eye(16, dtype=F32)[:, :, None, None]
    assert_as_good_as_direct(provider, x, w)


def test_large_pixels_do_not_overflow_in_a_transform(provider):
    x = np.sign(noise(0, 1, 16, 12, 12)) * F32(3e38)
    assert_as_good_as_direct(provider, x, noise(1, 16, 16, 3, 3) / F32(1e4))


@pytest.mark.parametrize("weight", [1e35, np.inf, np.nan])
def test_extreme_weight(provider, weight):
    w = noise(1, 16, 16, 3, 3)
    w[2, 3, 1, 1] = weight
    x = noise(0, 1, 16, 12, 12)
    x[0, 3, ::2] = 0
    assert_as_good_as_direct(provider, x, w)


def test_half_precision_filters(provider):
    x = noise(0, 1, 16, 23, 23).astype(np.float16)
    x[:, :, 5:14, 7:18] = 0
    x[0, 0, 20, 20] = np.inf
    assert_as_good_as_direct(provider, x, noise(1, 16, 16, 3, 3).astype(np.float16), 1e-3)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("is_by_pixel", [False, True])
def test_sparse_input(provider, size, is_by_pixel):
    # A sum may have one term. Were that tiny, it would show the rounding of its whole tile.
    x, w = (a + np.sign(a) for a in (noise(0, 1, 20, size, size), noise(1, 24, 20, 3, 3)))
    x *= noise(2, 1, 1 if is_by_pixel else 20, size, size) > (1.3 if is_by_pixel else 2.5)
    w[::2, :, 0] = 0
    assert_as_good_as_direct(provider, x, w)


def test_outlier_in_a_lone_pixel(provider):
    x, w = np.zeros((1, 16, 23, 23), F32), noise(1, 16, 16, 3, 3)
    x[0, :, 9, 9] = noise(0, 16)
    x[0, 3, 9, 9] = 1e4
    w[:, 3, 1, 1] = 0
    assert_as_good_as_direct(provider, x, w)


@pytest.mark.parametrize("size", SIZES)
def test_identity_filters_among_others_are_exact(provider, size):
    x, w = noise(0, 1, 16, size, size), noise(1, 300, 16, 3, 3)
    x[:, :, 2:, 2:9] = 0
    w[[1, 290]] = 0
    w[1, 4, 1, 1], w[290, 5, 0, 2] = 1, -2
    exact = np.s_[:, [1, 290]]
    np.testing.assert_array_equal(convolved(provider, x, w)[exact], conv3x3(x, w)[exact])
    assert_as_good_as_direct(provider, x, w)


@pytest.mark.parametrize("window", [(2, 3), (3, 2)])
@pytest.mark.parametrize("outlier", [1, 1e9, np.inf, np.nan])
def test_oblong_windows(provider, window, outlier):
    x, w = noise(0, 1, 32, 23, 23), noise(1, 32, 32, *window)
    x[:, :, 3:5, 3:] = x[:, :, 12:, 7:9] = 0
    x[0, 3, 8::5, 2::7] = outlier
    assert_as_good_as_direct(provider, x, w)


@pytest.mark.parametrize("hole", [0, 1e-9])
def test_direct_tiles_take_the_bias_the_residual_and_the_clamp(provider, hole):
    x, w, bias = noise(0, 1, 16, 23, 23), noise(1, 16, 16, 3, 3), noise(2, 16)
    x[:, :, 5:14, 7:18] = hole
    w[7] = 0
    w[7, 2, 1, 1] = 1
    nodes = [
        op("Relu", "x", "r"),
        op("Conv", "r w bias", "c", pads=[1] * 4),
        op("Add", "c r", "s"),
        op("Relu", "s", "y"),
    ]
    want = (conv3x3(x.clip(0), w) + bias[:, None, None] + x.clip(0)).clip(0)
    check(provider, nodes, {"x": x}, {"y": F32(want)}, {"w": w, "bias": bias})


# The switch is read once in a process. Only the direct method rounds alike wherever a window lies.
IS_SHIFT_INVARIANT = """
import sys, numpy as np, headrace
session = headrace.InferenceSession(sys.stdin.buffer.read(), providers=["CPUExecutionProvider"])
x = np.random.default_rng(0).standard_normal((1, 16, 24, 25), np.float32)
(left,), (right,) = (session.run(None, {"x": part}) for part in (x[..., :-1], x[..., 1:]))
print(np.array_equal(left[..., 2:-1], right[..., 1:-2]))
"""


def run_with(setting):
    environment = os.environ | {"HEADRACE_CPU_WINOGRAD": setting}
    command = [sys.executable, "-c", IS_SHIFT_INVARIANT]
    model = conv_model(noise(1, 16, 16, 3, 3)).SerializeToString()
    return subprocess.run(command, input=model, env=environment, capture_output=True, check=False)


def test_the_method_can_be_turned_off():
    assert (run_with("0").stdout, run_with("1").stdout) == (b"True\n", b"False\n")


def test_another_setting_is_refused():
    assert b"HEADRACE_CPU_WINOGRAD is 'no', but must be 0 or 1" in run_with("no").stderr
