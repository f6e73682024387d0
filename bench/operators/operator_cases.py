"""The cases of the sweep. Every operator has one, or a reason in `UNTIMED`."""

from collections.abc import Iterator

import numpy as np
from onnx import TensorProto

from decoder_cases import decoders
from operator_case import (
    F16,
    F32,
    F64,
    I8,
    I32,
    ML,
    MS,
    U8,
    Array,
    Case,
    Operand,
    Shape,
    floats,
    integers,
    ints,
    mask,
    normal,
    stored,
    uniform,
    weight,
)
from operator_case import Grows as N

MATRIX = (N(512), 1024)
IMAGE = (N(1), 64, 96, 96)
TOKENS = (N(2), 256, 768)
PHOTO = (N(1), 3, 720, 1280)
SCALE, ZERO = F32(0.05), U8(128)
PADDED = {"pads": [1] * 4}


def named(prefix: str, names: str) -> list[str]:
    return [prefix + name for name in names.split()]


UNTIMED = {
    "it reads sizes or attributes, and no elements": named(
        "",
        "BlackmanWindow Constant HammingWindow HannWindow MelWeightMatrix Optional "
        "OptionalGetElement OptionalHasElement SequenceLength Shape Size",
    ),
    "its time is that of its body or of Concat and Split": named(
        "",
        "ConcatFromSequence If Loop Scan SequenceAt SequenceConstruct SequenceEmpty SequenceErase "
        "SequenceInsert SequenceMap SplitToSequence",
    ),
    "its time is that of the decoder that it runs": named(
        MS, "BeamSearch GreedySearch WhisperBeamSearch"
    ),
    "ONNX Runtime has no kernel for it": named(
        "",
        "CausalConvWithState DequantizePacked Expm1 GeGLU GroupedMatMul ImageDecoder "
        "LinearAttention Log1p LogCumSumExp Pack SwiGLU Unpack ai.onnx.preview.FlexAttention",
    ),
    "it takes or gives maps, which are mostly Python's time": named(
        ML, "CastMap DictVectorizer ZipMap"
    ),
    "it is lowered as an operator that has a case": [
        *named("", "Affine Crop DynamicSlice ImageScaler ParametricSoftplus Scale ScaledTanh"),
        *named("", "Scatter Upsample"),
        *named(ML, "TreeEnsemble TreeEnsembleClassifier SVMClassifier"),
        *named(MS, "DequantizeLinear ExpandDims GatherND GridSample NhwcConv QLinearConv"),
        *named(MS, "QuantizeLinear Range RotaryEmbedding TransposeMatMul Trilu GemmFastGelu"),
        *named(MS, "BiasAdd BiasSoftmax BiasSplitGelu GroupNorm SkipGroupNorm"),
        *named(MS, "QEmbedLayerNormalization QAttention"),
    ],
}


