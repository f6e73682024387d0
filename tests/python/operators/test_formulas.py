"""Operators whose formula depends on their attributes or types, in each of its forms."""

import numpy as np
import pytest
from graphs import F32, assert_same, i64, load, noise
from onnx.reference import ReferenceEvaluator
from peer import Fed, check_node, one_node, run_node


@pytest.mark.parametrize("dtype", [F32, np.int64])
@pytest.mark.parametrize(
    ("image", "block", "strides", "dilations", "pads"),
    [
        ([11], [4], [3], [1], [2, 1]),
        ([8, 12], [4, 4], [4, 4], [1, 1], [0] * 4),
        ([9, 10], [2, 3], [3, 2], [2, 1], [1, 0, 2, 3]),
        ([4, 5, 6], [2, 1, 3], [1, 2, 2], [1, 1, 2], [0, 1, 1] * 2),
    ],
)
def test_columns_fold_into_an_image(provider, dtype, image, block, strides, dilations, pads):
    spans = (np.array(block) - 1) * dilations + 1
    windows = (np.add(image, pads[: len(image)]) + pads[len(image) :] - spans) // strides + 1
    columns = (noise(0, 2, 3 * np.prod(block), np.prod(windows)) * 100).astype(dtype)
    how = {"strides": strides, "dilations": dilations, "pads": pads}
    model, feed = one_node("Col2Im", [Fed(columns, 0), i64(*image), i64(*block)], **how)
    assert_same(load(model, provider).run(None, feed), ReferenceEvaluator(model).run(None, feed))


@pytest.mark.parametrize("shape", [(7,), (3, 1, 5), (2, 3, 4, 5), (2, 0, 3)])
def test_coordinates_of_what_is_not_zero(provider, shape):
    x = noise(0, *shape) > 0
    got = run_node(provider, "NonZero", [Fed(x, *range(len(shape)))])
    np.testing.assert_array_equal(got[0], np.nonzero(x))


@pytest.mark.parametrize("keys", [[4, -2, 9, 0], [5, 1 << 40]])
def test_labels_beyond_the_keys_get_the_default(provider, keys):
    x = i64(*range(-5, 12), 1 << 40, np.iinfo(np.int64).min, np.iinfo(np.int64).max)
    how = {"keys_int64s": keys, "values_int64s": list(range(len(keys))), "default_int64": -7}
    got = run_node(provider, "ai.onnx.ml.LabelEncoder", [Fed(x, 0)], **how)
    assert got[0].tolist() == [keys.index(key) if key in keys else -7 for key in x]


@pytest.mark.parametrize("upper", [0, 1])
@pytest.mark.parametrize("k", [-3, 2, np.iinfo(np.int64).min, np.iinfo(np.int64).max])
def test_a_triangle_at_any_distance(provider, upper, k):
    x = noise(0, 2, 6, 300)
    got = run_node(provider, "Trilu", [Fed(x, 1), Fed(np.int64(k))], upper=upper)
    np.testing.assert_array_equal(got[0], (np.triu if upper else np.tril)(x, np.clip(k, -999, 999)))


@pytest.mark.parametrize("dilation", [1, 2])
def test_a_maximum_in_wide_planes_has_its_first_index(provider, dilation):
    x = np.round(noise(0, 2, 5, 9, 40))
    how = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4, "dilations": [dilation] * 2}
    check_node(provider, "MaxPool", [Fed(x, 0)], outputs=2, **how)


def test_a_deformed_window_is_summed_in_turns(provider):
    x, weights = noise(0, 2, 4, 7, 8), noise(1, 6, 2, 2, 4)
    offsets, mask = noise(2, 2, 32, 6, 5), noise(3, 2, 16, 6, 5)
    operands = (Fed(x), weights, Fed(offsets), noise(4, 6), Fed(mask))
    check_node(provider, "DeformConv", operands, group=2, offset_group=2)
