"""Strings, and the other types that only the host can hold."""

import numpy as np
import pytest
from graphs import F32, i64, load
from texts import assert_as_onnxruntime, assert_equal_values, parse, words

from headrace import errors

TABLE = words(["b", "", "naïve"], ["日本", "b", "x" * 100])
ECHO = parse("(string[] x) => (string[] y) { y = Identity(x) }")
TOKENIZER = 'com.microsoft.Tokenizer<pad_value = "#"'

MOVES = [
    "y = Transpose(x)",
    "y = Flatten<axis = 0>(x)",
    "y = Gather<axis = 1>(x, picks)",
    "y = Concat<axis = 0>(x, x)",
    "y = Tile(x, two)",
    "y = Slice(x, picks, two)",
    "a, y = Split<axis = 1, num_outputs = 2>(x)",
    "y = Compress<axis = 1>(x, mask)",
    "f = Gather(x, one) y = Where(mask, x, f)",
]


def mover(element, nodes):
    return parse(f"""({element}[h, 3] x) => ({element}[] y)
        <int64[2] picks = {{0, -2}}, int64[2] two = {{2, 2}}, int64 one = {{1}},
         bool[3] mask = {{1, 0, 1}}>
        {{ {nodes} }}""")


@pytest.mark.parametrize("nodes", MOVES)
def test_strings_move_as_numbers_do(provider, nodes):
    session, numeric = load(mover("string", nodes), provider), load(mover("int64", nodes))
    for x in (TABLE, np.tile(TABLE, (3, 1))):
        (positions,) = numeric.run(None, {"x": np.arange(x.size).reshape(x.shape)})
        assert_equal_values(session.run(None, {"x": x}), [x.ravel()[positions]])


@pytest.mark.parametrize("element", ["complex64", "complex128"])
@pytest.mark.parametrize("nodes", MOVES)
def test_complex_numbers_move_as_their_parts_do(provider, nodes, element):
    x = np.arange(6.0).reshape(2, 3)
    (want,) = load(mover("double", nodes)).run(None, {"x": x})
    got = load(mover(element, nodes), provider).run(None, {"x": (x * (1 - 2j)).astype(element)})
    assert_equal_values(got, [(want * (1 - 2j)).astype(element)])


@pytest.mark.parametrize(
    ("outputs", "nodes"),
    [
        ("string[] y, int64[] a, int64[] b, int64[] c", "y, a, b, c = Unique(x)"),
        ("string[] y, int64[] a", "y, a = Unique<sorted = 0>(x)"),
        ("bool[] y", 'b = Constant<value_strings = ["b"]>() y = Equal(x, b)'),
        ("bool[] y", r'y = RegexFullMatch<pattern = "\\pL{2,5}|(x+x+)+y">(x)'),
        ("string[] y", f'y = {TOKENIZER}, mark = 1, mincharnum = 1, separators = ["ï", "a"]>(x)'),
        ("string[] y", f'y = {TOKENIZER}, mark = 0, mincharnum = 2, tokenexp = "[a-z]{{1,9}}">(x)'),
        ("string[] y", f'y = {TOKENIZER}, mark = 0, mincharnum = 1, separators = [""]>(x)'),
        (
            "int64[] y",
            'y = ai.onnx.ml.CategoryMapper<cats_strings = ["b", "日本"], cats_int64s = [4, 2]>(x)',
        ),
        ("float[] y", 'y = ai.onnx.ml.OneHotEncoder<cats_strings = ["b", "日本"]>(x)'),
    ],
)
def test_string_operators(provider, outputs, nodes):
    assert_as_onnxruntime(
        parse(f"(string[2, 3] x) => ({outputs}) {{ {nodes} }}"), provider, {"x": TABLE}
    )


def test_case_follows_unicode():
    model = parse("""(string[n] x) => (string[] y) {
        y = StringNormalizer<case_change_action = "UPPER", stopwords = ["ÉTÉ"]>(x)
    }""")
    got = load(model).run(None, {"x": words("été", "привет ⓐ𐐨", b"a\xff\xc3")})
    assert_equal_values(got, [words("ПРИВЕТ Ⓐ𐐀", b"A\xff\xc3")])


def test_numbers_are_written_and_read(provider):
    model = parse("""(float[n] x, int64[m] i)
        => (string[n] s, float[n] y, string[m] t, int64[m] j) {
        s = Cast<to = 8>(x) y = Cast<to = 1>(s) t = Cast<to = 8>(i) j = Cast<to = 7>(t)
    }""")
    x = np.array([0.1, -3, 1e-20, 314.15926, np.inf, -np.inf, np.nan], F32)
    assert_as_onnxruntime(model, provider, {"x": x, "i": i64(2**53 + 1, -(2**63), 0)})


def test_a_string_that_is_no_number_is_named():
    session = load(parse("(string[n] x) => (int32[n] y) { y = Cast<to = 6>(x) }"))
    assert session.run(None, {"x": ["100.5", " +7 ", "1e2"]})[0].tolist() == [100, 7, 100]
    with pytest.raises(errors.InvalidArgument, match="Cast.*'12 apples' is not a number"):
        session.run(None, {"x": ["1", "12 apples"]})


def test_arithmetic_on_strings_is_refused():
    with pytest.raises(errors.NotImplemented, match="Add.*input 0 has the type string"):
        load(parse("(string[1] x) => (string[1] y) { y = Add(x, x) }"))


@pytest.mark.parametrize(
    ("given", "want"),
    [
        (words("a\0b\0", "é", ""), ["a\0b\0", "é", ""]),
        (["a\0", b"caf\xc3\xa9", b"\xff\0"], ["a\0", "café", b"\xff\0"]),
        (np.array(["ab", "日本"], ">U2"), ["ab", "日本"]),
        (np.array([b"abc", b"d"]), ["abc", "d"]),
        (TABLE.T[::-1], TABLE.T[::-1].tolist()),
        ("alone", "alone"),
        (np.empty((0, 2), object), []),
    ],
)
def test_strings_cross_intact(given, want):
    (got,) = load(ECHO).run(None, {"x": given})
    assert (got.dtype, got.shape, got.tolist()) == (object, np.asarray(given, object).shape, want)


@pytest.mark.parametrize("given", [words("a", None), [1.5], ["\ud800"], np.zeros(2, F32)])
def test_what_is_not_text_is_refused(given):
    with pytest.raises(errors.InvalidArgument, match="input 'x'"):
        load(ECHO).run(None, {"x": given})
