"""Time headrace through Vulkan on the workloads in float16, and print a Markdown table.

The peers are eager PyTorch replayed as a CUDA graph, so the GPU must be NVIDIA's, and ONNX
Runtime's WebGPU provider, with and without graph capture, of which the better counts. The method is
that of bench/cuda/speed.py.
"""

import argparse
import math
import multiprocessing
import os
import statistics
import sys
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")

import torch

sys.path += [str(Path(__file__).parents[1] / folder) for folder in ("models", "cuda")]

import common
import workloads
from common import VULKAN, Call, Precision

Calls = dict[str, dict[str, Call]]
Times = dict[str, dict[str, float]]
HALF = Precision.FLOAT16
PEERS = ("CUDA graph", "WebGPU")


def cases_of(name: str) -> dict[str, workloads.Inputs]:
    workload = workloads.WORKLOADS[name]
    return {f"{name} {'x'.join(map(str, s))}": workload.inputs(*s) for s in workload.shapes}


def beside_pytorch(name: str, original: torch.nn.Module) -> Calls:
    torch.backends.cudnn.benchmark = True
    session = common.load(name, original, HALF, HALF.exporter, provider=VULKAN)
    peer = common.Eager(name, original, HALF)

    def calls_for(case: str, given: workloads.Inputs) -> dict[str, Call]:
        inputs = common.to_gpu(given, HALF)
        errors = common.compare(session, original, inputs, HALF)
        if not errors.is_acceptable:
            raise AssertionError(f"{case}: {errors}")
        binding, arguments = common.bind(session, inputs), peer.arguments(given)
        return {
            "headrace": lambda: session.run_with_iobinding(binding),
            "CUDA graph": common.captured(lambda: peer.model(*arguments)),
        }

    return {case: calls_for(case, given) for case, given in cases_of(name).items()}


def on_webgpu(name: str, original: torch.nn.Module) -> Calls:
    import webgpu

    path = common.exported(name, original, HALF, HALF.exporter)
    calls: Calls = {}
    for case, given in cases_of(name).items():
        inputs = {key: x.cpu().numpy() for key, x in common.to_gpu(given, HALF).items()}
        calls[case] = {}
        for label, captures in (("WebGPU", False), ("WebGPU captured", True)):
            try:
                calls[case][label], _ = webgpu.bound_call(path, inputs, captures)
            except Exception as error:
                print(f"{case} does not run as {label}: {error!s:.300}", file=sys.stderr)
    return calls


@torch.no_grad()
def work(name: str, stages: list[Callable[..., Calls]], pipe: Connection) -> None:
    original = workloads.build(name)
    for prepare in stages:
        try:
            cases = prepare(name, original)
        except Exception:
            traceback.print_exc()
            cases = {}
        pipe.send("ready")
        pipe.recv()
        rounds = 5 if prepare is beside_pytorch else 1  # The other's calls are far longer.
        pipe.send(
            {case: common.median_milliseconds(calls, rounds) for case, calls in cases.items()}
        )
        pipe.recv()


def time_stage(pipes: list[Connection], rows: Times) -> None:
    """All prepare side by side, and are then timed one at a time."""
    for pipe in pipes:
        pipe.recv()
    for pipe in pipes:
        pipe.send("time")
        for case, times in pipe.recv().items():
            rows.setdefault(case, {}).update(times)
    for pipe in pipes:
        pipe.send("go on")


def print_table(rows: Times) -> None:
    print(
        f"\n| float16 | headrace, ms | {' | '.join(f'{peer}, ms | Speed-up' for peer in PEERS)} |"
    )
    print(f"|---|{'--:|' * (1 + 2 * len(PEERS))}")
    ratios: dict[str, list[float]] = {peer: [] for peer in PEERS}
    for case, times in rows.items():
        ours = times.get("headrace", math.nan)
        cells = []
        for peer in PEERS:
            best = min((ms for key, ms in times.items() if key.startswith(peer)), default=math.nan)
            cells.append(f"{best:.3f} | {best / ours:.2f}")
            ratios[peer] += [] if math.isnan(best / ours) else [best / ours]
        print(f"| {case} | {ours:.3f} | {' | '.join(cells)} |")
    means = (
        f"| **{statistics.geometric_mean(x):.2f}** of {len(x)}" if x else "|"
        for x in ratios.values()
    )
    print(f"| geometric mean | | {' | '.join(means)} |", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(workloads.WORKLOADS))
    parser.add_argument("--without-webgpu", action="store_true")
    arguments = parser.parse_args()
    stages = [beside_pytorch] if arguments.without_webgpu else [beside_pytorch, on_webgpu]

    pipes = []
    for name in arguments.names:
        ours, theirs = multiprocessing.Pipe()
        multiprocessing.get_context("spawn").Process(
            target=work, args=(name, stages, theirs)
        ).start()
        theirs.close()
        pipes.append(ours)

    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    rows: Times = {}
    for _ in stages:
        time_stage(pipes, rows)
        print_table(rows)
    expected = sum(len(workloads.WORKLOADS[name].shapes) for name in arguments.names)
    return int(sum("headrace" in times for times in rows.values()) < expected)


if __name__ == "__main__":
    sys.exit(main())
