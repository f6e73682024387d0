"""A loaded model, and the way from Python's arguments to a call of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from headrace import _devices, _native
from headrace._arrays import to_tensor
from headrace._options import RunOptions, SessionOptions
from headrace._providers import CPU, Requested, apply_first_usable
from headrace._values import OrtValue, Pending

_NO_WAIT = "disable_synchronize_execution_providers"
_SHRINK = "memory.enable_memory_arena_shrinkage"


class Model:
    def __init__(self, source: Path | bytes, options: SessionOptions, requested: Requested) -> None:
        native = options._to_native()
        chosen = apply_first_usable(requested, native)
        if isinstance(source, bytes):
            self.session = _native.Session.from_bytes(source, native)
        else:
            self.session = _native.Session.from_file(source, native)
        if options.optimized_model_filepath:
            _native.save_model(source, Path(options.optimized_model_filepath), options._config)

        own = _native.provider_of(self.session.device)
        gpu = [] if own == CPU else [chosen or own, own]
        given = dict(reversed(requested))
        self.providers = {name: given.get(name, {}) for name in [*gpu, CPU]}
        for name in gpu:
            self.providers[name] = {"device_id": str(self.session.device.index)} | given.get(
                name, {}
            )
        self.fixes_addresses = bool(gpu) and _native.fixes_addresses(self.providers[gpu[0]])
        self.stream = native.stream
        self.profile = _native.Profile() if options.enable_profiling else None
        declared = [*self.session.inputs, *self.session.defaulted_inputs]
        self._declared = {info.name: info for info in declared}

    def stream_for(self, options: RunOptions | None, feed: Mapping[str, object]) -> int | None:
        """The first there is of: the run's, the session's, and that of an input's library."""
        if options is not None and options.stream is not None:
            return _devices.stream_address(options.stream)
        if self.stream is not None or not self.session.device.is_cuda:
            return self.stream
        for value in feed.values():
            if not isinstance(value, OrtValue) and _devices.is_on_gpu(value):
                return _devices.current_stream(value)
        return None

    def call_options(
        self, options: RunOptions | None, stream: int | None, waits: bool
    ) -> _native.CallOptions:
        return _native.CallOptions(
            stream, waits, options._terminate if options else None, self.profile
        )

    def to_tensor(self, name: str, value: object, stream: int | None) -> _native.Tensor:
        if not isinstance(name, str):
            raise TypeError("input names must be strings")
        if isinstance(value, OrtValue):
            return value._for_stream(stream)
        if _devices.is_pytorch(value) or _devices.is_on_gpu(value):
            if not self.session.device.is_cuda and _devices.is_on_gpu(value):
                return OrtValue.from_dlpack(_devices.densely(value))._tensor.copy_to(_HOST)
            return _devices.share_array(f"input '{name}'", _devices.densely(value), stream)
        return to_tensor(f"input '{name}'", value, self._declared.get(name))

    def run(
        self,
        output_names: Sequence[str] | None,
        feed: Mapping[str, object],
        options: RunOptions | None,
        *,
        on_device: bool = False,
        waits: bool = True,
    ) -> list[OrtValue]:
        check_arguments(output_names, feed, options)
        stream = self.stream_for(options, feed)
        inputs = {name: self.to_tensor(name, value, stream) for name, value in feed.items()}
        device = self.session.device if on_device else _HOST
        outputs, run = _native.run_tensors(
            self.session,
            list(output_names or ()),
            inputs,
            device,
            self.call_options(options, stream, waits),
        )
        self.after_run(options)
        pending = None if waits else Pending(run, stream or _devices.LEGACY_STREAM)
        return [OrtValue(tensor, pending) for tensor in outputs]

    def after_run(self, options: RunOptions | None) -> None:
        if options is not None and options._config.get(_SHRINK):
            self.session.release_arenas()


_HOST = _native.Device.cpu()


def should_wait(options: RunOptions | None) -> bool:
    return options is None or options._config.get(_NO_WAIT, "0") != "1"


def check_arguments(output_names: object, feed: object, options: object) -> None:
    if isinstance(output_names, str):
        raise TypeError(f"output_names must be a list, such as [{output_names!r}], or None")
    if not isinstance(feed, Mapping):
        raise TypeError(f"input_feed must map names to arrays, but is a {type(feed).__name__}")
    if not isinstance(options, RunOptions | None):
        raise TypeError(f"run_options must be a headrace.RunOptions, not {type(options)}")
