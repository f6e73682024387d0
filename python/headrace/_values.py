"""Values that stay where they are: in the memory of the CPU or of a GPU."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from headrace import _devices, _native
from headrace._arrays import Array, ElementType, onnx_type_name, to_dtype, to_numpy_dtype, to_tensor
from headrace._native import DType
from headrace.errors import InvalidArgument


@dataclass(frozen=True)
class Pending:
    """A run that has not been waited for."""

    run: _native.EnqueuedRun
    stream: int


class OrtValue:
    """A tensor, or a sequence or map. Make one with the class methods.

    PyTorch, CuPy and others share its memory through `from_dlpack` or `__cuda_array_interface__`.
    """

    def __init__(self, tensor: _native.Tensor, pending: Pending | None = None) -> None:
        self._tensor = tensor
        self._pending = pending

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        """Copies an array to a GPU. On the CPU, shares the memory of a dense, writable one."""
        device = _devices.to_device(device_type, device_id)
        tensor = to_tensor("the array", numpy_obj)
        # The value may be bound as an output, and so be written to.
        is_shared = device.is_cpu and np.asarray(numpy_obj).flags.writeable
        return cls(tensor if is_shared else tensor.copy_to(device))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, onnx_element_type: int) -> OrtValue:
        """Reads the bits of an array as another type of the same size."""
        dtype = to_dtype(onnx_element_type)
        return cls(_native.with_type(cls.ortvalue_from_numpy(data)._tensor, dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: ElementType,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        """Allocates a tensor of zeros, to be bound as an output."""
        zeros = np.zeros(shape, to_numpy_dtype(to_dtype(element_type)))
        return cls.ortvalue_from_numpy(zeros, device_type, device_id)

    @classmethod
    def from_dlpack(cls, data: object) -> OrtValue:
        """Shares the memory of another library's array, on the CPU or a GPU."""
        return cls(_devices.share_array("the array", data, None))

    def numpy(self) -> Array:
        """The elements: shared if they are on the CPU, otherwise copied."""
        return self._ready().numpy()

    def update_inplace(self, data: Array | OrtValue) -> None:
        """Overwrites the elements, which keep their address."""
        source = data._ready() if isinstance(data, OrtValue) else to_tensor("the array", data)
        _native.copy(source, self._ready())

    def is_done(self) -> bool:
        """Whether the run that makes this value has finished."""
        return self._pending is None or self._pending.run.is_done()

    def wait(self) -> None:
        """Waits for the run that makes this value, and raises if it met an index out of range."""
        self._ready()

    def shape(self) -> list[int]:
        return self._tensor.shape

    def data_type(self) -> str:
        """ONNX's name for the type, such as "tensor(float)"."""
        return onnx_type_name(self._tensor.describe())

    def element_type(self) -> int:
        """The type's number in onnx.TensorProto."""
        declared = self._tensor.describe()
        return int((declared.contents[-1] if declared.contents else declared).dtype.value)

    def tensor_size_in_bytes(self) -> int:
        return math.prod(self.shape()) * to_numpy_dtype(self._tensor.dtype).itemsize

    def data_ptr(self) -> int:
        return self._tensor.address

    def device_name(self) -> str:
        return _devices.name_of(self._tensor.device)

    def has_value(self) -> bool:
        return self._tensor.dtype is not DType.none

    def is_tensor(self) -> bool:
        return self._tensor.dtype not in (DType.none, DType.sequence, DType.map)

    def is_tensor_sequence(self) -> bool:
        return self.data_type().startswith("seq(tensor")

    def is_sparse_tensor(self) -> bool:
        return False

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        array = np.asarray(self.numpy(), dtype)
        return array.copy() if copy else array

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> Any:
        if not self._tensor.device.is_cuda:
            self.wait()
        elif stream != -1:
            self._for_stream(stream)
        return _native.to_dlpack(self._tensor).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        device = self._tensor.device
        on_gpu = _devices.DLPACK_CUDA if device.is_cuda else _devices.DLPACK_VULKAN
        return (_devices.DLPACK_CPU if device.is_cpu else on_gpu), device.index

    @property
    def __cuda_array_interface__(self) -> dict[str, object]:
        if not self._tensor.device.is_cuda:
            raise AttributeError(f"a value on {self.device_name()} has no __cuda_array_interface__")
        return {
            "version": 3,
            "shape": tuple(self.shape()),
            "typestr": to_numpy_dtype(self._tensor.dtype).str,
            "data": (self.data_ptr(), False),
            "stream": self._pending and self._pending.stream,
        }

    def __reduce__(self) -> tuple[object, ...]:
        if not self.is_tensor():
            raise InvalidArgument(f"a {self.data_type()} cannot be pickled")
        device_id = self._tensor.device.index
        return type(self).ortvalue_from_numpy, (self.numpy(), self.device_name(), device_id)

    def _ready(self) -> _native.Tensor:
        if self._pending is not None:
            self._pending.run.wait()
        return self._tensor

    def _for_stream(self, stream: int | None) -> _native.Tensor:
        """The tensor, with later work on `stream` made to wait for it."""
        stream = stream or _devices.LEGACY_STREAM
        if self._pending is not None and self._tensor.device.is_cpu:
            return self._ready()
        if self._pending is not None and self._pending.stream != stream:
            self._pending.run.order_before(stream)
        return self._tensor
