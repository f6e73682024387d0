"""Graphs of any size, in the shapes that strain a compiler: deep, wide, branching and broken.

Each comes with seeded inputs, whose sizes and paths change with the seed, and their right answer.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

Feed = dict[str, Any]


@dataclass(frozen=True)
class LargeGraph:
    model: onnx.ModelProto
    sample: Callable[[np.random.Generator], tuple[Feed, Any]]
    """Inputs, and the one output."""


def _node(kind: str, inputs: str, output: str, **attributes: Any) -> onnx.NodeProto:
    return helper.make_node(kind, inputs.split(), [output], **attributes)


def _floats(name: str, shape: list[Any] | None = None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


def _model(
    nodes: list[onnx.NodeProto], inputs: list[onnx.ValueInfoProto], weights: dict[str, Any]
) -> onnx.ModelProto:
    stored = [numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items()]
    graph = helper.make_graph(nodes, "graph", inputs, [_floats(nodes[-1].output[0])], stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)


def _names(prefix: str, count: int) -> str:
    return " ".join(f"{prefix}{i}" for i in range(count))


def _indices(count: int) -> dict[str, Any]:
    return {f"i{i}": np.int64(i) for i in range(count)}


def _normal(random: np.random.Generator, *shape: int) -> Any:
    return random.standard_normal(shape, np.float32)


def layers(count: int) -> LargeGraph:
    """A residual network."""
    weights = _normal(np.random.default_rng(0), count, 16, 16) / count
    nodes = []
    for i in range(count):
        nodes += [
            _node("MatMul", f"x{i} w{i}", f"m{i}"),
            _node("Tanh", f"m{i}", f"t{i}"),
            _node("Add", f"x{i} t{i}", f"x{i + 1}"),
        ]

    def sample(random: np.random.Generator) -> tuple[Feed, Any]:
        x = y = _normal(random, random.integers(1, 30), 16)
        for w in weights:
            y = y + np.tanh(y @ w)
        return {"x0": x}, y

    named = {f"w{i}": w for i, w in enumerate(weights)}
    return LargeGraph(_model(nodes, [_floats("x0", ["n", 16])], named), sample)


def unrolled_scan(count: int) -> LargeGraph:
    """Every state stays live until all are joined."""
    nodes = [_node("Gather", "x i0", "s0")]
    for i in range(1, count):
        nodes += [
            _node("Gather", f"x i{i}", f"u{i}"),
            _node("Mul", f"s{i - 1} half", f"h{i}"),
            _node("Add", f"h{i} u{i}", f"s{i}"),
        ]
    nodes.append(_node("Concat", _names("s", count), "y", axis=0))

    def sample(random: np.random.Generator) -> tuple[Feed, Any]:
        x = _normal(random, count, random.integers(1, 30))
        y = x.copy()
        for i in range(1, count):
            y[i] += y[i - 1] / 2
        return {"x": x}, y.ravel()

    weights = {"half": np.float32(0.5), **_indices(count)}
    return LargeGraph(_model(nodes, [_floats("x", [count, "n"])], weights), sample)


def wide_join(count: int) -> LargeGraph:
    """One Concat of inputs whose sizes are all free."""
    names = _names("x", count).split()

    def sample(random: np.random.Generator) -> tuple[Feed, Any]:
        feed = {name: _normal(random, random.integers(1, 30), 4) for name in names}
        return feed, np.concatenate([*feed.values()])

    inputs = [_floats(name, [None, None]) for name in names]
    return LargeGraph(_model([_node("Concat", " ".join(names), "y", axis=0)], inputs, {}), sample)


def gated_blocks(count: int) -> LargeGraph:
    """Ifs on data, each of which counts up or down."""
    nodes = []
    for i in range(count):
        branches = {
            f"{side}_branch": helper.make_graph(
                [_node(kind, f"v{i} one", f"{side}{i}")], side, [], [_floats(f"{side}{i}")]
            )
            for side, kind in [("then", "Add"), ("else", "Sub")]
        }
        nodes += [
            _node("Gather", f"gates i{i}", f"g{i}"),
            _node("Greater", f"g{i} zero", f"c{i}"),
            _node("If", f"c{i}", f"v{i + 1}", **branches),
        ]

    def sample(random: np.random.Generator) -> tuple[Feed, Any]:
        gates = _normal(random, count)
        return {"v0": np.float32([0]), "gates": gates}, np.sign(gates).sum(keepdims=True)

    weights = {"zero": np.float32(0), "one": np.float32(1), **_indices(count)}
    inputs = [_floats("v0", [1]), _floats("gates", [count])]
    return LargeGraph(_model(nodes, inputs, weights), sample)


def filters(count: int) -> LargeGraph:
    """Keeps each class's positive scores and joins them, as a detector does: a graph break each."""
    nodes = []
    for i in range(count):
        nodes += [
            _node("Gather", f"x i{i}", f"c{i}"),
            _node("Greater", f"c{i} zero", f"m{i}"),
            _node("NonZero", f"m{i}", f"n{i}"),
            _node("Gather", f"n{i} i0", f"p{i}"),
            _node("Gather", f"c{i} p{i}", f"k{i}"),
        ]
    nodes.append(_node("Concat", _names("k", count), "y", axis=0))

    def sample(random: np.random.Generator) -> tuple[Feed, Any]:
        x = _normal(random, count, 20)
        return {"x": x}, x[x > 0]

    weights = {"zero": np.float32(0), **_indices(count)}
    return LargeGraph(_model(nodes, [_floats("x", [count, "n"])], weights), sample)


