"""Graphs whose sizes are computed from one another, against ONNX Runtime as the inputs change."""

import random

import numpy as np
import onnxruntime
import pytest
from graphs import CPU, assert_same, build, i64, load, noise, op, value

INDICES = {"zero": i64(0), "one": i64(1), "two": i64(2), "all": i64(-1)}


def peer_for(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=[CPU])


@pytest.mark.parametrize(
    "nodes",
    [
        [op("Slice", "x zero one one", "s"), op("Sub", "x s", "y")],
        [op("Slice", "x zero one zero", "s"), op("Mul", "x s", "y")],
        [op("Slice", "x one two two", "s"), op("Sub", "x s", "y")],
        [op("Slice", "x zero one one", "s"), op("Shape", "x", "n"), op("Expand", "s n", "y")],
        [op("Slice", "x zero one zero", "s"), op("MatMul", "x s", "y")],
        [
            op("AveragePool", "x", "p", kernel_shape=[3], strides=[3]),
            op("Sigmoid", "p", "gate"),
            op("Mul", "x gate", "y"),
        ],
    ],
    ids=["column", "batch", "second", "expand", "matmul", "squeeze-excite"],
)
@pytest.mark.parametrize("ahead", [False, True])
def test_a_size_that_is_computed_to_be_one_broadcasts(provider, nodes, ahead):
    model = build(nodes, [value("x", ["a", "b", "c"])], [value("y")], INDICES)
    session, peer = load(model, provider, compile_ahead=ahead), peer_for(model)
    for shape in [(3, 4, 4), (2, 5, 5), (1, 3, 3), (4, 4, 4)]:
        feeds = {"x": noise(1, *shape)}
        assert_same(session.run(None, feeds), peer.run(None, feeds))


class RandomGraph:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.nodes, self.weights = [], {}
        self.ranks = {"x": 3, "w": 3}
        for _ in range(self.random.randint(3, 9)):
            source = self.random.choice(list(self.ranks)[-3:])
            result, rank = self.grow(source, self.ranks[source])
            self.ranks[result] = rank

    def model(self):
        inputs = [value("x", list("abc")), value("w", list("def"))]
        return build(self.nodes, inputs, [value(list(self.ranks)[-1])], self.weights, opset=20)

    def add(self, kind, *inputs, **attributes):
        names = []
        for operand in inputs:
            names.append(operand if isinstance(operand, str) else f"c{len(self.weights)}")
            if not isinstance(operand, str):
                self.weights[names[-1]] = np.array(operand, np.int64)
        self.nodes.append(op(kind, " ".join(names), f"v{len(self.nodes)}", **attributes))
        return self.nodes[-1].output[0]

    def grow(self, x, rank):
        add, choose = self.add, self.random.choice
        axis, other = self.random.randrange(rank), choose(list(self.ranks))
        start, step = choose([0, 1, -1]), choose([1, 2])
        order = self.random.sample(range(rank), rank)

        def every_other():
            return add("Range", 0, add("Gather", add("Shape", x), axis), 2)

        steps = [
            lambda: (add("Transpose", x, perm=order), rank),
            lambda: (add("Slice", x, [start], [choose([2**63 - 1, 3])], [axis], [step]), rank),
            lambda: (add("Mul", x, add("Slice", x, [0], [1], [axis])), rank),
            lambda: (add("Concat", x, add("ReduceSum", x, [axis]), axis=axis), rank),
            lambda: (add("Sub", x, add("ReduceL1", x, [axis])), rank),
            lambda: (add("Softmax", x, axis=axis), rank),
            lambda: (add("Flatten", x, axis=axis), 2),
            lambda: (add("Tile", x, [choose([1, 1, 2]) for _ in order]), rank),
            lambda: (add("Pad", x, [choose([0, 0, 1]) for _ in order * 2]), rank),
            lambda: (add("Add", x, other), max(rank, self.ranks[other])),
            lambda: (add("Add", add("Tanh", other), x), max(rank, self.ranks[other])),
            lambda: (add("Reshape", add("Sin", add("Reshape", x, [-1])), add("Shape", x)), rank),
            lambda: (add("Gather", x, [0, -1], axis=axis), rank),
            lambda: (add("Add", x, add("Gather", x, every_other(), axis=axis)), rank),
            lambda: (add("Expand", x, add("Shape", other)), max(rank, self.ranks[other])),
        ]
        return choose(steps)()


@pytest.mark.parametrize("first_seed", range(0, 600, 100))
def test_random_graphs(first_seed):
    compared = 0
    for seed in range(first_seed, first_seed + 100):
        graph = RandomGraph(seed)
        model = graph.model()
        session, peer = load(model, intra_op_num_threads=1), peer_for(model)
        for _ in range(6):
            shape = [graph.random.choice([1, 1, 2, 3, 5]) for _ in range(3)]
            other = [graph.random.choice([size, size, 1]) for size in shape]
            feeds = {"x": noise(1, *shape), "w": noise(2, *other)}
            try:
                want = peer.run(None, feeds)
            except Exception:  # These sizes do not fit this graph.
                continue
            if want[0].size:  # ONNX Runtime's shapes are unreliable once a tensor is empty.
                print(seed, shape, other)
                assert_same(session.run(None, feeds), want)
                compared += 1
    assert compared > 300
