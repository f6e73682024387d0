"""What converters write beyond the specification, and ONNX Runtime runs."""

import numpy as np
import onnx
import pytest
from graphs import CPU, F32, assert_same, build, i64, load, noise, op, value
from peer import Fed, check_node, one_node, plain_peer, run_node

from headrace import errors

MS = "com.microsoft"
IMAGES = Fed(noise(0, 2, 3, 5, 6), 0, 2, 3)


def check_model(provider, model, *feeds):
    session, peer = load(model, provider), plain_peer(model)
    for feed in feeds:
        assert_same(session.run(None, feed), peer.run(None, feed))


@pytest.mark.parametrize("kind", ["Softmax", f"{MS}.Gelu", "ai.onnx.ml.Binarizer"])
def test_a_known_domain_needs_no_import(provider, kind):
    model, feed = one_node(kind, [IMAGES])
    model.ClearField("opset_import")
    with pytest.raises(errors.NotImplemented, match="no opset imported"):
        load(model)
    model.opset_import.add(domain=MS if kind == "Softmax" else "", version=1 + 16 * ("." in kind))
    check_model(provider, model, feed)


RETIRED = [
    ("Affine", {}),
    ("Affine", {"alpha": 2.0, "beta": -1.0}),
    ("Crop", {"border": [1, 2, 3, 0]}),
    ("Crop", {"border": [1, 2, 9, 9], "scale": [2, 3]}),
    ("ImageScaler", {"scale": 0.5, "bias": [1.0, 2.0, 3.0]}),
    ("MeanVarianceNormalization", {}),
    ("MeanVarianceNormalization", {"across_channels": 1}),
    ("MeanVarianceNormalization", {"normalize_variance": 0}),
    ("ParametricSoftplus", {"alpha": 2.0, "beta": 90.0}),
    ("Scale", {"scale": 3.0}),
    ("ScaledTanh", {"alpha": 2.0, "beta": 0.5}),
    ("ThresholdedRelu", {"alpha": 0.5}),
]


@pytest.mark.parametrize(("kind", "attributes"), RETIRED)
def test_retired_operators(provider, kind, attributes):
    check_node(provider, kind, [IMAGES], opset=7, **attributes)


@pytest.mark.parametrize("axes", [None, i64(3, 1)])
def test_dynamic_slice(provider, axes):
    operands = [IMAGES, Fed(i64(1, -2)), Fed(i64(99, 3)), axes]
    check_node(provider, "DynamicSlice", operands[: 3 if axes is None else 4], opset=9)


@pytest.mark.parametrize(
    ("kind", "attributes", "message"),
    [
        ("Crop", {"border": [4, 0, 3, 0]}, "do not fit"),
        ("Crop", {"border": [0, 4, 0, 0], "scale": [2, 2]}, "do not fit"),
        ("Crop", {"border": [-1, 0, 0, 0]}, "must be 4 and 2 sizes"),
        ("ImageScaler", {"bias": [1.0, 2.0]}, "the bias"),
        (f"{MS}.Inverse", {}, "square"),
    ],
)
def test_what_does_not_fit_is_named(kind, attributes, message):
    with pytest.raises((errors.InvalidArgument, errors.InvalidGraph), match=message):
        run_node(CPU, kind, [IMAGES], opset=7, **attributes)


GRID = Fed(noise(1, 2, 3, 4, 2))


@pytest.mark.parametrize(
    ("kind", "operands", "attributes"),
    [
        ("Trilu", [IMAGES], {}),
        ("Trilu", [IMAGES, Fed(i64(-1))], {"upper": 0}),
        ("GridSample", [IMAGES, GRID], {}),
        ("GridSample", [IMAGES, GRID], {"mode": "nearest", "padding_mode": "border"}),
        ("GridSample", [IMAGES, GRID], {"mode": "bicubic", "align_corners": 1}),
        ("ExpandDims", [IMAGES, np.int32(-2)], {}),
        ("GatherND", [IMAGES, np.int32([[1, 2], [0, 1]])], {}),
        ("Range", [Fed(F32(2)), F32(7)], {}),
        ("TransposeMatMul", [IMAGES, IMAGES], {"transA": 1, "alpha": 0.5}),
        ("CDist", [Fed(noise(1, 7, 5), 0), noise(2, 9, 5)], {"metric": "sqeuclidean"}),
        ("CDist", [Fed(np.float64(noise(1, 7, 5))), np.eye(5)], {"metric": "euclidean"}),
    ],
)
def test_contributed_operators(provider, kind, operands, attributes):
    check_node(provider, f"{MS}.{kind}", operands, opset=12, **attributes)


