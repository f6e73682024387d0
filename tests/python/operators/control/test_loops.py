"""Loop, Scan and SequenceMap."""

import numpy as np
import pytest
from graphs import F32, assert_same, i64, load, noise
from texts import assert_as_onnxruntime, parse, words

from headrace import errors


def count(n):
    return np.array(n, np.int64)


COUNTED = parse("""(int64 n, float[b, 4] x, float[4, 4] w) => (float[b, 4] y, float[?, b, 4] all) {
    go = Constant<value = bool {1}>()
    y, all = Loop<body = body (int64 i, bool c, float[b, 4] h)
                           => (bool d, float[b, 4] g, float[b, 4] s) {
        d = Identity(c)
        f = Cast<to = 1>(i)
        p = MatMul(h, w)
        t = Sin(f)
        q = Add(p, t)
        g = Tanh(q)
        s = Neg(g)
    }>(n, go, x)
}""")


def test_ten_thousand_steps_share_one_program_and_one_plan(provider):
    feeds = {"x": noise(1, 3, 4), "w": noise(2, 4, 4) / 8}
    session = assert_as_onnxruntime(COUNTED, provider, {"n": count(2), **feeds})
    before = session.statistics()
    want = assert_as_onnxruntime(COUNTED, provider, {"n": count(10_000), **feeds}).statistics()
    assert want.programs_compiled == before.programs_compiled
    assert want.plans_made == before.plans_made


def test_a_loop_that_never_runs_gives_empty_stacks_of_the_right_shape(provider):
    x = noise(1, 3, 4)
    got = load(COUNTED, provider).run(None, {"n": count(0), "x": x, "w": noise(2, 4, 4)})
    assert_same(got, [x, np.zeros((0, 3, 4), F32)])
    assert not np.shares_memory(got[0], x)


def test_a_body_may_list_its_weights_as_inputs(provider):
    model = parse("""(int64 n, float[1] x) => (float[1] y) {
        y = Loop<body = body (int64 i, bool c, float[1] a, float[1] w = {3})
                          => (bool c, float[1] b) {
            b = Mul(a, w)
        }>(n, "", x)
    }""")
    assert_same(load(model, provider).run(None, {"n": 3, "x": [2]}), [F32([54])])


def test_a_counter_that_slices_compiles_once(provider):
    model = parse("""(float[n, 3] x) => (float[?, 3] y) <int64[1] one = {1}, int64[1] zero = {0}> {
        n = Shape<end = 1>(x)
        y = Loop<body = body (int64 i, bool c) => (bool c, float[3] s) {
            start = Unsqueeze(i, zero)
            end = Add(start, one)
            so_far = Slice(x, zero, end)
            row = Slice(x, start, end)
            both = Mul(so_far, row)
            s = ReduceSum<keepdims = 0>(both, zero)
        }>(n, "")
    }""")
    session, compiled = load(model, provider), []
    for n in (5, 200):
        x = noise(n, n, 3)
        assert_same(session.run(None, {"x": x}), [x.cumsum(0) * x], 1e-3)
        compiled.append(session.statistics().programs_compiled)
    assert compiled[0] == compiled[1]


def test_a_while_loop_grows_its_state_and_branches(provider):
    model = parse("""(int64[1] first) => (int64[?] path) <int64[1] one = {1}, int64[1] two = {2},
                                                        int64[1] three = {3}> {
        go = Greater(first, one)
        last, path = Loop<body = body (int64 i, bool[1] c, int64[1] n, int64[?] seen)
                                      => (bool[1] d, int64[1] m, int64[?] more) {
            rest = Mod(n, two)
            odd = Equal(rest, one)
            m = If<then_branch = up () => (int64[1] u) { t = Mul(n, three) u = Add(t, one) },
                   else_branch = down () => (int64[1] h) { h = Div(n, two) }>(odd)
            more = Concat<axis = 0>(seen, m)
            d = Greater(m, one)
        }>("", go, first, first)
    }""")
    session = assert_as_onnxruntime(model, provider, *({"first": i64(n)} for n in (27, 1, 6)))
    assert session.statistics().programs_compiled < 12


