"""Times headrace against ONNX Runtime and OpenVINO on the CPU, and prints Markdown tables.

Times drift on a shared machine, and idle threads spin for a while. So each runtime stays loaded in
a process of its own, they take turns at short bursts with a pause between, and the speed-up is the
median of the rounds' ratios. Outputs are checked before they are timed.
"""

import argparse
import contextlib
import functools
import itertools
import os
import platform
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import numpy as np

sys.path.append(str(Path(__file__).parents[1] / "models"))

from timed_process import Feed, TimedProcess

if TYPE_CHECKING:
    from cases import Case

T = TypeVar("T")

BURST_SECONDS = 0.1
PAUSE_SECONDS = 0.1
SATURATED_TOLERANCE = 0.25
"""For a peer on a quantized model: it is timed in its fastest mode, whose sums may saturate."""
SECTIONS = ("seven", "batched", "quantized", "others", "loading", "scaling")


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*titles: str) -> None:
    print()
    row(*titles)
    print("|---|" + "--:|" * (len(titles) - 1))


def milliseconds(times: Sequence[float]) -> str:
    median = 1e3 * statistics.median(times)
    return f"{median:.0f}" if median >= 100 else f"{median:#.3g}"


def ratio(above: Sequence[float], below: Sequence[float]) -> float:
    return statistics.median(a / b for a, b in zip(above, below, strict=True))


def take_turns(timers: Sequence[Callable[[], T]], rounds: int) -> list[list[T]]:
    times: list[list[T]] = [[] for _ in timers]
    turns = list(zip(timers, times))
    for round_ in range(rounds):
        for timer, own in reversed(turns) if round_ % 2 else turns:
            time.sleep(PAUSE_SECONDS)
            own.append(timer())
    return times


def bursts(processes: Sequence[TimedProcess], rounds: int) -> list[list[float]]:
    return take_turns([functools.partial(p.burst, BURST_SECONDS) for p in processes], rounds)


@functools.cache
def peaks(threads: int) -> tuple[float, float]:
    """The most float32 operations, and bytes from memory, in a second."""
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(__file__).with_name("peaks.cpp"), Path(folder, "peaks")
        flags = ["-O2", "-march=native", "-std=c++20", "-pthread"]
        subprocess.run([os.environ.get("CXX", "c++"), *flags, source, "-o", program], check=True)
        operations, bytes_ = subprocess.check_output([program, str(threads)]).split()
    return float(operations), float(bytes_)


def share_of_peak(work: Sequence[float], threads: int, seconds: float) -> str:
    """Of whichever peak is the nearer."""
    shares = (amount / seconds / peak for amount, peak in zip(work, peaks(threads)))
    share, name = max(zip(shares, ("FMA", "memory")))
    return f"{share:.0%} {name}" if share >= 0.01 else ""


def unsaturated_error(case: "Case") -> float:
    """ONNX Runtime's own, in the slower mode that keeps its sums of bytes exact on AVX2."""
    import onnxruntime

    import exports

    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")
    feed, want = case.sample()
    got = onnxruntime.InferenceSession(case.files()[0], options).run(None, feed)
    return exports.relative_error(got, want)


def load_checked(case: "Case", loads: Sequence[tuple[TimedProcess, Path]], threads: int) -> float:
    """Returns the error of the first, which is headrace."""
    import exports

    feed, want = case.sample()
    errors = [exports.relative_error(p.load(path, threads, feed), want) for p, path in loads]
    limits = [case.tolerance or 1.25 * unsaturated_error(case)]
    limits += [case.tolerance or SATURATED_TOLERANCE] * (len(loads) - 1)
    for (process, _), error, limit in zip(loads, errors, limits):
        if not error < limit:
            raise SystemExit(f"{case.name}: {process.runtime} is off by {error:.1e}")
    return errors[0]


def time_cases(cases: Sequence["Case"], args: argparse.Namespace, with_mean: bool = False) -> None:
    heading(
        "Case",
        "Threads",
        "headrace, ms",
        "ONNX Runtime, ms",
        "Speed-up",
        "OpenVINO, ms",
        "Share of peak",
        "Error",
    )
    speedups: dict[int, list[float]] = {threads: [] for threads in args.threads}
    with contextlib.ExitStack() as stack:
        runtimes = ("headrace", *["onnxruntime"] * 3, "openvino")
        ours, *theirs, openvino = (stack.enter_context(TimedProcess(name)) for name in runtimes)
        for case in cases:
            files = case.files() + ([case.fused()] if case.fused else [])
            work = ours.work(files[0], case.sample()[0])
            loads = [(ours, files[0]), *zip(theirs, files)]
            loads += [(openvino, files[0])] * case.suits_openvino
            for threads in args.threads:
                error = load_checked(case, loads, threads)
                own, *others = bursts([process for process, _ in loads], args.rounds)
                third = milliseconds(others.pop()) if case.suits_openvino else ""
                best = min(others, key=statistics.median)
                speedups[threads].append(ratio(best, own))
                times = milliseconds(own), milliseconds(best), f"{ratio(best, own):.2f}", third
                share = share_of_peak(work, threads, statistics.median(own))
                row(case.name, threads, *times, share, f"{error:.0e}")
    for threads in args.threads if with_mean else []:
        mean = statistics.geometric_mean(speedups[threads])
        row("**Geometric mean**", threads, "", "", f"**{mean:.2f}**", "", "", "")


