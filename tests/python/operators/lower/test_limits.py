"""A model past a limit of docs/safety.md is refused within a second and a gigabyte."""

import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import F32, assert_same, build, i64, load, op, value
from onnx import AttributeProto, helper, numpy_helper
from test_loading import field_header, function

import headrace

MOST_NODES = 2**20


def field(number, content):
    return field_header(number, len(content)) + content


def one_value(nodes, weights=None, functions=()):
    return build(nodes, [value("x", [1])], [value("y")], weights, functions=functions)


# These are too large or too deep for the protobuf library to write in good time.
def with_graph(graph):
    model = one_value([])
    graph += model.graph.SerializeToString()
    model.ClearField("graph")
    return model.SerializeToString() + field(7, graph)


def holding(graph):
    """A graph whose one node has `graph` as a subgraph."""
    return field(1, field(4, b"If") + field(5, field(1, b"then_branch") + field(6, graph)))


def nested(depth, graph=b""):
    for _ in range(depth):
        graph = holding(graph)
    return graph


def negations(count):
    return field(1, op("Neg", "x", "y").SerializeToString()) * count


def nested_types():
    declared = b""
    for _ in range(1000):
        declared = field(4, field(1, declared))
    return with_graph(field(11, field(1, b"z") + field(2, declared)))


def many_captures():
    names = [b"v%d" % i for i in range(20_000)]
    outer = b"".join(field(11, field(1, name)) for name in names)
    return with_graph(outer + nested(60, field(1, b"".join(field(1, name) for name in names))))


def calling(levels, calls, leaf, **attributes):
    """A model in which each function has the nodes that `calls` gives for the one below."""
    functions = [function("F0", "x", "y", leaf)]
    functions += [function(f"F{i + 1}", "x", "y", calls(f"F{i}")) for i in range(levels)]
    return one_value([op(f"F{levels}", "x", "y", domain="local", **attributes)], None, functions)


def once(name):
    return [op(name, "x", "y", domain="local")]


def twice(name):
    return [op(name, "x", "t", domain="local"), op(name, "t", "y", domain="local")]


def passing_on(copies, depth):
    """Each function wraps the subgraph that it is given, and passes it to the next."""

    def uses_body():
        node = op("If", "x", "y")
        node.attribute.add(name="then_branch", ref_attr_name="body", type=AttributeProto.GRAPH)
        return node

    def calls(name):
        body = helper.make_graph([uses_body()] * copies, "g", [], [])
        for _ in range(depth):
            body = helper.make_graph([op("If", "x", "y", then_branch=body)], "g", [], [])
        return [op(name, "x", "y", domain="local", body=body)]

    return calling(90, calls, [uses_body()], body=helper.make_graph([], "g", [], []))


def sparse():
    parts = (numpy_helper.from_array(x, "w") for x in (F32([1]), i64(0)))
    model = one_value([op("Add", "x w", "y")])
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2**20, 2**20]))
    return model


def folding(*nodes):
    """`nodes` compute c from a range r of 2^16 numbers."""
    weights = {"zero": F32(0), "end": F32(2**16), "one": F32(1), "axis": i64(1), "n": i64(2**40)}
    steps = [op("Range", "zero end one", "r"), *nodes, op("Add", "x c", "y")]
    return one_value(steps, weights)


def long_polynomial():
    """The product of n + 1 over 40 free sizes."""
    nodes = [op("Shape", "x", "s"), op("Add", "s one", "t"), op("ReduceProd", "t", "y")]
    inputs = [value("x", [f"n{axis}" for axis in range(40)])]
    return build(nodes, inputs, [value("y", None, np.int64)], {"one": i64(1)})


def slices(count):
    """Each drops the first element."""
    nodes = [op("Slice", f"v{i} one end", f"v{i + 1}") for i in range(count)]
    weights = {"one": i64(1), "end": i64(10**6)}
    return build(nodes, [value("v0", [count + 1])], [value(f"v{count}")], weights)


SQUARE = [op("Unsqueeze", "r axis", "column"), op("Mul", "r column", "square")]
NEGATION = [op("Neg", "x", "y")]

