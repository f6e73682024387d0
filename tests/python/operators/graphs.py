"""Small models, and ways to run and compare them."""

import numpy as np
from onnx import helper, numpy_helper

import headrace

F32 = np.float32
CPU = "CPUExecutionProvider"


def op(kind, inputs, outputs, **attributes):
    """A node whose inputs and outputs are words; _ is one that is left out."""
    inputs, outputs = (
        ["" if n == "_" else n for n in names.split()] for names in (inputs, outputs)
    )
    return helper.make_node(kind, inputs, outputs, **attributes)


def value(name, shape=None, dtype=F32):
    element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element_type, shape)


def i64(*items):
    return np.array(items, np.int64)


def noise(seed, *shape):
    return np.asarray(np.random.RandomState(seed).standard_normal(shape), F32)


def build(nodes, inputs, outputs, weights=None, opset=17, functions=()):
    tensors = [numpy_helper.from_array(np.asarray(a), n) for n, a in (weights or {}).items()]
    graph = helper.make_graph(nodes, "g", inputs, outputs, tensors)
    domains = sorted({node.domain for node in nodes} - {""})
    opsets = [helper.make_opsetid("", opset)] + [helper.make_opsetid(d, 1) for d in domains]
    return helper.make_model(graph, ir_version=10, opset_imports=opsets, functions=functions)


class RandomGraph:
    """Nodes that are added one by one. An operand that is an array becomes a weight."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.weights = [], {}

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def add(self, kind, *operands, **attributes):
        name = f"v{len(self.nodes)}"
        names = [x if isinstance(x, str) else f"{name}_{i}" for i, x in enumerate(operands)]
        self.weights |= {n: x for n, x in zip(names, operands) if not isinstance(x, str)}
        self.nodes.append(op(kind, " ".join(names), name, **attributes))
        return name


def load(model, provider=CPU, **options):
    """A session that computes float32 in full precision."""
    source = model.SerializeToString() if hasattr(model, "SerializeToString") else model
    settings = {} if provider == CPU else {"use_tf32": 0}
    return headrace.InferenceSession(
        source, headrace.SessionOptions(**options), providers=[(provider, settings)]
    )


def assert_same(got, want, tolerance=1e-4):
    """Lists of arrays must agree in shape and type, and integers exactly."""
    for actual, expected in zip(got, map(np.asarray, want), strict=True):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        if expected.dtype.kind == "f" and tolerance:
            np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(actual, expected)


def check(provider, nodes, feeds, want, weights=None, opset=17, tolerance=1e-4):
    """Runs the nodes once, on fixed shapes, and compares every output."""
    inputs = [value(name, a.shape, a.dtype) for name, a in feeds.items()]
    outputs = [value(name, None, a.dtype) for name, a in want.items()]
    session = load(build(nodes, inputs, outputs, weights, opset), provider)
    assert_same(session.run(None, feeds), want.values(), tolerance)