def _hits(i: int) -> list[onnx.NodeProto]:
    """`k = x[(x[:, i] > 1).nonzero().squeeze(), i]`, in which a single hit gives another rank."""
    return [
        _node("Gather", f"x i{i}", f"c{i}", axis=1),
        _node("Greater", f"c{i} one", f"m{i}"),
        _node("NonZero", f"m{i}", f"n{i}"),
        _node("Squeeze", f"n{i}", f"s{i}"),
        _node("Gather", f"c{i} s{i}", f"k{i}"),
    ]


def _sum_of_hits(nodes: list[onnx.NodeProto], count: int) -> LargeGraph:
    def sample(random: np.random.Generator) -> tuple[Feed, Any]:
        x = _normal(random, 8, count)
        return {"x": x}, x[x > 1].sum()

    weights = {"one": np.float32(1), **_indices(count)}
    return LargeGraph(_model(nodes, [_floats("x", [8, count])], weights), sample)


def squeezes(count: int) -> LargeGraph:
    """Each class's hits, whose rank depends on data, are summed at once."""
    nodes = []
    for i in range(count):
        nodes += [*_hits(i), _node("ReduceSum", f"k{i}", f"t{i}", keepdims=0)]
    return _sum_of_hits([*nodes, _node("Sum", _names("t", count), "y")], count)


def ragged_list(count: int) -> LargeGraph:
    """One SequenceConstruct reads all those ranks."""
    body = helper.make_graph(
        [_node("Flatten", "item", "row", axis=0)], "body", [_floats("item")], [_floats("row")]
    )
    nodes = [node for i in range(count) for node in _hits(i)]
    nodes += [
        _node("SequenceConstruct", _names("k", count), "items"),
        _node("SequenceMap", "items", "rows", body=body),
        _node("ConcatFromSequence", "rows", "joined", axis=1),
        _node("ReduceSum", "joined", "y", keepdims=0),
    ]
    return _sum_of_hits(nodes, count)


def ragged_loop(count: int) -> LargeGraph:
    """They are the states of one Loop, which negates them twice."""
    counter = helper.make_tensor_value_info("trip", TensorProto.INT64, [])
    condition = helper.make_tensor_value_info("goes_on", TensorProto.BOOL, [])
    body = helper.make_graph(
        [_node("Neg", f"old{i}", f"new{i}") for i in range(count)],
        "body",
        [counter, condition, *map(_floats, _names("old", count).split())],
        [condition, *map(_floats, _names("new", count).split())],
    )
    nodes = [node for i in range(count) for node in _hits(i)]
    states, results = _names("k", count).split(), _names("r", count).split()
    nodes.append(helper.make_node("Loop", ["i2", "", *states], results, body=body))
    nodes += [_node("ReduceSum", f"r{i}", f"t{i}", keepdims=0) for i in range(count)]
    return _sum_of_hits([*nodes, _node("Sum", _names("t", count), "y")], count)


def growing_list(count: int) -> LargeGraph:
    """Appends each class's positive scores to a sequence, with a graph break for each."""
    nodes = [_node("SequenceEmpty", "", "q0")]
    for i in range(count):
        nodes += [
            _node("Gather", f"x i{i}", f"c{i}"),
            _node("Greater", f"c{i} zero", f"m{i}"),
            _node("Compress", f"c{i} m{i}", f"k{i}"),
            _node("SequenceInsert", f"q{i} k{i}", f"q{i + 1}"),
        ]
    nodes.append(_node("ConcatFromSequence", f"q{count}", "y", axis=0))

    def sample(random: np.random.Generator) -> tuple[Feed, Any]:
        x = _normal(random, count, 20)
        return {"x": x}, x[x > 0]

    weights = {"zero": np.float32(0), **_indices(count)}
    return LargeGraph(_model(nodes, [_floats("x", [count, "n"])], weights), sample)


FAMILIES = (
    layers,
    unrolled_scan,
    wide_join,
    gated_blocks,
    filters,
    squeezes,
    growing_list,
    ragged_list,
    ragged_loop,
)
