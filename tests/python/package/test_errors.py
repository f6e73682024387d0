import numpy as np
import pytest

import headrace
from headrace import errors
from tiny_models import ARITHMETIC, SQUARE, UNSUPPORTED, assert_same, operands, parse

A = operands()["a"]


@pytest.mark.parametrize("name", ["absent.onnx", "absent\udcff.onnx"], ids=["plain", "not UTF-8"])
def test_missing_file(tmp_path, name):
    with pytest.raises(errors.NoSuchFile, match="absent.*No such file") as caught:
        headrace.InferenceSession(tmp_path / name)
    assert isinstance(caught.value, FileNotFoundError)


def test_folder_in_place_of_a_file(tmp_path):
    with pytest.raises(errors.NoSuchFile, match="folder|directory"):
        headrace.InferenceSession(tmp_path)


@pytest.mark.parametrize(
    "content",
    [b"", b"Dear reader,\n", b"PK\x03\x04" + bytes(40), ARITHMETIC[:60]],
    ids=["empty", "text", "zip", "cut short"],
)
def test_file_that_is_not_onnx(tmp_path, content):
    path = tmp_path / "model.onnx"
    path.write_bytes(content)
    with pytest.raises(errors.InvalidProtobuf, match="model.onnx.*ONNX"):
        headrace.InferenceSession(path)
    with pytest.raises(errors.InvalidProtobuf, match="ONNX"):
        headrace.InferenceSession(content)


def test_onnxruntimes_own_format_is_named():
    with pytest.raises(errors.InvalidProtobuf, match=r"\.ort format"):
        headrace.InferenceSession(b"\x14\0\0\0ORTM" + bytes(40))


@pytest.mark.parametrize("word", [b"given", b"taken"])
def test_a_name_that_is_not_utf8_is_named(word):
    model = parse("(float[2] given) => (float[2] taken) { taken = Neg(given) }")
    with pytest.raises(errors.InvalidGraph, match=r"'\\xe9.*' is not UTF-8"):
        headrace.InferenceSession(model.replace(word, b"\xe9" + word[1:])).get_outputs()


def test_axes_and_nodes_need_not_be_named_in_utf8():
    model = parse("(float[rows] x) => (float[rows] y) { [negate] y = Neg(x) }")
    session = headrace.InferenceSession(
        model.replace(b"rows", b"r\xf6ws").replace(b"negate", b"n\xe9gate")
    )
    assert session.get_inputs()[0].shape == ["r\udcf6ws"]
    assert "n\udce9gate" in session.inspect({"x": [2]}).kernels[0].node


def test_unsupported_operators_are_all_listed():
    with pytest.raises(errors.NotImplemented, match="(?s)Frobnicate.*Twiddle"):
        headrace.InferenceSession(UNSUPPORTED)


def test_graph_that_reads_an_undefined_value():
    with pytest.raises(errors.InvalidGraph, match="ghost"):
        headrace.InferenceSession(parse("(float[2] x) => (float[2] y) { y = Add(x, ghost) }"))


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        ({"a": A, "c": A}, "no input named 'c'; its inputs are 'a', 'b'"),
        ({"a": A}, "input 'b' is missing"),
        ({"a": A, "b": A.astype(np.float64)}, "'b' has type float64, but the model takes float32"),
        ({"a": A, "b": A.astype(np.complex64)}, "'b' has type complex64, but .* takes float32"),
        ({"a": A, "b": A.astype("datetime64[s]")}, "'b' has type datetime64"),
        ({"a": A, "b": "text"}, "'b' has type <U4"),
        ({"a": A, "b": None}, "'b' is None"),
        ({"a": A, "b": [[1, 2, 3], [4]]}, "'b' cannot be made an array"),
        ({"a": A, "b": A.T}, r"'b' has shape \[3, 2\], but the model takes \[rows, 3\]"),
        ({"a": A, "b": A[0]}, r"'b' has shape \[3\], but the model takes \[rows, 3\]"),
        ({"a": A, "b": operands(5)["b"]}, r"Add.*'a' is \[2, 3\], 'b' is \[5, 3\]"),
    ],
)
def test_wrong_input_is_named_and_does_no_harm(provider, feed, message):
    session = headrace.InferenceSession(ARITHMETIC, providers=[provider])
    with pytest.raises(errors.InvalidArgument, match=message):
        session.run(None, feed)
    assert_same(session.run(["sum"], {"a": A, "b": A})[0], 2 * A)


def test_shapes_that_an_operator_refuses_name_the_node():
    with pytest.raises(errors.InvalidArgument, match=r"MatMul.*'x' is \[2, 3\]"):
        headrace.InferenceSession(SQUARE).run(None, {"x": A})


def test_wrong_output_name():
    with pytest.raises(errors.InvalidArgument, match="'total'; .* are 'sum', 'difference'"):
        headrace.InferenceSession(ARITHMETIC).run(["total"], operands())


def test_arguments_of_the_wrong_kind():
    session = headrace.InferenceSession(ARITHMETIC)
    with pytest.raises(TypeError, match="path or bytes, not NoneType"):
        headrace.InferenceSession(None)
    with pytest.raises(TypeError, match=r"a list, such as \['sum'\]"):
        session.run("sum", operands())
    with pytest.raises(TypeError, match="input_feed must map names"):
        session.run(None, [A, A])
    with pytest.raises(TypeError, match="input names must be strings"):
        session.run(None, {0: A})
