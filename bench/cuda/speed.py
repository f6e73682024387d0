"""Time headrace and PyTorch on the workloads on a GPU, and print a Markdown table.

Each model is prepared in a process of its own, side by side; then they are timed one at a time.
A figure is the median wall time of one call and the wait for it, with inputs and outputs on the
GPU. The runtimes take turns in short bursts.
headrace's output is checked before it is timed.
"""

import argparse
import copy
import multiprocessing
import os
import statistics
import sys
import traceback
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

os.environ.setdefault("TORCHINDUCTOR_FREEZING", "1")
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "2")
os.environ.setdefault("OMP_NUM_THREADS", "1")

import torch

sys.path.append(str(Path(__file__).parents[1] / "models"))

import workloads
from common import (
    Call,
    Eager,
    Precision,
    bind,
    captured,
    compare,
    load,
    median_milliseconds,
    to_gpu,
)
from floors import Work, count_work, measure_ceilings

Times = dict[str, float]
CONVERTED = Precision.CONVERTED.value


@dataclass(frozen=True)
class Job:
    name: str
    precision: Precision
    with_compiled: bool


def prepare(job: Job) -> dict[str, tuple[dict[str, Call], Work]]:
    """For each case of the workload, the calls to time and the work that each does."""
    torch.backends.cudnn.benchmark = True
    original = workloads.build(job.name)
    ours = {"headrace": job.precision}
    if job.precision is Precision.FLOAT16:
        ours[CONVERTED] = Precision.CONVERTED
    sessions = {name: load(job.name, original, p, p.exporter) for name, p in ours.items()}
    peer = Eager(job.name, original, job.precision)

    def checked_call(name: str, given: workloads.Inputs) -> Call:
        session, inputs = sessions[name], to_gpu(given, ours[name])
        errors = compare(session, original, inputs, ours[name])
        if not errors.is_acceptable:
            raise AssertionError(f"{job.name} in {ours[name].value}: {errors}")
        binding = bind(session, inputs)
        return lambda: (session.run_with_iobinding(binding), inputs)

    def calls_for(shape: tuple[int, ...]) -> tuple[dict[str, Call], Work]:
        inputs = workloads.WORKLOADS[job.name].inputs(*shape)
        arguments = peer.arguments(inputs)
        calls = {name: checked_call(name, inputs) for name in ours}
        calls["CUDA graph"] = captured(lambda: peer.model(*arguments))
        if job.with_compiled:
            compiled = torch.compile(copy.deepcopy(peer.model), dynamic=False)
            calls["compiled"] = captured(lambda: compiled(*arguments))
        plan = sessions["headrace"].inspect({name: x.shape for name, x in inputs.items()})
        return calls, count_work(peer.model, arguments, len(plan.kernels))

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
    pipe.send({case: (median_milliseconds(calls), work) for case, (calls, work) in cases.items()})


def print_table(precision: Precision, rows: dict[str, tuple[Times, Work]]) -> None:
    ceilings = measure_ceilings(precision.dtype)
    peers = [name for name in next(iter(rows.values()))[0] if name not in ("headrace", CONVERTED)]
    columns = [precision.value, "headrace, ms", *(f"{peer}, ms | Speed-up" for peer in peers)]
    print(f"\nCeilings: {ceilings}\n\n| {' | '.join(columns)} | Floor, ms | Set by | Reached |")
    print(f"|---|{'--:|' * (2 + 2 * len(peers))}---|--:|")
    for case, (ms, work) in rows.items():
        cells = [f"{ms[peer]:.3f} | {ms[peer] / ms['headrace']:.2f}" for peer in peers]
        floor, cause = ceilings.floor(work)
        cells.append(f"{floor:.3f} | {cause} | {floor / ms['headrace']:.0%}")
        print(f"| {case} | {ms['headrace']:.3f} | {' | '.join(cells)} |")
    means = [
        statistics.geometric_mean(ms[peer] / ms["headrace"] for ms, _ in rows.values())
        for peer in peers
    ]
    print(f"| geometric mean | | {' | '.join(f'| **{mean:.2f}**' for mean in means)} | | | |")
    if precision is Precision.FLOAT16:
        print(f"\nThe float32 files with {CONVERTED}, against the float16 files:")
        for case, (ms, _) in rows.items():
            print(f"{case}: {ms[CONVERTED] / ms['headrace'] - 1:+.1%}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(workloads.WORKLOADS))
    parser.add_argument("--precision", type=Precision, action="append", help="float16 or TF32")
    parser.add_argument("--compiled", action="store_true", help="also time torch.compile (slow)")
    args = parser.parse_args()
    precisions = args.precision or [Precision.FLOAT16, Precision.TF32]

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
    tables: dict[Precision, dict[str, tuple[Times, Work]]] = {}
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
