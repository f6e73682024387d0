"""Files that ONNX Runtime has saved in its own format."""

import contextlib
import struct
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from api_models import CPU, MODELS, model

import headrace
from tiny_models import assert_same

X = np.float32([[1, -2], [3, 4]])
VARIED = model("""m (float[n, 2] x) => (float[n, 2] y, string[2] words,
    float[?, ?] filled, float sum)
    <float[2, 2] w = {1, 2, 3, 4}, float[2] b = {1, -9}, float zero = {0}, float top = {3},
     string[2] names = {"a", "bc"}, int64[2] sizes = {1, 2}> {
    product = MatMul(x, w)
    biased = Add(product, b)
    active = LeakyRelu<alpha = 0.25>(biased)
    sum = ReduceSum<keepdims = 0>(x)
    positive = Greater(sum, zero)
    y = If(positive) <then_branch = a () => (float[n, 2] z) { z = Clip(active, , top) },
                      else_branch = b () => (float[n, 2] z) { z = Neg(active) }>
    order = ArgMax<keepdims = 0>(x)
    words = Gather(names, order)
    scaled = ai.onnx.ml.Scaler<offset = [1.0, 2.0], scale = [2.0, 4.0]>(x)
    shape = Add(sizes, order)
    ones = ConstantOfShape<value = float[1] {7}>(shape)
    total = ReduceSum(scaled)
    shifted = Add(ones, total)
    filled = Transpose<perm = [1, 0]>(shifted)
}""")
CASES = {
    "varied": (VARIED, X),
    "varied, else": (VARIED, -X),
    "affine": (MODELS["affine"], X),
    "sequence": (MODELS["sequence"], list(X)),
    "maps": (MODELS["maps"], X),
}

pytestmark = pytest.mark.usefixtures("folder")


def convert(source):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = "model.ort"
    onnxruntime.InferenceSession(source.SerializeToString(), options, [CPU])
    return Path("model.ort").read_bytes()


def describe(session):
    values = [*session.get_inputs(), *session.get_overridable_initializers()]
    metadata = session.get_modelmeta()
    return (
        [(value.name, value.type, value.shape) for value in values],
        [(value.name, value.type) for value in session.get_outputs()],
        (metadata.producer_name, metadata.description, metadata.custom_metadata_map),
    )


@pytest.mark.parametrize("case", CASES)
def test_it_runs_as_on_onnxruntime(provider, case):
    source, x = CASES[case]
    converted = convert(source)
    theirs = onnxruntime.InferenceSession("model.ort", providers=[CPU])
    for given in ("model.ort", converted):
        ours = headrace.InferenceSession(given, providers=[provider])
        assert describe(ours) == describe(theirs)
        np.testing.assert_equal(ours.run(None, {"x": x}), theirs.run(None, {"x": x}))


def test_a_sparse_initializer():
    sparse = model("m (float[2, 2] x) => (float[2, 2] y) { y = Add(x, w) }")
    values = onnx.numpy_helper.from_array(np.float32([5]), "w")
    indices = onnx.numpy_helper.from_array(np.int64([3]), "indices")
    sparse.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [2, 2]))
    session = headrace.InferenceSession(convert(sparse))
    assert_same(session.run(None, {"x": X}), [X + np.float32([[0, 0], [0, 5]])])


def test_it_is_saved_as_onnx():
    options = headrace.SessionOptions(optimized_model_filepath="saved.onnx")
    ours = headrace.InferenceSession(convert(VARIED), options, [CPU])
    theirs = onnxruntime.InferenceSession("saved.onnx", providers=[CPU])
    np.testing.assert_equal(ours.run(None, {"x": X}), theirs.run(None, {"x": X}))


def test_damage_is_an_error_and_never_a_crash():
    whole, options = convert(VARIED), headrace.SessionOptions(compile_ahead=False)
    with pytest.raises(headrace.errors.InvalidProtobuf, match="format: it is cut short"):
        headrace.InferenceSession(whole[: len(whole) // 2])
    random, loaded = np.random.default_rng(0), 0
    for _ in range(2000):
        damaged = np.frombuffer(whole, np.uint8).copy()
        damaged[random.integers(len(whole), size=4)] = random.integers(256, size=4)
        with contextlib.suppress(headrace.errors.Error):
            headrace.InferenceSession(damaged.tobytes(), options, [CPU])
            loaded += 1
    assert 0 < loaded < 2000


def test_a_file_that_repeats_one_huge_string_is_refused():
    count, length = 20_000, 100_000
    vtable = struct.pack("<4H", 8, 12, 4, 8)  # At 8. Every table has two offsets.
    session = struct.pack("<iII", 16 - 8, 0, 4)
    outer = struct.pack("<iII", 28 - 8, 0, 8)
    padding = bytes(4)
    entries = 48 + 4 * count
    opsets = struct.pack(f"<{count + 1}I", count, *range(4 * count, 0, -4))
    opset = struct.pack("<iIQ", entries - 8, 12, 0) + struct.pack("<I", length) + bytes(length)
    bomb = struct.pack("<I4s", 16, b"ORTM") + vtable + session + outer + padding + opsets + opset
    with pytest.raises(headrace.errors.InvalidProtobuf, match="far more than its own size"):
        headrace.InferenceSession(bomb)
