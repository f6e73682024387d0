"""Boxes, and determinants, on more than the node cases' few inputs."""

import numpy as np
import pytest
from graphs import F32, assert_same, build, i64, load, noise, op, value
from texts import assert_as_onnxruntime


@pytest.mark.parametrize("centred", [0, 1])
def test_non_max_suppression(provider, centred):
    nodes = [
        op("NonMaxSuppression", "boxes scores most overlap floor", "y", center_point_box=centred)
    ]
    inputs = [value("boxes", [2, "n", 4]), value("scores", [2, 3, "n"])]
    limits = {"most": i64(40), "overlap": F32([0.3]), "floor": F32([-0.5])}
    model = build(nodes, inputs, [value("y", None, np.int64)], limits)
    calls = [
        {"boxes": abs(noise(1, 2, n, 4)), "scores": noise(2, 2, 3, n).round(1)} for n in (300, 1, 0)
    ]
    assert_as_onnxruntime(model, provider, *calls)


def test_max_roi_pool(provider):
    nodes = [op("MaxRoiPool", "x regions", "y", pooled_shape=[2, 3], spatial_scale=0.5)]
    model = build(nodes, [value("x", [2, 3, "h", "w"]), value("regions", ["r", 5])], [value("y")])
    regions = F32([[0, 0, 0, 13, 9], [1, 3, 5, 3, 5], [1, -6, -3, 5, 40], [0, 50, 50, 60, 60]])
    calls = [{"x": noise(1, 2, 3, h, w), "regions": regions} for h, w in [(7, 9), (12, 5)]]
    assert_as_onnxruntime(model, provider, *calls)


def test_determinants(provider):
    session = load(
        build([op("Det", "x", "y")], [value("x", ["b", "n", "n"])], [value("y")]), provider
    )
    for n in (0, 1, 3, 12):
        x = noise(n, 5, n, n)
        x[0, :1], x[1] = 0, np.eye(n)[::-1]
        assert_same(session.run(None, {"x": x}), [np.linalg.det(x)])
