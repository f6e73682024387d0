"""One operator, one session, many sizes: the answers are ONNX Runtime's, from one Program."""

import itertools
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
import pytest
from graphs import CPU, F32, assert_same, build, i64, load, noise, op, value

SIZES = [(6, 7), (9, 5), (12, 12), (5, 16)]
SMALL_SIZES = [(1, 1), (4, 3), (1, 5), (0, 2), (3, 0), (2, 1)]
IMAGE = [2, 4, "h", "w"]


@dataclass
class Indices:
    """An input of integers from `lowest` up to, not including, `limit`."""

    shape: list
    lowest: int
    limit: int
    dtype: type = np.int64


class Case:
    """Each operand is a shape to feed, `Indices` to feed, a constant array, or None."""

    def __init__(self, kind, *operands, opset=19, outputs=1, sizes=SIZES, **attributes):
        self.domain, _, self.kind = kind.rpartition(".")
        self.operands = {f"x{i}": operand for i, operand in enumerate(operands)}
        self.opset, self.sizes = opset, sizes
        self.outputs = [f"y{i}" for i in range(outputs)] if isinstance(outputs, int) else outputs
        self.attributes = attributes

    def __str__(self):
        return "-".join([self.kind, str(self.opset), *map(str, self.attributes.values())])

    def fed(self):
        return {n: x for n, x in self.operands.items() if isinstance(x, list | Indices)}

    def model(self):
        names = " ".join("_" if x is None else name for name, x in self.operands.items())
        node = op(self.kind, names, " ".join(self.outputs), domain=self.domain, **self.attributes)
        inputs = [
            value(name, x.shape, x.dtype) if isinstance(x, Indices) else value(name, x)
            for name, x in self.fed().items()
        ]
        outputs = [onnx.ValueInfoProto(name=name) for name in self.outputs if name != "_"]
        weights = {n: x for n, x in self.operands.items() if isinstance(x, np.ndarray | np.generic)}
        return build([node], inputs, outputs, weights, self.opset)

    def feeds(self, h, w):
        def draw(seed, x):
            shape = [{"h": h, "w": w}.get(size, size) for size in getattr(x, "shape", x)]
            if isinstance(x, Indices):
                return np.random.RandomState(seed).randint(x.lowest, x.limit, shape).astype(x.dtype)
            return noise(seed, *shape)

        return {name: draw(seed, x) for seed, (name, x) in enumerate(self.fed().items())}


def f32(*items):
    return np.array(items, F32)


def slices():
    ends = [-(2**63), -100, -3, -1, 0, 2, 100, 2**62]
    for (start, end), step in zip(
        itertools.product(ends, ends), itertools.cycle([1, -1, 2, -3, 1])
    ):
        yield Case("Slice", ["h", "w"], i64(start), i64(end), i64(1), i64(step), sizes=SMALL_SIZES)
    yield Case("Slice", IMAGE, opset=9, starts=[1, -4], ends=[2**31 - 1, -1], axes=[2, 3])


def shapes():
    yield Case("Reshape", ["h", "w", 6], i64(0, 0, 2, -1))
    yield Case("Reshape", ["h", "w", 6], i64(-1, 3), sizes=SMALL_SIZES)
    yield Case("Flatten", IMAGE, axis=-1, sizes=SMALL_SIZES)
    yield Case("Expand", ["h", 1, "w"], i64(2, 1, 3, 1), sizes=SMALL_SIZES)
    yield Case("Tile", ["h", "w"], i64(2, 3), sizes=SMALL_SIZES)
    yield Case("Concat", ["h", 3], ["w", 3], axis=0, sizes=SMALL_SIZES)
    yield Case("Split", ["h", "w"], axis=1, num_outputs=2, outputs=2)
    yield Case("DepthToSpace", IMAGE, blocksize=2, mode="CRD")
    yield Case("SpaceToDepth", IMAGE, blocksize=2, sizes=[(2, 4), (6, 2), (8, 8)])
    yield Case("Trilu", IMAGE, np.int64(-1), upper=0, sizes=SMALL_SIZES)
    yield Case("CenterCropPad", ["h", "w"], i64(8, 8))
    for mode in ["constant", "edge", "reflect", "wrap"]:
        yield Case("Pad", IMAGE, i64(0, 0, 3, 1, 0, 0, 0, 4), mode=mode)
    yield Case("Pad", IMAGE, i64(0, 0, -1, 2, 0, 0, 2, -2), F32(7))
    yield Case("Pad", IMAGE, opset=7, pads=[0, 0, 1, 2, 0, 0, 3, 0], value=1.5)


