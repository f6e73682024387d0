from __future__ import annotations

import importlib
from io import BufferedReader
from typing import TYPE_CHECKING, Any

import numpy as np

from . import dlpack, gpu
from .datatypes import (
    DATATYPES,
    NUMBERS,
    STORAGE,
    deserialize_bytes_tensor,
    serialize_byte_tensor,
)
from .errors import TritonModelException
from .link import Body, link

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray


def _as_stored(array: NDArray[Any]) -> tuple[str, NDArray[Any]]:
    """For an array that is not plainly of one of the protocol's numeric types."""
    dtype = array.dtype
    if dtype.kind in "OSU":
        return "BYTES", array.copy()
    if dtype.name == "bfloat16":
        return "BF16", array.view(np.uint16)
    native = dtype.newbyteorder("=")
    if native not in DATATYPES:
        raise TritonModelException(f"a tensor cannot have elements of type {dtype}")
    return DATATYPES[native], array.astype(native)


class Tensor:
    __slots__ = ("_datatype", "_elements", "_name")

    _elements: NDArray[Any] | dlpack.Memory | gpu.ServerTensor  # The last two are on a GPU.

    def __init__(self, name: str, numpy_array: ArrayLike) -> None:
        if not isinstance(name, str) or not name:
            raise TritonModelException(f"a tensor needs a name, and not {name!r}")
        array = np.asarray(numpy_array)
        datatype = DATATYPES.get(array.dtype, "BYTES")
        if datatype == "BYTES":
            datatype, array = _as_stored(array)
        self._name, self._datatype = name, datatype
        self._elements = array if array.flags.c_contiguous else array.copy()

    @staticmethod
    def from_dlpack(name: str, tensor: Any) -> Tensor:
        if isinstance(tensor, np.ndarray):
            return Tensor(name, tensor)
        memory = dlpack.take(tensor)
        if 0 in memory.shape:
            return make_tensor(
                name, memory.datatype, np.empty(memory.shape, STORAGE[memory.datatype])
            )
        return make_tensor(
            name, memory.datatype, memory.as_array() if memory.gpu is None else memory
        )

    def name(self) -> str:
        return self._name

    def shape(self) -> list[int]:
        return list(self._elements.shape)

    def triton_dtype(self) -> int:
        return NUMBERS[self._datatype]

    def is_cpu(self) -> bool:
        return isinstance(self._elements, np.ndarray)

    def as_numpy(self) -> NDArray[Any]:
        """A tensor on a GPU is copied."""
        array = self._elements
        if not isinstance(array, np.ndarray):
            held = _on_server(array)
            (copy,) = link.ask({"op": "fetch_tensor", "number": held.number})["outputs"]
            return np.asarray(copy.as_numpy())
        if self._datatype != "BF16":
            return array
        try:
            return array.view(importlib.import_module("ml_dtypes").bfloat16)  # type: ignore[no-any-return]
        except ImportError:
            raise TritonModelException("BF16 needs DLPack, or the package ml_dtypes") from None

    def to_dlpack(self) -> object:
        if self._datatype == "BYTES":
            raise TritonModelException("DLPack cannot hold strings")
        elements = self._elements
        if isinstance(elements, np.ndarray):
            elements = dlpack.Memory(
                elements.ctypes.data, self._datatype, elements.shape, None, elements
            )
        elif isinstance(elements, gpu.ServerTensor):
            elements = self._elements = gpu.from_server(elements)
        else:
            gpu.synchronize(elements.gpu or 0)
        return dlpack.to_capsule(elements)

    def __dlpack__(self, stream: object = None) -> object:
        return self.to_dlpack()

    def __dlpack_device__(self) -> tuple[int, int]:
        if isinstance(self._elements, np.ndarray):
            return dlpack.CPU, 0
        return dlpack.CUDA, self._elements.gpu or 0


def make_tensor(
    name: str, datatype: str, elements: NDArray[Any] | dlpack.Memory | gpu.ServerTensor
) -> Tensor:
    tensor = Tensor.__new__(Tensor)
    tensor._name, tensor._datatype, tensor._elements = name, datatype, elements
    return tensor


def _on_server(elements: dlpack.Memory | gpu.ServerTensor) -> gpu.ServerTensor:
    if isinstance(elements, gpu.ServerTensor):
        return elements
    return gpu.to_server(elements, elements.gpu or 0)


def read_tensors(listed: list[Any], stream: BufferedReader) -> list[Tensor]:
    """Each is listed with its size in the body, or else with its GPU and its number."""
    tensors = []
    for name, datatype, shape, *place in listed:
        elements: Any
        if len(place) == 2:
            elements = gpu.ServerTensor(place[1], datatype, tuple(shape), gpu=place[0])
        elif datatype == "BYTES":
            elements = deserialize_bytes_tensor(stream.read(place[0])).reshape(shape)
        else:
            elements = np.empty(shape, STORAGE[datatype])
            stream.readinto(elements)
        tensors.append(make_tensor(name, datatype, elements))
    return tensors


def write_tensors(tensors: list[Tensor], body: Body) -> list[Any]:
    """Lists each with its offset and size in the body, or else with its number on the server."""
    listed: list[Any] = []
    for tensor in tensors:
        elements = tensor._elements
        if not isinstance(elements, np.ndarray):
            held = _on_server(elements)
            body.held.append(held)
            listed.append((tensor._name, held.number))
            continue
        piece: Any = elements
        size = elements.nbytes
        if tensor._datatype == "BYTES":
            piece = serialize_byte_tensor(elements)
            size = len(piece)
        listed.append((tensor._name, tensor._datatype, elements.shape, body.size, size))
        body.pieces.append(piece)
        body.size += size
    return listed


def checked_tensors(tensors: Any, what: str) -> list[Tensor]:
    tensors = list(tensors)
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            raise TritonModelException(
                f"{what} must be of type Tensor, not {type(tensor).__name__}"
            )
    return tensors  # type: ignore[no-any-return]
