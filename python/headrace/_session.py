"""Loading and running a model."""

from __future__ import annotations

import copy
import functools
import os
import time
import traceback
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from headrace import _native
from headrace._arrays import Array, onnx_type_name
from headrace._binding import IOBinding
from headrace._devices import PER_THREAD_STREAM
from headrace._model import Model, check_arguments, should_wait
from headrace._options import RunOptions, SessionOptions
from headrace._providers import Provider, ProviderOptions, Requested, requested_providers
from headrace._values import OrtValue
from headrace.errors import InvalidArgument


@dataclass(frozen=True)
class NodeArg:
    """An input or output as the model declares it."""

    name: str
    type: str
    """Such as "tensor(float)"."""
    shape: list[int | str | None]
    """For each axis its size, its name, or None. Empty for a scalar or an undeclared rank."""

    def __hash__(self) -> int:
        return hash((self.name, self.type))


@dataclass
class ModelMetadata:
    """What a model's file says about it."""

    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """A loaded model. Any number of threads may run it at once."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[ProviderOptions] | None = None,
        **onnxruntime_options: object,
    ) -> None:
        """Loads an ONNX file, or its bytes, for the first usable one of `providers`.

        With no providers the model runs on the GPU if there is one, otherwise on the CPU.
        """
        for keyword in sorted(onnxruntime_options.keys() - _IGNORED_KEYWORDS):
            warnings.warn(f"ignoring {keyword!r}, which InferenceSession lacks", stacklevel=2)
        if not isinstance(path_or_bytes, bytes | str | os.PathLike):
            kind = type(path_or_bytes).__name__
            raise TypeError(f"the model must be a path or bytes, not {kind}")
        if not isinstance(sess_options, SessionOptions | None):
            kind = f"{type(sess_options).__module__}.{type(sess_options).__name__}"
            raise TypeError(f"sess_options must be a headrace.SessionOptions, not {kind}")
        # Libraries read these, as they do `_providers` and `_provider_options`.
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._sess_options = copy.copy(sess_options or SessionOptions())
        self._load(requested_providers(providers, provider_options))

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that a call must give."""
        return [_node_arg(info) for info in self._session.inputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that a call may give, in place of the model's own values."""
        return [_node_arg(info) for info in self._session.defaulted_inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [_node_arg(info) for info in self._session.outputs]

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(*self._session.metadata())

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        """The first is the one that runs the model."""
        return self._providers

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return self._provider_options

    def set_providers(
        self,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[ProviderOptions] | None = None,
    ) -> None:
        """Loads the model again, for other providers."""
        self._load(requested_providers(providers, provider_options))

    def disable_fallback(self) -> None:
        """Changes nothing: a failure on the GPU is always an error."""

    def enable_fallback(self) -> None:
        """Changes nothing: a failure on the GPU is always an error."""

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, object],
        run_options: RunOptions | None = None,
    ) -> list[Array]:
        """Runs the model, and returns the named outputs, or all, as NumPy arrays.

        Inputs are NumPy, PyTorch or CuPy arrays, lists, or OrtValues.
        """
        if run_options is None and type(input_feed) is dict and self._is_plain:
            names = output_names or ()
            if isinstance(names, (list, tuple)):
                arrays = _native.run_arrays(self._session, names, input_feed, np.ndarray)
                if arrays is not None:
                    return arrays
        return [value.numpy() for value in self._model.run(output_names, input_feed, run_options)]

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, object],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """As `run`, but returns OrtValues, on the CPU."""
        return self._model.run(output_names, input_dict_ort_values, run_options)

    def enqueue(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, object],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """Puts the call on its stream and returns at once, with outputs on the session's device."""
        return self._model.run(output_names, input_feed, run_options, on_device=True, waits=False)

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, object],
        callback: Callable[[list[Array], Any, str], object] | None = None,
        user_data: object = None,
        run_options: RunOptions | None = None,
    ) -> Future[list[Array]]:
        """Runs on another thread, which then calls `callback(outputs, user_data, error_text)`."""
        check_arguments(output_names, input_feed, run_options)
        model, names = self._model, list(output_names or ())
        # The other thread has streams of its own, so these are made ready here.
        stream = model.stream_for(run_options, input_feed)
        feed = {key: OrtValue(model.to_tensor(key, x, stream)) for key, x in input_feed.items()}
        options = copy.copy(run_options or RunOptions())
        options.stream = stream
        if stream == PER_THREAD_STREAM:
            raise InvalidArgument("run_async cannot use the per-thread stream; call enqueue")

        def work() -> list[Array]:
            try:
                outputs = [value.numpy() for value in model.run(names, feed, options)]
            except Exception as error:
                _call_back(callback, [], user_data, str(error))
                raise
            _call_back(callback, outputs, user_data, "")
            return outputs

        return _workers(os.getpid()).submit(work)

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        """Runs the model on the bound tensors, and waits unless the options say not to."""
        model = self._model
        if iobinding._model is not model:
            raise InvalidArgument("the IOBinding belongs to another session")
        stream, waits = model.stream_for(run_options, {}), should_wait(run_options)
        iobinding._run(model.call_options(run_options, stream, waits), stream, waits)
        model.after_run(run_options)

    def prepare(self, input_shapes: Mapping[str, Sequence[int]]) -> None:
        """Compiles all that a call with these shapes needs, so that it can be captured."""
        self._session.prepare(dict(input_shapes))

    def end_profiling(self) -> str:
        """Writes ONNX Runtime's form of trace, and returns its path; empty if there is none."""
        profile, self._model.profile, self._is_plain = self._model.profile, None, True
        if profile is None:
            return ""
        started = datetime.fromtimestamp(self._started_ns / 1e9)
        path = f"{self._sess_options.profile_file_prefix}_{started:%Y-%m-%d_%H-%M-%S_%f}.json"
        Path(path).write_text(profile.onnxruntime_trace(), encoding="utf-8")
        return path

    def get_profiling_start_time_ns(self) -> int:
        return self._started_ns if self._sess_options.enable_profiling else 0

    def memory(self) -> _native.MemoryUsage:
        """The bytes that the session holds on its device."""
        return self._session.memory()

    def release_memory(self) -> None:
        """Gives back all memory but the weights, the latest call's code and what is in use."""
        self._session.release_memory()

    def inspect(self, input_shapes: Mapping[str, Sequence[int]]) -> _native.PlanReport:
        """The kernels and memory that a call with these shapes would use."""
        return self._session.inspect(dict(input_shapes))

    def statistics(self) -> _native.SessionStatistics:
        """How many programs this session has compiled, and how many plans it has made."""
        return self._session.statistics()

    def __getstate__(self) -> dict[str, Any]:
        """All but the loaded model, which is loaded again from its path or bytes."""
        state = {key: x for key, x in vars(self).items() if key not in ("_model", "_session")}
        # A stream means nothing in another process.
        state["_requested"] = [
            (name, {key: x for key, x in settings.items() if "compute_stream" not in key})
            for name, settings in self._requested
        ]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._load(self._requested)

    def _load(self, requested: Requested) -> None:
        source = Path(self._model_path) if self._model_path is not None else self._model_bytes
        self._model = Model(source or b"", self._sess_options, requested)
        self._session = self._model.session
        self._requested = requested
        self._providers = list(self._model.providers)
        self._provider_options = self._model.providers
        self._is_plain = self._model.profile is None
        self._started_ns: int = time.time_ns()


_IGNORED_KEYWORDS = {"disabled_optimizers", "enable_fallback", "read_config_from_model"}


@functools.lru_cache(maxsize=1)
def _workers(process: int) -> ThreadPoolExecutor:
    """Python waits for these as it exits. A forked child makes its own."""
    return ThreadPoolExecutor(max(8, os.cpu_count() or 1), "headrace")


def _call_back(callback: Callable[..., object] | None, *arguments: object) -> None:
    try:
        if callback is not None:
            callback(*arguments)
    except Exception:
        traceback.print_exc()


def _node_arg(info: _native.TensorInfo) -> NodeArg:
    shape = [axis.name or None if axis.size is None else axis.size for axis in info.shape or []]
    return NodeArg(info.name, onnx_type_name(info), shape)