PAST_A_LIMIT = {
    "subgraphs": (lambda: with_graph(nested(5000)), "subgraphs are nested more than 64 deep"),
    "types": (nested_types, "types are nested more than 64 deep"),
    "calls": (lambda: calling(5000, once, NEGATION), "nested more than 100 deep"),
    "passed_nesting": (lambda: passing_on(1, 20), "nested more than 100 deep"),
    "nodes": (lambda: with_graph(negations(MOST_NODES + 1)), "has more than 1048576 nodes"),
    "nodes_in_subgraphs": (
        lambda: with_graph(holding(negations(1024)) * 1024),
        "has more than 1048576 nodes",
    ),
    "declarations": (
        lambda: with_graph(field(11, b"") * 10**7),
        "more than 1048576 inputs, outputs and initializers",
    ),
    "captures": (many_captures, "read more than 262144 outer values"),
    "expanded_nodes": (lambda: calling(60, twice, NEGATION), "expand to more than 1048576 nodes"),
    "expanded_attributes": (
        lambda: calling(15, twice, [op("Constant", "", "y", value_floats=[1.0] * 10**5)]),
        "expand to more than 128 MiB",
    ),
    "expanded_names": (
        lambda: calling(15, twice, [op("Neg", "x", "y", name="n" * 10**6)]),
        "expand to more than 128 MiB",
    ),
    "expanded_subgraphs": (lambda: passing_on(2, 0), "expand to more than 128 MiB"),
    "sparse": (sparse, "has more than 1073741824 elements"),
    "folded": (
        lambda: folding(*SQUARE, op("Cos", "square", "c")),
        "constant of shape [65536, 65536], of more than 1073741824 elements",
    ),
    "folded_within": (
        lambda: folding(*SQUARE, op("ReduceSum", "square", "c")),
        "of more than 1073741824 elements",
    ),
    "folded_repeats": (
        lambda: folding(op("Expand", "one n", "ones"), op("ReduceMax", "ones", "c")),
        "constant of shape [1099511627776]",
    ),
    "axes": (
        lambda: one_value([op("Reshape", "x s", "y")], {"s": np.ones(65, np.int64)}),
        "would have 65 axes, and the limit is 64",
    ),
    "views": (lambda: slices(5000), "more than 4096 reshapes, transposes and slices"),
    "terms": (long_polynomial, "a size is a polynomial of more than 65536 terms"),
    "settings": (
        lambda: one_value(
            [op("Expand", "one n", "s"), op("Reshape", "x s", "y")],
            {"one": i64(1), "n": i64(2**29)},
        ),
        "has shape [536870912], of more than 128 elements",
    ),
}


def assert_refused_cheaply(model, message, path):
    path.write_bytes(model.SerializeToString() if isinstance(model, onnx.ModelProto) else model)
    command = Path(headrace.__file__).with_name("headrace")
    capped = ["prlimit", f"--as={10**9}", command, "run", path, "--device=cpu", "--threads=1"]
    with subprocess.Popen(capped, stderr=subprocess.PIPE, text=True) as process:
        assert message in process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(status) == 1
    # The processor's time, which other tests do not stretch as they do the clock's.
    assert usage.ru_utime + usage.ru_stime < 1


@pytest.mark.parametrize("limit", PAST_A_LIMIT)
def test_a_model_past_a_limit_is_refused_cheaply(limit, tmp_path):
    make, message = PAST_A_LIMIT[limit]
    assert_refused_cheaply(make(), message, tmp_path / "model.onnx")


def test_a_forest_takes_memory_for_its_targets_only_when_it_runs(tmp_path):
    zeros = ("treeids", "nodeids", "featureids", "truenodeids", "falsenodeids")
    leaf = {f"nodes_{name}": [0] for name in zeros} | {
        "nodes_modes": ["LEAF"],
        "nodes_values": [0.0],
    }
    node = op("TreeEnsembleRegressor", "x", "y", domain="ai.onnx.ml", n_targets=2**30, **leaf)
    message = "cannot allocate 4294967296 bytes"
    assert_refused_cheaply(one_value([node]), message, tmp_path / "model.onnx")


def test_models_at_the_limits_run():
    x = F32([3])
    assert_same(load(calling(99, once, NEGATION)).run(None, {"x": x}), [-x])
    shapes = {"deep": np.ones(64, np.int64), "flat": i64(1)}
    nodes = [op("Reshape", "x deep", "a"), op("Neg", "a", "b"), op("Reshape", "b flat", "y")]
    assert_same(load(one_value(nodes, shapes)).run(None, {"x": x}), [-x])
    assert_same(load(slices(4096)).run(None, {"v0": np.arange(4097, dtype=F32)}), [F32([4096])])
    parts = " ".join(f"part{i}" for i in range(200))
    nodes = [op("Split", "w sizes", parts), op("Add", "x part199", "y")]
    weights = {"w": np.arange(200, dtype=F32), "sizes": np.ones(200, np.int64)}
    assert_same(load(one_value(nodes, weights)).run(None, {"x": x}), [x + 199])
