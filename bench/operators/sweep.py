"""Times every operator beside ONNX Runtime, after checking that the results agree.

A case is marked if it takes over 1.1 times the peer's time plus 10 microseconds, or holds over 3
times its inputs and outputs plus 16 MB. The exit status is then 1. Times are the best of calls that
the two runtimes make in turns. On a GPU, tensors stay on the device.
"""

import argparse
import os
import re
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime

import headrace
from operator_case import Array, Case
from operator_cases import all_cases

SCALES = {"small": 1 / 64, "usual": 1.0, "tenfold": 10.0}
MEGABYTE = 1 << 20


@dataclass
class Measurement:
    seconds: float
    peer_seconds: float
    held_bytes: int  # The session's arenas and workspaces, which only grow, and the outputs.
    data_bytes: int  # The inputs and outputs.

    def is_slow(self) -> bool:
        return self.seconds > 1.1 * self.peer_seconds + 10e-6

    def is_large(self) -> bool:
        return self.held_bytes > 3 * self.data_bytes + 16 * MEGABYTE


class PeerError(Exception):
    pass


def load(runtime: Any, model: bytes, device: str, threads: int) -> Any:
    options = runtime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, threads
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return runtime.InferenceSession(model, options, [f"{device.upper()}ExecutionProvider"])


def caller(runtime: Any, session: Any, feed: dict[str, Array], device: str) -> Callable[[], Any]:
    has_strings = any(value.type == "tensor(string)" for value in session.get_inputs())
    if device == "cpu" or has_strings:
        return lambda: session.run(None, feed)
    binding, names = session.io_binding(), [output.name for output in session.get_outputs()]
    values = {name: runtime.OrtValue.ortvalue_from_numpy(x, device, 0) for name, x in feed.items()}

    def call() -> None:
        for name, value in values.items():
            binding.bind_ortvalue_input(name, value)
        for name in names:
            binding.bind_output(name, device)
        session.run_with_iobinding(binding)

    return call


def best_times(calls: list[Callable[[], Any]], budget_seconds: float) -> list[float]:
    fewest_rounds, calls_in_a_row = 2, 2
    best, rounds, end = [np.inf] * len(calls), 0, time.perf_counter() + budget_seconds
    while rounds < fewest_rounds or time.perf_counter() < end:
        rounds += 1
        for index, call in enumerate(calls):
            for _ in range(calls_in_a_row):
                start = time.perf_counter()
                call()
                best[index] = min(best[index], time.perf_counter() - start)
    return best


def check(got: list[Array], wanted: list[Array], tolerance: float) -> None:
    for ours, theirs in zip(got, wanted, strict=True):
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            raise ValueError(f"{ours.dtype}{ours.shape} for {theirs.dtype}{theirs.shape}")
        if tolerance == np.inf or np.array_equal(ours, theirs):
            continue
        if ours.dtype.kind != "f" and ours.dtype not in (np.uint8, np.int8):
            raise ValueError(f"{np.count_nonzero(ours != theirs)} elements differ")
        error = np.linalg.norm(ours.astype(float) - theirs) / np.linalg.norm(theirs.astype(float))
        if not error <= tolerance:
            raise ValueError(f"a relative error of {error:.2g}")


def measure(case: Case, scale: float, device: str, threads: int, seconds: float) -> Measurement:
    model, feed = case.build(scale)
    try:
        peer = load(onnxruntime, model, device, threads)
        wanted = peer.run(None, feed)
    except Exception as error:
        raise PeerError(error) from error
    session = load(headrace, model, device, threads)
    check(session.run(None, feed), wanted, case.tolerance)
    session.release_memory()  # On a GPU, that call's arena held copies of the arrays.
    calls = [caller(headrace, session, feed, device), caller(onnxruntime, peer, feed, device)]
    ours, theirs = best_times(calls, seconds)
    memory, output_bytes = session.memory(), sum(y.nbytes for y in wanted)
    input_bytes = sum(x.nbytes for x in feed.values())
    held_bytes = memory.arenas + memory.workspaces + output_bytes
    return Measurement(ours, theirs, held_bytes, input_bytes + output_bytes)


def sweep(cases: list[Case], size: str, arguments: argparse.Namespace) -> int:
    """Prints a table, and returns the number of cases that miss a target."""
    print(f"\n{size + ' size':42} {'ms':>9} {'peer, ms':>9} {'ratio':>7} {'MB':>7} {'data, MB':>8}")
    ratios, misses = {}, 0
    for case in cases:
        try:
            m = measure(case, SCALES[size], arguments.device, arguments.threads, arguments.seconds)
        except PeerError as error:
            print(f"{case.name:42} the peer fails: {str(error)[:160]}")
            continue
        except Exception as error:
            print(f"{case.name:42} FAILS: {str(error)[:160]}")
            misses += 1
            continue
        ratios[case.name] = m.peer_seconds / m.seconds
        marks = " SLOW" * m.is_slow() + " LARGE" * m.is_large()
        misses += bool(marks)
        if marks or not arguments.misses:
            print(
                f"{case.name:42} {1e3 * m.seconds:9.3f} {1e3 * m.peer_seconds:9.3f} "
                f"{ratios[case.name]:7.2f} {m.held_bytes / MEGABYTE:7.1f} "
                f"{m.data_bytes / MEGABYTE:8.1f}{marks}",
                flush=True,
            )
    if ratios:
        worst = min(ratios, key=ratios.__getitem__)
        print(
            f"{len(ratios)} cases: geometric mean {statistics.geometric_mean(ratios.values()):.2f},"
            f" worst {ratios[worst]:.2f} ({worst}); {misses} miss a target"
        )
    return misses


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=["cpu", "cuda"])
    parser.add_argument("filter", nargs="?", default="", help="a pattern for the cases' names")
    parser.add_argument("--sizes", nargs="+", choices=list(SCALES), default=list(SCALES))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=0.03, help="to time each case for")
    parser.add_argument("--misses", action="store_true", help="print only the marked cases")
    arguments = parser.parse_args()
    if (
        arguments.device == "cuda"
        and "CUDAExecutionProvider" not in onnxruntime.get_available_providers()
    ):
        parser.error("the peer has no CUDA provider: install onnxruntime-gpu")
    cases = [case for case in all_cases() if re.search(arguments.filter, case.name)]
    cases = [case for case in cases if case.has_cpu_peer or arguments.device == "cuda"]
    return int(sum(sweep(cases, size, arguments) for size in arguments.sizes) > 0)


if __name__ == "__main__":
    sys.exit(main())
