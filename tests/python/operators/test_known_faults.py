"""Faults that people have met in ONNX runtimes. Each docstring describes the fault.

Expected values come from NumPy and the specification, not from another runtime.
"""

import numpy as np
import pytest
from graphs import F32, assert_same, build, check, i64, load, noise, op, value
from onnx import TensorProto, helper


def np_conv(x, w):
    """2-D convolution with stride 1 and no padding."""
    windows = np.lib.stride_tricks.sliding_window_view(x, w.shape[2:], axis=(2, 3))
    return np.einsum("nchwij,mcij->nmhw", windows, w)


def np_standardise(x, axes, eps=1e-5):
    x = x.astype(np.float64)
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)


# Graph optimisations


def test_residual_layer_norm_with_rank3_scale(provider):
    """Fusing Add into LayerNormalization breaks when scale and bias carry leading ones."""
    a, b, scale, shift = noise(1, 2, 3, 8), noise(2, 2, 3, 8), noise(3, 1, 1, 8), noise(4, 1, 1, 8)
    nodes = [op("Add", "a b", "s"), op("LayerNormalization", "s scale shift", "y", axis=-1)]
    want = (np_standardise(a + b, -1) * scale + shift).astype(F32)
    check(provider, nodes, {"a": a, "b": b}, {"y": want}, {"scale": scale, "shift": shift})


def test_two_conv_batch_norm_pairs_share_one_weight(provider):
    """Folding BatchNormalization into Conv edits a weight that another Conv also reads."""
    x, w = noise(1, 1, 3, 6, 6), noise(2, 4, 3, 3, 3)
    nodes, weights, want = [], {"w": w}, {}
    for k in (1, 2):
        gain, bias, mean = noise(10 * k, 3, 4)
        var = 0.5 + np.abs(noise(k, 4))
        weights.update({f"g{k}": gain, f"b{k}": bias, f"m{k}": mean, f"v{k}": var})
        nodes += [
            op("Conv", f"x{k} w", f"c{k}"),
            op("BatchNormalization", f"c{k} g{k} b{k} m{k} v{k}", f"y{k}", epsilon=0.01),
        ]
        g, b, m, v = (t[:, None, None] for t in (gain, bias, mean, var))
        want[f"y{k}"] = ((np_conv(k * x, w) - m) / np.sqrt(v + 0.01) * g + b).astype(F32)
    check(provider, nodes, {"x1": x, "x2": 2 * x}, want, weights)


def test_cast_through_integer_still_truncates(provider):
    """A Cast to an integer is dropped because another Cast follows it."""
    x = np.array([-7.75, -0.5, 0.0, 0.25, 1.5, 300.875], F32)
    for last, dtype in ((TensorProto.FLOAT, F32), (TensorProto.BOOL, np.bool_)):
        nodes = [op("Cast", "x", "i", to=TensorProto.INT32), op("Cast", "i", "y", to=last)]
        check(provider, nodes, {"x": x}, {"y": np.trunc(x).astype(dtype)}, tolerance=0)


def test_cast_through_float16_still_rounds(provider):
    """A round trip through float16 is optimised away, losing its rounding, underflow and
    overflow."""
    x = np.array([1 / 3, 2049.0, 3e-9, 7e4, -7e4], F32)
    with np.errstate(over="ignore"):
        want = x.astype(np.float16).astype(F32)
    nodes = [
        op("Cast", "x", "h", to=TensorProto.FLOAT16),
        op("Cast", "h", "y", to=TensorProto.FLOAT),
    ]
    check(provider, nodes, {"x": x}, {"y": want}, tolerance=0)


@pytest.mark.parametrize("kind", ["Mul", "Div"])
def test_conv_transposed_then_scaled_by_position(provider, kind):
    """A factor that varies by position is moved across Transpose and folded into Conv as if per
    channel."""
    x, w = noise(1, 1, 2, 6, 6), noise(2, 4, 2, 3, 3)
    channels_last = np_conv(x, w).transpose(0, 2, 3, 1)  # height, width and channels are all 4
    nodes = [
        op("Conv", "x w", "c"),
        op("Transpose", "c", "t", perm=[0, 2, 3, 1]),
        op(kind, "t k", "y"),
    ]
    for shape in [(4,), (4, 1), (4, 1, 1), (1, 1, 4, 4)]:
        k = 1 + np.abs(noise(3, *shape))
        check(
            provider,
            nodes,
            {"x": x},
            {"y": channels_last * k if kind == "Mul" else channels_last / k},
            {"w": w, "k": k},
        )


# Operator edge cases


@pytest.mark.parametrize("end", [-(2**63), -(2**31), -6, 0, 9, 2**40])
def test_backward_slice_clamps_its_end(provider, end):
    """With a negative step, a very large or very small end is not clamped to the axis."""
    x = noise(1, 2, 5)
    check(
        provider,
        [op("Slice", "x start end axis step", "y")],
        {"x": x},
        {"y": x[:, -1:end:-1]},
        {"start": i64(-1), "end": i64(end), "axis": i64(1), "step": i64(-1)},
        tolerance=0,
    )


