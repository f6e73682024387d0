"""Shape arithmetic, guards and segments: what compiles once, and what must compile again."""

import numpy as np
import pytest
from graphs import F32, assert_same, build, i64, load, noise, op, value
from onnx import TensorProto, helper, numpy_helper

import headrace

NUMBERS = {
    "zero": np.int64(0),
    "one": np.int64(1),
    "first": i64(0),
    "second": i64(1),
    "minus_one": i64(-1),
}
LENGTH = [op("Shape", "x", "shape"), op("Gather", "shape one", "length")]


def session_of(provider, nodes, inputs, outputs, weights=None, **options):
    options.setdefault("compile_ahead", False)
    return load(build(nodes, inputs, outputs, NUMBERS | (weights or {})), provider, **options)


def programs(session):
    return session.statistics().programs_compiled


@pytest.mark.parametrize("compile_ahead", [False, True])
def test_shape_arithmetic_leaves_nothing_to_run(provider, compile_ahead):
    ones = numpy_helper.from_array(i64(1))
    nodes = [
        *LENGTH,
        op("Slice", "shape first second", "batch"),
        op("Unsqueeze", "length first", "lengths"),
        op("Concat", "batch lengths heads minus_one", "split", axis=0),
        op("Reshape", "x split", "by_head"),
        # The tracing exporter's way to write Tensor.expand.
        op("Shape", "split", "rank"),
        op("ConstantOfShape", "rank", "ones", value=ones),
        op("Mul", "ones minus_one", "free"),
        op("Equal", "split free", "is_free"),
        op("Where", "is_free ones split", "target"),
        op("Expand", "bias target", "biases"),
        op("Add", "by_head biases", "y"),
    ]
    bias = noise(1, 4)
    session = session_of(
        provider,
        nodes,
        [value("x", ["b", "n", 8])],
        [value("y")],
        {"heads": i64(2), "bias": bias},
        compile_ahead=compile_ahead,
    )
    for b, n in [(1, 1), (3, 5), (2, 0), (0, 4), (1, 7)]:
        x = noise(n, b, n, 8)
        assert_same(session.run(None, {"x": x}), [x.reshape(b, n, 2, 4) + bias])
    assert programs(session) == 1
    assert [kernel.operation for kernel in session.inspect({"x": [3, 5, 8]}).kernels] == ["add"]


def test_a_table_of_positions_serves_every_length_that_it_has(provider):
    table = noise(1, 1, 16)
    nodes = [
        op("Shape", "x", "end", start=1),
        op("Slice", "table first end second", "rows"),
        op("Add", "x rows", "y"),
    ]
    session = session_of(provider, nodes, [value("x", ["b", "n"])], [value("y")], {"table": table})
    for n in (1, 16, 0, 5):
        x = noise(n, 2, n)
        assert_same(session.run(None, {"x": x}), [x + table[:, :n]])
    assert programs(session) == 1
    with pytest.raises(headrace.errors.InvalidArgument, match=r"\[2, 17\] and \[1, 16\]"):
        session.run(None, {"x": noise(1, 2, 17)})


def test_a_growing_cache_compiles_once(provider):
    nodes = [
        op("Concat", "past x", "present", axis=1),
        op("Shape", "past", "seen", start=1),
        op("Shape", "present", "total", start=1),
        op("Range", "seen total one", "positions"),
        op("Slice", "present minus_one end second", "newest"),
    ]
    inputs = [value("x", ["b", "n"]), value("past", ["b", "seen"])]
    outputs = [value("present"), value("positions", None, np.int64), value("newest")]
    session = session_of(provider, nodes, inputs, outputs, {"end": i64(2**63 - 1)})
    past = noise(0, 2, 0)
    for step, n in enumerate([4, 1, 1, 1, 3]):
        x = noise(step, 2, n)
        present = np.concatenate([past, x], 1)
        want = [present, past.shape[1] + np.arange(n), x[:, -1:]]
        assert_same(session.run(None, {"x": x, "past": past}), want)
        past = present
    assert programs(session) == 1


