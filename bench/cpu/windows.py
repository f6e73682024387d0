"""Times the seven batch-1 cases under wine, beside ONNX Runtime for Windows and our Linux build.

The method is speed.py's. Each runtime stays loaded in a process of its own, which runs this file
with --serve, since a Python on Linux cannot share a process pool with one on Windows.
"""

import argparse
import contextlib
import functools
import os
import pickle
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

import speed
import timed_process

ROOT = Path(__file__).parents[2]


def serve() -> None:
    with contextlib.suppress(EOFError):
        while True:
            function, *arguments = pickle.load(sys.stdin.buffer)
            pickle.dump(getattr(timed_process, function)(*arguments), sys.stdout.buffer)
            sys.stdout.flush()


class PipedProcess(subprocess.Popen):
    """On Windows if there is a `build` for it."""

    def __init__(self, runtime: str, build: Path | None = None) -> None:
        python = [ROOT / "tools/windows/wine.sh", "python"] if build else [sys.executable]
        path = {"PYTHONPATH": str(build.resolve() / "python")} if build else {}
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        super().__init__([*python, __file__, "--serve"], env=os.environ | path, **pipes)
        self.runtime = runtime

    def _call(self, *call: Any) -> Any:
        pickle.dump(call, self.stdin)
        self.stdin.flush()
        try:
            return pickle.load(self.stdout)
        except EOFError:
            raise SystemExit(self.stderr.read().decode()) from None

    def load(self, path: Path, threads: int, feed: timed_process.Feed) -> list[Any]:
        return self._call("_load", self.runtime, str(path), threads, feed)

    def burst(self, seconds: float) -> float:
        return self._call("_burst", seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="how the cases' names begin (default: all)")
    parser.add_argument("--build", type=Path, default=ROOT / "build-windows")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()

    from cases import SEVEN

    print(f"{speed.processor()}; {args.rounds} rounds")
    titles = "headrace, ms", "ONNX Runtime, ms", "Speed-up", "On Linux, ms", "Wine / Linux"
    speed.heading("Case", "Threads", *titles)
    ratios: dict[int, list[tuple[float, float]]] = {threads: [] for threads in args.threads}
    with contextlib.ExitStack() as stack:
        start = functools.partial(PipedProcess, build=args.build)
        processes = [start("headrace"), PipedProcess("headrace"), *map(start, ["onnxruntime"] * 3)]
        ours, linux, *theirs = map(stack.enter_context, processes)
        for case in speed.chosen(SEVEN, args):
            files = case.files() + ([case.fused()] if case.fused else [])
            loads = [(ours, files[0]), (linux, files[0]), *zip(theirs, files)]
            for threads in args.threads:
                speed.load_checked(case, loads, threads)
                own, on_linux, *others = speed.bursts([p for p, _ in loads], args.rounds)
                best = min(others, key=statistics.median)
                ahead, slower = speed.ratio(best, own), speed.ratio(own, on_linux)
                ratios[threads].append((ahead, slower))
                times = *map(speed.milliseconds, (own, best)), f"{ahead:.2f}"
                speed.row(case.name, threads, *times, speed.milliseconds(on_linux), f"{slower:.2f}")
    for threads, pairs in ratios.items():
        ahead, slower = (f"**{statistics.geometric_mean(each):.2f}**" for each in zip(*pairs))
        speed.row("**Geometric mean**", threads, "", "", ahead, "", slower)


if __name__ == "__main__":
    if sys.argv[1:] == ["--serve"]:
        serve()
    else:
        main()
