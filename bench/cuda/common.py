"""What the GPU benchmarks and the GPU accuracy check share."""

import copy
import enum
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch

import exports
import headrace
import workloads

Call = Callable[[], object]

CUDA, VULKAN = "CUDAExecutionProvider", "VulkanExecutionProvider"

# ONNX's numbers for the element types.
ELEMENT_TYPES = {torch.float32: 1, torch.int64: 7, torch.float16: 10}


class Precision(enum.Enum):
    FLOAT16 = "float16"
    TF32 = "TF32"
    CONVERTED = "precision=fp16"
    """headrace takes the float32 file and inputs, and PyTorch runs in float16."""

    @property
    def dtype(self) -> torch.dtype:
        """PyTorch's."""
        return torch.float32 if self is Precision.TF32 else torch.float16

    @property
    def exporter(self) -> str:
        """Tracing is quicker, but turns float16 attention into float32."""
        return "trace" if self is Precision.TF32 else "dynamo"


@dataclass(frozen=True)
class Errors:
    """Relative errors against PyTorch in float64: the worst output's, in the Euclidean norm."""

    headrace: float
    pytorch: float

    @property
    def is_acceptable(self) -> bool:
        return self.headrace <= 2 * self.pytorch


def exported(
    name: str, model: torch.nn.Module, precision: Precision, exporter: str, weights: str = ""
) -> Path:
    """A cached export of `model`. `weights` names any but the seeded ones."""
    half = precision is Precision.FLOAT16
    return exports.cached(
        Path(exporter, f"{name}{weights and '-'}{weights}{'-float16' * half}.onnx"),
        lambda path: workloads.export(name, path, half, exporter == "dynamo", model),
    )


def load(
    name: str,
    model: torch.nn.Module,
    precision: Precision,
    exporter: str,
    weights: str = "",
    provider: str = CUDA,
) -> headrace.InferenceSession:
    path = exported(name, model, precision, exporter, weights)
    options = {"precision": "fp16" if precision is Precision.CONVERTED else "fp32"}
    return headrace.InferenceSession(path, providers=[(provider, options)])


def to_gpu(inputs: workloads.Inputs, precision: Precision) -> workloads.Inputs:
    dtype = torch.float16 if precision is Precision.FLOAT16 else torch.float32
    return {
        name: (x.to(dtype) if x.is_floating_point() else x).cuda() for name, x in inputs.items()
    }


class Eager:
    """A workload in PyTorch on the GPU, in the layout that is fastest for it."""

    def __init__(self, name: str, original: torch.nn.Module, precision: Precision) -> None:
        is_convnet = name in ("resnet50", "mobilenetv2")
        self.layout = torch.channels_last if is_convnet else torch.contiguous_format
        self.precision = precision
        self.model = copy.deepcopy(original).to("cuda", precision.dtype)
        self.model.capturable = True
        if is_convnet:
            self.model = self.model.to(memory_format=self.layout)

    def arguments(self, inputs: workloads.Inputs) -> list[torch.Tensor]:
        return [
            x.to(memory_format=self.layout) if x.is_floating_point() else x
            for x in to_gpu(inputs, self.precision).values()
        ]


def on_vulkan(tensor: torch.Tensor) -> headrace.OrtValue:
    """A copy, since Vulkan cannot read CUDA's memory."""
    return headrace.OrtValue.ortvalue_from_numpy(tensor.cpu().numpy(), "vulkan")


def bind(session: headrace.InferenceSession, inputs: workloads.Inputs) -> headrace.IOBinding:
    """Runs once. Later runs of the binding read `inputs` and write the same outputs on the GPU."""
    session.prepare({name: x.shape for name, x in inputs.items()})
    binding = session.io_binding()
    device = "vulkan" if VULKAN in session.get_providers() else "cuda"

    for name, x in inputs.items():
        if device == "cuda":
            binding.bind_input(name, "cuda", 0, ELEMENT_TYPES[x.dtype], x.shape, x.data_ptr())
        else:
            binding.bind_ortvalue_input(name, on_vulkan(x))
    for output in session.get_outputs():
        binding.bind_output(output.name, device)
    torch.cuda.synchronize()
    session.run_with_iobinding(binding)
    for output, value in zip(session.get_outputs(), binding.get_outputs(), strict=True):
        binding.bind_ortvalue_output(output.name, value)
    return binding


@torch.no_grad()
def compare(
    session: headrace.InferenceSession,
    model: torch.nn.Module,
    inputs: workloads.Inputs,
    precision: Precision,
) -> Errors:
    torch.set_float32_matmul_precision("high")

    def pytorch_in(dtype: torch.dtype) -> list[torch.Tensor]:
        arguments = [x.to(dtype) if x.is_floating_point() else x for x in inputs.values()]
        results = copy.deepcopy(model).to("cuda", dtype)(*arguments)
        return list(results) if isinstance(results, tuple) else [results]

    exact = pytorch_in(torch.float64)

    def error_of(results: list[torch.Tensor]) -> float:
        pairs = zip(results, exact, strict=True)
        return float(torch.stack([(x.double() - y).norm() / y.norm() for x, y in pairs]).max())

    binding = bind(session, inputs)
    for _ in range(10):  # The form that is checked is the replayed graph.
        session.run_with_iobinding(binding)
    ours = [torch.from_numpy(x).cuda() for x in binding.copy_outputs_to_cpu()]
    return Errors(error_of(ours), error_of(pytorch_in(precision.dtype)))


def require_near(result: torch.Tensor, exact: torch.Tensor, allowed: float) -> None:
    error = float((result.float() - exact).norm() / exact.norm())
    if result.shape != exact.shape or not error <= allowed:
        raise AssertionError(f"a result of {result.shape} has error {error}, above {allowed}")


def waited(call: Call) -> Call:
    return lambda: (call(), torch.cuda.synchronize())


def captured(call: Call) -> Call:
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):
        for _ in range(3):
            call()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=stream):
        call()
    # The graph refers to the tensors that `call` holds.
    return waited(lambda: (graph.replay(), call))


def median_milliseconds(
    calls: dict[str, Call], rounds: int = 5, burst: int = 25
) -> dict[str, float]:
    """The calls take turns in short bursts, so that all meet the same clocks and temperature."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            for repeat in range(burst):
                start = time.perf_counter()
                call()
                if repeat >= 5:
                    times[name].append(time.perf_counter() - start)
    return {name: 1e3 * statistics.median(values) for name, values in times.items()}
