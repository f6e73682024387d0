"""Options for loading a model, and for one run of it."""

from __future__ import annotations

import enum
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from headrace import _native
from headrace._environment import random_seed
from headrace._values import OrtValue
from headrace.errors import InvalidArgument

_ORT_FOLDER = Path(__file__).with_name("ort")
if sys.platform == "win32":
    C_LIBRARY = _ORT_FOLDER / "onnxruntime.dll"
    _OPERATOR_LOADER = _ORT_FOLDER / "headrace_ort.dll"
else:
    C_LIBRARY = _ORT_FOLDER / "libonnxruntime.so.1"
    _OPERATOR_LOADER = _ORT_FOLDER / "libheadrace_ort.so"


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


_shared_threads: list[_native.SharedThreadPool] = []


def set_global_thread_pool_sizes(
    intra_op_num_threads: int = 0, inter_op_num_threads: int = 0
) -> None:
    """Makes the threads that later sessions share if their `use_per_session_threads` is off."""
    _shared_threads[:] = [_native.SharedThreadPool(intra_op_num_threads)]


@dataclass(kw_only=True, slots=True)
class SessionOptions:
    """How a session is set up. Setting an attribute that does not exist is an error."""

    intra_op_num_threads: int = 0
    """CPU threads that work on one call, the caller's included. 0: one for each core."""

    use_per_session_threads: bool = True
    """If off, the session shares the threads of `set_global_thread_pool_sizes` with others."""

    use_deterministic_compute: bool = False
    """The same inputs give the same bits on every call, even if that costs time."""

    enable_profiling: bool = False
    """Time every step, until `end_profiling` writes a trace."""
    profile_file_prefix: str = "onnxruntime_profile_"

    optimized_model_filepath: str | os.PathLike[str] = ""
    """Where to save a copy of the model and its data: what headrace compiles is not ONNX."""

    compile_ahead: bool = True
    """Compile while loading, on guessed sizes, so that the first call is quick."""

    reference: bool = False
    """Run the graph as written, on slow float64 loops on the CPU: the yardstick for accuracy."""

    lanes: bool = True
    """Let independent branches run side by side on a GPU, where that looks faster."""

    # These steer ONNX Runtime's interpreter and its log. They are accepted and change nothing.
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    inter_op_num_threads: int = 0
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""

    _config: dict[str, str] = field(default_factory=dict, repr=False)
    _fixed_sizes: dict[str, int] = field(default_factory=dict, repr=False)
    _initializers: dict[str, OrtValue] = field(default_factory=dict, repr=False)
    _libraries: list[Path] = field(default_factory=list, repr=False)

    __hash__ = object.__hash__

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._config[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._config, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Fixes the size of each input axis of this name."""
        self._fixed_sizes[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """Changes nothing: the model compiles once for any size."""

    def add_initializer(self, name: str, ort_value: OrtValue) -> None:
        """Replaces the model's initializer of this name with a copy of the value."""
        self._initializers[name] = ort_value

    def add_external_initializers(
        self, names: Sequence[str], ort_values: Sequence[OrtValue]
    ) -> None:
        """As `add_initializer`. The files of their external data need not exist."""
        if len(names) != len(ort_values):
            raise InvalidArgument(f"there are {len(names)} names but {len(ort_values)} values")
        self._initializers.update(zip(names, ort_values))

    def register_custom_ops_library(self, path: str | os.PathLike[str]) -> None:
        """Adds the operators of a library that was written for ONNX Runtime."""
        _native.OperatorLibrary(_OPERATOR_LOADER, Path(path))  # Refuses a bad one now.
        self._libraries.append(Path(path))

    def _to_native(self) -> _native.SessionOptions:
        native = _native.SessionOptions()
        native.threads = max(self.intra_op_num_threads, 0)
        native.compile_ahead = bool(self.compile_ahead)
        native.reference = bool(self.reference)
        native.deterministic = bool(self.use_deterministic_compute)
        native.lanes = bool(self.lanes)
        native.seed = random_seed[0] % 2**64 if random_seed else None
        native.fixed_sizes = self._fixed_sizes
        native.initializers = {name: value._ready() for name, value in self._initializers.items()}
        native.apply_config(self._config)
        for library in self._libraries:
            native.add_operators(_native.OperatorLibrary(_OPERATOR_LOADER, library))
        if not self.use_per_session_threads:
            if not _shared_threads:
                set_global_thread_pool_sizes()
            native.share(_shared_threads[0])
        return native


@dataclass(kw_only=True, slots=True)
class RunOptions:
    """How calls are made. Any number of calls may use one at once."""

    stream: object = None
    """A CUDA stream to run on: PyTorch's, CuPy's, or an address. It overrides the session's."""

    # Accepted, and change nothing.
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False

    _config: dict[str, str] = field(default_factory=dict, repr=False)
    _terminate: _native.TerminateFlag = field(default_factory=_native.TerminateFlag, repr=False)

    __hash__ = object.__hash__

    @property
    def terminate(self) -> bool:
        """While this is set, calls with these options stop and raise `Fail`."""
        return self._terminate.is_set

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._terminate.is_set = bool(value)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._config[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._config, key)


def _entry(config: dict[str, str], key: str) -> str:
    if key not in config:
        raise RuntimeError(f"there is no configuration entry {key!r}")
    return config[key]
