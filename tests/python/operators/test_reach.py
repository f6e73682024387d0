"""One NaN, infinity or huge number must reach the results that depend on it, and no others.

ONNX Runtime, running each graph as it is written, says which those are.
"""

import numpy as np
import onnx
import pytest
from graphs import F32, RandomGraph, build, i64, load, noise, op, value
from peer import Fed, check_node, integers, one_node, plain_peer

POISONS = [np.nan, np.inf, -np.inf, 1e30]


def poisoned(x, place, poison):
    result = x.copy()
    result.flat[place] = poison
    return result


def places(seed, x, count):
    """The corners are where a clamped or a missing index would read."""
    return [0, x.size - 1, *np.random.default_rng(seed).integers(x.size, size=count)]


# ---- Operators that are linear in their first input. ONNX Runtime's own kernels multiply by
# weights of zero, so the dependence is taken from its response to a single 1.


def resize(scales, **attributes):
    return "Resize", [noise(0, 1, 2, 8, 8), None, F32([1, 1, *scales])], attributes


def transposed(channels, filters, window, group=1, **attributes):
    x = noise(0, 2, channels, *[5, 6, 3][: len(window)])
    weights = noise(1, channels, filters // group, *window)
    return "ConvTranspose", [x, weights], {"group": group, **attributes}


def convolution(channels, filters, size, window=3, group=1, **attributes):
    weights = noise(1, filters, channels // group, window, window)
    return "Conv", [noise(0, 2, channels, size, size), weights], {"group": group, **attributes}


def regions(**attributes):
    boxes = F32([[1.3, 1.1, 5.2, 6.4], [-6.1, -5.3, 3.2, 4.1], [4.2, 4.4, 5.1, 5.3]])
    sizes = {"output_height": 2, "output_width": 2}
    return "RoiAlign", [noise(0, 2, 3, 9, 9), boxes, i64(0, 0, 1)], sizes | attributes


def grid_sample(**attributes):
    return "GridSample", [noise(0, 1, 2, 6, 6), noise(1, 1, 5, 5, 2)], attributes


LINEAR = [
    convolution(16, 16, 14, pads=[1] * 4),
    convolution(20, 24, 5, pads=[1] * 4),
    convolution(64, 64, 11),
    convolution(3, 8, 9, strides=[2, 2]),
    convolution(40, 8, 7, dilations=[2, 2]),
    convolution(6, 6, 9, group=6, pads=[1] * 4),
    convolution(6, 9, 9, group=3),
    convolution(5, 7, 8, window=2, strides=[2, 2]),
    transposed(1, 1, [3], strides=[2]),
    transposed(3, 4, [7], strides=[3], pads=[2, 1]),
    transposed(3, 4, [2], strides=[5], output_padding=[3]),
    transposed(3, 4, [5], strides=[4], dilations=[6]),
    transposed(32, 16, [3, 3], strides=[2, 2], pads=[1] * 4, output_padding=[1, 1]),
    transposed(16, 16, [5, 5], strides=[2, 2]),
    transposed(16, 3, [5, 5], strides=[2, 3]),
    transposed(3, 6, [8], strides=[3]),
    transposed(16, 8, [4, 4], strides=[2, 2], pads=[1] * 4),
    transposed(4, 6, [3, 2], group=2, strides=[2, 3], dilations=[3, 2]),
    transposed(4, 4, [3, 3], group=4, strides=[2, 2]),
    transposed(2, 3, [3, 3], dilations=[2, 2]),
    transposed(2, 3, [3, 1, 3], strides=[2, 2, 2]),
    resize([2, 2], mode="nearest"),
    resize([2, 0.5], mode="linear"),
    resize([2, 2], mode="linear", coordinate_transformation_mode="asymmetric"),
    resize([2, 4], mode="cubic", coordinate_transformation_mode="asymmetric"),
    resize([2, 2], mode="cubic", exclude_outside=1),
    resize([0.5, 0.5], mode="cubic", antialias=1),
    resize([0.5, 0.375], mode="linear", antialias=1, exclude_outside=1),
    regions(sampling_ratio=2),
    regions(sampling_ratio=0),
    grid_sample(mode="linear"),
    grid_sample(mode="nearest"),
    grid_sample(mode="cubic"),
    ("AveragePool", [noise(0, 1, 3, 7, 7)], {"kernel_shape": [3, 3], "pads": [1] * 4}),
    ("Col2Im", [noise(0, 1, 4, 25), i64(4, 4), i64(2, 2)], {"pads": [1] * 4}),
    ("CumSum", [noise(0, 3, 70), np.int64(1)], {"exclusive": 1, "reverse": 1}),
    ("Einsum", [noise(0, 3, 5, 5), noise(1, 5, 4)], {"equation": "bii,ij->bj"}),
    ("Gemm", [noise(0, 13, 5), noise(1, 13, 7)], {"transA": 1}),
    ("MatMul", [noise(0, 3, 37), noise(1, 37, 70)], {}),
    ("MatMul", [noise(0, 70, 36), noise(1, 36, 33)], {}),
    ("MatMul", [noise(0, 3, 9, 13), noise(1, 3, 13, 5)], {}),
    ("Pad", [noise(0, 4, 5), i64(1, 2, 2, -1)], {"mode": "reflect"}),
    ("ReduceMean", [noise(0, 5, 19, 3), i64(1)], {}),
    ("ScatterElements", [noise(0, 4, 5), i64([1, 3], [0, 4]), np.zeros((2, 2), F32)], {"axis": 1}),
    ("Trilu", [noise(0, 5, 6)], {}),
]


@pytest.mark.parametrize("case", LINEAR, ids=lambda case: case[0])
def test_linear_operator(provider, case):
    kind, (x, *others), attributes = case
    model, _ = one_node(kind, [Fed(x), *others], **attributes)
    session, peer = load(model, provider), plain_peer(model)
    for place in places(0, x, 6):
        (rest,) = peer.run(None, {"x0": poisoned(x, place, 0)})
        (slope,) = peer.run(None, {"x0": poisoned(np.zeros_like(x), place, 1)})
        for poison in [*POISONS, 1e5]:
            (got,) = session.run(None, {"x0": poisoned(x, place, poison)})
            np.testing.assert_allclose(got[slope == 0], rest[slope == 0], rtol=1e-4, atol=1e-4)
            reached = slope != 0
            if np.isfinite(poison):
                want = rest[reached] / poison + slope[reached]
                np.testing.assert_allclose(got[reached] / poison, want, atol=1e-4)
            else:
                np.testing.assert_array_equal(got[reached], slope[reached] * poison)


@pytest.mark.parametrize(
    "case",
    [case for case in LINEAR if case[0] in ("Conv", "ConvTranspose", "MatMul")],
    ids=lambda case: case[0],
)
def test_half_precision(provider, case):
    """On a GPU, these run on the tensor cores' padded tiles."""
    kind, (x, weights), attributes = case
    x, weights = x.astype(np.float16), weights.astype(np.float16)
    session = load(one_node(kind, [Fed(x), weights], **attributes)[0], provider)
    peer = plain_peer(one_node(kind, [Fed(F32(x)), F32(weights)], **attributes)[0])
    for place in places(0, x, 6):
        for poison in (np.nan, np.inf):
            (got,) = session.run(None, {"x0": poisoned(x, place, poison)})
            (want,) = peer.run(None, {"x0": F32(poisoned(x, place, poison))})
            np.testing.assert_allclose(got, want, rtol=2e-2, atol=2e-2)


def test_antialiasing_ignores_a_pixel_at_the_very_end_of_its_filter(provider):
    """At 0.75, pixel `p` is under result `r` if `|3p - 4r| < 4`. Float32 rounds both sides."""
    how = {"mode": "linear", "antialias": 1, "coordinate_transformation_mode": "asymmetric"}
    x = np.where(np.eye(96, dtype=bool), F32(np.nan), F32(1))
    model, feed = one_node("Resize", [Fed(x), None, F32([1, 0.75])], **how)
    (got,) = load(model, provider).run(None, feed)
    under = abs(3 * np.arange(96)[:, None] - 4 * np.arange(72)) < 4
    np.testing.assert_array_equal(np.isnan(got), under)


@pytest.mark.parametrize("rows", [1, 3, 20])
def test_block_quantized_matmul(provider, rows):
    quantized, scales = integers(0, -3, 4, (64, 24), np.int8), noise(1, 24)
    nodes = [op("DequantizeLinear", "q scales", "w", axis=1), op("MatMul", "x w", "y")]
    model = build(nodes, [value("x", [rows, 64])], [value("y")], {"q": quantized, "scales": scales})
    session = load(model, provider)
    for poison in POISONS:
        x = poisoned(noise(2, rows, 64), 37, poison)
        with np.errstate(invalid="ignore"):
            want = (x[:, :, None].astype(float) * (quantized * scales)).sum(1)
        np.testing.assert_allclose(session.run(None, {"x": x})[0], want, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("place", [(0, 1), (4, 1), (6, 0)])
def test_inverse_real_dft_ignores_what_a_real_signal_lacks(provider, place):
    spectrum = noise(0, 1, 7, 2)
    want = np.fft.irfft(spectrum[0, :, 0] + 1j * spectrum[0, :, 1], 8)
    model, _ = one_node("DFT", [Fed(spectrum), np.int64(8)], inverse=1, onesided=1)
    session = load(model, provider)
    for poison in POISONS:
        spectrum[0][place] = poison
        np.testing.assert_allclose(session.run(None, {"x0": spectrum})[0].ravel(), want, atol=1e-5)


@pytest.mark.parametrize("mode", ["linear", "cubic", "nearest"])
def test_grid_sample_far_beyond_the_border(provider, mode):
    image, grid = noise(0, 1, 1, 4, 4), F32([[[[1e30, 1e9], [-np.inf, np.inf]]]])
    model, feed = one_node("GridSample", [image, Fed(grid)], mode=mode, padding_mode="border")
    (got,) = load(model, provider).run(None, feed)
    np.testing.assert_allclose(got.ravel(), image[0, 0, 3, [3, 0]], rtol=1e-5)


# ---- Other operators. ONNX Runtime's may lose or spread a NaN, so a result counts as reached if a
# huge number changes it there.


def recurrent(kind, gates):
    weights = [noise(seed, 2, gates * 5, size) / 2 for seed, size in [(1, 3), (2, 5)]]
    operands = [noise(0, 4, 3, 3), *weights, None, np.int32([4, 1, 2])]
    return kind, operands, {"direction": "bidirectional", "hidden_size": 5}


IMAGE, ONES = noise(0, 2, 6, 5, 7), np.ones(6, F32)
OTHERS = [
    recurrent("RNN", 1),
    recurrent("GRU", 3),
    recurrent("LSTM", 4),
    ("DeformConv", [IMAGE, noise(1, 3, 6, 2, 2), noise(2, 2, 8, 4, 6)], {}),
    ("Det", [noise(0, 3, 4, 4)], {}),
    ("DFT", [noise(0, 3, 7, 2)], {}),
    ("GroupNormalization", [IMAGE, ONES, ONES], {"num_groups": 3}),
    ("InstanceNormalization", [IMAGE, ONES, ONES], {}),
    ("LayerNormalization", [IMAGE, noise(1, 7)], {}),
    ("LogSoftmax", [IMAGE], {"axis": 1}),
    ("LpNormalization", [IMAGE], {}),
    ("LpPool", [IMAGE], {"kernel_shape": [2, 2], "pads": [1] * 4}),
    ("MaxPool", [IMAGE], {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1}),
    ("MaxRoiPool", [IMAGE, F32([[0, 1, 1, 4, 3], [1, 2, 0, 5, 2]])], {"pooled_shape": [2, 2]}),
    ("OneHot", [i64(0, 2, 7), np.int64(4), F32([2, 3])], {}),
    ("ReduceLogSumExp", [IMAGE, i64(1)], {}),
    ("ReverseSequence", [noise(0, 4, 3, 2), i64(4, 1, 2)], {}),
    ("Softmax", [IMAGE], {}),
    ("STFT", [noise(0, 1, 30, 1), np.int64(9), noise(1, 7)], {}),
]


@pytest.mark.parametrize("case", OTHERS, ids=lambda case: case[0])
def test_other_operator(provider, case):
    kind, operands, attributes = case
    index = next(i for i, x in enumerate(operands) if x.dtype == F32)
    name, x = f"x{index}", operands[index]
    fed = [Fed(x) if i == index else given for i, given in enumerate(operands)]
    model, feed = one_node(kind, fed, **attributes)
    session, peer = load(model, provider), plain_peer(model)
    (clean,) = peer.run(None, feed)
    for place in places(0, x, 6):
        moved = [peer.run(None, {name: poisoned(x, place, huge)})[0] for huge in (1e30, -1e30)]
        spared = (moved[0] == clean) & (moved[1] == clean)
        results = [session.run(None, {name: poisoned(x, place, p)})[0] for p in POISONS]
        for got in results:
            np.testing.assert_allclose(got[spared], clean[spared], rtol=1e-4, atol=1e-4)
        assert np.isnan(results[0][~spared]).all()


def test_lstm_without_peepholes_keeps_an_infinite_cell(provider):
    cell = poisoned(noise(3, 1, 2, 5), 3, np.inf)
    weights = [noise(1, 1, 20, 3), noise(2, 1, 20, 5)]
    operands = [Fed(noise(0, 4, 2, 3)), *weights, None, None, None, Fed(cell)]
    check_node(provider, "LSTM", operands, outputs=3, hidden_size=5)


# ---- Random graphs, of the patterns that passes rewrite and that kernels have fast methods for.
# They leave out Relu, Max and their kin, which in ONNX Runtime may drop a NaN.


class Chain(RandomGraph):
    """Each layer takes an image `[2, channels, size, size]`, and gives another."""

    def __init__(self, seed):
        super().__init__(seed)
        self.channels, self.size = self.pick([3, 16, 20, 32]), self.pick([6, 9, 13])
        self.x = noise(seed, 2, self.channels, self.size, self.size)
        spatial = [self.conv, self.conv, self.depthwise, self.transposed, self.pool, self.padded]
        by_pixel = [self.gelu, self.norm, self.projections, self.batch_norm, self.masked, self.gate]
        y = "x"
        for _ in range(self.random.integers(2, 5)):
            y = self.pick(spatial + by_pixel)(y)
        self.model = build(self.nodes, [value("x", self.x.shape)], [value(y)], self.weights, 20)

    def weight(self, *shape):
        return noise(len(self.nodes), *shape) / F32(np.sqrt(np.prod(shape[1:])))

    def conv(self, x):
        filters, window = self.pick([5, 16, 24, 32]), self.pick([1, 3, 3, 3])
        weights = self.weight(filters, self.channels, window, window)
        if self.random.random() < 0.3:
            weights[:, :, 0] = 0
        self.channels = filters
        return self.add("Conv", x, weights, self.weight(filters), pads=[window // 2] * 4)

    def depthwise(self, x):
        weights = self.weight(self.channels, 1, 3, 3)
        return self.add("Conv", x, weights, group=self.channels, pads=[1] * 4)

    def transposed(self, x):
        window = self.pick([1, 2, 3, 4, 5])
        weights = self.weight(16, self.channels, window, window).swapaxes(0, 1)
        self.channels, self.size = 16, 2 * self.size - 2 + window
        return self.add("ConvTranspose", x, weights, strides=[2, 2])

    def pool(self, x):
        self.size = (self.size + 1) // 2
        return self.add("AveragePool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)

    def padded(self, x):
        self.size += 2
        return self.conv(self.add("Pad", x, i64(0, 0, 1, 2, 0, 0, 1, 0)))

    def gelu(self, x):
        gate = self.add("Add", self.add("Erf", self.add("Div", x, F32(np.sqrt(2)))), F32(1))
        return self.add("Mul", self.add("Mul", x, F32(0.5)), gate)

    def norm(self, x):
        axis = i64(self.pick([1, 3]))
        deviation = self.add("Sub", x, self.add("ReduceMean", x, axis))
        variance = self.add("ReduceMean", self.add("Mul", deviation, deviation), axis)
        return self.add("Div", deviation, self.add("Sqrt", self.add("Add", variance, F32(0.1))))

    def projections(self, x):
        rows = self.add("Transpose", x, perm=[0, 2, 3, 1])
        parts = [self.add("MatMul", rows, self.weight(n, self.channels).T) for n in (7, 9)]
        self.channels = 16
        return self.add("Transpose", self.add("Concat", *parts, axis=3), perm=[0, 3, 1, 2])

    def batch_norm(self, x):
        each = self.weight(self.channels)
        return self.add("BatchNormalization", x, each, each, -each, each * each + 1)

    def masked(self, x):
        keep = self.random.random((self.size, self.size)) < 0.5
        if self.random.random() < 0.5:
            return self.add("Where", keep, x, F32(0))
        return self.add("Mul", x, self.add("Cast", keep, to=onnx.TensorProto.FLOAT))

    def gate(self, x):
        return self.add("Mul", x, self.add("Softsign", self.add("LeakyRelu", x)))


@pytest.mark.parametrize("seed", range(40))
def test_random_graph(provider, seed):
    chain = Chain(seed)
    session, peer = load(chain.model, provider), plain_peer(chain.model)
    (clean,) = peer.run(None, {"x": chain.x})
    for place in places(seed, chain.x, 2):
        for poison in POISONS:
            feed = {"x": poisoned(chain.x, place, poison)}
            (got,), (want,) = session.run(None, feed), peer.run(None, feed)
            spared = want == clean
            np.testing.assert_allclose(got[spared], clean[spared], rtol=1e-4, atol=1e-4)
            np.testing.assert_array_equal(np.isnan(got), np.isnan(want))
            np.testing.assert_array_equal(np.isinf(got), np.isinf(want))
            np.testing.assert_array_equal(abs(got) > 1e15, abs(want) > 1e15)


# ---- Fast approximations, at the ends of their range


@pytest.mark.parametrize(
    ("kind", "attributes", "limits"),
    [
        ("Exp", {}, [np.inf, 0, np.inf, 0]),
        ("Log", {}, [np.inf, np.nan, np.log(1e30), np.nan]),
        ("Erf", {}, [1, -1, 1, -1]),
        ("Tanh", {}, [1, -1, 1, -1]),
        ("Sigmoid", {}, [1, 0, 1, 0]),
        ("Softplus", {}, [np.inf, 0, 1e30, 0]),
        ("Gelu", {}, [np.inf, np.nan, 1e30, 0]),
        ("Gelu", {"approximate": "tanh"}, [np.inf, np.nan, 1e30, 0]),
    ],
)
def test_limits_of_functions(provider, kind, attributes, limits):
    x = np.tile(F32([np.nan, np.inf, -np.inf, 1e30, -1e30]), 41)
    model, feed = one_node(kind, [Fed(x)], **attributes)
    (got,) = load(model, provider).run(None, feed)
    np.testing.assert_allclose(got, np.tile([np.nan, *limits], 41), rtol=1e-6, atol=1e-30)
