"""Devices, streams, and the GPU arrays of other libraries."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from headrace import _native
from headrace._arrays import ElementType, to_dtype, to_numpy_dtype
from headrace.errors import InvalidArgument

DLPACK_CPU, DLPACK_CUDA, DLPACK_VULKAN, DLPACK_MANAGED = 1, 2, 7, 13
# As CUDA, DLPack and `__cuda_array_interface__` all number them. CUDA also has 0 for the first.
LEGACY_STREAM, PER_THREAD_STREAM = 1, 2


@dataclass(frozen=True)
class OrtDevice:
    """The CPU or a GPU. Make one with `make`."""

    _type: int
    _id: int

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> OrtDevice:
        device = to_device(ort_device_name, device_id)
        return OrtDevice(int(not device.is_cpu), device.index)

    def device_id(self) -> int:
        return self._id

    def device_type(self) -> int:
        """0 for the CPU, 1 for a GPU."""
        return self._type


def to_device(device_type: str, device_id: object) -> _native.Device:
    if device_type == "cpu":
        return _native.Device.cpu()
    if device_type not in ("cuda", "gpu", "vulkan", "dml", "webgpu"):
        raise InvalidArgument(
            f"device_type is {device_type!r}, but must be 'cpu', 'cuda' or 'vulkan'"
        )
    text = str(device_id)
    if not text.isdecimal() or int(text) >= 2**31:
        raise InvalidArgument(f"device_id is {device_id!r}, but must be a GPU's number, from 0")
    make = _native.Device.cuda if device_type in ("cuda", "gpu") else _native.Device.vulkan
    return make(int(text))


def name_of(device: _native.Device) -> str:
    return "cpu" if device.is_cpu else "cuda" if device.is_cuda else "vulkan"


def stream_address(stream: object) -> int:
    """Of a stream of PyTorch, CuPy or cuda-python, or of a number."""
    if hasattr(stream, "__cuda_stream__"):
        described = stream.__cuda_stream__
        return int((described() if callable(described) else described)[1])
    for attribute in ("cuda_stream", "ptr"):
        stream = getattr(stream, attribute, stream)
    if isinstance(stream, bool) or not hasattr(stream, "__int__") or int(stream) < 0:
        raise InvalidArgument(f"{stream!r} is not a CUDA stream or the address of one")
    return int(stream)


def is_on_gpu(value: Any) -> bool:
    if hasattr(value, "__dlpack_device__"):
        return value.__dlpack_device__()[0] in (DLPACK_CUDA, DLPACK_MANAGED)
    return hasattr(value, "__cuda_array_interface__")


def is_pytorch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def current_stream(array: Any) -> int | None:
    """The stream that the library of a GPU array is working on, unless that is the default one."""
    stream: int | None
    if is_pytorch(array):
        stream = sys.modules["torch"].cuda.current_stream(array.device).cuda_stream
    else:
        stream = getattr(array, "__cuda_array_interface__", {}).get("stream")
    return None if stream in (0, LEGACY_STREAM) else stream


def share_array(subject: str, array: Any, stream: int | None) -> _native.Tensor:
    """A tensor in the memory of another library's array, ready for work on `stream`."""
    if is_pytorch(array):
        array = array.detach()
    if not hasattr(array, "__dlpack__") and hasattr(array, "__cuda_array_interface__"):
        return _from_interface(subject, array, stream)
    if not hasattr(array, "__dlpack__"):
        capsule = array
    elif is_on_gpu(array):
        # Both of those follow the legacy stream, and PyTorch takes neither number.
        capsule = array.__dlpack__(
            stream=LEGACY_STREAM if stream in (None, 0, PER_THREAD_STREAM) else stream
        )
    else:
        capsule = array.__dlpack__()
    tensor = _native.from_dlpack(capsule)
    if tensor is None:
        raise InvalidArgument(f"{subject} must be a dense, row-major array of numbers")
    return tensor


def densely(array: Any) -> Any:
    """A row-major copy if the array needs one and its library is known, else the array."""
    if is_pytorch(array):
        return array.contiguous()
    is_strided = not getattr(getattr(array, "flags", None), "c_contiguous", True)
    return array.copy(order="C") if is_strided else array


def at_address(
    name: str,
    element_type: ElementType,
    shape: Any,
    address: int,
    device: _native.Device,
    owner: object = None,
) -> _native.Tensor:
    dtype = to_dtype(element_type)
    if address % to_numpy_dtype(dtype).itemsize != 0 and 0 not in shape:
        raise InvalidArgument(f"the address {address:#x} of {name} is misaligned for {dtype.name}")
    return _native.Tensor.at_address(dtype, shape, address, device, owner)


def _from_interface(subject: str, array: Any, stream: int | None) -> _native.Tensor:
    interface = array.__cuda_array_interface__
    dtype, shape = np.dtype(interface["typestr"]), interface["shape"]
    step, is_dense = dtype.itemsize, dtype.isnative and interface.get("mask") is None
    for size, stride in reversed(list(zip(shape, interface.get("strides") or ()))):
        is_dense &= size == 1 or stride == step
        step *= size
    if not is_dense and 0 not in shape:
        raise InvalidArgument(f"{subject} must be a dense, row-major array of numbers")
    device = _native.Device.cuda(getattr(getattr(array, "device", None), "id", 0))
    if (producer := interface.get("stream")) not in (None, stream or LEGACY_STREAM):
        _native.synchronize(device, producer)
    return at_address(subject, dtype, shape, interface["data"][0], device, array)
