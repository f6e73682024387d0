"""One operator with its inputs, at any multiple of its usual size."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

Array = np.ndarray[Any, Any]
Shape = tuple[int, ...]

MS, ML = "com.microsoft.", "ai.onnx.ml."
F16, F32, F64, I8, I32, U8 = np.float16, np.float32, np.float64, np.int8, np.int32, np.uint8


class Grows(int):
    """A size that is multiplied by the sweep's scale, and that the model leaves dynamic."""


@dataclass
class Operand:
    shape: Shape
    draw: Callable[[np.random.Generator, Shape], Array]
    is_fed: bool = True

    def sizes(self, scale: float) -> Shape:
        return tuple(max(1, round(n * scale)) if isinstance(n, Grows) else n for n in self.shape)


@dataclass
class Derived:
    """An input that is computed from the first, such as a packed batch's starts."""

    compute: Callable[[Array], Array]


def normal(*shape: int, dtype: Any = np.float32) -> Operand:
    return Operand(shape, lambda random, sizes: random.standard_normal(sizes, "f").astype(dtype))


def uniform(low: float, high: float, *shape: int, dtype: Any = np.float32) -> Operand:
    return Operand(shape, lambda random, sizes: random.uniform(low, high, sizes).astype(dtype))


def integers(limit: int, *shape: int, dtype: Any = np.int64) -> Operand:
    return Operand(shape, lambda random, sizes: random.integers(0, limit, sizes).astype(dtype))


def mask(share: float, *shape: int) -> Operand:
    return Operand(shape, lambda random, sizes: random.random(sizes, "f") < share)


def weight(*shape: int, dtype: Any = np.float32) -> Operand:
    def draw(random: np.random.Generator, sizes: Shape) -> Array:
        return (random.standard_normal(sizes, "f") / np.prod(sizes[1:]) ** 0.5).astype(dtype)

    return Operand(shape, draw, is_fed=False)


def stored(operand: Operand) -> Operand:
    return Operand(operand.shape, operand.draw, is_fed=False)


def ints(*values: int) -> Array:
    return np.array(values, np.int64)


def floats(*values: float) -> Array:
    return np.array(values, np.float32)


class Case:
    """Each operand is an `Operand`, `Derived`, a constant, or None if it is left out."""

    def __init__(
        self,
        operator: str,
        label: str,
        *operands: Any,
        outputs: int = 1,
        opset: int = 21,
        tolerance: float = 3e-3,
        has_cpu_peer: bool = True,
        **attributes: Any,
    ) -> None:
        self.operator, self.operands, self.attributes = operator, operands, attributes
        self.name = f"{operator.rpartition('.')[2]} {label}".strip()
        self.outputs, self.opset, self.has_cpu_peer = outputs, opset, has_cpu_peer
        self.tolerance = tolerance  # Of the error's norm, as a share of the result's.

    def build(self, scale: float) -> tuple[bytes, dict[str, Array]]:
        """The model and its feed."""
        random = np.random.default_rng(0)
        names, inputs, weights = [], [], []
        feed: dict[str, Array] = {}
        for index, operand in enumerate(self.operands):
            name = "" if operand is None else f"x{index}"
            names.append(name)
            if not name:
                continue
            if isinstance(operand, Derived):
                array = operand = operand.compute(feed["x0"])
            elif isinstance(operand, Operand) and operand.is_fed:
                array = operand.draw(random, operand.sizes(scale))
            else:
                is_drawn = isinstance(operand, Operand)
                array = operand.draw(random, operand.shape) if is_drawn else np.asarray(operand)
                weights.append(numpy_helper.from_array(array, name))
                continue
            shape = [f"n{n}" if isinstance(n, Grows) else n for n in operand.shape]
            element_type = helper.np_dtype_to_tensor_dtype(array.dtype)
            inputs.append(helper.make_tensor_value_info(name, element_type, shape))
            feed[name] = array
        domain, _, kind = self.operator.rpartition(".")
        results = [onnx.ValueInfoProto(name=f"y{i}") for i in range(self.outputs)]
        node = helper.make_node(
            kind, names, [y.name for y in results], domain=domain, **self.attributes
        )
        opsets = {"": self.opset, "com.microsoft": 1, "ai.onnx.ml": 3}
        model = helper.make_model(
            helper.make_graph([node], "case", inputs, results, weights),
            ir_version=10,
            opset_imports=[helper.make_opsetid(name, opsets[name]) for name in {"", domain}],
        )
        return model.SerializeToString(), feed
