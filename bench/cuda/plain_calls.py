"""`session.run` on NumPy arrays, as most programs call it, beside ONNX Runtime's CUDA provider.

The kernel cache starts empty. So a shape's first call shows what a new shape costs, the calls right
after it run on stand-bys, and those after `prepare` on its own kernels.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import onnxruntime

sys.path.append(str(Path(__file__).parents[1] / "models"))

import exports
import headrace
import workloads

CASES = {
    "bert": [(1, 128), (32, 128), (3, 77), (12, 300)],
    "resnet50": [(1,), (32,), (5,), (64,)],
    "mobilenetv2": [(1,), (32,), (5,)],
    "gpt2": [(1, 1, 255), (8, 1, 900)],
}
PROVIDERS = ["CUDAExecutionProvider"]
MOST_ERROR = 0.1  # The seeded convolutional nets amplify the rounding of TF32.


def first_and_later_ms(session: Any, feed: dict[str, exports.Array]) -> tuple[float, float]:
    times = []
    for _ in range(25):
        start = time.perf_counter()
        session.run(None, feed)
        times.append(1e3 * (time.perf_counter() - start))
    return times[0], statistics.median(times[10:])


def time_model(name: str, path: Path) -> None:
    start = time.perf_counter()
    ours = headrace.InferenceSession(path, providers=PROVIDERS)
    load = time.perf_counter() - start
    peer = onnxruntime.InferenceSession(path, providers=PROVIDERS)
    if PROVIDERS[0] not in peer.get_providers():
        raise RuntimeError("ONNX Runtime's CUDA provider did not load")
    for shape in CASES[name]:
        feed = {k: x.numpy() for k, x in workloads.WORKLOADS[name].inputs(*shape).items()}
        first, early = first_and_later_ms(ours, feed)
        ours.prepare({k: x.shape for k, x in feed.items()})
        later, theirs = (first_and_later_ms(session, feed)[1] for session in (ours, peer))
        error = exports.relative_error(ours.run(None, feed), peer.run(None, feed))
        if not error < MOST_ERROR:
            raise AssertionError(f"{name} {shape}: the results differ by {error:.0e}")
        case = f"{name} {'x'.join(map(str, shape))}"
        cells = f"{load:.2f} | {first:.0f} | {early:.2f} | {later:.2f} | {theirs:.2f}"
        print(f"| {case} | {cells} | {theirs / later:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(CASES))
    names = parser.parse_args().names
    with ProcessPoolExecutor() as pool:
        paths = list(pool.map(exports.exported, names, ["trace"] * len(names)))
    print("| Case | Load, s | First call | On stand-bys | Later | Peer | Speed-up |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as empty:
        os.environ["HEADRACE_CACHE_DIR"] = empty
        for name, path in zip(names, paths, strict=True):
            time_model(name, path)


if __name__ == "__main__":
    main()