def elementwise() -> Iterator[Case]:
    x, inside, above = normal(*MATRIX), uniform(0.1, 0.9, *MATRIX), uniform(1.1, 3, *MATRIX)
    for name in named(
        "",
        "Abs Asinh Atan Ceil Celu Cos Cosh Dropout Elu Erf Exp Floor Gelu HardSigmoid HardSwish "
        "Identity IsInf IsNaN LeakyRelu Mish Neg Relu Round Selu Shrink Sigmoid Sign Sin Sinh "
        "Softplus Softsign Tanh ThresholdedRelu",
    ) + named(MS, "FastGelu Gelu QuickGelu"):
        yield Case(name, "(contrib)" if name == MS + "Gelu" else "", x)
    for name in named("", "Acos Asin Atanh Log Reciprocal Sqrt Tan"):
        yield Case(name, "", inside)
    yield Case("Acosh", "", above)
    yield Case("Swish", "", x, opset=24)
    for name in named(
        "", "Add Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mul PRelu Sub Sum"
    ):
        yield Case(name, "", x, x)
    yield Case("Div", "", x, above)
    yield Case("Pow", "", above, x)
    yield Case("Pow", "by 2", x, F32(2))
    yield Case("Mod", "", x, above, fmod=1)
    yield Case("Mod", "int64", integers(1000, *MATRIX), np.int64(7))
    yield Case("Div", "int64", integers(1000, *MATRIX), np.int64(7))
    for dtype in (F16, F64, np.int64, U8):
        typed = integers(100, *MATRIX, dtype=dtype)
        yield Case("Add", np.dtype(dtype).name, typed, typed)
    yield Case("Equal", "int64", integers(3, *MATRIX), np.int64(1))
    for name in ("Exp", "Tanh"):
        yield Case(name, "float64", normal(*MATRIX, dtype=F64))
    yield Case("Mul", "by 3 channels, last", normal(N(256), 640, 3), floats(1, 2, 3))
    yield Case("Add", "of a column", x, normal(N(512), 1))
    flags, words = mask(0.5, *MATRIX), integers(8, *MATRIX, dtype=np.uint32)
    for name in ("And", "Or", "Xor"):
        yield Case(name, "", flags, flags)
        yield Case("Bitwise" + name, "", words, words)
    yield Case("Not", "", flags)
    yield Case("BitwiseNot", "", words)
    yield Case("BitShift", "", words, words, direction="LEFT")
    yield Case("BitCast", "", x, to=TensorProto.INT32, opset=26)
    yield Case("Where", "", flags, x, x)
    yield Case("Clip", "", x, F32(0), F32(6))
    yield Case(MS + "BiasGelu", "", x, weight(1024))
    for to in ("FLOAT16", "INT64", "DOUBLE", "BOOL"):
        yield Case("Cast", "to " + to.lower(), x, to=getattr(TensorProto, to))
    yield Case("CastLike", "from uint8", integers(256, *MATRIX, dtype=U8), F32(0))


def random_numbers() -> Iterator[Case]:
    """The generators differ, so only types and shapes are compared."""
    x = uniform(0, 1, *MATRIX)
    for name in named("", "Bernoulli RandomNormalLike RandomUniformLike"):
        yield Case(name, "", x, tolerance=np.inf)
    for name in ("RandomNormal", "RandomUniform"):
        yield Case(name, "", shape=[512, 1024], tolerance=np.inf)
    yield Case("Multinomial", "", normal(N(8), 32000), sample_size=4, tolerance=np.inf)


def reductions() -> Iterator[Case]:
    x = uniform(0.99, 1.01, *MATRIX)
    for name in named("Reduce", "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"):
        yield Case(name, "", x, ints(1))
    for name in named("Reduce", "Max Mean Sum"):
        yield Case(name, "of all", x)
        yield Case(name, "of the first axis", uniform(0, 1, N(8192), 256), ints(0))
        yield Case(name, "of rows of 3", normal(N(1 << 17), 3), ints(1))
    yield Case("ReduceMean", "of channels", normal(*IMAGE), ints(1))
    yield Case("ReduceSum", "int64", integers(9, *MATRIX), ints(1))
    yield Case("ReduceSum", "float64", normal(*MATRIX, dtype=F64), ints(1))
    yield Case("ReduceMax", "uint8", integers(200, *MATRIX, dtype=U8), ints(1))
    yield Case("ArgMax", "of a vocabulary", normal(N(1), 151936), axis=1)
    yield Case("ArgMax", "of channels", normal(N(1), 21, 256, 256), axis=1)
    yield Case("ArgMax", "of rows of 10", normal(N(50000), 10), axis=1)
    yield Case("ArgMin", "", normal(*MATRIX), axis=1)
    yield Case("Hardmax", "", normal(*MATRIX))
    yield Case("CumSum", "of a long row", uniform(0, 1, 1, N(1 << 18)), np.int64(1))
    yield Case("CumSum", "of the first axis", x, np.int64(0))
    yield Case("CumSum", "int64", integers(2, *MATRIX), np.int64(1))
    yield Case("CumProd", "", x, np.int64(1), opset=26)