@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
@pytest.mark.parametrize("size", [(1, 1), (3, 1), (7, 4)])
def test_crop_and_resize(provider, mode, size):
    boxes = F32([[0, 0, 1, 1], [0.1, 0.23, 1, 0.71], [0.93, 1, 0.2, 0], [-0.3, 0.41, 0.9, 1.4]])
    operands = [IMAGES, Fed(boxes, 0), Fed(np.int32([1, 0, 1, 1]), 0), Fed(np.int32(size))]
    check_node(provider, f"{MS}.CropAndResize", operands, mode=mode, extrapolation_value=-7.0)


@pytest.mark.parametrize("dtype", [np.float16, F32, np.float64])
def test_inverse(provider, dtype):
    model, _ = one_node(f"{MS}.Inverse", [Fed(np.zeros((1, 1, 1), dtype), 0, 1, 2)])
    session = load(model, provider)
    for batch, n in [(2, 1), (3, 2), (0, 3), (5, 4), (2, 16), (2, 17), (0, 20), (1, 150)]:
        x = noise(n, batch, n, n).astype(dtype)
        if n > 1:
            x[:, 0, 0] = 0  # No inverse without pivoting.
        want = np.linalg.inv(x.astype(np.float64)).astype(dtype)
        assert_same(session.run(None, {"x0": x}), [want], max(np.finfo(dtype).eps * 2, 1e-10))


@pytest.mark.parametrize("n", [3, 20])
def test_a_singular_matrix_spoils_only_its_own_inverse(provider, n):
    (y,) = run_node(provider, f"{MS}.Inverse", [Fed(F32([np.ones((n, n)), np.eye(n)]))])
    assert not np.isfinite(y[0]).all()
    np.testing.assert_array_equal(y[1], np.eye(n))


def test_distances_of_close_points_far_from_the_origin(provider):
    points = 1000 + noise(0, 40, 64) / 100
    (y,) = run_node(provider, f"{MS}.CDist", [Fed(points), Fed(points)], metric="euclidean")
    want = np.linalg.norm(np.float64(points)[:, None] - points, axis=2)
    np.testing.assert_allclose(y, want, rtol=1e-5)


def test_distances_take_no_memory_for_the_differences(run_python):
    printed = run_python("""
        from graphs import noise
        from peer import CPU, Fed, run_node
        def peak():
            with open("/proc/self/status") as lines:
                return next(int(line.split()[1]) for line in lines if "VmHWM" in line) >> 10
        points, before = Fed(noise(0, 1000, 256), 0), peak()
        run_node(CPU, "com.microsoft.CDist", [points, points])
        print(peak() - before)
    """)
    assert int(printed) < 60  # The result has 4 MB, and the differences 1 GB.


def test_concat_skips_empty_inputs_of_other_shapes(provider):
    model, _ = one_node("Concat", [Fed(noise(0, 1, 1), 0, 1)] * 3, axis=-2)
    calls = [
        [(0, 0), (2, 7), (1, 7)],
        [(2, 7), (0, 3), (0, 0)],
        [(1, 3), (2, 3), (0, 3)],
        [(0, 3), (0, 4), (0, 0)],
        [(0, 3), (5, 4), (0, 0)],
    ]
    feeds = [{f"x{i}": noise(i, *shape) for i, shape in enumerate(call)} for call in calls]
    check_model(provider, model, *feeds)


def test_concat_invents_no_rows():
    """ONNX Runtime leaves those of the empty input uninitialised."""
    with pytest.raises(errors.InvalidArgument, match="Concat"):
        run_node(CPU, "Concat", [Fed(noise(0, 3, 0), 0, 1), Fed(noise(0, 2, 7), 0, 1)], axis=0)


@pytest.mark.parametrize("also", ["nothing", "initializer", "input"])
@pytest.mark.parametrize("first", [2, 5])
def test_the_last_constant_of_a_name_holds(provider, also, first):
    tensors = [onnx.numpy_helper.from_array(F32([fill])) for fill in (first, 2)]
    nodes = [*(op("Constant", "", "c", value=tensor) for tensor in tensors), op("Add", "x c", "y")]
    inputs = [value(name, [1]) for name in ("xc" if also == "input" else "x")]
    model = build(nodes, inputs, [value("y")], {"c": F32([9])} if also == "initializer" else {})
    check_model(provider, model, {"x": F32([1])})


@pytest.mark.parametrize(
    ("kind", "operands", "attributes"),
    [
        ("LayerNormalization", [IMAGES, noise(1, 6)], {"opset": 12}),
        ("LayerNormalization", [IMAGES, noise(1, 6)], {"opset": 17}),
        ("SimplifiedLayerNormalization", [IMAGES, noise(1, 6)], {}),
        ("Constant", [], {"value_floats": [1.0]}),
        ("Affine", [IMAGES], {"opset": 7}),
    ],
)
def test_stray_attributes(provider, kind, operands, attributes):
    check_node(provider, kind, operands, written_by=0.5, **attributes)