def test_clip_and_sign_use_all_64_bits(provider):
    """Clip and Sign misjudge int64 values that do not fit in 32 bits or in a double."""
    x = np.tile(
        i64(
            2**31,
            2**32 - 1,
            2**32,
            -(2**31) - 1,
            -(2**32),
            2**53 + 1,
            2**53 + 5,
            -(2**62),
            0,
            7,
            -7,
        ),
        3,
    )
    lo, hi = np.int64(-5), np.int64(2**53 + 3)
    check(
        provider,
        [op("Clip", "x lo hi", "c"), op("Sign", "x", "s")],
        {"x": x},
        {"c": np.clip(x, lo, hi), "s": np.sign(x)},
        {"lo": lo, "hi": hi},
    )


@pytest.mark.parametrize("dtype, top", [(np.int32, 8), (np.int64, 14)])
def test_integer_pow_is_exact(provider, dtype, top):
    """Integer Pow goes through an inexact float power and truncates to one less than the answer."""
    base = np.arange(-13, 14, dtype=dtype)[:, None]
    exponent = np.arange(1, top + 1, dtype=dtype)[None, :]
    check(provider, [op("Pow", "b e", "y")], {"b": base, "e": exponent}, {"y": base**exponent})


def test_relu_passes_nan_and_infinity_on(provider):
    """Relu turns NaN into an ordinary number, alone or fused behind a matrix product."""
    x = np.tile(np.array([np.nan, -np.inf, np.inf, -2, 3], F32), 7)
    check(provider, [op("Relu", "x", "y")], {"x": x}, {"y": np.maximum(x, 0)}, tolerance=0)
    a, w, b = noise(1, 3, 4), noise(2, 4, 19), noise(3, 19)
    a[1, 2] = np.nan
    nodes = [op("MatMul", "a w", "m"), op("Add", "m b", "s"), op("Relu", "s", "y")]
    check(provider, nodes, {"a": a}, {"y": np.maximum(a @ w + b, 0)}, {"w": w, "b": b})


@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_ties_prefer_the_lower_index(provider, largest):
    """Among equal values TopK picks, or lists first, a later element."""
    x = np.random.RandomState(1).randint(0, 4, (3, 300)).astype(F32)
    for k in (1, 5, 120, 300):
        order = np.argsort(-x if largest else x, axis=1, kind="stable")[:, :k].astype(np.int64)
        check(
            provider,
            [op("TopK", "x k", "v i", largest=largest)],
            {"x": x},
            {"v": np.take_along_axis(x, order, 1), "i": order},
            {"k": i64(k)},
            tolerance=0,
        )


def test_float16_layer_norm_with_large_variance(provider):
    """The variance is kept in float16, overflows, and the output collapses to the bias."""
    x = (900 * noise(1, 3, 64)).astype(np.float16)
    scale, shift = noise(2, 2, 64).astype(np.float16)
    want = (np_standardise(x, -1) * scale + shift).astype(np.float16)
    check(
        provider,
        [op("LayerNormalization", "x scale shift", "y")],
        {"x": x},
        {"y": want},
        {"scale": scale, "shift": shift},
        tolerance=1e-2,
    )


def test_matmul_integer_with_full_range_operands(provider):
    """uint8 by int8 products are summed in pairs in 16 bits and saturate."""
    rng = np.random.RandomState(1)
    a = rng.randint(200, 256, (3, 16)).astype(np.uint8)
    b = (rng.randint(100, 128, (16, 4)) * [1, -1, 1, -1]).astype(np.int8)
    check(
        provider,
        [op("MatMulInteger", "a b", "y")],
        {"a": a},
        {"y": a.astype(np.int32) @ b.astype(np.int32)},
        {"b": b},
    )


# Control flow


def test_loop_outputs_snapshot_the_counter(provider):
    """Body outputs that pass an input on share its buffer, and change in later iterations."""
    inputs = [value(name, [], bool if name == "go" else np.int64) for name in ("i", "go", "a", "b")]
    sources = {"go_on": "go", "new_a": "i", "new_b": "a", "seen_i": "i", "seen_b": "b"}
    outputs = [value(name, [], bool if name == "go_on" else np.int64) for name in sources]
    nodes = [op("Identity", source, name) for name, source in sources.items()]
    body = helper.make_graph(nodes, "body", inputs, outputs)
    check(
        provider,
        [op("Loop", "trips cond a0 b0", "a1 b1 all_i all_b", body=body)],
        {"trips": np.array(5), "a0": np.array(70), "b0": np.array(80)},
        {
            "a1": np.int64(4),
            "b1": np.int64(3),
            "all_i": np.arange(5),
            "all_b": i64(80, 70, 0, 1, 2),
        },
        {"cond": np.array(True)},
    )