def selections() -> Iterator[Case]:
    yield Case("TopK", "50 of a vocabulary", normal(N(1), 128256), ints(50), outputs=2)
    yield Case("TopK", "300 of a million", normal(1, N(1 << 20)), ints(300), outputs=2)
    yield Case("TopK", "2 of 64 experts", normal(N(4096), 64), ints(2), outputs=2)
    yield Case("TopK", "all of 32000", normal(N(1), 32000), ints(32000), outputs=2)
    yield Case("TopK", "of the first axis", normal(4096, N(64)), ints(10), axis=0, outputs=2)
    yield Case("NonZero", "sparse", mask(0.02, N(1), 1 << 19))
    yield Case("NonZero", "dense", normal(N(2), 256, 256))
    yield Case("Compress", "", normal(N(1 << 19)), mask(0.3, N(1 << 19)))
    yield Case("Compress", "rows", normal(N(8192), 84), mask(0.3, N(8192)), axis=0)
    yield Case("Unique", "labels", integers(20, N(1 << 17)), outputs=4)
    yield Case("Unique", "floats", normal(N(1 << 15)), outputs=4)


def normalisations() -> Iterator[Case]:
    tokens, image, gain, channels = normal(*TOKENS), normal(*IMAGE), weight(768), weight(64)
    for name in ("Softmax", "LogSoftmax"):
        yield Case(name, "of a vocabulary", normal(N(1), 128256))
        yield Case(name, "of channels", normal(N(1), 21, 256, 256), axis=1)
    yield Case("Softmax", "", tokens)
    yield Case("Softmax", "of rows of 4", normal(N(1 << 16), 4))
    yield Case("Softmax", "float64", normal(*TOKENS, dtype=F64))
    yield Case("LayerNormalization", "", tokens, gain, gain)
    wide_gain = weight(768, dtype=F64)
    yield Case("LayerNormalization", "float64", normal(*TOKENS, dtype=F64), wide_gain, wide_gain)
    yield Case("RMSNormalization", "", tokens, gain, opset=23)
    yield Case("SimplifiedLayerNormalization", "", tokens, gain)
    yield Case(MS + "SkipLayerNormalization", "", tokens, tokens, gain, gain)
    yield Case(MS + "SkipSimplifiedLayerNormalization", "", tokens, tokens, gain)
    ids, tables = integers(512, N(2), 256, dtype=I32), [weight(512, 768)] * 2
    yield Case(MS + "EmbedLayerNormalization", "", ids, None, *tables, None, gain, gain, outputs=2)
    yield Case("BatchNormalization", "", image, *[channels] * 3, stored(uniform(1, 2, 64)))
    yield Case("InstanceNormalization", "", image, channels, channels)
    yield Case("GroupNormalization", "", image, channels, channels, num_groups=8)
    yield Case("MeanVarianceNormalization", "", image)
    yield Case("LpNormalization", "", tokens)
    yield Case("LRN", "", image, size=5)
    for name in ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"):
        yield Case(name, "", normal(*MATRIX), integers(1024, N(512)))


