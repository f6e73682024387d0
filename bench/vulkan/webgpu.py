"""ONNX Runtime's WebGPU provider, from the package onnxruntime-ep-webgpu, at its best."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# In a virtual machine ONNX Runtime may see no GPU, where the provider itself finds it.
os.environ.setdefault("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")

import onnxruntime

Arrays = dict[str, NDArray[Any]]


@functools.cache
def find_device() -> Any:
    import onnxruntime_ep_webgpu as plugin

    onnxruntime.register_execution_provider_library("webgpu", plugin.get_library_path())
    devices = [x for x in onnxruntime.get_ep_devices() if x.ep_name == plugin.get_ep_name()]
    if not devices:
        raise RuntimeError("the WebGPU provider finds no device")
    return devices[0]


def load(path: Path, inputs: Arrays, captures: bool) -> onnxruntime.InferenceSession:
    """With its sizes fixed, so that no arithmetic on shapes is left to the CPU."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    for declared in onnx.load(path, load_external_data=False).graph.input:
        axes = declared.type.tensor_type.shape.dim
        for axis, size in zip(axes, inputs[declared.name].shape):
            if axis.dim_param:
                options.add_free_dimension_override_by_name(axis.dim_param, size)
    settings = {"enableGraphCapture": str(int(captures)), "validationMode": "disabled"}
    options.add_provider_for_devices([find_device()], settings)
    session = onnxruntime.InferenceSession(path, options)
    session.disable_fallback()
    return session


def bound_call(path: Path, inputs: Arrays, captures: bool) -> tuple[Callable[[], object], Arrays]:
    """A call with its tensors on the GPU, which waits, and the outputs that it gives."""
    session = load(path, inputs, captures)
    memory = find_device().memory_info(onnxruntime.OrtDeviceMemoryType.DEFAULT)

    def on_gpu(array: NDArray[Any]) -> onnxruntime.OrtValue:
        value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(
            array.shape, array.dtype, memory_info=memory
        )
        onnxruntime.copy_tensors([onnxruntime.OrtValue.ortvalue_from_numpy(array)], [value])
        return value

    def fetch(value: onnxruntime.OrtValue, like: NDArray[Any]) -> NDArray[Any]:
        array = np.empty_like(like)
        onnxruntime.copy_tensors([value], [onnxruntime.OrtValue.ortvalue_from_numpy(array)])
        return array

    plain = onnxruntime.RunOptions()
    plain.add_run_config_entry("gpu_graph_id", "-1")
    names = [output.name for output in session.get_outputs()]
    examples = dict(zip(names, session.run(None, inputs, plain)))
    values = {name: on_gpu(x) for name, x in inputs.items()}
    results = {name: on_gpu(np.zeros_like(y)) for name, y in examples.items()}
    binding = session.io_binding()
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    for name, value in results.items():
        binding.bind_ortvalue_output(name, value)
    word = np.zeros(1, np.float32)
    marker = on_gpu(word)

    def call() -> object:
        session.run_with_iobinding(binding)
        return fetch(marker, word), values  # Only a read waits for the queue.

    for _ in range(3):
        call()
    return call, {name: fetch(value, examples[name]) for name, value in results.items()}