def first_answer(runtime: str, path: Path, threads: int, feed: Feed) -> tuple[float, int]:
    # From the page cache, since a disk would be most of the time.
    for file in path.parent.glob(f"{path.name}*"):
        with file.open("rb") as stream:
            while stream.read(1 << 20):
                pass
    # A virtual machine may give idle memory to its host, and whoever goes first would fetch it.
    np.ones(5 << 28, np.uint8)
    with TimedProcess(runtime) as process:
        return process.first_answer(path, threads, feed)


def time_loading(cases: Sequence["Case"], args: argparse.Namespace) -> None:
    """Both runtimes load the same file, since files differ in size and in what can be mapped."""
    times = ("headrace, ms", "ONNX Runtime, ms", "Ratio")
    heading("Loading", "Exporter", "Threads", *times, "headrace, MB", "ONNX Runtime, MB")
    for case in cases:
        feed = case.sample()[0]
        for path, threads in itertools.product(case.files(), args.threads):
            loads = [
                functools.partial(first_answer, runtime, path, threads, feed)
                for runtime in ("headrace", "onnxruntime")
            ]
            (own, own_peaks), (theirs, their_peaks) = (
                zip(*turns) for turns in take_turns(loads, args.loads)
            )
            speeds = milliseconds(own), milliseconds(theirs), f"{ratio(own, theirs):.2f}"
            memory = (f"{max(sizes) / 1e6:.0f}" for sizes in (own_peaks, their_peaks))
            row(case.name, path.parent.name, threads, *speeds, *memory)


def time_scaling(args: argparse.Namespace) -> None:
    from cases import SEVEN

    heading("Ten times the", "Threads", "Before, ms", "After, ms", "Ratio")

    def report(name: str, threads: int, before: list[float], after: list[float]) -> None:
        row(name, threads, milliseconds(before), milliseconds(after), f"{ratio(after, before):.1f}")

    threads = args.threads[-1]
    with TimedProcess("headrace") as small, TimedProcess("headrace") as large:
        for case in chosen(SEVEN, args):
            feed = case.sample()[0]
            small.load(case.files()[0], threads, feed)
            large.load(case.files()[0], threads, {k: x.repeat(10, 0) for k, x in feed.items()})
            report(f"batch of {case.name}", threads, *bursts([small, large], args.rounds))


def chosen(cases: Sequence["Case"], args: argparse.Namespace) -> list["Case"]:
    return [case for case in cases if not args.names or case.name.startswith(tuple(args.names))]


def processor() -> str:
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return found[1] if found else platform.machine()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="how the cases' names begin (default: all)")
    parser.add_argument("--sections", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--loads", type=int, default=3, help="rounds that each start a process")
    args = parser.parse_args()

    # Imported here, so that the timed processes, which import this file, never load PyTorch.
    from cases import BATCHED, OTHERS, QUANTIZED, SEVEN

    groups = {
        "seven": SEVEN,
        "batched": BATCHED,
        "quantized": QUANTIZED,
        "others": OTHERS,
    }
    if not any(chosen(cases, args) for cases in groups.values()):
        parser.error(f"no case begins with {' or '.join(args.names)}")
    peers = f"ONNX Runtime {version('onnxruntime')}, OpenVINO {version('openvino')}"
    print(f"{processor()}; {peers}; {args.rounds} rounds")
    for threads in args.threads:
        operations, bytes_ = peaks(threads)
        print(
            f"Peaks on {threads} threads: {operations / 1e9:.0f} GFLOP/s, {bytes_ / 1e9:.0f} GB/s"
        )
    for section in args.sections:
        if section == "scaling":
            time_scaling(args)
        elif section == "loading":
            time_loading(chosen(SEVEN, args), args)
        elif cases := chosen(groups[section], args):
            time_cases(cases, args, with_mean=section == "seven")


if __name__ == "__main__":
    main()