def movements() -> Iterator[Case]:
    x, image = normal(*MATRIX), normal(*IMAGE)
    yield Case("Reshape", "", x, ints(-1, 32))
    yield Case("Flatten", "", image)
    yield Case("Squeeze", "", normal(N(512), 1, 1024), ints(1))
    yield Case("Unsqueeze", "", x, ints(1))
    yield Case("Transpose", "", normal(N(1), 2048, 1024), perm=[0, 2, 1])
    yield Case("Transpose", "of heads", normal(N(2), 256, 12, 64), perm=[0, 2, 1, 3])
    yield Case("Transpose", "float16", normal(N(1), 1024, 512, dtype=F16), perm=[0, 2, 1])
    yield Case("Transpose", "of outer axes", normal(N(64), 96, 96), perm=[2, 1, 0])
    for dtype in (F32, U8):
        name, pixels = np.dtype(dtype).name, integers(256, N(1), 480, 640, 3, dtype=dtype)
        planes = integers(256, N(1), 3, 480, 640, dtype=dtype)
        yield Case("Transpose", "to 3 planes, " + name, pixels, perm=[0, 3, 1, 2])
        yield Case("Transpose", "from 3 planes, " + name, planes, perm=[0, 2, 3, 1])
    yield Case("DepthToSpace", "", image, blocksize=2, mode="CRD")
    yield Case("SpaceToDepth", "", image, blocksize=2)
    yield Case("Concat", "", image, image, axis=1)
    yield Case("Concat", "of columns", *[normal(N(1 << 17), 1)] * 4, axis=1)
    yield Case("Split", "", normal(*TOKENS), axis=2, num_outputs=3, outputs=3)
    yield Case("Slice", "", image, ints(8, 8), ints(-8, -8), ints(2, 3))
    yield Case("Slice", "every other", image, ints(0, 0), ints(96, 96), ints(2, 3), ints(2, 2))
    yield Case("Slice", "reversed", x, ints(-1), ints(-9999), ints(1), ints(-1))
    yield Case("Expand", "", normal(N(512), 1), ints(1, 1024))
    yield Case("Tile", "", normal(N(128), 256), ints(4, 4))
    for mode in ("constant", "reflect", "edge"):
        yield Case("Pad", mode, image, ints(0, 0, 3, 3, 0, 0, 3, 3), mode=mode)
    yield Case("CenterCropPad", "", image, ints(80, 112), axes=[2, 3])
    yield Case("Trilu", "", x)
    yield Case("EyeLike", "", x)
    yield Case("ConstantOfShape", "", Operand((2,), lambda *_: ints(512, 1024)))
    yield Case("Range", "", np.int64(0), Operand((), lambda *_: np.array(1 << 18)), np.int64(1))
    yield Case("OneHot", "", integers(256, N(2048)), np.int64(256), floats(0, 1))
    lengths = Operand((N(8),), lambda random, sizes: random.integers(1, 256, sizes))
    yield Case("ReverseSequence", "", normal(256, N(8), 256), lengths)
    yield Case("Gather", "of embeddings", weight(8000, 768), integers(8000, N(8), 256))
    yield Case("Gather", "of columns", x, stored(integers(1024, 512)), axis=1)
    yield Case("Gather", "of a table", weight(256), integers(256, *MATRIX))
    yield Case("GatherElements", "", x, integers(1024, *MATRIX), axis=1)
    yield Case("GatherND", "", normal(256, 256, 16), integers(256, N(32768), 2))
    edges = (normal(2048, 64), integers(2048, N(4096), 64), normal(N(4096), 64))
    yield Case("ScatterElements", "", *edges, reduction="add")
    yield Case("ScatterND", "", edges[0], integers(2048, N(4096), 1), edges[2], reduction="add")
    columns = normal(N(1), 16 * 9, 64 * 64)
    yield Case("Col2Im", "", columns, ints(64, 64), ints(3, 3), **PADDED)


