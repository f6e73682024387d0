"""A runtime with one model loaded, in a process of its own."""

import importlib
import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

_loaded: dict[str, Any] = {}
"""Within the process: its session and inputs."""


def _load(runtime: str, path: Path, threads: int, feed: dict[str, Any]) -> list[Any]:
    _loaded.clear()
    module = importlib.import_module(runtime)
    options = module.SessionOptions()
    options.intra_op_num_threads = threads
    options.graph_optimization_level = module.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.log_severity_level = 3
    session = module.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    _loaded.update(session=session, feed=feed)
    session.run(None, feed)
    return session.run(None, feed)


def _burst(seconds: float) -> float:
    session, feed = _loaded["session"], _loaded["feed"]
    times: list[float] = []
    while len(times) < 2 or sum(times) < seconds:
        start = time.perf_counter()
        session.run(None, feed)
        times.append(time.perf_counter() - start)
    # The first call wakes the threads and refills the caches.
    return statistics.median(times[1:])


class TimedProcess(ProcessPoolExecutor):
    """`runtime` names a module with ONNX Runtime's interface."""

    def __init__(self, runtime: str) -> None:
        super().__init__(max_workers=1, mp_context=multiprocessing.get_context("spawn"))
        self.runtime = runtime

    def load(self, path: Path, threads: int, feed: dict[str, Any]) -> list[Any]:
        """Replaces the loaded model, and returns its outputs for `feed`."""
        return self.submit(_load, self.runtime, path, threads, feed).result()

    def burst(self, seconds: float) -> float:
        """The median seconds of a call, over a short burst of them."""
        return self.submit(_burst, seconds).result()
