"""The measuring half of `headrace compare`, which starts it as: _compare.py MODEL FOLDER JOB.

Each runtime gets a process to itself, one after the other, so that neither's threads or memory
count against the other. For the same reason this is a script that does not import headrace.
"""

import ctypes
import importlib
import json
import math
import multiprocessing
import os
import re
import shutil
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

Record = dict[str, Any]

RUNTIMES = ("onnxruntime", "headrace")
DIFFERS = 3
LEAST_CALLS = 3
VULKANS_PEERS = [f"{name}ExecutionProvider" for name in ("MIGraphX", "ROCM", "Dml", "WebGpu")]
PRECISIONS = {"float32": "fp32", "float16": "fp16", "bfloat16": "bf16"}
# ONNX Runtime's sigmoid is good to a few float32 steps of 1, however small its result.
NEGLIGIBLE = 5e-7
FATAL = 4  # A log level.


class FirstCallError(Exception):
    """The model loaded, but did not take the inputs."""


def measure(runtime: str, model: str, folder: Path, job: Record) -> tuple[Record, Record]:
    """Returns the runtime's figures, and its outputs by name."""
    feed = {x["name"]: np.load(folder / f"{i}.npy") for i, x in enumerate(job["inputs"])}
    baseline = _memory("VmRSS")
    module = importlib.import_module(runtime)
    if runtime == "onnxruntime" and hasattr(module, "install_as_onnxruntime"):
        raise RuntimeError(
            "it is headrace's stand-in; run compare outside `headrace exec`, "
            "or set HEADRACE_PYTHON to a Python that has the real one"
        )
    options = module.SessionOptions()
    options.intra_op_num_threads = job["threads"]

    quietly = module.RunOptions()
    quietly.log_severity_level = FATAL  # An error is raised too.

    started = time.perf_counter()
    session = module.InferenceSession(model, options, _providers(runtime, module, job))
    loaded = time.perf_counter()
    try:
        outputs = session.run(None, feed, quietly)
    except Exception as error:
        raise FirstCallError(str(error)) from None
    first_call = time.perf_counter() - loaded
    times: list[float] = []
    deadline = time.perf_counter() + job["seconds"]
    while len(times) < LEAST_CALLS or time.perf_counter() < deadline:
        before = time.perf_counter()
        session.run(None, feed)
        times.append(time.perf_counter() - before)
    figures = {
        "version": module.__version__,
        "provider": session.get_providers()[0],
        "load_ms": 1000 * (loaded - started),
        "first_call_ms": 1000 * first_call,
        "p50_ms": 1000 * statistics.median(times),
        "peak_host_bytes": _memory("VmHWM") - baseline,
    }
    return figures, {output.name: x for output, x in zip(session.get_outputs(), outputs)}


def _providers(runtime: str, module: Any, job: Record) -> list[object]:
    kind, _, index = job["device"].partition(":")
    if kind == "vulkan" and runtime == "headrace":
        settings = {"device_id": index, "precision": PRECISIONS[job["precision"]]}
        return [("VulkanExecutionProvider", settings)]
    available = module.get_available_providers()
    if kind == "vulkan" and (peers := [name for name in VULKANS_PEERS if name in available]):
        return [peers[0]]
    if kind != "cuda" or "CUDAExecutionProvider" not in available:
        return ["CPUExecutionProvider"]
    settings = {"device_id": index}
    if runtime == "headrace":
        settings["precision"] = PRECISIONS[job["precision"]]
    elif hasattr(module, "preload_dlls"):
        module.preload_dlls()
    return [("CUDAExecutionProvider", settings)]


def _memory(field: str) -> int:
    if sys.platform == "win32":
        # PROCESS_MEMORY_COUNTERS: two 32-bit fields, the peak working set, the present one, more.
        counters = (ctypes.c_size_t * 9)()
        this_process = ctypes.c_void_p(-1)
        ctypes.windll.psapi.GetProcessMemoryInfo(this_process, counters, ctypes.sizeof(counters))
        return int(counters[1 if field == "VmHWM" else 2])
    status = Path("/proc/self/status").read_text(errors="replace")
    return 1024 * int(re.findall(rf"^{field}:\s*(\d+)", status, re.MULTILINE)[0])