def windows() -> Iterator[Case]:
    image, plane, small = normal(*IMAGE), normal(N(1), 1, 512, 512), normal(N(1), 128, 28, 28)
    halving = {"kernel_shape": [3, 3], "strides": [2, 2], **PADDED}
    for name in ("MaxPool", "AveragePool", "LpPool"):
        yield Case(name, "3x3", image, **halving)
    for name in ("MaxPool", "AveragePool"):
        yield Case(name, "9x9 of one channel", plane, kernel_shape=[9, 9], pads=[4] * 4)
        yield Case(name, "2x2 of a photograph", normal(*PHOTO), kernel_shape=[2, 2], strides=[2, 2])
    yield Case("MaxPool", "13x13", normal(N(1), 256, 40, 40), kernel_shape=[13, 13], pads=[6] * 4)
    yield Case("MaxPool", "with indices", image, outputs=2, **halving)
    yield Case("MaxPool", "float64", normal(*IMAGE, dtype=F64), **halving)
    yield Case("MaxPool", "uint8", integers(256, *IMAGE, dtype=U8), **halving)
    yield Case(MS + "NhwcMaxPool", "", integers(256, N(1), 96, 96, 64, dtype=U8), **halving)
    yield Case("AveragePool", "of audio", normal(N(1), 1, 48000), kernel_shape=[101])
    places = Operand(IMAGE, lambda _, sizes: 4 * np.arange(np.prod(sizes)).reshape(sizes))
    yield Case("MaxUnpool", "", image, places, kernel_shape=[2, 2], strides=[2, 2])
    for name in ("GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool"):
        yield Case(name, "", image)
    yield Case("Conv", "3x3", small, weight(128, 128, 3, 3), **PADDED)
    yield Case("Conv", "1x1", small, weight(256, 128, 1, 1))
    yield Case(MS + "FusedConv", "", small, weight(256, 128, 1, 1), activation="Relu")
    yield Case("Conv", "of 32 groups", small, weight(128, 4, 3, 3), group=32, **PADDED)
    yield Case("Conv", "depthwise 7x7", small, weight(128, 1, 7, 7), group=128, pads=[3] * 4)
    yield Case("Conv", "5x5 of one channel", plane, weight(1, 1, 5, 5))
    yield Case("Conv", "blur of 3 channels", normal(N(1), 3, 256, 256), weight(3, 1, 9, 9), group=3)
    yield Case("Conv", "of audio", normal(N(1), 1, 16000), weight(1, 1, 511))
    yield Case("Conv", "to 3 channels", image, weight(3, 64, 3, 3), **PADDED)
    yield Case("Conv", "3-D", normal(N(1), 16, 16, 32, 32), weight(16, 16, 3, 3, 3))
    yield Case("ConvTranspose", "2-D", small, weight(128, 64, 4, 4), strides=[2, 2], **PADDED)
    audio = normal(N(1), 256, 256)
    yield Case("ConvTranspose", "1-D", audio, weight(256, 128, 16), strides=[8], pads=[4, 4])
    offsets = normal(N(1), 18, 28, 28)
    yield Case("DeformConv", "", small, weight(128, 128, 3, 3), offsets, **PADDED)


def draw_boxes(random: np.random.Generator, sizes: Shape) -> Array:
    corners = random.uniform(0, 500, (*sizes[:-1], 2))
    return np.concatenate(
        [corners, corners + random.uniform(20, 120, corners.shape)], -1, dtype=F32
    )