@pytest.mark.parametrize("kind", ["Add", "Sub", "Mul", "Div", "Mod", "Min", "Max"])
@pytest.mark.parametrize("other", [-3, 4])
def test_arithmetic_on_sizes_is_that_of_integers(provider, kind, other):
    def expected(a):
        results = {"Add": a + other, "Sub": a - other, "Mul": a * other, "Div": int(a / other)}
        return (results | {"Mod": a % other, "Min": min(a, other), "Max": max(a, other)})[kind]

    nodes = [*LENGTH, op("Sub", "length five", "a"), op(kind, "a other", "y")]
    weights = {"five": np.int64(5), "other": np.int64(other)}
    session = session_of(
        provider, nodes, [value("x", [1, "n"])], [value("y", [], np.int64)], weights
    )
    for n in range(12):
        assert_same(session.run(None, {"x": noise(n, 1, n)}), [np.int64(expected(n - 5))])


def test_sizes_cast_to_narrower_integers_wrap(provider):
    nodes = [
        *LENGTH,
        op("Mul", "length large", "wide"),
        op("Cast", "wide", "narrow", to=TensorProto.INT32),
        op("Cast", "narrow", "y", to=TensorProto.INT64),
    ]
    session = session_of(
        provider,
        nodes,
        [value("x", [1, "n"])],
        [value("y", [], np.int64)],
        {"large": np.int64(2**30)},
    )
    for n in (1, 2, 5, 1):
        want = i64(n * 2**30).astype(np.int32).astype(np.int64)[0]
        assert_same(session.run(None, {"x": noise(n, 1, n)}), [want])


def test_a_float_range_of_a_size_needs_no_segment(provider):
    nodes = [
        *LENGTH,
        op("Cast", "length", "limit", to=TensorProto.FLOAT),
        op("Range", "start limit step", "y"),
    ]
    session = session_of(
        provider, nodes, [value("x", [1, "n"])], [value("y")], {"start": F32(1), "step": F32(2)}
    )
    for n in (6, 0, 1, 9):
        assert_same(session.run(None, {"x": noise(n, 1, n)}), [np.arange(1, n, 2, F32)])
    assert programs(session) == 1


@pytest.mark.parametrize("rounding", ["Floor", "Ceil", "Identity"])
@pytest.mark.parametrize(
    ("kind", "number", "segments"),
    [("Div", 7, 1), ("Mul", 1.5, 1), ("Sub", 4.25, 1), ("Mul", 0.7, 2)],
)
def test_float_arithmetic_on_sizes_runs_only_if_it_rounds(
    provider, rounding, kind, number, segments
):
    nodes = [
        op("Shape", "x", "shape"),
        op("Cast", "shape", "real", to=TensorProto.FLOAT),
        op(kind, "real number", "scaled"),
        op(rounding, "scaled", "rounded"),
        op("Cast", "rounded", "whole", to=TensorProto.INT64),
        op("Abs", "whole", "size"),
        op("ConstantOfShape", "size", "y"),
    ]
    session = session_of(
        provider, nodes, [value("x", ["n"])], [value("y")], {"number": F32(number)}
    )
    compute = {"Div": np.divide, "Mul": np.multiply, "Sub": np.subtract}[kind]
    round_off = {"Floor": np.floor, "Ceil": np.ceil, "Identity": np.trunc}[rounding]
    for n in range(22):
        size = abs(int(round_off(compute(F32(n), F32(number)))))
        assert session.run(None, {"x": noise(n, n)})[0].shape == (size,)
    assert session.inspect({"x": [10]}).complete == (segments == 1)


