"""Loading and running a model."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from headrace import _native
from headrace._arrays import Array, onnx_type_name, to_tensor
from headrace._binding import IOBinding, OrtValue
from headrace._options import SessionOptions
from headrace._providers import CPU, CUDA, Provider, ProviderOptions, apply_providers
from headrace.errors import InvalidArgument


@dataclass(frozen=True)
class NodeArg:
    """An input or output as the model declares it."""

    name: str
    type: str
    """Such as "tensor(float)"."""
    shape: list[int | str | None]
    """For each axis its size, its name, or None. Empty for a scalar or an undeclared rank."""


class InferenceSession:
    """A loaded model. Any number of threads may run it at once."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[ProviderOptions] | None = None,
    ) -> None:
        """Loads an ONNX file, or its bytes, for the first usable one of `providers`.

        With no providers the model runs on the GPU if there is one, otherwise on the CPU.
        """
        options = _native_options(SessionOptions() if sess_options is None else sess_options)
        apply_providers(providers, provider_options, options)
        if isinstance(path_or_bytes, bytes):
            self._session = _native.Session.from_bytes(path_or_bytes, options)
        elif isinstance(path_or_bytes, str | os.PathLike):
            self._session = _native.Session.from_file(Path(path_or_bytes), options)
        else:
            kind = type(path_or_bytes).__name__
            raise TypeError(f"the model must be a path or bytes, not {kind}")
        self._input_types = {info.name: info for info in self._session.inputs}

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that a call must give."""
        return [_node_arg(info) for info in self._session.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [_node_arg(info) for info in self._session.outputs]

    def get_providers(self) -> list[str]:
        """The first is the one that runs the model."""
        return [CUDA, CPU] if self._session.device.is_cuda else [CPU]

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, object],
        run_options: None = None,
    ) -> list[Array]:
        """Runs the model on arrays, lists or OrtValues. Returns the named outputs, or all."""
        if isinstance(output_names, str):
            raise TypeError(f"output_names must be a list, such as [{output_names!r}], or None")
        feed = input_feed if type(input_feed) is dict else _as_dict(input_feed)
        return self._session.run(output_names or (), feed, self._to_tensor)

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: None = None) -> None:
        """Runs the model on the bound tensors. The outputs are complete when this returns."""
        if iobinding._session is not self._session:
            raise InvalidArgument("the IOBinding belongs to another session")
        iobinding._binding.run()

    def inspect(self, input_shapes: Mapping[str, Sequence[int]]) -> _native.PlanReport:
        """The kernels and memory that a call with these shapes would use."""
        return self._session.inspect(dict(input_shapes))

    def statistics(self) -> _native.SessionStatistics:
        """How many programs this session has compiled, and how many plans it has made."""
        return self._session.statistics()

    def _to_tensor(self, name: str, value: object) -> _native.Tensor:
        if isinstance(value, OrtValue):
            return value._tensor
        return to_tensor(f"input '{name}'", value, self._input_types.get(name))


def _native_options(options: SessionOptions) -> _native.SessionOptions:
    if not isinstance(options, SessionOptions):
        kind = f"{type(options).__module__}.{type(options).__name__}"
        raise TypeError(f"sess_options must be a headrace.SessionOptions, not {kind}")
    native = _native.SessionOptions()
    native.threads = options.intra_op_num_threads
    native.compile_ahead = bool(options.compile_ahead)
    native.reference = bool(options.reference)
    return native


def _node_arg(info: _native.TensorInfo) -> NodeArg:
    shape = [axis.name or None if axis.size is None else axis.size for axis in info.shape or []]
    return NodeArg(info.name, onnx_type_name(info), shape)


def _as_dict(feed: Mapping[str, object]) -> dict[str, object]:
    if not isinstance(feed, Mapping):
        raise TypeError(f"input_feed must map names to arrays, but is a {type(feed).__name__}")
    return dict(feed)
