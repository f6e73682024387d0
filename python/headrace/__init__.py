"""Runs ONNX models on NVIDIA GPUs and CPUs, through ONNX Runtime's interface."""

from headrace import _native, errors
from headrace._binding import IOBinding, OrtValue
from headrace._options import ExecutionMode, GraphOptimizationLevel, SessionOptions
from headrace._providers import get_available_providers, get_device
from headrace._session import InferenceSession, NodeArg

__version__ = _native.version

__all__ = [
    "ExecutionMode",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "NodeArg",
    "OrtValue",
    "SessionOptions",
    "errors",
    "get_available_providers",
    "get_device",
]