def indexing():
    yield Case("Gather", ["h", "w"], Indices([3, "h"], -5, 5), axis=1)
    yield Case("GatherElements", ["h", "w"], Indices([4, "h"], -5, 5, np.int32), axis=1)
    yield Case("GatherND", ["h", "w", 5, 2], Indices(["h", 3, 2], -5, 5), batch_dims=1)
    yield Case("OneHot", Indices(["h", "w"], -7, 7), np.int64(5), f32(-1, 3), axis=1)
    yield Case("ReverseSequence", ["w", "h", 2], Indices(["h"], 1, 6))
    yield Case("TopK", IMAGE, i64(3), axis=2, largest=0, outputs=2)
    for reduction in ["none", "add", "mul", "max", "min"]:
        rows, places = Indices([4, 1], -5, 5), Indices([5, "w"], -5, 5)
        yield Case("ScatterElements", ["h", "w"], places, [5, "w"], reduction=reduction)
        if reduction != "none":
            yield Case("ScatterND", ["h", "w"], rows, [4, "w"], reduction=reduction)


def reductions():
    for kind in ["Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSumExp"]:
        yield Case("Reduce" + kind, IMAGE, i64(1, -1), keepdims=0)
        yield Case("Reduce" + kind, IMAGE, opset=11, axes=[0, 2])
    yield Case("ArgMax", Indices(["h", "w"], 0, 3, np.int32), axis=1, select_last_index=1)
    yield Case("CumSum", ["h", "w"], np.int64(0), exclusive=1, reverse=1, sizes=SMALL_SIZES)
    for kind, opset in itertools.product(["Softmax", "LogSoftmax", "Hardmax"], [11, 13]):
        yield Case(kind, IMAGE, opset=opset, axis=2)
    channel = 1 + np.abs(noise(9, 4))
    yield Case("BatchNormalization", IMAGE, [4], [4], [4], channel, opset=9)
    yield Case("InstanceNormalization", IMAGE, [4], [4])
    yield Case("GroupNormalization", IMAGE, [4], [4], opset=21, num_groups=2)
    yield Case("LayerNormalization", IMAGE, ["h", "w"], ["h", "w"], axis=2, outputs=3)
    yield Case("RMSNormalization", IMAGE, ["w"], opset=23)
    yield Case("LRN", IMAGE, size=3, alpha=0.5)


