"""Skipping padded tokens gives the same values at the real ones."""

import numpy as np
import onnx
import pytest

import headrace
from headrace.errors import InvalidArgument, NotImplemented
from tiny_models import parse

WIDTH, HEADS = 32, 2
RANDOM = np.random.default_rng(0)
WEIGHTS = {
    "table": RANDOM.normal(size=(50, WIDTH)),
    "gain": RANDOM.normal(1, 0.1, WIDTH),
    "shift": RANDOM.normal(0, 0.5, WIDTH),
    "filters": RANDOM.normal(0, 0.1, (WIDTH, WIDTH, 3)),
    **{f"w{name}": RANDOM.normal(0, WIDTH**-0.5, (WIDTH, WIDTH)) for name in "qkvo"},
}

START = """
    zero = Constant<value_float = 0.0>()
    low = Constant<value_float = -1e30>()
    zero_index = Constant<value_int = 0>()
    one_index = Constant<value_int = 1>()
    along = Constant<value_ints = [1]>()
    last = Constant<value_ints = [-1]>()
    middle = Constant<value_ints = [1, 2]>()
    split = Constant<value_ints = [0, 0, 2, 16]>()
    whole = Constant<value_ints = [0, 0, 32]>()
    real = Cast<to = 9>(mask)
    real_rows = Unsqueeze(real, last)
    by_key = Where(real, zero, low)
    key_bias = Unsqueeze(by_key, middle)
    sizes = Shape(ids)
    length = Gather(sizes, one_index)
    counted = Range(zero_index, length, one_index)
    positions = Cast<to = 1>(counted)
    column = Unsqueeze(positions, last)
    distance = Sub(column, positions)
    wave = Sin(distance)
    full_bias = Add(key_bias, wave)
    turn = Cos(column)
    embedded = Gather(table, ids)
"""


def layer(x, y, bias, length_first):
    heads, keys, back = ["0,2,1,3", "0,2,3,1", "0,2,1,3"]
    if length_first:
        heads, keys, back = ["1,2,0,3", "1,2,3,0", "2,0,1,3"]
    lines = [
        f"""{y}{part}0 = MatMul({x}, w{part})
            {y}{part}1 = Add({y}{part}0, shift)
            {y}{part}2 = Reshape({y}{part}1, split)
            {y}{part} = Transpose<perm = [{keys if part == "k" else heads}]>({y}{part}2)"""
        for part in "qkv"
    ]
    return f"""{" ".join(lines)}
        {y}turned = Mul({y}q, turn)
        {y}scores = MatMul({y}turned, {y}k)
        {y}logits = Add({y}scores, {bias})
        {y}weights = Softmax({y}logits)
        {y}mixed = MatMul({y}weights, {y}v)
        {y}back = Transpose<perm = [{back}]>({y}mixed)
        {y}joined = Reshape({y}back, whole)
        {y}out = MatMul({y}joined, wo)
        {y}sum = Add({y}out, {x})
        {y} = LayerNormalization({y}sum, gain, shift)"""


def encoder(head="y = Identity(h)", biases=("key_bias",) * 2, length_first=False, sizes="b, n"):
    order = "1,0,2" if length_first else "0,1,2"
    model = onnx.ModelProto.FromString(
        parse(f"""(int64[{sizes}] ids, int64[{sizes}] mask) => (y) {{ {START}
            x = Transpose<perm = [{order}]>(embedded)
            {layer("x", "first", biases[0], length_first)}
            {layer("first", "second", biases[1], length_first)}
            h = Transpose<perm = [{order}]>(second)
            {head} }}""")
    )
    for name, values in WEIGHTS.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(values), name))
    return model.SerializeToString()


def load(model, provider, mask=None):
    options = headrace.SessionOptions()
    if mask:
        options.add_session_config_entry("headrace.padding_mask", mask)
    return headrace.InferenceSession(model, options, [(provider, {"use_tf32": 0})])


def feed(mask):
    return {"ids": RANDOM.integers(0, 50, mask.shape), "mask": np.int64(mask)}


def masks(batch, length):
    """Padded on the right, on the left, anywhere and nowhere."""
    right = np.arange(length) < RANDOM.integers(1, length + 1, (batch, 1))
    scattered = (RANDOM.random((batch, length)) < 0.5) | (np.arange(length) == 0)
    return [right, right[:, ::-1], scattered, np.ones_like(right)]


@pytest.mark.parametrize(
    ("form", "shapes"),
    [
        ({}, [(3, 7), (1, 1), (4, 4), (2, 150)]),
        ({"length_first": True}, [(3, 7), (4, 4)]),
        ({"biases": ("key_bias", "full_bias")}, [(3, 7), (2, 70)]),
        ({"sizes": "1, n"}, [(1, 9)]),
        ({"sizes": "32, 32", "length_first": True}, [(32, 32)]),
    ],
    ids=["usual", "length_first", "bias_for_each_query", "batch_of_one", "all_sizes_equal"],
)
def test_real_tokens_keep_their_values(provider, form, shapes):
    padded, skipping = load(encoder(**form), provider), load(encoder(**form), provider, "mask")
    for mask in (mask for shape in shapes for mask in masks(*shape)):
        inputs = feed(mask)
        (want,), (got,) = padded.run(None, inputs), skipping.run(None, inputs)
        np.testing.assert_allclose(got[mask], want[mask], atol=1e-4)
        for values, real in zip(got, mask, strict=True):
            np.testing.assert_allclose(values[~real] - values[real][0], 0, atol=1e-5)
    assert skipping.statistics().programs_compiled <= padded.statistics().programs_compiled


