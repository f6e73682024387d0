"""A weight that is not finite shows what a convolution multiplies at an image's border."""

import numpy as np
import pytest
from graphs import F32, build, load, noise, op, value
from numpy.lib.stride_tricks import sliding_window_view

pytestmark = [
    pytest.mark.parametrize("is_fed", [False, True], ids=["stored", "fed"]),
    pytest.mark.parametrize("weight", [1, np.inf, np.nan]),
]


def assert_gives(provider, node, x, w, is_fed, wanted):
    feed = {"x": x, "w": w} if is_fed else {"x": x}
    inputs = [value("x", [1, x.shape[1], "h", "n"]), value("w", w.shape)][: len(feed)]
    model = build([node], inputs, [value("y")], {} if is_fed else {"w": w})
    (y,) = load(model, provider).run(None, feed)
    np.testing.assert_allclose(y, wanted, rtol=1e-4, atol=1e-4)
    # Constants are folded by the reference loops.
    (y,) = load(build([node], [], [value("y")], {"x": x, "w": w}), provider).run(None, {})
    np.testing.assert_allclose(y, wanted, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("channels", "groups"), [(1, 1), (16, 1), (8, 8), (4, 2)])
def test_conv_multiplies_its_padding(provider, is_fed, weight, channels, groups):
    x, w = noise(0, 1, channels, 6, 7), noise(1, channels, channels // groups, 3, 3)
    w[0, 0, 0, 0] = w[-1, 0, 2, 1] = weight
    windows = sliding_window_view(np.pad(x[0], [(0, 0), (1, 1), (2, 0)]), (3, 3), (1, 2))
    with np.errstate(invalid="ignore"):
        by_group = zip(np.split(windows, groups), np.split(w, groups), strict=True)
        wanted = np.concatenate([np.einsum("chwij,ocij->ohw", *pair) for pair in by_group])
    node = op("Conv", "x w", "y", pads=[1, 2, 1, 0], group=groups)
    assert_gives(provider, node, x, w, is_fed, wanted[None])


@pytest.mark.parametrize(
    ("size", "stride", "dilation", "groups"),
    [
        (3, 1, 1, 1),
        (3, 2, 1, 1),
        (5, 2, 1, 2),
        (2, 3, 1, 1),
        (3, 2, 2, 1),
        (3, 2, 3, 4),
        (9, 1, 1, 1),
    ],
)
def test_conv_transpose_multiplies_only_its_input(
    provider, is_fed, weight, size, stride, dilation, groups
):
    x, w = noise(0, 1, 4, 3, 4), noise(1, 4, 2, size, size)
    w[0, 0, 0, -1] = w[-1, 1, 1, 0] = weight
    height, width = ((n - 1) * stride + (size - 1) * dilation + 1 for n in x.shape[2:])
    wanted = np.zeros((1, 2 * groups, height, width), F32)
    with np.errstate(invalid="ignore"):
        for c, o, i, j in np.ndindex(w.shape):
            reached = wanted[
                0, c * groups // 4 * 2 + o, i * dilation :: stride, j * dilation :: stride
            ]
            reached[:3, :4] += x[0, c] * w[c, o, i, j]
    settings = {"strides": [stride] * 2, "dilations": [dilation] * 2, "pads": [1, 0, 0, 0]}
    node = op("ConvTranspose", "x w", "y", group=groups, **settings)
    assert_gives(provider, node, x, w, is_fed, wanted[:, :, 1:])
