"""Seeded random models, each loaded once and run at several shapes, against the reference loops.

Sizes here meet by chance, as they do not in the C++ test of the passes, so guards are tested too.
"""

import numpy as np
import onnx
import pytest
from graphs import CPU, F32, RandomGraph, assert_same, build, i64, load, noise, op, value

CALLS = [(3, 5), (1, 1), (0, 2), (4, 4), (2, 0), (1, 7), (3, 5)]


class Grower(RandomGraph):
    """A size is a number, or a tuple of factors of which "h" and "w" differ from call to call."""

    def __init__(self, seed):
        super().__init__(seed)
        self.inputs = {}
        self.values = [self.fed([self.size() for _ in range(self.random.integers(2, 5))])]
        steps = [self.view, self.view, self.arithmetic, self.reduction, self.product, self.cast]
        for _ in range(self.random.integers(4, 14)):
            x = self.pick(self.values) if self.random.random() < 0.3 else self.values[-1]
            y = self.pick(steps)(*x)
            if 2 <= len(y[1]) <= 5 and np.prod(resolved(y[1], 4, 7)) < 20000:
                self.values.append(y)

    def model(self):
        results = [self.values[-1][0], self.pick(self.values)[0]]
        nodes = self.nodes + [op("Identity", x, f"y{i}") for i, x in enumerate(results)]
        inputs = [
            value(name, [size if isinstance(size, int) else None for size in shape])
            for name, shape in self.inputs.items()
        ]
        return build(nodes, inputs, [value("y0"), value("y1")], self.weights, opset=18)

    def feed(self, h, w):
        shapes = enumerate(self.inputs.items())
        return {name: noise(seed, *resolved(shape, h, w)) for seed, (name, shape) in shapes}

    def size(self):
        return self.pick([("h",), ("w",), ("h",), ("w",), 1, 2, 3, 8, 17])

    def fed(self, shape):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = shape
        return name, shape

    def leaf(self, shape):
        if all(isinstance(size, int) for size in shape):
            return noise(len(self.nodes), *shape)
        return self.fed(shape)[0]

    def view(self, x, shape):
        axis = int(self.random.integers(len(shape)))
        before, size, after = shape[:axis], shape[axis], shape[axis + 1 :]
        match self.pick(["permute", "reverse", "flatten", "expand", "tile"]):
            case "permute":
                order = self.random.permutation(len(shape)).tolist()
                return self.add("Transpose", x, perm=order), [shape[i] for i in order]
            case "reverse":
                return self.add("Slice", x, i64(-1), i64(-(2**40)), i64(axis), i64(-1)), shape
            case "flatten":
                return self.add("Flatten", x, axis=axis), [times(before), times([size, *after])]
            case "expand":
                wider = [*before, self.size(), size, *after]
                sizes = self.add("Shape", self.leaf(wider))
                return self.add("Expand", self.add("Unsqueeze", x, i64(axis)), sizes), wider
        doubled = self.add("Concat", x, self.add("Neg", x), axis=axis)
        return doubled, [*before, times([size, 2]), *after]

    def arithmetic(self, x, shape):
        earlier = [name for name, other in self.values if other == shape]
        narrower = [self.pick([size, 1]) for size in shape][self.random.integers(len(shape)) :]
        other = self.pick([self.pick(earlier), self.leaf(narrower)])
        return self.add(self.pick(["Add", "Sub", "Mul", "Max"]), self.add("Tanh", other), x), shape

    def reduction(self, x, shape):
        axis = int(self.random.integers(len(shape)))
        kind = self.pick(["ReduceSum", "ReduceMax", "Softmax"])
        if kind == "Softmax":
            return self.add(kind, x, axis=axis), shape
        reduced = self.add("Tanh", self.add(kind, x, i64(axis)))
        return reduced, [*shape[:axis], 1, *shape[axis + 1 :]]

    def product(self, x, shape):
        if self.random.random() < 0.3:
            order = [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
            other, columns = self.add("Transpose", x, perm=order), shape[-2]
        else:
            columns = self.size()
            other = self.leaf([shape[-1], columns])
        scaled = self.add("Mul", self.add("MatMul", x, other), F32(0.2))
        return self.add("Tanh", scaled), [*shape[:-1], columns]

    # A cast that rounds gets exact input, since it would magnify a difference in the last bit.
    def cast(self, x, shape):
        types = onnx.TensorProto
        if self.random.random() < 0.5:
            return self.add("Cast", self.add("Cast", x, to=types.DOUBLE), to=types.FLOAT), shape
        narrow = self.pick([types.FLOAT16, types.BFLOAT16, types.INT32, types.INT8, types.BOOL])
        rounded = self.add("Cast", self.add("Cast", self.leaf(shape), to=narrow), to=types.FLOAT)
        return self.add("Add", x, rounded), shape


def times(sizes):
    factors = [f for size in sizes for f in (size if isinstance(size, tuple) else [size])]
    return tuple(factors) if {"h", "w"} & set(factors) else int(np.prod(factors))


def resolved(shape, h, w):
    def number(size):
        factors = size if isinstance(size, tuple) else [size]
        return int(np.prod([{"h": h, "w": w}.get(f, f) for f in factors]))

    return [number(size) for size in shape]


@pytest.mark.parametrize("seed", range(60))
def test_optimised_equals_reference(provider, seed):
    grower = Grower(seed)
    model = grower.model()
    session, reference = load(model, provider), load(model, CPU, reference=True)
    for h, w in CALLS:
        feed = grower.feed(h, w)
        assert_same(session.run(None, feed), reference.run(None, feed))
