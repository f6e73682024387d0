import enum
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

version: str

def cuda_problem() -> str: ...
def vulkan_problem() -> str: ...
def vulkan_is_software() -> bool: ...

class DType(enum.Enum):
    none = 0
    float32 = 1
    uint8 = 2
    int8 = 3
    uint16 = 4
    int16 = 5
    int32 = 6
    int64 = 7
    string = 8
    bool = 9
    float16 = 10
    float64 = 11
    uint32 = 12
    uint64 = 13
    complex64 = 14
    complex128 = 15
    bfloat16 = 16
    float8_e4m3fn = 17
    float8_e4m3fnuz = 18
    float8_e5m2 = 19
    float8_e5m2fnuz = 20
    uint4 = 21
    int4 = 22
    float4_e2m1fn = 23
    float8_e8m0fnu = 24
    uint2 = 25
    int2 = 26
    float6_e2m3fn = 27
    float6_e3m2fn = 28
    sequence = 254
    map = 255

class Device:
    is_cpu: bool
    is_cuda: bool
    index: int
    @staticmethod
    def cpu() -> Device: ...
    @staticmethod
    def cuda(index: int, /) -> Device: ...
    @staticmethod
    def vulkan(index: int, /) -> Device: ...

class Tensor:
    dtype: DType
    shape: list[int]
    device: Device
    address: int
    @staticmethod
    def borrow(array: object, /) -> Tensor | None: ...
    @staticmethod
    def at_address(
        dtype: DType, shape: Sequence[int], address: int, device: Device, owner: object, /
    ) -> Tensor: ...
    def describe(self) -> TensorInfo: ...
    def copy_to(self, device: Device, /) -> Tensor: ...
    def numpy(self) -> NDArray[Any]: ...

def fixes_addresses(settings: Mapping[str, str], /) -> bool: ...
def all_providers() -> list[str]: ...
def available_providers() -> list[str]: ...
def provider_of(device: Device, /) -> str: ...
def has_option(provider: str, name: str, /) -> bool: ...
def save_model(source: Path | bytes, target: Path, config: Mapping[str, str], /) -> None: ...
def copy(source: Tensor, target: Tensor, /) -> None: ...
def synchronize(device: Device, stream: int | None, /) -> None: ...
def from_dlpack(capsule: object, /) -> Tensor | None: ...
def to_dlpack(tensor: Tensor, /) -> Any: ...
def with_type(tensor: Tensor, dtype: DType, /) -> Tensor: ...
def make_strings(words: list[object], shape: Sequence[int], /) -> Tensor: ...
def make_sequence(items: Sequence[Tensor], /) -> Tensor: ...
def make_map(keys: Tensor, values: Tensor, /) -> Tensor: ...
def make_none() -> Tensor: ...
def onnx_type_name(declared: DType | TensorInfo, /) -> str: ...

class Extent:
    size: int | None
    name: str

class TensorInfo:
    name: str
    dtype: DType
    shape: list[Extent] | None
    contents: list[TensorInfo]
    optional: bool

class Kernel:
    operation: str
    node: str
    dtype: str
    shape: list[int]

class PlanReport:
    kernels: list[Kernel]
    scratch_bytes: int
    weight_bytes: int
    complete: bool

class SessionStatistics:
    programs_compiled: int
    plans_made: int

class MemoryUsage:
    weights: int
    arenas: int
    workspaces: int
    outputs: int
    total: int

class SharedThreadPool:
    def __init__(self, count: int, /) -> None: ...

class OperatorLibrary:
    def __init__(self, loader: Path, library: Path, /) -> None: ...

class SessionOptions:
    device: Device | None
    threads: int
    use_tf32: bool
    compile_ahead: bool
    reference: bool
    deterministic: bool
    lanes: bool
    initializers: dict[str, Tensor]
    seed: int | None
    fixed_sizes: dict[str, int]
    stream: int | None
    def share(self, threads: SharedThreadPool, /) -> None: ...
    def add_operators(self, library: OperatorLibrary, /) -> None: ...
    def apply_provider(self, provider: str, settings: Mapping[str, str], /) -> None: ...
    def apply_config(self, entries: Mapping[str, str], /) -> None: ...

class Session:
    inputs: list[TensorInfo]
    defaulted_inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    device: Device
    @staticmethod
    def from_file(path: Path, options: SessionOptions, /) -> Session: ...
    @staticmethod
    def from_bytes(model: bytes, options: SessionOptions, /) -> Session: ...
    def metadata(self) -> tuple[str, str, str, str, str, int, dict[str, str]]: ...
    def prepare(self, input_shapes: dict[str, Sequence[int]], /) -> None: ...
    def inspect(self, input_shapes: dict[str, Sequence[int]], /) -> PlanReport: ...
    def statistics(self) -> SessionStatistics: ...
    def memory(self) -> MemoryUsage: ...
    def release_arenas(self) -> None: ...
    def release_memory(self) -> None: ...

class TerminateFlag:
    is_set: bool

class Profile:
    def onnxruntime_trace(self) -> str: ...

class CallOptions:
    def __init__(
        self,
        stream: int | None,
        waits: bool,
        terminate: TerminateFlag | None,
        profile: Profile | None,
    ) -> None: ...

class EnqueuedRun:
    def is_done(self) -> bool: ...
    def wait(self) -> None: ...
    def order_before(self, stream: int, /) -> None: ...

def run_arrays(
    session: Session, output_names: Sequence[str], feed: dict[str, object], array_type: type, /
) -> list[NDArray[Any]] | None: ...
def run_tensors(
    session: Session,
    output_names: Sequence[str],
    inputs: dict[str, Tensor],
    output_device: Device,
    call: CallOptions,
    /,
) -> tuple[list[Tensor], EnqueuedRun]: ...

class IoBinding:
    def __init__(self, session: Session, fixes_addresses: bool, /) -> None: ...
    def bind_input(self, name: str, tensor: Tensor, /) -> None: ...
    def bind_output(self, name: str, device: Device, /) -> None: ...
    def bind_output_buffer(self, name: str, buffer: Tensor, /) -> None: ...
    def clear_inputs(self) -> None: ...
    def clear_outputs(self) -> None: ...
    def run(self, call: CallOptions, /) -> None: ...
    def last_run(self) -> EnqueuedRun: ...
    def outputs(self, are_shared: bool, /) -> list[Tensor]: ...
