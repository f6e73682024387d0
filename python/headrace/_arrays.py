"""Conversions between NumPy's types and arrays and the library's."""

import contextlib
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace import _native
from headrace._native import DType, Tensor, TensorInfo
from headrace.errors import InvalidArgument

Array = NDArray[Any]
ElementType = type | np.dtype[Any] | str | int
"""A NumPy type, or a number from onnx.TensorProto."""


_STRING_KINDS = "OSTU"

onnx_type_name = _native.onnx_type_name


@functools.cache
def to_dtype(element_type: ElementType) -> DType:
    """A type whose elements are plain bytes, and so may lie at any address."""
    with contextlib.suppress(KeyError, TypeError, ValueError):
        if isinstance(element_type, int):
            dtype = DType(element_type)
        else:
            dtype = DType[np.dtype(element_type).name]
        if dtype not in (DType.string, DType.sequence, DType.map, DType.none):
            return dtype
    raise InvalidArgument(f"{element_type!r} is not a supported element type")


@functools.cache
def to_numpy_dtype(dtype: DType) -> np.dtype[Any]:
    if dtype is DType.string:
        return np.dtype(object)
    if not hasattr(np, dtype.name):
        import ml_dtypes  # noqa: F401 (teaches NumPy the name)
    return np.dtype(dtype.name)


def to_tensor(subject: str, value: object, declared: TensorInfo | DType | None = None) -> Tensor:
    """Shares the memory of `value` if its layout allows, and otherwise copies it.

    An array keeps its type. Python numbers and lists have none, and take the `declared` one.
    """
    if isinstance(declared, TensorInfo):
        if value is None and declared.optional:
            return _native.make_none()
        if declared.dtype is DType.sequence:
            return _to_sequence(subject, value, declared.contents[0])
        if declared.dtype is DType.map:
            return _to_map(subject, value, *declared.contents)
        declared = None if declared.dtype is DType.none else declared.dtype
    has_type = hasattr(value, "dtype")
    try:
        # NumPy's own strings would drop trailing zero bytes.
        array = np.asarray(value, object if declared is DType.string and not has_type else None)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InvalidArgument(f"{subject} cannot be made an array: {error}") from error
    if value is not None and array.dtype.kind in _STRING_KINDS and declared in (DType.string, None):
        return _to_strings(subject, array)
    if array.dtype.name not in DType.__members__:
        found = "is None" if value is None else f"has type {array.dtype}"
        wanted = (
            f"the model takes {declared.name}" if declared else "it must hold numbers or strings"
        )
        raise InvalidArgument(f"{subject} {found}, but {wanted}")
    if declared is not None and not has_type:
        array = _as_declared(subject, array, declared)
    return _to_numbers(array)


def _to_numbers(array: Array) -> Tensor:
    dtype = DType[array.dtype.name]
    array = np.require(array, array.dtype.newbyteorder("="), ["C_CONTIGUOUS", "ALIGNED"])
    if hasattr(np, dtype.name) or dtype is DType.bool:  # NumPy 1 has no np.bool.
        # NumPy calls an empty array aligned at any address, so that one may need a copy.
        tensor = Tensor.borrow(array) or Tensor.borrow(array.copy())
        assert tensor is not None
        return tensor
    return _native.with_type(_to_numbers(array.view(f"u{array.itemsize}")), dtype)


def _to_strings(subject: str, array: Array) -> Tensor:
    try:
        return _native.make_strings(array.ravel().tolist(), array.shape)
    except TypeError as error:
        raise InvalidArgument(f"{subject} holds {error}, which is neither text nor bytes") from None


def _to_sequence(subject: str, value: object, item: TensorInfo) -> Tensor:
    if not isinstance(value, list | tuple):
        raise InvalidArgument(f"{subject} has type {type(value).__name__}, but must be a list")
    items = [to_tensor(f"item {i} of {subject}", x, item) for i, x in enumerate(value)]
    return _native.make_sequence(items)


def _to_map(subject: str, value: object, keys: TensorInfo, values: TensorInfo) -> Tensor:
    if isinstance(value, list | np.ndarray) and np.shape(value) == (1,):
        value = value[0]  # A batch of one, as scikit-learn's DictVectorizer takes.
    if not isinstance(value, Mapping):
        raise InvalidArgument(f"{subject} has type {type(value).__name__}, but must be a dict")
    return _native.make_map(
        to_tensor(f"a key of {subject}", list(value), keys),
        to_tensor(f"a value of {subject}", list(value.values()), values),
    )


def _as_declared(subject: str, array: Array, declared: DType) -> Array:
    if array.dtype.kind == "c" and to_numpy_dtype(declared).kind != "c":
        return array
    with np.errstate(invalid="ignore"):
        converted = array.astype(to_numpy_dtype(declared))
    if ("int" in declared.name or declared is DType.bool) and not np.array_equal(converted, array):
        raise InvalidArgument(f"{subject} holds numbers that {declared.name} cannot represent")
    return converted
