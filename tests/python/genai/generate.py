"""Saves the logits that models give through GenAI for seeded tokens: generate.py FILE FOLDER..."""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime_genai as genai

PROMPT, STEPS = 11, 6


def logits_of(folder):
    model = genai.Model(str(folder))
    generator = genai.Generator(model, genai.GeneratorParams(model))
    random = np.random.default_rng(0)
    tokens = random.integers(3, 256, PROMPT + STEPS, np.int32)
    config = json.loads((folder / "genai_config.json").read_text())["model"]
    if config["type"] == "whisper":
        dtype = (
            np.float16 if config["decoder"]["session_options"]["provider_options"] else np.float32
        )
        inputs = genai.NamedTensors()
        inputs["audio_features"] = random.standard_normal((1, 80, 3000)).astype(dtype)
        inputs["input_ids"] = tokens[None, :PROMPT]
        generator.set_inputs(inputs)
    else:
        generator.append_tokens(tokens[:PROMPT])
    steps = []
    for token in tokens[PROMPT:]:
        steps.append(logits := generator.get_logits().copy())
        # The next token is forced, so that a near tie cannot send two runtimes different ways.
        generator.set_logits(np.float32(np.arange(logits.shape[-1]) == token).reshape(logits.shape))
        generator.generate_next_token()
    return np.stack(steps)


def mapped_runtimes():
    maps = Path("/proc/self/maps").read_text()
    marks = {"onnxruntime": "/libonnxruntime.so.1.", "headrace": "/ort/libonnxruntime.so.1\n"}
    return [runtime for runtime, mark in marks.items() if mark in maps]


if __name__ == "__main__":
    results = {}
    for folder in map(Path, sys.argv[2:]):
        try:
            results[folder.name] = logits_of(folder)
        except RuntimeError as error:
            results[folder.name] = str(error)
    np.savez(sys.argv[1], runtimes=mapped_runtimes(), **results)
