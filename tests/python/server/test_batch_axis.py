"""With no configuration, a free first axis is a batch only if the model keeps its rows apart."""

import numpy as np
import pytest

from serving import Repository, Server, rows
from tiny_models import assert_same, parse

CONSTANTS = """
    zero = Constant<value = int64[1] {0}>()
    one = Constant<value = int64[1] {1}>()
    first = Constant<value = int64 {0}>()
    step = Constant<value = int64 {1}>()
    w = Constant<value = float[4, 4] {1, 2, 3, 4, 5, 6, 7, 8, 9, 8, 7, 6, 5, 4, 3, 2}>()
    cell = Constant<value = float[1, 4, 4] {1, 2, 3, 4, 5, 6, 7, 8, 9, 8, 7, 6, 5, 4, 3, 2}>()
    shape = Shape(x)
    n = Gather(shape, first)
    pairs = Constant<value = int64[2] {-1, 2}>()
"""

# Each makes y of x, and both are [n, 4].
APART = {
    "matmul": "y = MatMul(x, w)",
    "softmax": "y = Softmax<axis = 1>(x)",
    "transposed": "t = Transpose(x) p = MatMul(w, t) y = Transpose(p)",
    "merged_axes": "r = Reshape(x, pairs) s = Softmax<axis = 1>(r) y = Reshape(s, shape)",
    "embedding": "i = ArgMax<axis = 1, keepdims = 0>(x) y = Gather(w, i)",
    "own_rows": "r = Range(first, n, step) y = Gather(x, r)",
    "cell_over_one_step": """u = Unsqueeze(x, zero) all, h = RNN<hidden_size = 4>(u, cell, cell)
        y = Squeeze(h, zero)""",
}
MIXED = {
    "running_sum": "y = CumSum(x, first)",
    "centred": "mean = ReduceMean(x, zero) y = Sub(x, mean)",
    "softmax_over_rows": "y = Softmax<axis = 0>(x)",
    "attention": "t = Transpose(x) s = MatMul(x, t) p = Softmax(s) y = MatMul(p, x)",
    "scrambled": "t = Transpose(x) y = Reshape(t, shape)",
    "positions": """r = Range(first, n, step) f = Cast<to = 1>(r) u = Unsqueeze(f, one)
        y = Add(x, u)""",
    "length": "f = Cast<to = 1>(n) y = Div(x, f)",
    "cell_over_rows": """u = Unsqueeze(x, one) all = RNN<hidden_size = 4>(u, cell, cell)
        y = Reshape(all, shape)""",
}
UNKNOWN = {
    "chosen_rows": "i = ArgMax<axis = 1, keepdims = 0>(x) y = Gather(x, i)",
    "rows_before": "r = Range(first, n, step) i = Sub(r, step) y = Gather(x, i)",
    "branch": """sum = ReduceSum<keepdims = 0>(x) c = Cast<to = 9>(sum)
        y = If(c) <then_branch = a () => (float[n, 4] p) { p = Neg(x) },
                   else_branch = b () => (float[n, 4] q) { q = Abs(x) }>""",
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    repository = Repository(tmp_path_factory.mktemp("batch_axis") / "models")
    for name, nodes in (APART | MIXED | UNKNOWN).items():
        repository.add(name, parse(f"(float[n, 4] x) => (float[n, 4] y) {{ {CONSTANTS} {nodes} }}"))
    with Server(repository) as started:
        yield started


def batching_of(server, name):
    config = server.json(f"/v2/models/{name}/config")
    return config["max_batch_size"], "dynamic_batching" in config


@pytest.mark.parametrize("name", APART)
def test_rows_that_stay_apart_are_batched(server, name):
    assert batching_of(server, name) == (4, True)
    assert f"model '{name}': the first axis is taken for a batch of up to 4\n" in server.log()


@pytest.mark.parametrize("name", MIXED)
def test_rows_that_mix_are_not_a_batch(server, name):
    assert batching_of(server, name) == (0, False)
    assert f"model '{name}': the first axis is not taken for a batch" in server.log()


@pytest.mark.parametrize("name", UNKNOWN)
def test_rows_that_may_mix_are_not_stacked(server, name):
    assert batching_of(server, name) == (4, False)
    assert f"'{name}': the first axis is taken for a batch of up to 4, but each" in server.log()


def test_clients_of_a_model_over_time_get_their_own_results(server):
    inputs = [rows(1 + i % 6, 4, first=i) for i in range(24)]
    calls = [server.start_call("running_sum", {"x": x}) for x in inputs]
    for x, call in zip(inputs, calls):
        assert_same(call.result(60)["y"], np.cumsum(x, axis=0))
