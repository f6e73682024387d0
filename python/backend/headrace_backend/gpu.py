"""Moves tensors between the server and this process without their leaving the GPU.

The server keeps each tensor under a number. It copies to and from *blocks* of this process's
memory, which it opens once each through CUDA IPC. Blocks are reused, and never freed.
"""

from __future__ import annotations

import base64
import collections
import contextlib
import ctypes
import functools
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from .datatypes import STORAGE
from .dlpack import Memory
from .errors import TritonModelException
from .link import link

if TYPE_CHECKING:
    from .link import Head

_SMALLEST_BLOCK = 1 << 16
_IPC_HANDLE_BYTES = 64


class ServerTensor:
    def __init__(self, number: int, datatype: str, shape: tuple[int, ...], gpu: int) -> None:
        self.number, self.datatype, self.shape, self.gpu = number, datatype, shape, gpu

    def __del__(self) -> None:
        link.send_later({"op": "drop_tensor", "number": self.number})


@functools.lru_cache(maxsize=None)  # noqa: UP033 (Python 3.8)
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _call(function: str, *arguments: Any) -> None:
    status = getattr(_driver(), function)(*arguments)
    if status != 0:
        name = ctypes.c_char_p()
        _driver().cuGetErrorName(status, ctypes.byref(name))
        raise TritonModelException(f"{function} failed: {(name.value or b'').decode()}")


@functools.lru_cache(maxsize=None)  # noqa: UP033 (Python 3.8)
def _primary_context(gpu: int) -> ctypes.c_void_p:
    device, context = ctypes.c_int(), ctypes.c_void_p()
    _call("cuInit", 0)
    _call("cuDeviceGet", ctypes.byref(device), gpu)
    _call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    return context


@contextlib.contextmanager
def _on(gpu: int) -> Iterator[None]:
    _call("cuCtxPushCurrent_v2", _primary_context(gpu))
    try:
        yield
    finally:
        _call("cuCtxPopCurrent_v2", ctypes.byref(ctypes.c_void_p()))


def synchronize(gpu: int) -> None:
    with _on(gpu):
        _call("cuCtxSynchronize")


class _Block:
    def __init__(self, gpu: int, size: int) -> None:
        self.address, handle = ctypes.c_uint64(), ctypes.create_string_buffer(_IPC_HANDLE_BYTES)
        with _on(gpu):
            _call("cuMemAlloc_v2", ctypes.byref(self.address), ctypes.c_size_t(size))
            _call("cuIpcGetMemHandle", handle, self.address)
        text = base64.b64encode(handle.raw).decode()
        self.copy: Head = {"op": "copy_tensor", "gpu": gpu, "handle": text, "block_bytes": size}


_free_blocks: dict[tuple[int, int], list[_Block]] = collections.defaultdict(list)


class _Loan:
    """A block on which no earlier work is pending. It is free again when this is dropped."""

    block: _Block | None = None

    def __init__(self, gpu: int, size: int) -> None:
        size = max(1 << (size - 1).bit_length(), _SMALLEST_BLOCK)
        self._free = _free_blocks[gpu, size]
        try:
            block = self._free.pop()
        except IndexError:
            block = _Block(gpu, size)
        self.block, self.address, self.copy = block, block.address, block.copy
        synchronize(gpu)

    def __del__(self) -> None:
        if self.block is not None:
            self._free.append(self.block)


def _byte_count(tensor: Memory | ServerTensor) -> int:
    return math.prod(tensor.shape) * STORAGE[tensor.datatype].itemsize


def from_server(tensor: ServerTensor) -> Memory:
    loan = _Loan(tensor.gpu, _byte_count(tensor))
    link.ask({**loan.copy, "number": tensor.number})
    return Memory(loan.address.value, tensor.datatype, tensor.shape, tensor.gpu, loan)


def to_server(memory: Memory, gpu: int) -> ServerTensor:
    size = _byte_count(memory)
    loan = _Loan(gpu, size)
    with _on(gpu):
        source = ctypes.c_uint64(memory.address)
        _call("cuMemcpyDtoD_v2", loan.address, source, ctypes.c_size_t(size))
        _call("cuCtxSynchronize")
    answer = link.ask({**loan.copy, "datatype": memory.datatype, "shape": memory.shape})
    return ServerTensor(answer["value"], memory.datatype, memory.shape, gpu)
