"""Calls on tensors that are bound once and stay where they are."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from headrace import _native
from headrace._arrays import Array, ElementType
from headrace._devices import LEGACY_STREAM, at_address, to_device
from headrace._values import OrtValue, Pending
from headrace.errors import InvalidArgument

if TYPE_CHECKING:
    from headrace._session import InferenceSession


class IOBinding:
    """The inputs and outputs of `InferenceSession.run_with_iobinding`, for one thread at a time.

    Memory bound by its address stays the caller's, who must keep it valid while it is bound.
    """

    def __init__(self, session: InferenceSession) -> None:
        self._model = session._model
        self._binding = _native.IoBinding(self._model.session, self._model.fixes_addresses)
        self._pending_inputs: dict[str, OrtValue] = {}
        self._pending: Pending | None = None

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self._bind(name, OrtValue(self._model.to_tensor(name, arr_on_cpu, None)))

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
        device = to_device(device_type, device_id)
        self._bind(name, OrtValue(at_address(f"'{name}'", element_type, shape, buffer_ptr, device)))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._bind(name, ortvalue)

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
        device = to_device(device_type, device_id)
        if buffer_ptr is None:
            self._binding.bind_output(name, device)
        elif element_type is None or shape is None:
            raise InvalidArgument(f"the buffer for output '{name}' needs element_type and shape")
        else:
            buffer = at_address(f"'{name}'", element_type, shape, buffer_ptr, device)
            self._binding.bind_output_buffer(name, buffer)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._binding.bind_output_buffer(name, ortvalue._tensor)

    def synchronize_inputs(self) -> None:
        """Waits for all work on the session's GPU. That on the default stream never needs this."""
        _native.synchronize(self._model.session.device, None)

    def synchronize_outputs(self) -> None:
        """Waits for the last run, if that did not wait itself."""
        if self._pending is not None:
            self._pending.run.wait()

    def get_outputs(self) -> list[OrtValue]:
        """The results of the last run where they were bound, in the order of binding.

        Later runs write to the same values while their shapes stay. Bind again for new ones.
        """
        return [OrtValue(tensor, self._pending) for tensor in self._binding.outputs(True)]

    def copy_outputs_to_cpu(self) -> list[Array]:
        self.synchronize_outputs()
        host = _native.Device.cpu()
        return [tensor.copy_to(host).numpy() for tensor in self._binding.outputs(False)]

    def clear_binding_inputs(self) -> None:
        self._binding.clear_inputs()
        self._pending_inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._binding.clear_outputs()

    def _bind(self, name: str, value: OrtValue) -> None:
        if not self._model.session.device.is_cpu and value._tensor.device.is_cpu:
            value.wait()  # It is copied to the GPU now.
        self._binding.bind_input(name, value._tensor)
        if value._pending is not None:
            self._pending_inputs[name] = value
        else:
            self._pending_inputs.pop(name, None)

    def _run(self, call: _native.CallOptions, stream: int | None, waits: bool) -> None:
        for value in self._pending_inputs.values():
            value._for_stream(stream)
        self._binding.run(call)
        self._pending = (
            None if waits else Pending(self._binding.last_run(), stream or LEGACY_STREAM)
        )