def windows():
    for auto_pad, stride in itertools.product(["VALID", "SAME_UPPER", "SAME_LOWER"], [1, 2, 3]):
        window = {"auto_pad": auto_pad, "strides": [stride, 2]}
        yield Case("Conv", IMAGE, noise(1, 6, 2, 4, 3), noise(2, 6), group=2, **window)
        yield Case("ConvTranspose", IMAGE, noise(1, 4, 3, 4, 3), noise(2, 6), group=2, **window)
        yield Case("AveragePool", IMAGE, kernel_shape=[4, 3], **window)
    uneven = {"strides": [2, 3], "pads": [1, 0, 2, 1], "dilations": [2, 1]}
    yield Case("Conv", IMAGE, noise(1, 5, 4, 3, 2), **uneven)
    yield Case("ConvTranspose", IMAGE, noise(1, 4, 5, 3, 2), output_padding=[1, 2], **uneven)
    yield Case("ConvTranspose", [2, 3, "w"], noise(1, 3, 2, 2), strides=[2])
    yield Case("ConvTranspose", [1, 2, "h", "w", 3], noise(1, 2, 2, 3, 1, 2), strides=[2, 1, 3])
    yield Case(
        "ConvInteger",
        Indices(IMAGE, 0, 256, np.uint8),
        np.full((2, 4, 3, 3), 255, np.uint8),
        np.uint8(9),
        **uneven,
    )
    for ceil_mode, other in itertools.product([0, 1], [0, 1]):
        pool = dict(kernel_shape=[3, 2], ceil_mode=ceil_mode, **uneven)
        yield Case("MaxPool", IMAGE, outputs=2, storage_order=other, **pool)
        yield Case("AveragePool", IMAGE, count_include_pad=other, **pool)
    overhanging = {"kernel_shape": [3, 3], "strides": [3, 3], "dilations": [2, 2], "ceil_mode": 1}
    yield Case("AveragePool", IMAGE, count_include_pad=1, **overhanging)
    yield Case("LpPool", IMAGE, kernel_shape=[2, 2], p=3)
    yield Case("GlobalMaxPool", IMAGE)


def resampling():
    transformations = ["half_pixel", "pytorch_half_pixel", "half_pixel_symmetric"]
    transformations += ["asymmetric", "align_corners"]
    for mode, transformation in itertools.product(["nearest", "linear", "cubic"], transformations):
        how = {"mode": mode, "coordinate_transformation_mode": transformation}
        yield Case("Resize", IMAGE, None, f32(1, 1, 2, 0.75), **how)
        yield Case("Resize", IMAGE, None, None, i64(2, 4, 8, 1), **how)
    for mode, (kind, opset) in itertools.product(
        ["nearest", "linear"], [("Upsample", 9), ("Resize", 10)]
    ):
        yield Case(kind, IMAGE, f32(1, 1, 2, 1.5), opset=opset, mode=mode)
    yield Case("Resize", IMAGE, f32(1, 1, 0.5, 0.75), opset=10)
    yield Case("Upsample", IMAGE, opset=7, scales=[1.0, 1.0, 2.0, 3.0])
    paddings = ["zeros", "border", "reflection"]
    for mode, padding, align in itertools.product(["linear", "nearest", "cubic"], paddings, [0, 1]):
        how = {"mode": mode, "padding_mode": padding, "align_corners": align}
        yield Case("GridSample", IMAGE, [2, "w", 3, 2], opset=20, **how)
    offsets, mask = [2, 36, "h", "w"], [2, 18, "h", "w"]
    deformed = {"group": 2, "offset_group": 2, "pads": [1, 1, 1, 1]}
    yield Case("DeformConv", IMAGE, noise(1, 6, 2, 3, 3), offsets, [6], mask, **deformed)
    rois = f32([0, 0, 4, 4], [1.5, 0.2, 9, 3], [-3, 2, 2, 30])
    for mode, ratio in itertools.product(["avg", "max"], [0, 2]):
        how = {"mode": mode, "sampling_ratio": ratio, "output_height": 2, "output_width": 3}
        yield Case("RoiAlign", IMAGE, rois, i64(1, 0, 1), **how)


