"""The least time that a case could take on this GPU, from ceilings measured on the spot."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch.utils.flop_counter import FlopCounterMode


@dataclass(frozen=True)
class Work:
    flops: float
    """Of matmuls, convolutions and attention, as PyTorch counts them."""
    bytes: float
    """Each weight, input and output once; of an embedding table, only what is looked up."""
    launches: int


@dataclass(frozen=True)
class Ceilings:
    flops: float
    """A second, of a large matmul under sustained load."""
    bytes: float
    """A second, read and written, of a large copy."""
    launch: float
    """Seconds for each of a graph of dependent kernels that do nothing."""

    def floor(self, work: Work) -> tuple[float, str]:
        """In milliseconds, and what sets it."""
        return max(
            (1e3 * work.flops / self.flops, "arithmetic"),
            (1e3 * work.bytes / self.bytes, "memory"),
            (1e3 * work.launches * self.launch, "launches"),
        )

    def __str__(self) -> str:
        rates = f"{self.flops / 1e12:.0f} TFLOP/s, {self.bytes / 1e12:.2f} TB/s"
        return f"{rates}, {self.launch * 1e6:.2f} µs a launch"


def count_work(model: torch.nn.Module, arguments: list[torch.Tensor], launches: int) -> Work:
    with FlopCounterMode(display=False) as counter:
        results = model(*arguments)
    weights = {
        id(weight): weight
        for module in model.modules()
        if not isinstance(module, torch.nn.Embedding)
        for weight in module.parameters(recurse=False)
    }
    tensors = [*weights.values(), *arguments, *(results if type(results) is tuple else [results])]
    return Work(counter.get_total_flops(), sum(x.nbytes for x in tensors), launches)


def seconds_each(call: Callable[[], object], repeats: int) -> float:
    call()
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / repeats


def measure_ceilings(dtype: torch.dtype) -> Ceilings:
    torch.set_float32_matmul_precision("high")
    size, launches = 8192, 1000
    matrix = torch.randn(size, size, device="cuda", dtype=dtype)
    source = torch.randn(1 << 28, device="cuda")
    target, graph = torch.empty_like(source), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(launches):
            target[:1].zero_()
    return Ceilings(
        2 * size**3 / seconds_each(lambda: matrix @ matrix, 100),
        2 * source.nbytes / seconds_each(lambda: target.copy_(source), 50),
        seconds_each(graph.replay, 20) / launches,
    )
