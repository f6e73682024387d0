"""A float32 model run in a half type, which only a GPU's providers offer."""

import numpy as np
import onnx
import pytest

import headrace
from tiny_models import parse

pytestmark = pytest.mark.usefixtures("gpu")


def two_layers():
    model = onnx.ModelProto.FromString(
        parse("""(float[n, 64] x) => (float[n, 64] y) {
        product = MatMul(x, w)
        hidden = Tanh(product)
        y = MatMul(hidden, w)
    }""")
    )
    w = np.random.default_rng(0).normal(0, 0.125, (64, 64)).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
    return model.SerializeToString(), lambda x: np.tanh(x @ w) @ w


@pytest.mark.parametrize(
    ("kind", "options", "dtype", "tolerance"),
    [
        ("CUDA", {"precision": "fp16"}, "float16", 2e-3),
        ("CUDA", {"precision": "bf16"}, "bfloat16", 2e-2),
        ("Tensorrt", {"trt_fp16_enable": True}, "float16", 2e-3),
        ("Tensorrt", {"trt_max_workspace_size": 1 << 30}, "float32", 2e-3),
    ],
)
def test_the_inside_is_half_and_the_outside_float32(kind, options, dtype, tolerance):
    model, formula = two_layers()
    name = f"{kind}ExecutionProvider"
    session = headrace.InferenceSession(model, providers=[(name, options)])
    x = np.random.default_rng(1).normal(size=(40, 64)).astype(np.float32)
    (y,) = session.run(None, {"x": x})
    assert session.get_providers()[0] == name and y.dtype == np.float32
    assert np.linalg.norm(y - formula(x)) < tolerance * np.linalg.norm(y)
    assert session.inspect({"x": x.shape}).kernels[-2].dtype == dtype


def test_tensorrts_cache_path_holds_the_kernels(tmp_path):
    options = {"trt_engine_cache_enable": True, "trt_engine_cache_path": tmp_path}
    session = headrace.InferenceSession(
        two_layers()[0], None, [("TensorrtExecutionProvider", options)]
    )
    session.run(None, {"x": np.ones((1, 64), np.float32)})
    assert list(tmp_path.glob("*/*"))