def test_an_attribute_that_a_later_opset_may_define_is_no_stray():
    with pytest.raises(errors.NotImplemented, match="attribute 'centred'"):
        run_node(CPU, "LayerNormalization", [IMAGES, noise(1, 6)], opset=99, centred=0)


def test_attributes_that_switch_a_feature_off(provider):
    operands = [Fed(noise(0, 2, 3, 8)), noise(1, 8, 24), noise(2, 24)]
    off = {"do_rotary": 0, "rotary_embedding_dim": 0, "past_present_share_buffer": 0}
    check_node(provider, f"{MS}.Attention", operands, num_heads=2, **off)
    with pytest.raises(errors.NotImplemented, match="do_rotary"):
        run_node(provider, f"{MS}.Attention", operands, num_heads=2, **off | {"do_rotary": 1})


def test_a_rotary_scale_of_zero_is_none(provider):
    operands = [Fed(noise(0, 1, 2, 8)), i64(0), *noise(1, 2, 4, 2)]
    check_node(provider, f"{MS}.RotaryEmbedding", operands, num_heads=2, scale=0.0)


@pytest.mark.parametrize(
    ("kind", "operands", "attributes", "name"),
    [
        ("Resize", [IMAGES, None, F32([1, 1, 2, 2])], {}, "axes"),
        (
            f"{MS}.Attention",
            [Fed(noise(0, 2, 3, 8)), noise(1, 8, 24), noise(2, 24)],
            {"num_heads": 2},
            "qkv_hidden_sizes",
        ),
    ],
)
def test_an_empty_list_is_as_good_as_none(provider, kind, operands, attributes, name):
    model, feed = one_node(kind, operands, **attributes)
    model.graph.node[0].attribute.add(name=name, type=onnx.AttributeProto.INTS)
    check_model(provider, model, feed)


def test_further_attributes_of_grouped_attention(provider):
    """ONNX Runtime has the norms only on a GPU, so it is given their results."""
    kind, heads = f"{MS}.GroupQueryAttention", {"outputs": 3, "num_heads": 1, "kv_num_heads": 1}
    (q, k, v), gains = noise(0, 3, 1, 3, 8), noise(1, 2, 8)
    rest = [Fed(v), None, None, np.int32([2]), np.int32(3)]
    normalized = [
        Fed(x * gain / np.sqrt((x * x).mean(2, keepdims=True) + epsilon))
        for x, gain, epsilon in zip((q, k), gains, (0.5, 2), strict=True)
    ]
    model, feed = one_node(kind, normalized + rest, **heads)
    further = {"q_norm_epsilon": 0.5, "k_norm_epsilon": 2.0, "kv_cache_bit_width": 0}
    got = run_node(provider, kind, [Fed(q), Fed(k), *rest, *[None] * 7, *gains], **heads, **further)
    assert_same(got, plain_peer(model).run(None, feed))


@pytest.mark.parametrize("kind", ["ReduceSum", "ReduceMean", "ReduceLogSumExp", "Squeeze"])
def test_repeated_axes(provider, kind):
    x = noise(0, 2, 1 if kind == "Squeeze" else 4, 3)
    check_node(provider, kind, [Fed(x), i64(1, -2, 1)])
    check_node(provider, kind, [Fed(x)], axes=[1, 1], opset=11)


def test_repeated_axes_of_a_normalization(provider):
    check_node(provider, "MeanVarianceNormalization", [IMAGES], axes=[0, 2, 2])


def test_a_scalar_input_takes_any_shape(provider):
    outputs = [value("y"), value("shape", None, np.int64)]
    model = build([op("Neg", "x", "y"), op("Shape", "x", "shape")], [value("x", [])], outputs)
    session = load(model, provider)
    for shape in [(1,), (), (1, 1), (2, 3)]:
        x = noise(0, *shape)
        assert_same(session.run(None, {"x": x}), [-x, i64(*shape)])
        assert_same(plain_peer(model).run(["y"], {"x": x}), [-x])


def test_a_length_given_as_a_vector_of_one(provider):
    nodes = [op("Range", "zero n one", "steps"), op("Less", "steps n", "y")]
    inputs, outputs = [value("n", [], np.int64)], [value("y", None, bool)]
    model = build(nodes, inputs, outputs, {"zero": np.int64(0), "one": np.int64(1)})
    check_model(provider, model, {"n": i64(4)}, {"n": np.array(3)})


def test_scalars_and_vectors_of_one_as_operands(provider):
    check_node(provider, "Compress", [IMAGES, Fed(True)], axis=1)
    check_node(provider, "PRelu", [Fed(F32(-2)), F32([3])])
