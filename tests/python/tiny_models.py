"""Small models, written in ONNX's text form, for testing the package and the command."""

import ml_dtypes
import numpy as np
import onnx.parser

ELEMENT_TYPES = {
    "float": np.float32,
    "double": np.float64,
    "float16": np.float16,
    "bfloat16": ml_dtypes.bfloat16,
    "bool": np.bool_,
    **{name: np.dtype(name).type for name in ("int8", "int16", "int32", "int64")},
    **{name: np.dtype(name).type for name in ("uint8", "uint16", "uint32", "uint64")},
}


def parse(graph):
    header = '<ir_version: 9, opset_import: ["": 18, "com.example": 1]>'
    return onnx.parser.parse_model(f"{header} model {graph}").SerializeToString()


def identity(element="float", shape="[a, b, c]"):
    return parse(f"({element}{shape} x) => ({element}{shape} y) {{ y = Identity(x) }}")


ARITHMETIC = parse("""(float[rows, 3] a, float[rows, 3] b)
    => (float[rows, 3] sum, float[rows, 3] difference) {
    sum = Add(a, b)
    difference = Sub(a, b)
}""")

SQUARE = parse("(float[n, n] x) => (float[n, n] y) { y = MatMul(x, x) }")

UNSUPPORTED = parse("""(float[2] x) => (float[2] z) {
    y = com.example.Frobnicate(x)
    z = com.example.Twiddle(y)
}""")

LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 6400\n"


def operands(rows=2):
    a = np.arange(3 * rows, dtype=np.float32).reshape(rows, 3)
    return {"a": a, "b": 10 * a + 1}


def assert_same(got, want):
    np.testing.assert_array_equal(got, want, strict=True)


def device_type(provider):
    return provider.removesuffix("ExecutionProvider").lower()