def test_one_size_divides_another(provider):
    nodes = [
        op("Shape", "x", "total"),
        op("Shape", "like", "rows"),
        op("Div", "total rows", "columns"),
        op("Concat", "rows columns", "shape", axis=0),
        op("Reshape", "x shape", "y"),
    ]
    session = session_of(provider, nodes, [value("x", ["n"]), value("like", ["r"])], [value("y")])
    for n, rows in [(1, 1), (12, 3), (10, 10), (8, 1)]:
        x = noise(n, n)
        assert_same(session.run(None, {"x": x, "like": noise(1, rows)}), [x.reshape(rows, -1)])
    assert programs(session) == 1


@pytest.mark.parametrize("fill", [0, 2])
@pytest.mark.parametrize("pads", [(0, 0, 1, 1), (4, 1, 0, 5)])
def test_only_zero_padding_becomes_the_convolutions_own(provider, pads, fill):
    top, left, bottom, right = pads
    w = noise(1, 4, 8, 3, 3)
    nodes = [op("Pad", "x pads fill", "p"), op("Conv", "p w", "y", strides=[2, 2])]
    weights = {"w": w, "pads": i64(0, 0, top, left, 0, 0, bottom, right), "fill": F32(fill)}
    session = session_of(provider, nodes, [value("x", [2, 8, "h", "w"])], [value("y")], weights)
    for height, width in [(6, 6), (3, 9)]:
        x = noise(2, 2, 8, height, width)
        padded = np.pad(x, [(0, 0), (0, 0), (top, bottom), (left, right)], constant_values=fill)
        windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::2, ::2]
        assert_same(session.run(None, {"x": x}), [np.einsum("nchwij,mcij->nmhw", windows, w)])
    kernels = session.inspect({"x": [2, 8, 6, 6]}).kernels
    assert any(kernel.operation == "concat" for kernel in kernels) == (fill != 0)


def test_a_long_chain_of_crops_compiles_once(provider):
    nodes = [op("Slice", f"v{i} second minus_one first", f"v{i + 1}") for i in range(60)]
    session = session_of(provider, nodes, [value("v0", ["n"])], [value("v60")])
    for n in (200, 150, 333):
        assert_same(session.run(None, {"v0": noise(n, n)}), [noise(n, n)[60:-60]])
    assert programs(session) == 1
    assert session.run(None, {"v0": noise(1, 99)})[0].shape == (0,)


def test_sizes_too_tangled_to_keep_are_fixed_instead(provider):
    nodes = [op("Size", "x", "v0")]
    for i in range(60):
        nodes += [
            op("Div", f"v{i} three", f"third{i}"),
            op("Mod", f"v{i} seven", f"rest{i}"),
            op("Sum", f"v{i} third{i} rest{i}", f"v{i + 1}"),
        ]
    weights = {"three": np.int64(3), "seven": np.int64(7)}
    session = session_of(
        provider, nodes, [value("x", ["n"])], [value("v60", [], np.int64)], weights
    )
    for n in (5, 12):
        want = n
        for _ in range(60):
            want += want // 3 + want % 7
        assert_same(session.run(None, {"x": noise(n, n)}), [np.int64(want)])


def test_a_shape_fed_as_an_input_becomes_symbols(provider):
    nodes = [op("Neg", "x", "h"), op("Reshape", "h shape", "r"), op("ReduceSum", "r second", "y")]
    session = session_of(
        provider, nodes, [value("x", ["n"]), value("shape", [2], np.int64)], [value("y")]
    )

    def run(n, *shape):
        x = noise(n, n)
        got = session.run(None, {"x": x, "shape": i64(*shape)})
        assert_same(got, [-x.reshape(shape).sum(1, keepdims=True)])

    for rows, columns in [(2, 3), (3, 2), (1, 1), (5, 4)]:
        run(rows * columns, rows, columns)
    assert programs(session) == 2
    run(12, -1, 4)
    run(12, 6, -1)
    with pytest.raises(headrace.errors.InvalidArgument, match=r"cannot reshape \[12\] to \[5, 2\]"):
        run(12, 5, 2)