def vision() -> Iterator[Case]:
    image, twice, thumbnail = normal(*IMAGE), floats(1, 1, 2, 2), ints(224, 224)
    for mode in ("nearest", "linear"):
        yield Case("Resize", mode, image, None, twice, mode=mode)
    yield Case("Resize", "cubic", normal(N(1), 3, 256, 256), None, twice, mode="cubic")
    for label, photo, how in [
        ("shrinking", normal(*PHOTO), {"mode": "linear"}),
        ("antialiased", normal(*PHOTO), {"mode": "linear", "antialias": 1}),
        ("antialiased cubic", normal(*PHOTO), {"mode": "cubic", "antialias": 1}),
    ]:
        yield Case("Resize", label, photo, None, None, thumbnail, axes=[2, 3], **how)
    # ONNX Runtime rounds to uint8 after each axis.
    pixels = integers(256, N(1), 720, 1280, 3, dtype=U8)
    how = {"axes": [1, 2], "mode": "linear", "antialias": 1, "tolerance": 1e-2}
    yield Case("Resize", "antialiased uint8", pixels, None, None, thumbnail, **how)
    grid = uniform(-1.1, 1.1, N(1), 96, 96, 2)
    for mode in ("linear", "nearest", "cubic"):
        yield Case("GridSample", mode, image, grid, mode=mode)
    yield Case("GridSample", "of a photograph", normal(*PHOTO), uniform(-1, 1, N(1), 256, 256, 2))
    yield Case("AffineGrid", "", normal(4, 2, 3), ints(4, 3, 256, 256))
    features, boxes = normal(1, 64, 160, 160), Operand((N(100), 4), draw_boxes)
    bins = {"output_height": 7, "output_width": 7, "spatial_scale": 0.25}
    yield Case("RoiAlign", "", features, boxes, integers(1, N(100)), **bins)
    yield Case("RoiAlign", "2x2", features, boxes, integers(1, N(100)), sampling_ratio=2, **bins)
    regions = Operand((N(20), 5), lambda *given: np.pad(draw_boxes(*given), [(0, 0), (1, 0)]))
    yield Case("MaxRoiPool", "", features, regions, pooled_shape=[7, 7], spatial_scale=0.25)
    crops = (uniform(0, 1, N(100), 4), integers(1, N(100), dtype=I32), np.array([14, 14], I32))
    yield Case(MS + "CropAndResize", "", features, *crops)
    scores = Operand((N(1), 80, 8400), lambda random, sizes: random.random(sizes, "f") ** 200)
    limits = (ints(100), floats(0.45), floats(0.25))
    yield Case("NonMaxSuppression", "", Operand((N(1), 8400, 4), draw_boxes), scores, *limits)


def signals() -> Iterator[Case]:
    yield Case("DFT", "of 16384 points", normal(N(1), 16384, 1))
    yield Case("DFT", "of a prime length", normal(N(1), 4099, 2))
    yield Case("DFT", "of many frames", normal(N(512), 256, 1), onesided=1)
    for length in (400, 512):
        audio, window = normal(1, N(48000), 1), np.hanning(length).astype(F32)
        yield Case("STFT", f"of frames of {length}", audio, np.int64(160), window)


def linear_algebra() -> Iterator[Case]:
    x, w = normal(N(256), 512), weight(512, 512)
    yield Case("MatMul", "", x, w)
    yield Case("MatMul", "of two inputs", normal(N(1), 512, 512), normal(N(1), 512, 512))
    yield Case("MatMul", "many small", normal(N(2048), 16, 16), normal(N(2048), 16, 16))
    yield Case("MatMul", "many 3x3", normal(N(32768), 3, 3), normal(N(32768), 3, 3))
    yield Case("MatMul", "deep and narrow", normal(N(8), 65536), weight(65536, 64))
    yield Case("MatMul", "by a vector", normal(N(2048), 512), normal(512))
    yield Case("MatMul", "float64", normal(N(256), 512, dtype=F64), weight(512, 512, dtype=F64))
    yield Case(
        "MatMul", "int32", integers(9, N(64), 256, dtype=I32), integers(9, 256, 256, dtype=I32)
    )
    yield Case("Gemm", "", x, w, weight(512), transB=1)
    yield Case(MS + "FusedGemm", "", x, w, weight(512), activation="Relu")
    yield Case(MS + "FusedMatMul", "", x, w, alpha=0.5, transB=1)
    heads = normal(N(1), 128, 8, 64)
    yield Case("Einsum", "", heads, heads, equation="bqhd,bkhd->bhqk")
    yield Case(MS + "CDist", "", normal(N(256), 128), normal(1024, 128), metric="euclidean")
    for size, count in ((3, 4096), (64, 8)):
        matrices = Operand(
            (N(count), size, size),
            lambda random, sizes: F32(np.eye(sizes[1]) + random.uniform(-0.1, 0.1, sizes)),
        )
        yield Case("Det", f"{size}x{size}", matrices)
        yield Case(MS + "Inverse", f"{size}x{size}", matrices)


