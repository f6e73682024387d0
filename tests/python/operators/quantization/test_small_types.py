"""Floats of up to 8 bits and integers of fewer, against ml_dtypes; and packed formats."""

import ml_dtypes
import numpy as np
import pytest
from graphs import F32, build, load, op, value
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

FLOATS = [
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
    "float6_e2m3fn",
    "float6_e3m2fn",
    "float4_e2m1fn",
]
INTEGERS = ["int4", "uint4", "int2", "uint2"]


def code_of(name):
    try:
        return helper.np_dtype_to_tensor_dtype(np.dtype(getattr(ml_dtypes, name)))
    except ValueError:
        pytest.skip(f"this onnx has no {name}")


def every_value(name):
    dtype = getattr(ml_dtypes, name)
    bits = (ml_dtypes.iinfo if "int" in name else ml_dtypes.finfo)(dtype).bits
    return np.arange(2**bits, dtype=np.uint8).view(dtype)


def run(provider, node, x, dtype, opset=25):
    model = build([node], [value("x", ["n"], x.dtype)], [value("y", None, dtype)], opset=opset)
    (y,) = load(model, provider).run(None, {"x": x})
    assert y.dtype == dtype
    return y


def assert_same_numbers(got, want):
    got, want = got.astype(np.float64), want.astype(np.float64)
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(want[want == 0]))


def around_every_boundary(name):
    exact = np.unique(every_value(name).astype(F32))
    exact = exact[np.isfinite(exact)]
    with np.errstate(over="ignore"):
        points = np.concatenate(
            [exact, exact[1:] / 2 + exact[:-1] / 2, exact * F32(1.0625), exact * 4]
        )
    points = np.concatenate(
        [points, np.nextafter(points, F32(np.inf)), np.nextafter(points, F32(0))]
    )
    return np.concatenate([points, F32([-0.0, 1e-45, 3e38, np.inf, -np.inf])])


@pytest.mark.parametrize("name", [*FLOATS, "float8_e8m0fnu", *INTEGERS])
def test_every_code_is_read(provider, name):
    code_of(name)
    x = every_value(name)
    assert_same_numbers(run(provider, op("Cast", "x", "y", to=1), x, F32), x)


@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize("name", FLOATS)
def test_floats_round_to_even(provider, name, saturate):
    x, dtype = around_every_boundary(name), getattr(ml_dtypes, name)
    largest = float(ml_dtypes.finfo(dtype).max)
    want = (x.clip(-largest, largest) if saturate else x).astype(dtype)
    assert_same_numbers(
        run(provider, op("Cast", "x", "y", to=code_of(name), saturate=saturate), x, dtype), want
    )


@pytest.mark.parametrize("mode", ["up", "down", "nearest"])
def test_powers_of_two_round_as_asked(provider, mode):
    x = abs(around_every_boundary("float8_e8m0fnu"))
    x = x[np.isfinite(x)]
    fraction, exponent = np.frexp(np.maximum(x.astype(np.float64), 2.0**-127))
    rounds_up = {"up": fraction > 0.5, "down": 0, "nearest": fraction >= 0.75}[mode]
    want = 2.0 ** np.minimum(exponent - 1 + rounds_up, 127)
    node = op("Cast", "x", "y", to=TensorProto.FLOAT8E8M0, round_mode=mode)
    assert_same_numbers(run(provider, node, x, ml_dtypes.float8_e8m0fnu), want)


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("name", [*FLOATS, *INTEGERS])
def test_weights_are_unpacked_and_moved(provider, name, raw):
    weight = np.resize(every_value(name)[::-1], (5, 7))
    weight[np.isnan(weight.astype(F32)) | np.isinf(weight.astype(F32))] = 0
    nodes = [op("Transpose", "w", "t"), op("Concat", "t x", "y", axis=0)]
    x = weight.T[:2].copy()
    model = build(nodes, [value("x", [2, 5], x.dtype)], [value("y", None, x.dtype)], opset=25)
    stored = (
        numpy_helper.from_array(weight, "w")
        if raw
        else helper.make_tensor("w", code_of(name), weight.shape, weight)
    )
    model.graph.initializer.append(stored)
    (y,) = load(model, provider).run(None, {"x": x})
    assert (y.dtype, y.tobytes()) == (x.dtype, np.concatenate([weight.T, x]).tobytes())


def test_bit_cast_keeps_every_half(provider):
    bits = np.arange(2**16, dtype=np.uint16)
    node = op("BitCast", "x", "y", to=TensorProto.FLOAT16)
    assert run(provider, node, bits, np.float16, opset=26).tobytes() == bits.tobytes()


GGUF = "q4_0 q4_1 q5_0 q5_1 q8_0 q8_1 q2_k q3_k q4_k q5_k q6_k iq4_nl iq4_xs mxfp4 tq2_0 q1_0 q2_0"


@pytest.mark.parametrize("layout", GGUF.split())
def test_gguf_blocks(provider, layout):
    packed = pytest.importorskip("onnx.reference.ops.op_dequantize_packed")
    elements, size = packed.GGUF_BLOCK_SIZES[packed.GGUF_FORMATS[f"gguf:{layout}"]]

    x = np.random.RandomState(1).randint(0, 256, 6 * size).astype(np.uint8)
    x[x & 0x7C == 0x7C] &= 0xBB  # So that no scale is infinite.
    node = op("DequantizePacked", "x", "y", format=f"gguf:{layout}", shape=[3, 2 * elements])
    model = build([node], [value("x", ["n"], x.dtype)], [value("y")], opset=29)
    with np.errstate(over="ignore"):
        (want,) = ReferenceEvaluator(model).run(None, {"x": x})
    np.testing.assert_allclose(run(provider, node, x, F32, opset=29), want, 1e-5)


def test_sparse_weights_are_filled_in(provider):
    numbers = numpy_helper.from_array(F32([1, 2]), "w")
    for indices in ([1, 5], [[0, 1], [1, 2]]):
        model = build([op("Add", "x w", "y")], [value("x", [])], [value("y")])
        sparse = helper.make_sparse_tensor(
            numbers, numpy_helper.from_array(np.int64(indices)), [2, 3]
        )
        model.graph.sparse_initializer.append(sparse)
        assert load(model, provider).run(None, {"x": 1})[0].tolist() == [[1, 2, 1], [1, 1, 3]]


def test_quantized_matmul_of_8_bit_floats(provider):
    dtype = ml_dtypes.float8_e4m3fn
    a, b = np.float32([[1, -2, 0.5], [448, 3, 0]]), np.float32([[2, 0], [1, -1], [4, 8]])
    zero = np.zeros((), dtype)
    weights = {"half": F32(0.5), "two": F32(2), "zero": zero, "b": b.astype(dtype)}
    node = op("QLinearMatMul", "a two zero b half zero half zero", "y")
    model = build([node], [value("a", [2, 3], dtype)], [value("y", None, dtype)], weights, opset=21)
    (y,) = load(model, provider).run(None, {"a": a.astype(dtype)})
    assert_same_numbers(y, (a @ b * 2).clip(-448, 448).astype(dtype))
