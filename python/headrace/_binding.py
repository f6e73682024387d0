"""Tensors that stay on a device, and calls on them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from headrace import _native
from headrace._arrays import Array, ElementType, onnx_type_name, to_dtype, to_numpy_dtype, to_tensor
from headrace._providers import cuda_device
from headrace.errors import InvalidArgument

if TYPE_CHECKING:
    from headrace._session import InferenceSession


class OrtValue:
    """A tensor in the memory of the CPU or of a GPU. Make one with the class methods."""

    def __init__(self, tensor: _native.Tensor) -> None:
        self._tensor = tensor

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        """Copies an array to a GPU. On the CPU, shares the memory of a dense, writable one."""
        device = _device(device_type, device_id)
        tensor = to_tensor("the array", numpy_obj)
        # The value may be bound as an output, and so be written to.
        is_shared = not device.is_cuda and np.asarray(numpy_obj).flags.writeable
        return cls(tensor if is_shared else tensor.copy_to(device))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: ElementType,
        device_type: str = "cpu",
        device_id: int = 0,
    ) -> OrtValue:
        """Allocates a tensor, to be bound as an output."""
        zeros = np.zeros(shape, to_numpy_dtype(to_dtype(element_type)))
        return cls.ortvalue_from_numpy(zeros, device_type, device_id)

    def numpy(self) -> Array:
        """The elements: shared if they are on the CPU, otherwise copied."""
        return self._tensor.numpy()

    def shape(self) -> list[int]:
        return self._tensor.shape

    def data_type(self) -> str:
        """ONNX's name for the type, such as "tensor(float)"."""
        return onnx_type_name(self._tensor.dtype)

    def data_ptr(self) -> int:
        return self._tensor.address

    def device_name(self) -> str:
        return "cuda" if self._tensor.device.is_cuda else "cpu"


class IOBinding:
    """The inputs and outputs of `InferenceSession.run_with_iobinding`, for one thread at a time.

    Memory bound by its address stays the caller's, who must keep it valid while it is bound.
    """

    def __init__(self, session: InferenceSession) -> None:
        self._session = session._session
        self._binding = _native.Binding(self._session)

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self._binding.bind_input(name, to_tensor(f"input '{name}'", arr_on_cpu))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: ElementType,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """Binds dense, row-major memory by its address."""
        device = _device(device_type, device_id)
        self._binding.bind_input(name, _at_address(name, element_type, shape, buffer_ptr, device))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._binding.bind_input(name, ortvalue._tensor)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: ElementType | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Has the output written to `buffer_ptr`, or, without one, to new memory on the device."""
        device = _device(device_type, device_id)
        if buffer_ptr is None:
            self._binding.bind_output(name, device)
        elif element_type is None or shape is None:
            raise InvalidArgument(f"the buffer for output '{name}' needs element_type and shape")
        else:
            buffer = _at_address(name, element_type, shape, buffer_ptr, device)
            self._binding.bind_output_buffer(name, buffer)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._binding.bind_output_buffer(name, ortvalue._tensor)

    def get_outputs(self) -> list[OrtValue]:
        """The results of the last run where they were bound, in the order of binding."""
        return [OrtValue(tensor) for tensor in self._binding.results()]

    def copy_outputs_to_cpu(self) -> list[Array]:
        host = _native.Device.cpu()
        return [tensor.copy_to(host).numpy() for tensor in self._binding.results()]

    def clear_binding_inputs(self) -> None:
        self._binding.clear_inputs()

    def clear_binding_outputs(self) -> None:
        self._binding.clear_outputs()


def _device(device_type: str, device_id: int) -> _native.Device:
    if device_type == "cpu":
        return _native.Device.cpu()
    if device_type == "cuda":
        return cuda_device(device_id)
    raise InvalidArgument(f"device_type is {device_type!r}, but must be 'cpu' or 'cuda'")


def _at_address(
    name: str, element_type: ElementType, shape: Sequence[int], address: int, device: _native.Device
) -> _native.Tensor:
    dtype = to_dtype(element_type)
    if address % to_numpy_dtype(dtype).itemsize != 0 and 0 not in shape:
        raise InvalidArgument(
            f"the address {address:#x} of '{name}' is misaligned for {dtype.name}"
        )
    return _native.Tensor.at_address(dtype, shape, address, device)
