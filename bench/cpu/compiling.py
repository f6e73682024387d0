"""Times large graphs beside ONNX Runtime, at one size and ten times that. Prints a Markdown table.

Each is loaded in a new process. Later calls have other sizes or take other paths than the first.
"""

import argparse
import importlib
import multiprocessing
import re
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import astuple, dataclass
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parents[1] / "models"))

import large_graphs

FAMILIES = {family.__name__: family for family in large_graphs.FAMILIES}
LATER_CALLS = 30


@dataclass(frozen=True)
class Costs:
    first_answer_ms: float
    later_call_ms: float
    """The mean of the second half of them, of which some make a Plan and some find one."""
    peak_growth_mb: float


def megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def measure(runtime: str, family: str, count: int) -> Costs:
    module = importlib.import_module(runtime)
    options = module.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    graph = FAMILIES[family](count)
    source = graph.model.SerializeToString()
    times: list[float] = []
    before = megabytes("VmRSS")
    for call in range(1 + LATER_CALLS):
        # A seed for each call, so that both counts meet new sizes at the same calls.
        feed, wanted = graph.sample(np.random.default_rng(call))
        start = time.process_time()
        if call == 0:
            session = module.InferenceSession(source, options, providers=["CPUExecutionProvider"])
        (result,) = session.run(None, feed)
        times.append(1e3 * (time.process_time() - start))
        np.testing.assert_allclose(result, wanted, rtol=1e-3, atol=1e-3)
    later = statistics.mean(times[-LATER_CALLS // 2 :])
    return Costs(times[0], later, megabytes("VmHWM") - before)


def in_new_process(runtime: str, family: str, count: int) -> Costs:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(measure, runtime, family, count).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(FAMILIES), help=", ".join(FAMILIES))
    parser.add_argument("--count", type=int, default=400, help="of layers, parts or classes")
    parser.add_argument("--no-peer", action="store_true")
    args = parser.parse_args()

    print("| Graph | Runtime | First answer, ms | Later call, ms | Peak growth, MB |")
    print("|---|---|--:|--:|--:|")
    for family in args.names:
        for runtime in ["headrace"] if args.no_peer else ["headrace", "onnxruntime"]:
            small, large = (in_new_process(runtime, family, k * args.count) for k in (1, 10))
            pairs = zip(astuple(small), astuple(large), strict=True)
            cells = [f"{a:.3g} to {b:.4g} ({b / a:.1f})" for a, b in pairs]
            print("|", " | ".join([family, runtime, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