def difference(ours: Any, theirs: Any) -> tuple[float, float]:
    """The largest absolute difference, and that over the largest finite magnitude of `theirs`.

    Both are infinite where no number can tell it, as for another shape or a NaN on one side.
    """
    unlike = math.inf, math.inf
    if isinstance(theirs, dict):
        if ours.keys() != theirs.keys():
            return unlike
        ours, theirs = [ours[key] for key in theirs], list(theirs.values())
    elif isinstance(theirs, list):
        if not isinstance(ours, list) or len(ours) != len(theirs):
            return unlike
        return max(map(difference, ours, theirs), key=lambda pair: pair[1], default=(0.0, 0.0))

    ours, theirs = np.asarray(ours), np.asarray(theirs)
    if ours.shape != theirs.shape:
        return unlike
    if theirs.dtype.kind in "OSU":
        return (0.0, 0.0) if np.array_equal(ours, theirs) else unlike
    differs = (ours != theirs) & ((ours == ours) | (theirs == theirs))  # NaN matches NaN.
    if not differs.any():
        return 0.0, 0.0
    wide = np.result_type(theirs.dtype, np.float64)
    absolute = float(np.abs(ours[differs].astype(wide) - theirs[differs].astype(wide)).max())
    if not math.isfinite(absolute):
        return unlike
    scale = float(np.abs(theirs[np.isfinite(theirs)].astype(wide)).max())
    return absolute, absolute / scale if scale else math.inf


def default_tolerance(job: Record, outputs: Record) -> float:
    if job["precision"] == "bfloat16":
        return 5e-2
    has_halves = any(getattr(x, "dtype", None) == np.float16 for x in outputs.values())
    return 1e-2 if has_halves or job["device"] != "cpu" else 1e-3


def compare(model: str, folder: Path, job: Record) -> Record:
    report: Record = {"device": job["device"], "inputs": job["inputs"]}
    results = {}
    for runtime in RUNTIMES:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            work = process.submit(measure, runtime, model, folder, job)
            if error := work.exception():
                cause = _printable(str(error).strip())
                advice = job["shape_advice"] if isinstance(error, FirstCallError) else ""
                advice = "\n".join(map(_printable, advice.split("\n")))
                sys.exit(f"headrace: {runtime} failed in {sys.executable}: {cause}{advice}")
            report[runtime], results[runtime] = work.result()
    report["tolerance"] = job.get("tolerance", default_tolerance(job, results["onnxruntime"]))
    report["outputs"] = []
    for name, theirs in results["onnxruntime"].items():
        absolute, relative = difference(results["headrace"][name], theirs)
        report["outputs"].append({"value": name, "absolute": absolute, "error": relative})
    floor = 0.0 if "tolerance" in job else NEGLIGIBLE
    beyond = [x for x in report["outputs"] if x["error"] > report["tolerance"]]
    report["agrees"] = all(x["absolute"] <= floor for x in beyond)
    return report


def as_text(report: Record) -> str:
    values = [
        ["input", x["name"], f"{x['dtype']} {x['shape']}" + ", generated" * x["generated"]]
        for x in report["inputs"]
    ] + [
        ["output", x["value"], f"off by {x['absolute']:.3g}, an error of {x['error']:.3g}"]
        for x in report["outputs"]
    ]
    sides = [report[runtime] for runtime in RUNTIMES]
    figures = [
        ["", *(f"{runtime} {report[runtime]['version']}" for runtime in RUNTIMES)],
        ["provider", *(side["provider"] for side in sides)],
        ["load", *(f"{side['load_ms']:.1f} ms" for side in sides)],
        ["first call", *(f"{side['first_call_ms']:.3f} ms" for side in sides)],
        ["p50", *(f"{side['p50_ms']:.4f} ms" for side in sides)],
        ["peak host memory", *(f"{side['peak_host_bytes'] / 2**20:.1f} MiB" for side in sides)],
    ]
    verdict = "Every output is within" if report["agrees"] else "An output's error exceeds"
    verdict += f" {report['tolerance']:g}"
    if report["agrees"] and any(x["error"] > report["tolerance"] for x in report["outputs"]):
        verdict += f", or off by at most {NEGLIGIBLE:g}"
    return f"{_table(values)}\n{_table(figures)}\n{verdict}."


def as_json(report: Record) -> str:
    """Spells an infinity as a string, as the other commands do."""
    return json.dumps(json.loads(json.dumps(report), parse_constant=str))


def _table(rows: list[list[str]]) -> str:
    rows = [[_printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "".join("  ".join(map(str.ljust, row, widths)).rstrip() + "\n" for row in rows)


def _printable(value: object) -> str:
    return "".join(x if x.isprintable() else ascii(x)[1:-1] for x in str(value))


def main() -> None:
    model, folder, job = sys.argv[1], Path(sys.argv[2]), json.loads(sys.argv[3])
    # The workers inherit this path: without the package's own folder, but with the package.
    package = Path(__file__).resolve().parent
    sys.path[:] = [*(x for x in sys.path if x != str(package)), str(package.parent)]
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        report = compare(model, folder, job)
    finally:
        shutil.rmtree(folder)
    print(as_json(report) if job["prints_json"] else as_text(report))
    sys.exit(0 if report["agrees"] else DIFFERS)


if __name__ == "__main__":
    main()
