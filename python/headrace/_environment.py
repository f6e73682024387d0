"""ONNX Runtime's functions on the whole process. Most concern what headrace does not have."""

import enum

from headrace import _native

ONNXRUNTIME_VERSION = "1.32.0"
"""The release of ONNX Runtime whose interface this is."""


class OrtAllocatorType(enum.IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(enum.IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = -1
    CPU = -1
    DEFAULT = 0


class OrtMemoryInfo:
    def __init__(
        self, name: str, allocator_type: OrtAllocatorType, device_id: int, mem_type: OrtMemType
    ) -> None:
        self.name, self.allocator_type = name, allocator_type
        self.device_id, self.mem_type = device_id, mem_type


class OrtArenaCfg:
    """Accepted, and changes nothing: arenas are as large as their plans."""

    def __init__(self, *settings: object) -> None:
        pass


def get_version_string() -> str:
    return ONNXRUNTIME_VERSION


def get_build_info() -> str:
    return f"headrace {_native.version}, standing in for ONNX Runtime {ONNXRUNTIME_VERSION}"


def print_debug_info() -> None:
    print(get_build_info())
    print("CUDA:", _native.cuda_problem() or "usable")
    print("Vulkan:", _native.vulkan_problem() or "usable")


def has_collective_ops() -> bool:
    return False


def create_and_register_allocator(memory_info: OrtMemoryInfo, arena: OrtArenaCfg | None) -> None:
    """Changes nothing: each session sizes its own arenas."""


def set_default_logger_severity(severity: int) -> None:
    """Changes nothing: headrace keeps no log."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """Changes nothing: headrace keeps no log."""


def enable_telemetry_events() -> None:
    """Changes nothing: headrace has no telemetry."""


def disable_telemetry_events() -> None:
    """Changes nothing: headrace has no telemetry."""


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None
) -> None:
    """Changes nothing: headrace finds its libraries when it needs them."""


def set_seed(seed: int) -> None:
    """Seeds the random operators that have no seed of their own, in models loaded from now on."""
    random_seed[:] = [seed]


random_seed: list[int] = []
