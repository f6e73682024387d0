"""The protocol's element types, and its form of strings."""

from __future__ import annotations

import struct
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray

# In the order of Triton's numbers, from 1. NumPy has no bfloat16, so its bits stand for it.
STORAGE: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(np.bool_),
    "UINT8": np.dtype(np.uint8),
    "UINT16": np.dtype(np.uint16),
    "UINT32": np.dtype(np.uint32),
    "UINT64": np.dtype(np.uint64),
    "INT8": np.dtype(np.int8),
    "INT16": np.dtype(np.int16),
    "INT32": np.dtype(np.int32),
    "INT64": np.dtype(np.int64),
    "FP16": np.dtype(np.float16),
    "FP32": np.dtype(np.float32),
    "FP64": np.dtype(np.float64),
    "BYTES": np.dtype(np.object_),
    "BF16": np.dtype(np.uint16),
}
NUMBERS = {datatype: number for number, datatype in enumerate(STORAGE, start=1)}
DATATYPES = {dtype: datatype for datatype, dtype in STORAGE.items() if datatype != "BF16"}

TRITON_STRING_TO_NUMPY: dict[str, type] = {
    f"TYPE_{'STRING' if datatype == 'BYTES' else datatype}": bool if dtype == bool else dtype.type  # noqa: E721
    for dtype, datatype in DATATYPES.items()
}

_LENGTH = struct.Struct("<I")


def triton_string_to_numpy(triton_type_string: str) -> type:
    return TRITON_STRING_TO_NUMPY[triton_type_string]


def triton_to_numpy_type(data_type: int) -> type | None:
    return dict(enumerate(TRITON_STRING_TO_NUMPY.values(), start=1)).get(data_type)


def numpy_to_triton_type(data_type: Any) -> int | None:
    dtype = np.dtype(data_type)
    return NUMBERS.get("BYTES" if dtype.kind in "SU" else DATATYPES.get(dtype, ""))


def serialize_byte_tensor(input_tensor: NDArray[Any]) -> bytes:
    pieces = []
    for element in input_tensor.ravel().tolist():
        encoded = element if isinstance(element, (bytes, bytearray)) else str(element).encode()
        pieces += [_LENGTH.pack(len(encoded)), encoded]
    return b"".join(pieces)


def deserialize_bytes_tensor(encoded_tensor: bytes) -> NDArray[np.object_]:
    encoded, elements, end = bytes(encoded_tensor), [], 0
    while end < len(encoded):
        start = end + _LENGTH.size
        end = start + _LENGTH.unpack_from(encoded, end)[0]
        elements.append(encoded[start:end])
    return np.array(elements, np.object_)
