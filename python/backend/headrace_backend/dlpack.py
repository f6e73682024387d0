"""DLPack for any device and type, with no compiled code.

NumPy makes and consumes the capsules, and so sees to their lifetime. It is told that each is of
unsigned integers in host memory, and never reads the elements.
"""

from __future__ import annotations

import ctypes
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from .datatypes import STORAGE
from .errors import TritonModelException

if TYPE_CHECKING:
    from numpy.typing import NDArray

CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13
_LEGACY_DEFAULT_STREAM = 1
_UNSIGNED = 1
_CODES = {"INT": 0, "UINT": _UNSIGNED, "FP": 2, "BF": 4, "BOOL": 6}
_TYPES = {
    datatype: (_CODES[datatype.rstrip("0123456789")], 8 * dtype.itemsize)
    for datatype, dtype in STORAGE.items()
    if datatype != "BYTES"
}
_DATATYPES = {dlpack_type: datatype for datatype, dlpack_type in _TYPES.items()}


class _Header(ctypes.Structure):
    """The start of a DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


_open_capsule = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _header_of(capsule: object) -> _Header:
    return _Header.from_address(_open_capsule(capsule, b"dltensor"))


@dataclass
class Memory:
    """Dense elements, and what keeps them alive."""

    address: int
    datatype: str
    shape: tuple[int, ...]
    gpu: int | None
    owner: object

    @property
    def __array_interface__(self) -> dict[str, Any]:
        bits = f"<u{STORAGE[self.datatype].itemsize}"
        return {"data": (self.address, False), "shape": self.shape, "typestr": bits, "version": 3}

    def __repr__(self) -> str:
        return f"{self.datatype}{list(self.shape)}"  # Showing the owner would read GPU memory.

    def as_array(self) -> NDArray[Any]:
        return np.asarray(self).view(STORAGE[self.datatype])


class _Producer:
    def __init__(self, capsule: object) -> None:
        self._capsule = capsule

    def __dlpack__(self, **options: object) -> object:
        return self._capsule


def to_capsule(memory: Memory) -> object:
    capsule = np.asarray(memory).__dlpack__()
    header = _header_of(capsule)
    header.code = _TYPES[memory.datatype][0]
    if memory.gpu is not None:
        header.device_type, header.device_id = CUDA, memory.gpu
    return capsule


def take(source: Any) -> Memory:
    """`source` is a capsule, or has `__dlpack__`."""
    capsule = source
    if hasattr(source, "__dlpack__"):
        on_gpu = source.__dlpack_device__()[0] in (CUDA, CUDA_MANAGED)
        capsule = source.__dlpack__(**{"stream": _LEGACY_DEFAULT_STREAM} if on_gpu else {})
    try:
        header = _header_of(capsule)
    except ValueError:
        raise TritonModelException("this is not a DLPack tensor, or it has been used") from None
    datatype = _DATATYPES.get((header.code, header.bits))
    if datatype is None or header.device_type not in (CPU, CUDA, CUDA_HOST, CUDA_MANAGED):
        raise TritonModelException("the DLPack tensor's type or device is not supported")
    gpu = header.device_id if header.device_type in (CUDA, CUDA_MANAGED) else None
    header.device_type, header.device_id, header.code = CPU, 0, _UNSIGNED
    producer: Any = _Producer(capsule)
    array = np.from_dlpack(producer)
    if not array.flags.c_contiguous:
        if gpu is not None:
            raise TritonModelException("a DLPack tensor on a GPU must be contiguous, in C order")
        array = array.copy()
    return Memory(array.ctypes.data, datatype, array.shape, gpu, array)
