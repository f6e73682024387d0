"""Time headrace and PyTorch on the workloads on a GPU, and print a Markdown table.

Each model is prepared in a process of its own, side by side; then they are timed one at a time.
A figure is the median wall time of one call and the wait for it, with inputs and outputs on the
GPU. The runtimes take turns in short bursts, so that both meet the same clocks and temperature.
headrace's output is checked before it is timed.
"""

import argparse
import copy
import multiprocessing
import os
import statistics
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection

os.environ.setdefault("TORCHINDUCTOR_FREEZING", "1")
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "2")
os.environ.setdefault("OMP_NUM_THREADS", "1")

import torch

import workloads
from gpu_common import Precision, bind, compare, load, to_gpu

Call = Callable[[], object]


@dataclass(frozen=True)
class Job:
    name: str
    precision: Precision
    with_compiled: bool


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


def median_milliseconds(calls: dict[str, Call]) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(5):
        for name, call in calls.items():
            for repeat in range(25):
                start = time.perf_counter()
                call()
                if repeat >= 5:
                    times[name].append(time.perf_counter() - start)
    return {name: 1e3 * statistics.median(values) for name, values in times.items()}


def prepare(job: Job) -> dict[str, dict[str, Call]]:
    """For each case of the workload, the calls to time."""
    torch.backends.cudnn.benchmark = True
    original = workloads.build(job.name)
    session = load(job.name, original, job.precision, job.precision.exporter)
    peer = copy.deepcopy(original).to("cuda", job.precision.dtype)
    peer.capturable = True
    is_convnet = job.name in ("resnet50", "mobilenetv2")
    if is_convnet:
        peer = peer.to(memory_format=torch.channels_last)

    def calls_for(shape: tuple[int, ...]) -> dict[str, Call]:
        inputs = to_gpu(workloads.WORKLOADS[job.name].inputs(*shape), job.precision)
        errors = compare(session, original, inputs, job.precision)
        if not errors.is_acceptable:
            raise AssertionError(f"{job.name} {shape} in {job.precision.value}: {errors}")
        binding = bind(session, inputs)
        layout = torch.channels_last if is_convnet else torch.contiguous_format
        arguments = [
            x.to(job.precision.dtype, memory_format=layout) if x.is_floating_point() else x
            for x in inputs.values()
        ]
        calls = {
            "headrace": lambda: (session.run_with_iobinding(binding), inputs),
            "CUDA graph": captured(lambda: peer(*arguments)),
        }
        if job.with_compiled:
            compiled = torch.compile(copy.deepcopy(peer), dynamic=False)
            calls["compiled"] = captured(lambda: compiled(*arguments))
        return calls

    shapes = workloads.WORKLOADS[job.name].shapes
    return {f"{job.name} {'x'.join(map(str, shape))}": calls_for(shape) for shape in shapes}


@torch.no_grad()
def work(job: Job, pipe: Connection) -> None:
    try:
        cases = prepare(job)
    except Exception:
        traceback.print_exc()
        cases = {}
    pipe.send("ready")
    pipe.recv()
    pipe.send({case: median_milliseconds(calls) for case, calls in cases.items()})


def print_table(precision: Precision, rows: dict[str, dict[str, float]]) -> None:
    peers = list(next(iter(rows.values())))[1:]
    columns = [precision.value, "headrace, ms", *(f"{peer}, ms | Speed-up" for peer in peers)]
    print(f"\n| {' | '.join(columns)} |\n|{'---|' * (2 + 2 * len(peers))}")
    for case, ms in rows.items():
        cells = [f"{ms[peer]:.3f} | {ms[peer] / ms['headrace']:.2f}" for peer in peers]
        print(f"| {case} | {ms['headrace']:.3f} | {' | '.join(cells)} |")
    means = [
        statistics.geometric_mean(ms[peer] / ms["headrace"] for ms in rows.values())
        for peer in peers
    ]
    print(f"| geometric mean | | {' | '.join(f'| **{mean:.2f}**' for mean in means)} |")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(workloads.WORKLOADS))
    parser.add_argument(
        "--precision", type=Precision, action="append", help="float16, TF32 or precision=fp16"
    )
    parser.add_argument("--compiled", action="store_true", help="also time torch.compile (slow)")
    args = parser.parse_args()
    precisions = args.precision or list(Precision)

    workers = []
    for precision in precisions:
        for name in args.names:
            job = Job(name, precision, args.compiled)
            ours, theirs = multiprocessing.Pipe()
            multiprocessing.get_context("spawn").Process(target=work, args=(job, theirs)).start()
            theirs.close()
            workers.append((job, ours))
    for _, pipe in workers:
        pipe.recv()

    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    tables: dict[Precision, dict[str, dict[str, float]]] = {}
    failures = 0
    for job, pipe in workers:
        pipe.send("go")
        if rows := pipe.recv():
            tables.setdefault(job.precision, {}).update(rows)
        else:
            failures += 1
    for precision, rows in tables.items():
        print_table(precision, rows)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