def test_if_branches_differ_in_rank(provider):
    """'Squeeze the last axis if it is 1' fails: the branches read an outer value and differ in
    rank."""
    squeeze = helper.make_graph([op("Squeeze", "h last", "t")], "then", [], [value("t", [None])])
    keep = helper.make_graph([op("Identity", "h", "e")], "else", [], [value("e", [None, None])])
    nodes = [
        op("Neg", "x", "h"),
        op("Shape", "x", "width", start=-1),
        op("Equal", "width one", "narrow"),
        op("If", "narrow", "picked", then_branch=squeeze, else_branch=keep),
        op("Shape", "picked", "dims"),
        op("Reshape", "picked last", "flat"),
    ]
    session = load(
        build(
            nodes,
            [value("x", ["n", "w"])],
            [value("dims", [None], np.int64), value("flat", [None])],
            {"one": i64(1), "last": i64(-1)},
        ),
        provider,
    )
    for width in (1, 4, 1):
        x = noise(width, 3, width)
        assert_same(
            session.run(None, {"x": x}), [i64(3) if width == 1 else i64(3, width), -x.ravel()]
        )


# Dynamic shapes


def test_dense_layer_as_length_goes_one_many_zero(provider):
    """A session fails on an empty sequence, or on the run that follows one."""
    w, b = noise(1, 12, 5), noise(2, 5)
    session = load(
        build(
            [
                op("MatMul", "x w", "m"),
                op("Add", "m b", "y"),
                op("ReduceSum", "y axis", "total", keepdims=0),
            ],
            [value("x", [2, "n", 12])],
            [value("y", [2, "n", 5]), value("total", [2, 5])],
            {"w": w, "b": b, "axis": i64(1)},
        ),
        provider,
    )
    for n in (1, 9, 0, 9, 1):
        x = noise(n, 2, n, 12)
        assert_same(session.run(None, {"x": x}), [x @ w + b, (x @ w + b).sum(1)])


def test_symbolic_dimension_turns_into_a_broadcast(provider):
    """Two symbolic dimensions that meet in a broadcast are assumed equal, though either may be
    1."""
    session = load(
        build(
            [op("Where", "keep a low", "w"), op("Add", "w b", "y"), op("Shape", "a", "dims")],
            [value("keep", ["p", 4], np.bool_), value("a", ["q", "r"]), value("b", ["s", 4])],
            [value("y", [None, 4]), value("dims", [2], np.int64)],
            {"low": F32(-9)},
        ),
        provider,
    )
    for p, q, r, s in [
        (1, 1, 1, 1),
        (5, 5, 4, 5),
        (1, 5, 4, 1),
        (5, 1, 1, 5),
        (1, 1, 4, 5),
        (0, 1, 4, 1),
        (1, 0, 1, 0),
    ]:
        keep, a, b = noise(1, p, 4) > 0, noise(2, q, r), noise(3, s, 4)
        assert_same(
            session.run(None, {"keep": keep, "a": a, "b": b}),
            [np.where(keep, a, F32(-9)) + b, i64(q, r)],
        )


# Files as exporters write them


def test_initializer_listed_as_input_can_be_overridden(provider):
    """An initializer that is also an input is folded as a constant, or keeps a value fed
    earlier."""
    default, other, x = noise(1, 4, 3), noise(2, 4, 3), noise(3, 2, 4)
    session = load(
        build(
            [op("Neg", "w", "nw"), op("MatMul", "x nw", "y")],
            [value("x", [2, 4]), value("w", [4, 3])],
            [value("y", [2, 3])],
            {"w": default},
        ),
        provider,
    )
    assert [i.name for i in session.get_inputs()] == ["x"]
    assert_same(session.run(None, {"x": x}), [-x @ default])
    assert_same(session.run(None, {"x": x, "w": other}), [-x @ other])
    assert_same(session.run(None, {"x": x}), [-x @ default])


def test_nodes_stored_out_of_order(provider):
    """A file whose nodes are not topologically sorted is refused or run in the stored order."""
    # The format asks for sorted nodes, but widely used exporters write such files.
    x = noise(1, 2, 3)
    check(
        provider,
        [
            op("Sub", "b a", "y"),
            op("Mul", "a k", "b"),
            op("Abs", "x", "a"),
            op("Constant", "", "k", value_float=4.0),
        ],
        {"x": x},
        {"y": 3 * np.abs(x)},
    )


def test_outputs_that_no_node_computes(provider):
    """A graph output that is directly an input or an initializer comes back with the wrong
    contents."""
    session = load(
        build(
            [op("Constant", "", "c", value_float=-1.0)],
            [value("x", [])],
            [value("c", []), value("x", []), value("table", [3])],
            {"table": noise(1, 3)},
        ),
        provider,
    )
    for number in (6.5, -0.25):
        x = np.array(number, F32)
        assert_same(session.run(None, {"x": x}), [F32(-1), F32(number), noise(1, 3)], tolerance=0)


def test_same_value_listed_twice_as_output(provider):
    """Outputs keyed by name collapse when the graph lists one value more than once."""
    session = load(
        build(
            [op("Neg", "x", "a"), op("Abs", "x", "b")],
            [value("x", [4])],
            [value(n, [4]) for n in "aba"],
        ),
        provider,
    )
    x = noise(1, 4)
    assert [o.name for o in session.get_outputs()] == ["a", "b", "a"]
    assert_same(session.run(None, {"x": x}), [-x, np.abs(x), -x])
