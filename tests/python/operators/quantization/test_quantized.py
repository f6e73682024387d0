"""Quantized operators, and whole models as ONNX Runtime's quantizer writes them.

Without VNNI, ONNX Runtime's sums of uint8 by int8 saturate, so signed weights here have 7 bits.
The kernels' own tests use every code.
"""

import itertools

import numpy as np
import onnx
import pytest
from graphs import F32, assert_same, build, i64, load, noise, op, value
from ml_dtypes import int4, uint4
from onnxruntime import quantization
from peer import Fed, check_node, integers, one_node, plain_peer, run_node, saved_by_onnxruntime

MS = "com.microsoft."
U8, I8 = np.uint8, np.int8


def codes(seed, dtype, *shape):
    return integers(seed, *((0, 256) if dtype == U8 else (-64, 64)), shape, dtype)


def tensor(seed, dtype, *shape, scale=0.03):
    """Codes to feed, a scale and a zero point."""
    return [Fed(codes(seed, dtype, *shape)), F32(scale), dtype(120 if dtype == U8 else -5)]


def scales(seed, *shape):
    return (0.01 + 0.005 * noise(seed, *shape) ** 2).astype(F32)


def unpacked(x, bits):
    return (x[..., None] >> np.arange(0, 8, bits) & 2**bits - 1).reshape(len(x), -1)


def check_codes(provider, kind, operands, **details):
    """A value halfway between two codes may round to either."""
    model, feed = one_node(kind, operands, **details)
    (got,), (want,) = load(model, provider).run(None, feed), plain_peer(model).run(None, feed)
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    assert len(np.unique(want)) > 4
    assert np.abs(got.astype(int) - want).max() <= 1
    assert np.mean(got != want) < 0.02


@pytest.mark.parametrize(("left", "right"), list(itertools.product([U8, I8], repeat=2)))
@pytest.mark.parametrize(
    ("a_shape", "b_shape", "a_zero", "b_zero"),
    [
        ((2, 9, 70), (70, 33), (), (33,)),
        ((9, 70), (70, 33), (9,), ()),
        ((2, 3, 5), (2, 5, 4), (2, 3, 1), (2, 1, 4)),
        ((70,), (70, 33), (), (33,)),
        ((4, 70), (70,), (4,), ()),
    ],
)
def test_matmul_integer_is_exact(provider, left, right, a_shape, b_shape, a_zero, b_zero):
    a, b, za, zb = (
        integers(seed, 0, 256, shape, dtype)
        for seed, (shape, dtype) in enumerate(
            zip([a_shape, b_shape, a_zero, b_zero], [left, right] * 2)
        )
    )
    want = (np.int32(a) - (za[:, None] if za.ndim == 1 else za)) @ (np.int32(b) - zb)
    assert_same(run_node(provider, "MatMulInteger", [Fed(a), b, Fed(za), zb]), [want])


