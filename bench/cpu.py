"""Times headrace against ONNX Runtime on the CPU, in float32, and prints a Markdown table.

Times drift on a shared machine, and idle threads spin for a while. So each runtime stays loaded in
a process of its own, they take turns at short bursts with a pause between, and the speed-up is the
median of the rounds' ratios. headrace runs the tracing exporter's file; ONNX Runtime runs both
exporters' files and is credited with the faster. All outputs are first checked against PyTorch's.
"""

import argparse
import platform
import re
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from timed_process import TimedProcess

BURST_SECONDS = 0.2
PAUSE_SECONDS = 0.15


@dataclass(frozen=True)
class Result:
    case: str
    threads: int
    ours: list[float]
    """Seconds a call, for each round."""
    theirs: list[float]
    error: float

    @property
    def speedup(self) -> float:
        return statistics.median(them / us for us, them in zip(self.ours, self.theirs))

    def row(self) -> str:
        ours, theirs = (1e3 * statistics.median(times) for times in (self.ours, self.theirs))
        times = f"{ours:.1f} | {theirs:.1f} | {self.speedup:.2f}"
        return f"| {self.case} | {self.threads} | {times} | {self.error:.0e} |"


def take_turns(processes: list[TimedProcess], rounds: int) -> list[list[float]]:
    times: dict[TimedProcess, list[float]] = {process: [] for process in processes}
    for round_ in range(rounds):
        for process in reversed(processes) if round_ % 2 else processes:
            time.sleep(PAUSE_SECONDS)
            times[process].append(process.burst(BURST_SECONDS))
    return list(times.values())


def measure(args: argparse.Namespace, processes: list[TimedProcess]) -> Iterator[Result]:
    # Imported here, so that the timed processes, which import this file, never load PyTorch.
    import exports
    import workloads

    for name in args.names or workloads.WORKLOADS:
        if name not in workloads.WORKLOADS:
            raise SystemExit(f"no workload is named {name}; try {', '.join(workloads.WORKLOADS)}")
        model = workloads.build(name)
        paths = [exports.exported(name, exporter) for exporter in ("trace", *exports.EXPORTERS)]
        for shape in workloads.WORKLOADS[name].shapes:
            if shape[0] != 1 and not args.all:
                continue
            case = f"{name} {'x'.join(map(str, shape))}"
            feed, want = exports.sample(name, model, shape)
            for threads in args.threads:
                errors = []
                for process, path in zip(processes, paths, strict=True):
                    errors.append(exports.relative_error(process.load(path, threads, feed), want))
                    if not errors[-1] < exports.tolerance(name):
                        raise SystemExit(f"{case}: {process.runtime} is off by {errors[-1]:.1e}")
                ours, *theirs = take_turns(processes, args.rounds)
                yield Result(case, threads, ours, min(theirs, key=statistics.median), errors[0])


def processor() -> str:
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return found[1] if found else platform.machine()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="workloads (default: all six)")
    parser.add_argument("--all", action="store_true", help="the batched cases too")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()

    print(f"{processor()}, ONNX Runtime {version('onnxruntime')}, {args.rounds} rounds\n")
    print("| Case | Threads | headrace (ms) | ONNX Runtime (ms) | Speed-up | Relative error |")
    print("|---|--:|--:|--:|--:|--:|", flush=True)
    results = []
    with (
        TimedProcess("headrace") as ours,
        TimedProcess("onnxruntime") as theirs_traced,
        TimedProcess("onnxruntime") as theirs_dynamo,
    ):
        for result in measure(args, [ours, theirs_traced, theirs_dynamo]):
            results.append(result)
            print(result.row(), flush=True)
    for threads in args.threads:
        mean = statistics.geometric_mean(r.speedup for r in results if r.threads == threads)
        print(f"| **Geometric mean** | {threads} | | | **{mean:.2f}** | |")


if __name__ == "__main__":
    main()
