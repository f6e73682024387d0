"""A runtime with one model loaded, in a process of its own."""

import importlib
import json
import multiprocessing
import re
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

Feed = dict[str, Any]

_loaded: list[Callable[[], list[Any]]] = []
"""Within the process: what runs its model on its inputs."""


def _session(runtime: str, path: Path, threads: int, **settings: Any) -> Any:
    module = importlib.import_module(runtime)
    options = module.SessionOptions()
    options.intra_op_num_threads = threads
    options.graph_optimization_level = module.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.log_severity_level = 3
    for name, value in settings.items():
        setattr(options, name, value)
    return module.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def _openvino(path: Path, threads: int, feed: Feed) -> Callable[[], list[Any]]:
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({name: x.shape for name, x in feed.items()})
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: list(request.infer(feed, share_inputs=True, share_outputs=True).values())


def _load(runtime: str, path: Path, threads: int, feed: Feed) -> list[Any]:
    _loaded.clear()
    if runtime == "openvino":
        _loaded.append(_openvino(path, threads, feed))
    else:
        session = _session(runtime, path, threads)
        _loaded.append(lambda: session.run(None, feed))
    return _loaded[0]()


def _burst(seconds: float) -> float:
    times: list[float] = []
    while sum(times) < seconds:
        start = time.perf_counter()
        _loaded[0]()
        times.append(time.perf_counter() - start)
    # The first call wakes the threads and refills the caches, which only a long call makes up for.
    return statistics.median(times[1:] or times)


def _first_answer(runtime: str, path: Path, threads: int, feed: Feed) -> tuple[float, int]:
    importlib.import_module(runtime)
    start = time.perf_counter()
    _load(runtime, path, threads, feed)
    seconds = time.perf_counter() - start
    _loaded[0]()  # ONNX Runtime plans its memory in the first call, and takes it in the second.
    peak = re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return seconds, 1024 * int(peak[0])


def _work(runtime: str, path: Path, feed: Feed) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        prefix = f"{folder}/profile"
        session = _session(runtime, path, 1, enable_profiling=True, profile_file_prefix=prefix)
        outputs = session.run(None, feed)
        events = json.loads(Path(session.end_profiling()).read_text())
    operations = sum(event["args"].get("flops", 0) for event in events)
    moved = sum(event["args"].get("bytes", 0) for event in events)
    held = session.memory().weights + sum(x.nbytes for x in (*feed.values(), *outputs))
    return operations, min(moved, held)


class TimedProcess(ProcessPoolExecutor):
    """`runtime` is "openvino", or names a module with ONNX Runtime's interface."""

    def __init__(self, runtime: str) -> None:
        super().__init__(max_workers=1, mp_context=multiprocessing.get_context("spawn"))
        self.runtime = runtime

    def load(self, path: Path, threads: int, feed: Feed) -> list[Any]:
        """Replaces the loaded model, and returns its outputs for `feed`."""
        return self.submit(_load, self.runtime, path, threads, feed).result()

    def burst(self, seconds: float) -> float:
        """The median seconds of a call, over a short burst of them."""
        return self.submit(_burst, seconds).result()

    def first_answer(self, path: Path, threads: int, feed: Feed) -> tuple[float, int]:
        """The seconds from a file to its first outputs, and the process's peak resident bytes."""
        return self.submit(_first_answer, self.runtime, path, threads, feed).result()

    def work(self, path: Path, feed: Feed) -> tuple[float, float]:
        """By headrace's profile: a call's operations, and the bytes that come from memory."""
        return self.submit(_work, self.runtime, path, feed).result()
