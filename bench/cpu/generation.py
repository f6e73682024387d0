"""Times ONNX Runtime GenAI, with its default settings, on ONNX Runtime and on headrace.

Each runtime stays loaded in a process of its own, and they take turns with a pause between. Both
are fed the same tokens, and their logits are compared before any time counts.
"""

import argparse
import itertools
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from speed import PAUSE_SECONDS, heading, milliseconds, ratio, row

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
RUNTIMES = ("onnxruntime", "headrace")
NEW_TOKENS = 72
"""More than headrace keeps Plans for, so that no round gains from the one before."""
TOLERANCE = 0.1
"""Of the logits' norm. Rounding activations to int8 amplifies the least difference in a sum."""

_models: list[Any] = []
"""Within a runtime's process: its model."""


class Generation(NamedTuple):
    prompt_seconds: float
    token_seconds: float
    logits: NDArray[np.float32]


def build_model(folder: Path, precision: str) -> None:
    builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-m", MODEL]
    settings = ["-p", precision, "-e", "cpu", "--extra_options", "hf_token=false"]
    places = ["-o", str(folder), "-c", str(folder / "cache")]
    subprocess.run([*builder, *places, *settings], check=True, stdout=sys.stderr)


def _load(runtime: str, folder: Path, threads: int) -> None:
    if runtime == "headrace":
        import headrace

        headrace.install_as_onnxruntime()
    import onnxruntime_genai as genai

    config = genai.Config(str(folder))
    options = {"session_options": {"intra_op_num_threads": threads}}
    config.overlay(json.dumps({"model": {"decoder": options}}))
    _models[:] = [genai.Model(config)]
    is_real = "capi/libonnxruntime.so.1" in Path("/proc/self/maps").read_text()
    if is_real != (runtime == "onnxruntime"):
        raise RuntimeError(f"GenAI does not run on {runtime}")


def _generate(context: int) -> Generation:
    import onnxruntime_genai as genai

    text = Path(argparse.__file__).read_text()
    tokens = genai.Tokenizer(_models[0]).encode(text)[: context + NEW_TOKENS]
    generator = genai.Generator(_models[0], genai.GeneratorParams(_models[0]))
    times = []
    for piece in np.split(tokens, range(context, len(tokens))):
        start = time.perf_counter()
        generator.append_tokens(piece)
        times.append(time.perf_counter() - start)
    return Generation(times[0], statistics.median(times[1:]), generator.get_logits())


def take_turns(processes: list[ProcessPoolExecutor], context: int) -> list[Generation]:
    generations = []
    for process in processes:
        time.sleep(PAUSE_SECONDS)
        generations.append(process.submit(_generate, context).result())
    theirs, ours = (generation.logits for generation in generations)
    error = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
    if not error <= TOLERANCE:
        sys.exit(f"the logits differ by {error:.3g} of their norm")
    return generations


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help=f"a model; if absent, {MODEL} in 4 bits")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--contexts", type=int, nargs="+", default=[32, 2048])
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    if not arguments.folder.exists():
        build_model(arguments.folder, "int4")

    spawn = multiprocessing.get_context("spawn")
    processes = [ProcessPoolExecutor(1, spawn) for _ in RUNTIMES]
    heading("Step", "Threads", "Context", "ONNX Runtime, ms", "headrace, ms", "Speed-up")
    for threads, context in itertools.product(arguments.threads, arguments.contexts):
        for runtime, process in zip(RUNTIMES, processes, strict=True):
            process.submit(_load, runtime, arguments.folder, threads).result()
        take_turns(processes, context)
        rounds = [take_turns(processes, context) for _ in range(arguments.rounds)]
        for step in ("prompt", "token"):
            theirs, ours = ([getattr(r[i], f"{step}_seconds") for r in rounds] for i in (0, 1))
            times = (milliseconds(theirs), milliseconds(ours), f"{ratio(theirs, ours):.2f}")
            row(step.capitalize(), threads, context, *times)


if __name__ == "__main__":
    main()