def sequences() -> Iterator[Case]:
    for name, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4)):
        weights = [weight(1, gates * 256, 256)] * 2
        for batch in (1, 64):
            steps = normal(N(200 if batch == 1 else 20), batch, 256)
            yield Case(name, f"of {batch}", steps, *weights, hidden_size=256)
    heads, tokens = normal(N(1), 8, 256, 64), normal(N(1), 256, 512)
    yield Case("Attention", "", heads, heads, heads, opset=23)
    yield Case(MS + "MultiHeadAttention", "", tokens, tokens, tokens, num_heads=8)
    yield Case(MS + "Attention", "(contrib)", tokens, weight(512, 1536), weight(1536), num_heads=8)
    angles, positions = weight(256, 32), integers(256, N(1), 256)
    yield Case("RotaryEmbedding", "", heads, angles, angles, positions, opset=23)


def quantized() -> Iterator[Case]:
    x, q, w = normal(*MATRIX), integers(256, *MATRIX, dtype=U8), integers(64, 1024, 256, dtype=I8)
    data, weights, result = (q, SCALE, ZERO), (stored(w), SCALE, I8(0)), (F32(20), ZERO)
    image = integers(256, N(1), 128, 28, 28, dtype=U8)
    filters = stored(integers(64, 128, 128, 3, 3, dtype=I8))
    yield Case("QuantizeLinear", "", x, SCALE, ZERO)
    yield Case("DequantizeLinear", "", *data)
    yield Case("DynamicQuantizeLinear", "", x, outputs=3)
    yield Case("MatMulInteger", "", q, stored(w), ZERO)
    yield Case("QLinearMatMul", "", *data, *weights, *result)
    yield Case("ConvInteger", "", image, filters, ZERO)
    yield Case("QLinearConv", "", image, SCALE, ZERO, filters, SCALE, I8(0), *result)
    yield Case(MS + "QGemm", "", *data, *weights, None, *result)
    yield Case(MS + "DynamicQuantizeMatMul", "", x, *weights)
    yield Case(MS + "MatMulIntegerToFloat", "", q, stored(w), SCALE, SCALE, ZERO)
    for name in ("QLinearAdd", "QLinearMul"):
        yield Case(MS + name, "", *data, *data, F32(0.37), ZERO)
    for name in ("QLinearLeakyRelu", "QLinearSigmoid"):
        yield Case(MS + name, "", *data, F32(0.037), ZERO)
    softmax = Case(MS + "QLinearSoftmax", "", *data, F32(1 / 256), U8(0), axis=-1, tolerance=0.05)
    softmax.attributes["opset"] = 13  # Its own attribute, which the keyword would hide.
    yield softmax
    yield Case(MS + "QLinearConcat", "", F32(0.037), ZERO, *data, *data, axis=1)
    yield Case(MS + "QLinearWhere", "", mask(0.5, *MATRIX), *data, *data, F32(0.037), ZERO)
    pooled = (image, SCALE, ZERO, SCALE, ZERO)
    yield Case(MS + "QLinearAveragePool", "", *pooled, kernel_shape=[3, 3])
    yield Case(MS + "QLinearGlobalAveragePool", "", *pooled, channels_last=0)
    cell, scales = stored(integers(16, 1, 256, 1024, dtype=I8)), (floats(0.001), np.zeros(1, I8))
    operands = (normal(N(100), 1, 256), cell, cell, *[None] * 5, *scales, *scales)
    yield Case(MS + "DynamicQuantizeLSTM", "", *operands, hidden_size=256, tolerance=0.05)


