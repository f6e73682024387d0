"""A model's arithmetic on sizes must wrap as that on any other integers does."""

import numpy as np
import onnx
import pytest
from graphs import build, i64, load, noise, op, value

CALLS = [(4, 3), (0, 1), (1, 1), (2, 100003), (65536, 0), (7, 9), (4, 3)]
TYPES = {np.int64: onnx.TensorProto.INT64, np.int32: onnx.TensorProto.INT32}


def truncated(a, b):
    return 0 if b == 0 else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


EXACT = {
    "Add": lambda a, b: a + b,
    "Sub": lambda a, b: a - b,
    "Mul": lambda a, b: a * b,
    "Div": truncated,
    "Mod": lambda a, b: a % b if b else 0,
    "Min": min,
    "Max": max,
    "Abs": abs,
    "Neg": lambda a: -a,
    "Less": lambda a, b: int(a < b),
    "Equal": lambda a, b: int(a == b),
}


def wrap(number, dtype):
    half = -int(np.iinfo(dtype).min)
    return (number + half) % (2 * half) - half


def test_hash_of_a_size(provider):
    factor = i64(6364136223846793005)
    nodes = [op("Shape", "x", "n"), op("Mul", "n factor", "big"), op("Mod", "big m", "y")]
    weights = {"factor": factor, "m": i64(1000)}
    model = build(nodes, [value("x", ["n"])], [value("y", None, np.int64)], weights)
    (got,) = load(model, provider).run(None, {"x": noise(0, 4)})
    np.testing.assert_array_equal(got, i64(4) * factor % 1000)


def random_arithmetic(seed, dtype):
    """A model with an output for each node, and a function from the two sizes to their values."""
    random = np.random.default_rng(seed)
    top = int(np.iinfo(dtype).max)
    numbers = [1, -1, 3, -7, 1000, 1000003, top, -top - 1, top // 2 + 1, top // 3, 2**31 - 1]
    weights = {f"k{i}": np.array([number], dtype) for i, number in enumerate(numbers)}
    nodes = [op("Shape", "x", "sizes"), op("Cast", "sizes", "both", to=TYPES[dtype])]
    nodes.append(op("Split", "both", "h w"))
    names, steps = ["h", "w"], []
    for i in range(8):
        kind = random.choice([*EXACT, "Mul", "Mul", "Mul", "Narrow"])
        operands = [random.choice(names[-3:]), random.choice([*names, *names, *weights])]
        operands = (
            operands[:1] if kind in ("Abs", "Neg", "Narrow") else random.permutation(operands)
        )
        attributes = {"to": onnx.TensorProto.INT32} if kind == "Narrow" else {}
        nodes.append(op("Cast" if attributes else kind, " ".join(operands), f"r{i}", **attributes))
        nodes.append(op("Cast", f"r{i}", f"v{i}", to=TYPES[dtype]))
        names.append(f"v{i}")
        steps.append((kind, operands))

    def results(h, w):
        known = {"h": h, "w": w} | {name: int(k[0]) for name, k in weights.items()}
        for i, (kind, operands) in enumerate(steps):
            given = [known[name] for name in operands]
            exact = wrap(*given, np.int32) if kind == "Narrow" else EXACT[kind](*given)
            known[f"v{i}"] = wrap(exact, dtype)
        return [known[name] for name in names[2:]]

    outputs = [value(name, None, dtype) for name in names[2:]]
    return build(nodes, [value("x", ["h", "w"])], outputs, weights), results


@pytest.mark.parametrize("dtype", TYPES)
def test_random_arithmetic(dtype):
    for seed in range(300):
        model, results = random_arithmetic(seed, dtype)
        session = load(model)
        for h, w in CALLS:
            got = session.run(None, {"x": np.zeros((h, w), np.float32)})
            assert [int(y[0]) for y in got] == results(h, w), (seed, h, w)


def test_broadcast_size_wraps_too(provider):
    nodes = [
        op("Shape", "x", "n"),
        op("Expand", "n three", "repeated"),
        op("Mul", "repeated factor", "big"),
        op("Max", "big zero", "y"),
    ]
    weights = {"three": i64(3), "factor": i64(2**62), "zero": i64(0)}
    model = build(nodes, [value("x", ["n"])], [value("y", None, np.int64)], weights)
    session = load(model, provider)
    for size, want in [(1, 2**62), (2, 0), (3, 0), (5, 2**62)]:
        assert session.run(None, {"x": noise(0, size)})[0].tolist() == [want] * 3