def test_nested_loops_read_outer_values_and_counters(provider):
    model = parse("""(int64 n, float[k] x) => (float[k] y) {
        y = Loop<body = outer (int64 i, bool c, float[k] a) => (bool d, float[k] b) {
            d = Identity(c)
            b = Loop<body = inner (int64 j, bool e, float[k] p) => (bool f, float[k] q) {
                f = Identity(e)
                ij = Mul(i, j)
                r = Cast<to = 1>(ij)
                s = Mul(r, x)
                q = Add(p, s)
            }>(i, "", a)
        }>(n, "", x)
    }""")
    assert_as_onnxruntime(model, provider, *({"n": count(n), "x": noise(n, n)} for n in (6, 0, 3)))


def test_a_loop_builds_a_sequence_and_carries_strings(provider):
    model = parse("""(float[n, 2] x, string[1] s)
        => (float[2, n] y, string[1] t, string[?, 1] all) {
        n = Shape<end = 1>(x)
        none = SequenceEmpty()
        rows, t, all = Loop<body = body (int64 i, bool c, seq(float[2]) a, string[1] u)
                                        => (bool d, seq(float[2]) b, string[1] v, string[1] w) {
            d = Identity(c)
            row = Gather(x, i)
            b = SequenceInsert(a, row)
            digits = Cast<to = 8>(i)
            v = StringConcat(u, digits)
            w = Identity(v)
        }>(n, "", none, s)
        y = ConcatFromSequence<axis = 1, new_axis = 1>(rows)
    }""")
    assert_as_onnxruntime(
        model, provider, *({"x": noise(n, n, 2), "s": words("é")} for n in (1, 40))
    )


@pytest.mark.parametrize("backwards", [(0, 0), (1, 0), (0, 1)])
@pytest.mark.parametrize("axes", [(0, 0), (1, -1), (-1, 1)])
def test_scan_follows_axes_and_directions(provider, axes, backwards):
    model = parse(f"""(float[3, 3] h, float[?, ?, ?] x) => (float[3, 3] last, float[?, ?, ?] y) {{
        last, y = Scan<num_scan_inputs = 1, scan_input_axes = [{axes[0]}],
                       scan_output_axes = [{axes[1]}], scan_input_directions = [{backwards[0]}],
                       scan_output_directions = [{backwards[1]}],
                       body = body (float[3, 3] a, float[3, 3] row)
                                => (float[3, 3] b, float[3, 3] c) {{
            p = MatMul(a, row)
            b = Tanh(p)
            c = Sub(b, row)
        }}>(h, x)
    }}""")
    calls = [
        {"h": noise(1, 3, 3), "x": np.moveaxis(noise(n, n, 3, 3), 0, axes[0]).copy()}
        for n in (5, 1)
    ]
    assert_as_onnxruntime(model, provider, *calls, tolerance=1e-4)


def test_scan_of_opset_8_takes_lengths(provider):
    model = parse(
        """(int64[2] lengths, float[2, 3] h, float[2, 4, 3] x)
        => (float[2, 3] last, float[2, 4, 3] y) {
        last, y = Scan<num_scan_inputs = 1, directions = [1],
                       body = body (float[3] a, float[3] row) => (float[3] b, float[3] c) {
            b = Add(a, row)
            c = Identity(b)
        }>(lengths, h, x)
    }""",
        opset=8,
    )
    assert_as_onnxruntime(
        model, provider, {"lengths": i64(4, 2), "h": noise(1, 2, 3), "x": noise(2, 2, 4, 3)}
    )


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("s = Gather(x, i)", "index 3 is out of range for an axis of size 3"),
        (
            "z = Sub(i, i) o = Size(i) r = Range(z, i, o) s = Gather(x, r)",
            r"Loop.*item 1 to be stacked is float32 \[1\], but the first is float32 \[0\]",
        ),
    ],
)
def test_a_fault_in_an_iteration_is_named_and_the_session_lives_on(provider, body, message):
    model = parse(f"""(int64 n, float[3] x) => (float[] y) {{
        y = Loop<body = body (int64 i, bool c) => (bool c, float[] s) {{ {body} }}>(n, "")
    }}""")
    session = load(model, provider)
    with pytest.raises(errors.InvalidArgument, match=message):
        session.run(None, {"n": count(4), "x": noise(1, 3)})
    assert len(session.run(None, {"n": count(1), "x": noise(1, 3)})[0]) == 1


def test_the_output_of_a_loop_may_leave_out_its_type(provider):
    model = parse("""(int64 n) => (int64[?] y) {
        y = Loop<body = body (int64 i, bool c) => (bool c, int64 i) {}>(n, "")
    }""")
    model.graph.output[0].ClearField("type")
    assert_same(load(model, provider).run(None, {"n": 3}), [i64(0, 1, 2)])