def test_counts_that_depend_on_values_compile_once(provider):
    nodes = [
        op("Greater", "x limit", "keep"),
        op("NonZero", "keep", "where"),
        op("Transpose", "where", "tuples"),
        op("GatherND", "x tuples", "kept"),
        op("Floor", "kept", "whole"),
        op("Unique", "whole", "distinct _ _ counts"),
    ]
    outputs = [value("where", None, np.int64), value("distinct"), value("counts", None, np.int64)]
    session = session_of(provider, nodes, [value("x", ["h", "w"]), value("limit", [])], outputs)
    for h, w, limit in [(3, 4, 0), (5, 2, -9), (2, 2, 9), (0, 3, 0), (1, 1, -9), (9, 40, 0.5)]:
        x = noise(h, h, w)
        want = [
            np.array(np.nonzero(x > limit)),
            *np.unique(np.floor(x[x > limit]), return_counts=True),
        ]
        assert_same(session.run(None, {"x": x, "limit": np.array(limit, F32)}), want)
    assert programs(session) == 3


def test_axes_fed_as_an_input_compile_once_each(provider):
    inputs = [value("x", ["h", "w"]), value("axes", [1], np.int64)]
    session = session_of(
        provider, [op("ReduceSum", "x axes", "y", keepdims=0)], inputs, [value("y")]
    )
    for h, axis in [(2, 0), (3, 1), (4, 0), (5, 1)]:
        x = noise(h, h, 3)
        assert_same(session.run(None, {"x": x, "axes": i64(axis)}), [x.sum(axis)])
    assert programs(session) == 1 + 2


def branch(output, *nodes):
    return helper.make_graph(list(nodes), output, [], [value(output)])


def test_nested_ifs_follow_the_data(provider):
    inner = op(
        "If",
        "q",
        "picked",
        then_branch=branch("a", op("Add", "h x", "a")),
        else_branch=branch("b", op("Concat", "h x", "b", axis=0)),
    )
    outer = op(
        "If",
        "p",
        "r",
        then_branch=branch("picked", inner),
        else_branch=branch("c", op("Neg", "h", "c")),
    )
    nodes = [op("Abs", "x", "h"), outer, op("Mul", "r r", "y")]
    inputs = [value("x", ["n"]), value("p", [], np.bool_), value("q", [1], np.bool_)]
    session = session_of(provider, nodes, inputs, [value("y"), value("h")])
    for n in (3, 1, 0, 8):
        x = noise(n, n)
        h = np.abs(x)
        for p, q, r in [(1, 1, h + x), (1, 0, np.concatenate([h, x])), (0, 1, -h), (0, 0, -h)]:
            feeds = {"x": x, "p": np.array(p, bool), "q": np.array([q], bool)}
            assert_same(session.run(None, feeds), [r * r, h])
    assert programs(session) == 1 + 2 + 2


def test_a_failed_guess_is_no_error(provider):
    nodes = [op("Reshape", "x shape", "y")]
    session = session_of(
        provider,
        nodes,
        [value("x", ["n"])],
        [value("y")],
        {"shape": i64(-1, 7)},
        compile_ahead=True,
    )
    for n in (7, 21, 0):
        x = noise(n, n)
        assert_same(session.run(None, {"x": x}), [x.reshape(-1, 7)])
    assert programs(session) == 1
    with pytest.raises(headrace.errors.InvalidArgument, match=r"Reshape.*\[8\] to \[-1, 7\]"):
        session.run(None, {"x": noise(1, 8)})


def test_an_input_of_unknown_rank_takes_any(provider):
    session = session_of(provider, [op("Transpose", "x", "y")], [value("x")], [value("y")])
    for shape in [(), (3,), (2, 3, 4), (4, 1, 2)]:
        x = noise(1, *shape)
        assert_same(session.run(None, {"x": x}), [x.T])
    assert programs(session) == 3