def forest(trees: int, depth: int) -> dict[str, list[int] | list[float] | list[str]]:
    random, nodes = np.random.default_rng(0), np.tile(np.arange(2 ** (depth + 1) - 1), trees)
    tree, is_leaf = np.arange(len(nodes)) // (len(nodes) // trees), nodes >= 2**depth - 1
    return {
        "nodes_treeids": tree.tolist(),
        "nodes_nodeids": nodes.tolist(),
        "nodes_featureids": random.integers(0, 32, len(nodes)).tolist(),
        "nodes_values": random.standard_normal(len(nodes)).tolist(),
        "nodes_modes": np.where(is_leaf, "LEAF", "BRANCH_LEQ").tolist(),
        "nodes_truenodeids": np.where(is_leaf, 0, 2 * nodes + 1).tolist(),
        "nodes_falsenodeids": np.where(is_leaf, 0, 2 * nodes + 2).tolist(),
        "target_treeids": tree[is_leaf].tolist(),
        "target_nodeids": nodes[is_leaf].tolist(),
        "target_ids": [0] * int(is_leaf.sum()),
        "target_weights": random.standard_normal(is_leaf.sum()).tolist(),
    }


def classical() -> Iterator[Case]:
    x, ids, keys = normal(N(4096), 32), integers(64, N(4096), 8), list(range(64))
    numbers = np.random.default_rng(0).standard_normal(32 * 64).tolist()
    yield Case(ML + "ArrayFeatureExtractor", "", x, ints(3, 1, 4, 15, 9))
    yield Case(ML + "Binarizer", "", x)
    yield Case(ML + "FeatureVectorizer", "", x, x, inputdimensions=[32, 32])
    yield Case(ML + "Imputer", "", x, imputed_value_floats=[0.0], replaced_value_float=np.nan)
    yield Case(ML + "LabelEncoder", "", ids, keys_int64s=keys, values_floats=numbers[:64])
    yield Case(ML + "Normalizer", "", x, norm="L2")
    yield Case(ML + "OneHotEncoder", "", ids, cats_int64s=keys)
    yield Case(ML + "Scaler", "", x, offset=numbers[:32], scale=numbers[:32])
    linear = {"coefficients": numbers[:320], "intercepts": numbers[:10]}
    yield Case(ML + "LinearRegressor", "", x, targets=10, **linear)
    yield Case(ML + "LinearClassifier", "", x, classlabels_ints=keys[:10], outputs=2, **linear)
    vectors = {"support_vectors": numbers, "coefficients": numbers[:64], "n_supports": 64}
    kernel = {"kernel_type": "RBF", "kernel_params": [0.03, 0.0, 3.0], "rho": [0.0]}
    yield Case(ML + "SVMRegressor", "", x, **vectors, **kernel)
    yield Case(ML + "TreeEnsembleRegressor", "", x, n_targets=1, **forest(trees=50, depth=6))


def text() -> Iterator[Case]:
    vocabulary = np.array([f"Word {i} of many" for i in range(64)], object)
    words = Operand((N(2048),), lambda random, sizes: random.choice(vocabulary, sizes))
    yield Case("StringConcat", "", words, words)
    yield Case("StringSplit", "", words, outputs=2)
    yield Case("StringNormalizer", "", words, case_change_action="LOWER", locale="C")
    yield Case("RegexFullMatch", "", words, pattern=r"\w+ \d of.*")
    categories = {"cats_strings": vocabulary.tolist(), "cats_int64s": list(range(64))}
    yield Case(ML + "CategoryMapper", "", words, **categories)
    how = {"mark": 0, "mincharnum": 1, "pad_value": "#", "separators": [" "]}
    yield Case(MS + "Tokenizer", "", words, **how)
    grams = {"min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0, "mode": "TF"}
    pool = {"ngram_counts": [0], "ngram_indexes": list(range(64)), "pool_int64s": list(range(64))}
    yield Case("TfIdfVectorizer", "", integers(99, N(256), 128), **grams, **pool)


def all_cases() -> list[Case]:
    families = (
        *(elementwise, random_numbers, reductions, selections, normalisations, movements, windows),
        *(vision, signals, linear_algebra, sequences, decoders, quantized, classical, text),
    )
    return [case for family in families for case in family()]