def products():
    yield Case("MatMul", [2, 1, "h", "w"], [3, "w", 4], sizes=SMALL_SIZES)
    yield Case("MatMul", ["w"], ["h", "w", 4])
    yield Case("Gemm", ["w", "h"], [3, "w"], ["h", 1], transA=1, transB=1, alpha=0.5, beta=2.0)
    yield Case("Einsum", [2, "h", 3, 4], [2, "w", 3, 4], equation="bqhd,bkhd->bhqk")
    yield Case("Einsum", ["h", "w"], ["w", 3], [3, "h"], equation="ij,jk,ki")
    yield Case("Einsum", ["h", "w", "h"], ["w"], equation="iji,j->ji")
    yield Case("Einsum", [2, 1, "h", 3], [1, 4, 3, "w"], equation="...ij, ...jk")
    yield Case("Einsum", ["h"], ["w"], equation="i,j->ij")
    query, cache = [2, "h", 32], [2, 2, "w", 8]
    grouped = {"q_num_heads": 4, "kv_num_heads": 2, "opset": 23, "outputs": 3}
    yield Case(
        "Attention", query, [2, "h", 16], [2, "h", 16], None, cache, cache, is_causal=1, **grouped
    )
    yield Case("STFT", [2, "w", 1], np.int64(2), noise(1, 4))
    yield Case("DFT", [2, "h", "w", 2], axis=2, inverse=1)


def fused():
    hidden, mask = ["h", "w", 16], Indices(["h", "w"], 0, 2, np.int32)
    lengths = Indices(["h"], 1, 6, np.int32)
    gain, shift, bias = noise(1, 3, 16)
    packed, packed_bias = noise(2, 16, 48) / 4, noise(3, 48)
    with_sum = ["y", "_", "_", "sum"]
    ids = Indices(["h", "w"], 0, 20, np.int32)
    tables = noise(4, 20, 16), noise(5, 16, 16), noise(6, 2, 16)
    for kind, operands, extra in [
        ("Gelu", [hidden], {}),
        ("BiasGelu", [hidden, bias], {}),
        ("FastGelu", [hidden, bias], {}),
        ("QuickGelu", [hidden], {}),
        ("FusedMatMul", [hidden, hidden], {"transB": 1, "alpha": 0.5}),
        ("FusedMatMul", [hidden, hidden], {"transA": 1, "transBatchA": 1, "transBatchB": 1}),
        ("SkipLayerNormalization", [hidden, hidden, gain, shift, bias], {"outputs": with_sum}),
        ("SkipSimplifiedLayerNormalization", [hidden, hidden, gain], {"outputs": with_sum}),
        ("EmbedLayerNormalization", [ids, mask, *tables, gain, shift, mask], {"outputs": 3}),
        ("Attention", [hidden, packed, packed_bias, lengths], {"num_heads": 2}),
        ("Attention", [hidden, packed, packed_bias, mask], {"num_heads": 4, "scale": 0.3}),
        (
            "Attention",
            [hidden, packed, packed_bias, None, [2, "h", 2, 3, 8]],
            {"num_heads": 2, "unidirectional": 1, "outputs": 2},
        ),
        (
            "MultiHeadAttention",
            [["h", 3, 16], hidden, hidden, packed_bias, mask],
            {"num_heads": 2},
        ),
    ]:
        yield Case("com.microsoft." + kind, *operands, **extra)


FAMILIES = [slices, shapes, indexing, reductions, windows, resampling, products, fused]


@pytest.mark.parametrize("case", [case for family in FAMILIES for case in family()], ids=str)
def test_every_size_matches(case, provider):
    model = case.model()
    session = load(model, provider, compile_ahead=False)
    peer = onnxruntime.InferenceSession(model.SerializeToString(), providers=[CPU])
    for sizes in case.sizes:
        feeds = case.feeds(*sizes)
        # ONNX Runtime 1.30 gives some empty products the wrong shape.
        want = [np.matmul(*feeds.values())] if case.kind == "MatMul" else peer.run(None, feeds)
        assert_same(session.run(None, feeds), want)
    assert session.statistics().programs_compiled == 1


def test_the_first_upsample_which_onnxruntime_lacks(provider):
    node = op("Upsample", "x", "y", height_scale=2.0, width_scale=3.0)
    model = build([node], [value("x", IMAGE)], [value("y")], opset=6)
    x = np.arange(48, dtype=np.float32).reshape(2, 4, 2, 3)
    assert_same(load(model, provider).run(None, {"x": x}), [x.repeat(2, 2).repeat(3, 3)])