@pytest.mark.parametrize(
    "head",
    [
        "kept = Where(real_rows, h, zero) y = ReduceSum(kept, along)",
        """scores = MatMul(h, wq) hidden = Where(real_rows, scores, low)
           shares = Softmax<axis = 1>(hidden) parts = Mul(shares, h)
           kept = Where(real_rows, parts, zero) y = ReduceSum(kept, along)""",
        "start = Gather<axis = 1>(h, zero_index) y = MatMul(start, wo)",
        """weights = Cast<to = 1>(real_rows) kept = Mul(h, weights) norms = ReduceL2(h, last)
           units = Div(kept, norms) y = ReduceSum(units, along)""",
        "bias = Unsqueeze(by_key, last) hidden = Add(h, bias) y = ReduceMax(hidden, along)",
    ],
    ids=["sum", "weighted_sum", "first_token", "sum_of_units", "maximum"],
)
def test_pooling_that_heeds_the_mask_is_unchanged(provider, head):
    inputs = feed(masks(5, 11)[0])
    (want,) = load(encoder(head), provider).run(None, inputs)
    (got,) = load(encoder(head), provider, "mask").run(None, inputs)
    np.testing.assert_allclose(got, want, atol=3e-4)


@pytest.mark.parametrize(
    "form",
    [
        {"head": "y = ReduceMean(h, along)"},
        {"head": "y = Softmax<axis = 1>(h)"},
        {"head": "image = Transpose<perm = [0,2,1]>(h) y = Conv<pads = [1,1]>(image, filters)"},
        {"head": "y = CumSum(h, one_index)"},
        {"biases": ("key_bias", "wave")},
        {"head": "rest = Slice(h, along, last, along) y = ReduceMean(rest, along)"},
        {"head": "y = CumSum<reverse = 1>(h, one_index)"},
        {"head": "flat = Flatten(h) y = ReduceSum(flat, along)"},
        {"head": "w = Cast<to = 1>(real_rows) sum = Add(h, w) y = ReduceMean(sum, along)"},
    ],
)
def test_a_model_that_mixes_in_its_padding_is_refused(form):
    with pytest.raises(NotImplemented, match="combine tokens without the padding mask"):
        load(encoder(**form), "CPUExecutionProvider", "mask")


def test_sequences_and_batches_may_be_all_padding(provider):
    padded, skipping = load(encoder(), provider), load(encoder(), provider, "mask")
    inputs = feed(np.array([[0, 0, 0], [1, 1, 0], [0, 0, 0]]))
    (want,), (got,) = padded.run(None, inputs), skipping.run(None, inputs)
    np.testing.assert_allclose(got[1, :2], want[1, :2], atol=1e-4)
    for shape in [(2, 3), (0, 3)]:
        (y,) = skipping.run(None, feed(np.zeros(shape)))
        assert y.shape == (*shape, WIDTH) and np.isfinite(y).all()


def test_a_mask_that_the_model_broadcasts_is_heeded(provider):
    model = onnx.ModelProto.FromString(encoder())
    model.graph.input[1].type.tensor_type.shape.dim[0].dim_value = 1
    inputs = feed(masks(3, 9)[0])
    inputs["mask"] = inputs["mask"][:1]
    want, got = (
        load(model.SerializeToString(), provider, mask).run(None, inputs) for mask in (None, "mask")
    )
    np.testing.assert_allclose(got, want, atol=1e-4)


def test_queries_of_the_masks_size_are_not_taken_for_its_tokens(provider):
    model = onnx.ModelProto.FromString(encoder(sizes="6, 6"))
    queries = onnx.helper.make_tensor_value_info("queries", onnx.TensorProto.FLOAT, [6, 6, WIDTH])
    model.graph.input.append(queries)
    for node in model.graph.node:
        if node.output[0] in ("secondq0", "secondsum"):
            node.input[list(node.input).index("first")] = "queries"
    inputs = feed(masks(6, 6)[0]) | {"queries": np.float32(RANDOM.normal(size=(6, 6, WIDTH)))}
    want, got = (
        load(model.SerializeToString(), provider, mask).run(None, inputs) for mask in (None, "mask")
    )
    np.testing.assert_allclose(got, want, atol=1e-4)


def test_the_mask_must_be_a_matrix_among_the_inputs():
    with pytest.raises(InvalidArgument, match="padding_mask is 'masks', but the model requires no"):
        load(encoder(), "CPUExecutionProvider", "masks")
    vector = parse("(float[n] x) => (float[n] y) { y = Relu(x) }")
    with pytest.raises(InvalidArgument, match=r"'x' has 1 axes, but must be \[batch, length\]"):
        load(vector, "CPUExecutionProvider", "x")
