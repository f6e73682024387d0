"""A node that makes no sense gets an error that names it and the cause."""

import copy
import random

import numpy as np
import pytest
from graphs import F32, build, i64, load, noise, op, value
from onnx import AttributeProto, ValueInfoProto
from test_node_cases import CASES, FAILING

from headrace import errors

X = noise(1, 1, 2, 4, 4)
FILTERS = noise(1, 2, 2, 3, 3)
MODEL, ARGUMENT, LACKING = errors.InvalidGraph, errors.InvalidArgument, errors.NotImplemented


@pytest.mark.parametrize(
    ("kind", "operands", "attributes", "error", "message"),
    [
        ("Add", [], {}, MODEL, "required input 1 is missing"),
        ("Add", [i64(1)], {}, MODEL, "float32 and int64"),
        ("Add", [noise(1, 3)], {}, ARGUMENT, r"\[1, 2, 4, 4\] and \[3\] do not broadcast"),
        ("Attention", [X, X, None, noise(1, 2), X], {}, ARGUMENT, r"shape \[2\] has no axis 2"),
        ("Cast", [], {"to": 99}, LACKING, "unknown element type 99"),
        ("Concat", [], {}, MODEL, "attribute 'axis' is missing"),
        ("Conv", [FILTERS], {"strides": [0, 1]}, MODEL, r"strides is \[0, 1\]"),
        ("Conv", [FILTERS], {"pads": [1, 1]}, MODEL, "must be 4 numbers"),
        ("Conv", [FILTERS], {"group": 2}, ARGUMENT, "2 channels but the weights expect 4"),
        ("Conv", [FILTERS], {"dilations": [3, 3]}, ARGUMENT, "spans 7"),
        ("Conv", [FILTERS], {"auto_pad": "SAME"}, LACKING, "auto_pad 'SAME'"),
        ("DepthToSpace", [], {"blocksize": 0}, MODEL, "'blocksize' is 0"),
        ("Einsum", [], {"equation": "ij->i"}, ARGUMENT, "'ij' does not describe shape"),
        ("Einsum", [], {"equation": "abcd->e"}, MODEL, "one that no input has"),
        ("Expand", [i64(-1)], {}, ARGUMENT, "negative size"),
        ("Gather", [i64(2)], {"axis": 1}, ARGUMENT, "index 2 is out of range"),
        ("MaxPool", [], {"kernel_shape": [-1, 2]}, MODEL, r"shape is \[-1, 2\]"),
        ("MaxUnpool", [i64(0), np.ones(999, np.int64)], {}, ARGUMENT, "more than 128 elements"),
        ("Pad", [i64(1, 1)], {}, ARGUMENT, "4 axes need 8 pads"),
        ("Unsqueeze", [i64(1, 1)], {}, ARGUMENT, "axis 1 twice"),
        ("ReduceSum", [], {"keepdims": 2}, MODEL, "must be 0 or 1"),
        ("Reshape", [i64(-1, -1)], {}, ARGUMENT, "cannot reshape"),
        ("Resize", [None, np.zeros(4, F32)], {}, ARGUMENT, "a scale is 0"),
        ("ScatterND", [i64([1]), noise(1, 1, 2, 4, 4)], {}, ARGUMENT, "index 1 is out of range"),
        ("Slice", [i64(0), i64(1), i64(0), i64(0)], {}, ARGUMENT, "a step is 0"),
        ("Softmax", [], {"axis": 4}, ARGUMENT, "axis 4 is out of range"),
        ("Softmax", [], {"axis": "last"}, MODEL, "'axis' has the wrong type"),
        ("Split", [i64(3)], {"axis": 2}, ARGUMENT, "cannot split axis 2"),
        ("SplitToSequence", [i64(2**63 - 1, 2**63 - 1, 3)], {}, ARGUMENT, "cannot split an axis"),
        ("Transpose", [], {"perm": [1, 0]}, ARGUMENT, "not an order of the axes"),
    ],
)
def test_the_error_names_node_and_cause(provider, kind, operands, attributes, error, message):
    names = ["_" if x is None else f"w{i}" for i, x in enumerate(operands)]
    weights = {name: x for name, x in zip(names, operands) if x is not None}
    node = op(kind, " ".join(["x", *names]), "y", name="culprit", **attributes)
    model = build([node], [value("x", [1, 2, 4, 4])], [value("y")], weights, opset=23)
    with pytest.raises(error, match=f"{kind} 'culprit': .*{message}"):
        load(model, provider).run(None, {"x": noise(1, 1, 2, 4, 4)})


def test_a_sequence_of_sequences():
    nodes = [op("SequenceConstruct", "x", "s"), op("SequenceConstruct", "s s", "y")]
    with pytest.raises(MODEL, match="a sequence cannot be put in a sequence"):
        load(build(nodes, [value("x", [1])], [ValueInfoProto(name="y")]))


ODD_NUMBERS = [-(2**63), -5, -2, -1, 0, 1, 2, 3, 5, 2**63 - 1]


def spoil_attribute(attribute, generator):
    if attribute.type == AttributeProto.INT:
        attribute.i = generator.choice(ODD_NUMBERS)
    elif attribute.ints and generator.random() < 0.7:
        attribute.ints[generator.randrange(len(attribute.ints))] = generator.choice(ODD_NUMBERS)
    elif attribute.ints:
        attribute.ints.pop()
    else:
        attribute.s = attribute.s[1:]


def spoiled_array(x, generator):
    change = generator.randrange(6)
    if change == 0 and x.dtype == np.int64 and x.size:
        x = x.copy()
        x.flat[generator.randrange(x.size)] = generator.choice(ODD_NUMBERS)
        return x
    if change in (1, 2) and x.ndim:
        return x.take(range(min(change - 1, x.size)), generator.randrange(x.ndim))
    if change == 3:
        return np.resize(x, x.shape[1:])
    if change == 4:
        return np.stack([x, x], generator.randint(0, x.ndim))
    return np.ones(x.shape, generator.choice([np.bool_, np.int64, F32]))


def spoiled(case, generator):
    """A node case with one attribute or input changed."""
    model = copy.deepcopy(case.model)
    node, feeds = model.graph.node[0], case.feeds(case.data_sets[0][0])
    names = list(feeds)
    if node.attribute and generator.random() < 0.3:
        spoil_attribute(generator.choice(node.attribute), generator)
    elif names:
        name = generator.choice(names)
        feeds[name] = spoiled_array(feeds[name], generator)
    del model.graph.input[:]
    model.graph.input.extend(value(name, None, x.dtype) for name, x in feeds.items())
    return model, feeds


def small_cases_by_operator():
    by_operator = {}
    for name, case in CASES.items():
        if name in FAILING or case.suite != "node" or len(case.model.graph.node) > 1:
            continue
        feeds = case.feeds(case.data_sets[0][0])
        if all(isinstance(x, np.ndarray) and x.size < 2000 for x in feeds.values()):
            by_operator.setdefault(case.model.graph.node[0].op_type, []).append(case)
    return by_operator


BY_OPERATOR = small_cases_by_operator()


@pytest.mark.parametrize("kind", sorted(BY_OPERATOR))
def test_a_spoiled_node_is_never_an_internal_error(kind):
    generator = random.Random(kind)
    for _ in range(60):
        model, feeds = spoiled(generator.choice(BY_OPERATOR[kind]), generator)
        try:
            load(model, intra_op_num_threads=1).run(None, feeds)
        except errors.Error as error:
            assert not isinstance(error, errors.RuntimeException), f"{error}\n{model}\n{feeds}"
