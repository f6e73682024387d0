"""Sequences, optionals and maps, inside a model and at its ends."""

import numpy as np
import pytest
from graphs import F32, i64, load, noise
from onnx import TensorProto, helper
from texts import assert_as_onnxruntime, assert_equal_values, parse, words

from headrace import errors

EDITS = parse("""(seq(float[?]) s, float[?] x, int64 at) => (seq(float[?]) a, seq(float[?]) b,
                                                            float[?] item, float[?] all, int64 n) {
    a = SequenceInsert(s, x, at)
    b = SequenceErase(a, at)
    item = SequenceAt(a, at)
    all = ConcatFromSequence<axis = 0>(a)
    n = SequenceLength(b)
}""")


def test_any_position_and_length_share_programs(provider):
    def call(length, at):
        return {"s": [noise(i, i) for i in range(length)], "x": noise(9, 2), "at": np.array(at)}

    session = assert_as_onnxruntime(EDITS, provider, call(3, 1))
    calls = [call(length, at) for length in range(1, 5) for at in range(-length, length + 1)]
    compiled = assert_as_onnxruntime(EDITS, provider, *calls).statistics().programs_compiled
    assert compiled == session.statistics().programs_compiled


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"at": 2}, "SequenceInsert.*position 2 is out of range for a sequence of 1 items"),
        ({"s": noise(1, 2)}, "input 's' has type ndarray, but must be a list"),
        ({"s": [i64(1)]}, "input 's' holds a value of type int64, but the model takes float32"),
        ({"s": 3}, "input 's' has type int, but must be a list"),
        ({"x": None}, "input 'x' is None"),
    ],
)
def test_a_bad_sequence_is_named(feeds, message):
    with pytest.raises(errors.InvalidArgument, match=message):
        load(EDITS).run(None, {"s": [noise(1, 2)], "x": noise(2, 2), "at": 0} | feeds)


def test_appending_twice_to_one_sequence_makes_two(provider):
    model = parse("""(seq(float[1]) s, float[1] x) => (seq(float[1]) a, seq(float[1]) b) {
        t = SequenceInsert(s, x)
        y = Neg(x)
        a = SequenceInsert(t, x)
        b = SequenceInsert(t, y)
    }""")
    feeds = {"s": [noise(i, 1) for i in range(3)], "x": noise(5, 1)}
    for items in assert_as_onnxruntime(model, provider, feeds).run(None, feeds):
        assert not any(
            np.shares_memory(item, x) for item in items for x in [*feeds["s"], feeds["x"]]
        )


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("shape", ["5, 5", "h, w"])
@pytest.mark.parametrize("split", ["", "int64 split = {2}", "int64[3] split = {1, 0, 4}"])
def test_split_and_join(provider, axis, shape, split):
    model = parse(f"""(float[{shape}] x) => (seq(float[]) s, float[] y) {split and f"<{split}>"} {{
        s = SplitToSequence<axis = {axis}, keepdims = {int(bool(split))}>(x {split and ", split"})
        y = ConcatFromSequence<axis = {axis}, new_axis = {int(not split)}>(s)
    }}""")
    assert_as_onnxruntime(model, provider, {"x": noise(1, 5, 5)})


@pytest.mark.parametrize("shape", ["2, 3", "h, w"])
def test_pieces_of_one_lose_their_axis_as_pytorch_expects(provider, shape):
    model = parse(f"""(float[{shape}] x) => (seq(float[]) s) <int64 one = {{1}}> {{
        s = SplitToSequence<keepdims = 0>(x, one)
    }}""")
    assert_as_onnxruntime(model, provider, {"x": noise(1, 2, 3)})


def test_a_sequence_of_known_length_leaves_one_program(provider):
    model = parse("""(float[n, 6] x) => (float[n, 2, 3] y) <int64 three = {3}, int64 last = {-1}> {
        s = SplitToSequence<axis = 1>(x, three)
        b = SequenceAt(s, last)
        c = Relu(b)
        t = SequenceErase(s)
        u = SequenceInsert(t, c)
        y = ConcatFromSequence<axis = 1, new_axis = 1>(u)
    }""")
    session = assert_as_onnxruntime(model, provider, {"x": noise(1, 4, 6)}, {"x": noise(2, 1, 6)})
    assert session.inspect({"x": [4, 6]}).complete
    assert session.statistics().programs_compiled == 1


def test_an_optional_input_may_be_none_or_left_out(provider):
    model = parse("""(optional(float[2]) x) => (float[2] y, optional(float[2]) same) {
        given = OptionalHasElement(x)
        y = If<then_branch = a () => (float[2] u) { u = OptionalGetElement(x) },
               else_branch = b () => (float[2] v) { v = Constant<value = float[2] {7, 8}>() }
            >(given)
        same = Identity(x)
    }""")
    session, x = load(model, provider), noise(1, 2)
    assert session.get_inputs()[0].type == "optional(tensor(float))"
    assert_equal_values(session.run(None, {"x": x}), [x, x])
    for feeds in ({"x": None}, {}):
        assert_equal_values(session.run(None, feeds), [np.array([7, 8], F32), None])


def test_maps_go_in_and_come_out(provider):
    model = parse("""(map(string, float) m) => (seq(map(int64, float)) z) {
        v = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "é", "c"]>(m)
        z = ai.onnx.ml.ZipMap<classlabels_int64s = [7, 5, 6]>(v)
    }""")
    session = assert_as_onnxruntime(model, provider, {"m": {"é": 2.5, "x": 1.0, "a": -1.0}})
    assert session.get_inputs()[0].type == "map(string,tensor(float))"
    assert session.run(None, {"m": {}}) == [[{7: 0, 5: 0, 6: 0}]]


@pytest.mark.parametrize(
    ("form", "target", "want"),
    [
        ("DENSE", "FLOAT", np.array([[1.5, 4]], F32)),
        ("SPARSE", "INT64", i64([0, 1, 0, 4, 0])),
        ("SPARSE", "STRING", words(["", "1.5", "", "4", ""])),
    ],
)
def test_cast_map(provider, form, target, want):
    model = parse(f"""(map(int64, float) m) => (float[] y) {{
        y = ai.onnx.ml.CastMap<map_form = "{form}", cast_to = "TO_{target}", max_map = 5>(m)
    }}""")
    model.graph.output[0].CopyFrom(
        helper.make_tensor_value_info("y", getattr(TensorProto, target), None)
    )
    assert_equal_values(load(model, provider).run(None, {"m": {3: 4.0, 1: 1.5}}), [want])