@pytest.mark.parametrize("groups", [1, 2, 8])
@pytest.mark.parametrize("dtype", [U8, I8])
def test_conv_integer_is_exact(provider, dtype, groups):
    x = integers(0, 0, 256, (2, 8, 7, 6), dtype)
    w, zero_points = (integers(1, 0, 256, shape, dtype) for shape in [(16, 8 // groups, 3, 3), 16])
    how = {"group": groups, "pads": [1, 2, 0, 1], "strides": [2, 1]}
    centred = [Fed(x - F32(9)), w - F32(zero_points)[:, None, None, None]]
    model, feed = one_node("Conv", centred, **how)
    got = run_node(provider, "ConvInteger", [Fed(x, 0, 2, 3), w, Fed(dtype(9)), zero_points], **how)
    assert_same(got, [np.int32(plain_peer(model).run(None, feed)[0])])


@pytest.mark.parametrize("dtype", [U8, I8])
@pytest.mark.parametrize(
    ("kind", "shapes", "how"),
    [
        ("QLinearAdd", [(6, 50), (50,)], {}),
        ("QLinearMul", [(6, 50), (6, 1)], {}),
        ("QLinearSigmoid", [(6, 50)], {}),
        ("QLinearLeakyRelu", [(6, 50)], {"alpha": 0.2}),
        ("QLinearGlobalAveragePool", [(9, 30, 3, 2)], {}),
        ("QLinearGlobalAveragePool", [(9, 3, 2, 30)], {"channels_last": 1}),
        ("QLinearAveragePool", [(2, 6, 9, 8)], {"kernel_shape": [3, 2], "pads": [1, 0, 1, 0]}),
        ("QLinearAveragePool", [(2, 9, 8, 6)], {"kernel_shape": [2, 2], "channels_last": 1}),
    ],
    ids=str,
)
def test_operators_between_products(provider, kind, shapes, how, dtype):
    inputs = [part for seed, shape in enumerate(shapes) for part in tensor(seed, dtype, *shape)]
    check_codes(provider, MS + kind, [*inputs, F32(0.0413), dtype(60)], **how)


@pytest.mark.parametrize("opset", [11, 13])
def test_quantized_softmax(provider, opset):
    model, feed = one_node(
        MS + "QLinearSoftmax", [*tensor(0, U8, 40, 3, 4), F32(1 / 256), U8(0)], axis=1
    )
    model.graph.node[0].attribute.append(onnx.helper.make_attribute("opset", opset))
    (got,), (want,) = load(model, provider).run(None, feed), plain_peer(model).run(None, feed)
    assert np.abs(got.astype(int) - want).max() <= 1


def test_quantized_concat_and_where(provider):
    result, a, b = [F32(0.0413), U8(100)], tensor(0, U8, 5, 40), tensor(1, U8, 5, 40, scale=0.05)
    check_codes(provider, MS + "QLinearConcat", [*result, *a, *b], axis=-1)
    check_codes(provider, MS + "QLinearWhere", [Fed(noise(2, 5, 40) > 0), *a, *b, *result])


@pytest.mark.parametrize("dtype", [U8, I8])
def test_quantized_products_to_floats(provider, dtype):
    a, a_scale, a_zero = tensor(0, U8, 2, 9, 40)
    b, b_scale, b_zero, bias = (
        codes(1, dtype, 40, 48),
        scales(2, 48),
        codes(3, dtype, 48),
        noise(4, 48),
    )
    given = [a, b, a_scale, b_scale, a_zero, b_zero, bias]
    check_node(provider, MS + "MatMulIntegerToFloat", given)
    given = [Fed(noise(5, 2, 9, 40)), b, b_scale, b_zero, bias]
    check_node(provider, MS + "DynamicQuantizeMatMul", given)
    given = [a, b, bias, a_scale, b_scale / 9, Fed(np.int32([9, 4])), a_zero, b_zero]
    check_node(provider, MS + "QAttention", given, num_heads=2)


def test_quantized_gemm(provider):
    weights = [codes(1, I8, 30, 40), scales(2, 30), np.zeros(30, I8), integers(3, -999, 999, 30)]
    given, how = [*tensor(0, U8, 40, 9), *weights], {"transA": 1, "transB": 1, "alpha": 0.5}
    check_node(provider, MS + "QGemm", given, **how)
    check_codes(provider, MS + "QGemm", [*given, F32(0.1), U8(128)], **how)


def test_quantized_conv_with_channels_last(provider):
    weights = [codes(1, I8, 10, 6, 3, 3), scales(2, 10), np.zeros(10, I8)]
    given = [*tensor(0, U8, 2, 7, 8, 6), *weights, F32(0.2), U8(128), integers(3, -999, 999, 10)]
    check_codes(provider, MS + "QLinearConv", given, channels_last=1, pads=[1] * 4)


def test_max_pool_with_channels_last(provider):
    how = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 1, 1]}
    check_node(provider, MS + "NhwcMaxPool", [Fed(codes(0, U8, 2, 7, 8, 6))], **how)


def test_quantized_embeddings(provider):
    ids, flags = Fed(integers(0, 0, 20, (2, 5))), Fed(np.int32([[1, 1, 1, 0, 0], [1] * 5]))
    tables = [codes(n, U8, *shape) for n, shape in enumerate([(20, 8), (9, 8), (2, 8), [8], [8]])]
    given = [ids, flags, *tables, flags, *scales(1, 5), *codes(2, U8, 5)]
    check_node(provider, MS + "QEmbedLayerNormalization", given, outputs=2)


@pytest.mark.parametrize("zero_points", ["none", "packed", "floats"])
@pytest.mark.parametrize(
    ("bits", "block", "depth"), [(4, 32, 160), (4, 16, 70), (8, 64, 128), (2, 32, 96)]
)
def test_matmul_nbits(provider, bits, block, depth, zero_points):
    columns, blocks = 37, -(-depth // block)

    b, scale, bias = (
        codes(1, U8, columns, blocks, block * bits // 8),
        scales(2, columns, blocks),
        noise(3, columns),
    )
    packed = codes(4, U8, columns, -(-blocks * bits // 8))
    given, zeros = {
        "none": (None, 2 ** (bits - 1)),
        "packed": (packed, unpacked(packed, bits)[:, :blocks, None]),
        "floats": (300 * scale, 300 * scale[..., None]),
    }[zero_points]
    weights = (unpacked(b, bits).reshape(columns, blocks, block) - zeros) * scale[..., None]
    how = {"K": depth, "N": columns, "bits": bits, "block_size": block}
    operands = [Fed(noise(0, 2, 3, depth), 0, 1), b, scale.ravel(), given, None, bias]
    model, feed = one_node(MS + "MatMulNBits", operands, **how)
    session = load(model, provider)
    if bits == 4:
        assert_same(session.run(None, feed), plain_peer(model).run(None, feed))
    for rows in (1, 3, 40):
        x = noise(rows, 1, rows, depth) / 4
        want = x @ weights.reshape(columns, -1)[:, :depth].T + bias
        assert_same(session.run(None, {"x0": x}), [F32(want)])
    if bits > 2:
        assert operations(session, feed) == ["block_matmul+add"]


def test_matmul_nbits_with_groups_in_any_order(provider):
    x, b, scale, groups = (
        noise(0, 3, 64),
        codes(1, U8, 5, 2, 16),
        scales(2, 5, 2),
        integers(3, 0, 2, 64),
    )
    how = {"K": 64, "N": 5, "bits": 4, "block_size": 32}
    check_node(provider, MS + "MatMulNBits", [Fed(x), b, scale, None, groups], **how)
    # ONNX Runtime 1.32 ignores packed zero points here.
    zeros = codes(4, U8, 5, 1)
    weights = (unpacked(b, 4) - unpacked(zeros, 4)[:, groups]) * scale[:, groups]
    got = run_node(provider, MS + "MatMulNBits", [Fed(x), b, scale, zeros, groups], **how)
    assert_same(got, [F32(x @ weights.T)])


@pytest.mark.parametrize("quant_type", [0, 1], ids=["fp4", "nf4"])
def test_matmul_bnb4(provider, quant_type):
    given = [Fed(noise(0, 2, 3, 48)), codes(1, U8, 48 * 20 // 2), 50 * scales(2, 15)]
    check_node(provider, MS + "MatMulBnb4", given, K=48, N=20, block_size=64, quant_type=quant_type)


@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize(
    ("dtype", "bits", "picked"), [(U8, 4, 0), (U8, 8, 0), (int4, 4, 0), (uint4, 4, 0), (int4, 4, 1)]
)
def test_gather_block_quantized(provider, dtype, bits, picked, has_zero_points):
    per_element = 8 // bits if dtype == U8 else 1
    data, zeros = (codes(n, U8, 12, n // per_element).astype(dtype) for n in (64, 4))
    indices = Fed(integers(0, -12, 12, (2, 3), np.int64))
    given = [data, indices, scales(1, 12, 4), zeros if has_zero_points else None]
    how = {"bits": bits, "block_size": 16, "gather_axis": picked, "quantize_axis": 1}
    check_node(provider, MS + "GatherBlockQuantized", given, **how)


def operations(session, feed):
    return [k.operation for k in session.inspect({n: x.shape for n, x in feed.items()}).kernels]


@pytest.mark.parametrize("dtype", [int4, uint4, I8])
def test_dequantized_blocks_stay_packed(provider, dtype):
    weights = {
        "w": codes(1, U8, 80, 40).astype(dtype),
        "s": scales(2, 3, 40),
        "z": codes(3, U8, 3, 40).astype(dtype),
    }
    nodes = [op("DequantizeLinear", "w s z", "d", axis=0, block_size=32), op("MatMul", "x d", "y")]
    model = build(nodes, [value("x", ["n", 80])], [value("y")], weights, opset=21)
    session, peer = load(model, provider), plain_peer(model)
    for rows in (1, 50):
        feed = {"x": noise(rows, rows, 80) / 4}
        assert_same(session.run(None, feed), peer.run(None, feed))
    assert operations(session, feed) == ["block_matmul"]


def small_network():
    """Convolutions with a residual and a depthwise one, pools, and two products."""
    same = {"pads": [1] * 4}
    nodes = [
        op("Conv", "x w1 b1", "c1", **same),
        op("Relu", "c1", "r1"),
        op("MaxPool", "r1", "p1", kernel_shape=[2, 2], strides=[2, 2]),
        op("Conv", "p1 w2 b2", "c2", **same),
        op("Add", "c2 p1", "sum"),
        op("Conv", "sum w3 b3", "c3", group=48, **same),
        op("Sigmoid", "c3", "gate"),
        op("Mul", "c3 gate", "swish"),
        op("Conv", "swish w4 b4", "c4"),
        op("GlobalAveragePool", "c4", "mean"),
        op("Reshape", "mean rows", "flat"),
        op("MatMul", "flat w5", "hidden"),
        op("Gemm", "hidden w6 b6", "y", transB=1),
    ]
    shapes = [(48, 3, 3, 3), (48, 48, 3, 3), (48, 1, 3, 3), (64, 48, 1, 1), (64, 64), (30, 64)]
    weights = {"rows": i64(-1, 64)}
    for i, shape in enumerate(shapes, 1):
        weights[f"w{i}"] = noise(i, *shape) / F32(np.prod(shape[1:]) ** 0.5)
        if i != 5:
            weights[f"b{i}"] = noise(i + 9, shape[0]) / 4
    return build(nodes, [value("x", ["n", 3, "h", "w"])], [value("y", ["n", 30])], weights)


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.feeds = iter([{"x": noise(0, 4, 3, 12, 12)}])

    def get_next(self):
        return next(self.feeds, None)


@pytest.mark.parametrize("per_channel", [False, True], ids=["per_tensor", "per_channel"])
@pytest.mark.parametrize("types", ["QUInt8-QInt8", "QUInt8-QUInt8", "QInt8-QInt8"])
@pytest.mark.parametrize("form", ["dynamic", "QOperator", "QDQ"])
def test_a_model_from_the_quantizer(provider, tmp_path, form, types, per_channel):
    activations, weights = (quantization.QuantType[name] for name in types.split("-"))
    plain, path = small_network(), tmp_path / "quantized.onnx"
    onnx.save(plain, path)
    how = {"per_channel": per_channel, "weight_type": weights, "reduce_range": True}
    if form == "dynamic":
        quantization.quantize_dynamic(path, path, **how)
    else:
        how |= {"quant_format": quantization.QuantFormat[form], "activation_type": activations}
        quantization.quantize_static(path, path, Calibration(), **how)
    model = onnx.load(path)
    session, peer = load(model, provider, compile_ahead=False), plain_peer(model)
    for shape in [(4, 3, 12, 12), (1, 3, 20, 14)]:
        feed = {"x": noise(1, *shape)}
        (got,), (want,) = session.run(None, feed), peer.run(None, feed)
        # A rounding that falls the other way spreads, but stays below what quantizing costs.
        loss = np.linalg.norm(plain_peer(plain).run(None, feed)[0] - want)
        assert np.linalg.norm(got - want) < loss / 2
    assert session.statistics().programs_compiled == 1
    saved = saved_by_onnxruntime(model, tmp_path)
    (got,), (want,) = load(saved, provider).run(None, feed), plain_peer(saved).run(None, feed)
    assert np.linalg.norm(got - want) < loss / 2
    # Each product but the depthwise one has int32 sums, which its epilogue casts.
    products = [name for name in operations(session, feed) if "matmul" in name or "conv" in name]
    assert sum("cast" in name for name in products) >= 5
