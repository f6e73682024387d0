"""Conversions between NumPy's types and arrays and the library's."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace._native import DType, Tensor
from headrace.errors import InvalidArgument

Array = NDArray[Any]
ElementType = type | np.dtype[Any] | str | int
"""A NumPy type, or a number from onnx.TensorProto."""


def onnx_type_name(dtype: DType) -> str:
    element = {"float32": "float", "float64": "double"}.get(dtype.name, dtype.name)
    return f"tensor({element})"


@functools.cache
def to_dtype(element_type: ElementType) -> DType:
    try:
        if isinstance(element_type, int):
            return DType(element_type)
        return DType[np.dtype(element_type).name]
    except (KeyError, TypeError, ValueError):
        raise InvalidArgument(f"{element_type!r} is not a supported element type") from None


@functools.cache
def to_numpy_dtype(dtype: DType) -> np.dtype[Any]:
    if dtype is DType.bfloat16:
        import ml_dtypes  # noqa: F401 (teaches NumPy the name)
    return np.dtype(dtype.name)


def to_tensor(subject: str, value: object, declared: DType | None = None) -> Tensor:
    """Shares the memory of `value` if its layout allows, and otherwise copies it.

    An array keeps its type. Python numbers and lists have none, and take the `declared` one.
    """
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InvalidArgument(f"{subject} cannot be made an array: {error}") from error
    if array.dtype.name not in DType.__members__:
        found = "is None" if value is None else f"has type {array.dtype}"
        wanted = f"the model takes {declared.name}" if declared else "it must hold real numbers"
        raise InvalidArgument(f"{subject} {found}, but {wanted}")
    if declared is not None and not hasattr(value, "dtype"):
        array = _as_declared(subject, array, declared)

    array = np.require(array, array.dtype.newbyteorder("="), ["C_CONTIGUOUS", "ALIGNED"])
    is_bfloat = array.dtype.name == "bfloat16"
    if is_bfloat:
        array = array.view(np.uint16)
    # NumPy calls an empty array aligned at any address, so that one may need a copy.
    tensor = Tensor.borrow(array) or Tensor.borrow(array.copy())
    assert tensor is not None
    return tensor.bits_as_bfloat16() if is_bfloat else tensor


def _as_declared(subject: str, array: Array, declared: DType) -> Array:
    with np.errstate(invalid="ignore"):
        converted = array.astype(to_numpy_dtype(declared))
    if converted.dtype.kind in "biu" and not np.array_equal(converted, array):
        raise InvalidArgument(f"{subject} holds numbers that {declared.name} cannot represent")
    return converted
