"""Time float16 calls whose shapes keep changing on a GPU, and print Markdown tables.

Every result is checked against PyTorch in float32.
"""

import argparse
import copy
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

sys.path.append(str(Path(__file__).parents[1] / "models"))

import headrace
import workloads
from common import Precision, bind, exported, load, median_milliseconds, require_near, to_gpu

HALF = Precision.FLOAT16
PROMPT, NEW_TOKENS = 16, 256


def time_fresh_processes() -> None:
    model = workloads.build("bert")
    path = exported("bert", model, HALF, HALF.exporter)
    model.cuda()
    print("\n| BERT-base, kernel cache | First answer, s | 1,000 lengths, ms |", end="")
    print(" Their steady times, ms | Ratio | Slowest call, ms |\n|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        answers = Path(folder, "answers.npz")
        command = [sys.executable, Path(__file__).with_name("fresh.py"), path, answers]
        environment = os.environ | {"HEADRACE_CACHE_DIR": str(Path(folder, "kernels"))}
        for cache in ("empty", "warm"):
            start = time.perf_counter()
            with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as child:
                assert child.stdout is not None
                child.stdout.readline()
                first = time.perf_counter() - start
                ms = {name: 1e3 * x for name, x in json.load(child.stdout).items()}
            saved = {name: torch.from_numpy(x).cuda() for name, x in np.load(answers).items()}
            for name, ids in saved.items():
                if name.startswith("ids"):
                    exact = model(ids, torch.ones_like(ids))[0]
                    require_near(saved[name.replace("ids", "answer")], exact, 5e-3)
            cells = f"{ms['total']:.0f} | {ms['steady']:.0f} | {ms['total'] / ms['steady']:.2f}"
            print(f"| {cache} | {first:.2f} | {cells} | {ms['slowest']:.1f} |")


def generate(session: headrace.InferenceSession, prompt: Tensor, reads_each: bool) -> list[Tensor]:
    """All tokens, chosen greedily, and the last logits. `reads_each` is as for streaming them."""
    names = [declared.name for declared in session.get_inputs()]
    empty = torch.empty(1, 12, 0, 64, dtype=torch.float16, device="cuda")
    cache, tokens = [headrace.OrtValue.from_dlpack(empty)] * (len(names) - 1), [prompt]
    for _ in range(NEW_TOKENS):
        logits, *cache = session.enqueue(None, dict(zip(names, [tokens[-1], *cache], strict=True)))
        tokens.append(torch.from_dlpack(logits).argmax(-1, keepdim=True))
        if reads_each:
            tokens[-1].item()
    return [torch.cat(tokens, 1).cpu(), torch.from_dlpack(logits)]


def time_generation() -> None:
    model = workloads.build("gpt2")
    assert isinstance(model, workloads.Gpt2)
    peer = copy.deepcopy(model.model).cuda()
    print(f"\n| GPT-2, ms for each of {NEW_TOKENS} tokens | A session's first text | Later texts |")
    print("|---|--:|--:|")

    def time_text(session: headrace.InferenceSession, reads_each: bool) -> float:
        prompt = torch.randint(0, 50000, (1, PROMPT), device="cuda")
        torch.cuda.synchronize()
        start = time.perf_counter()
        tokens, logits = generate(session, prompt, reads_each)
        seconds = time.perf_counter() - start
        require_near(logits, peer(tokens[:, :-1].cuda()).logits[:, -1], 5e-3)
        return 1e3 * seconds / NEW_TOKENS

    time_text(load("gpt2", model, HALF, HALF.exporter), True)  # Compiles the kernels.
    for manner, reads_each in {"Read at the end": False, "Each read at once": True}.items():
        session = load("gpt2", model, HALF, HALF.exporter)
        first, *later = (time_text(session, reads_each) for _ in range(6))
        print(f"| {manner} | {first:.3f} | {statistics.median(later):.3f} |")


def time_padding() -> None:
    model = workloads.build("bert")
    options = headrace.SessionOptions()
    options.add_session_config_entry("headrace.padding_mask", "attention_mask")
    path = exported("bert", model, HALF, HALF.exporter)
    sessions = {
        "padded": load("bert", model, HALF, HALF.exporter),
        "skipping": headrace.InferenceSession(path, options, ["CUDAExecutionProvider"]),
    }
    inputs = to_gpu(workloads.tokens(32, 384), HALF)
    mask = inputs["attention_mask"]
    masks = torch.arange(384, device="cuda") < torch.randint(1, 385, (125, 32, 1), device="cuda")
    mask.copy_(masks[0])
    exact = model.cuda()(*inputs.values())[masks[0]]
    answers: list[Tensor] = []

    def caller(session: headrace.InferenceSession) -> Callable[[], object]:
        mask.copy_(masks[0])
        binding, batches = bind(session, inputs), iter(masks)
        answers.append(torch.from_dlpack(binding.get_outputs()[0])[masks[0]].float())
        require_near(answers[-1], exact, 5e-3)
        require_near(answers[-1], answers[0], 3e-3)  # Other tiles round differently.
        return lambda: (mask.copy_(next(batches)), session.run_with_iobinding(binding))

    ms = median_milliseconds({name: caller(session) for name, session in sessions.items()})
    print("\n| BERT-base 32x384, new lengths of 1 to 384 in each call | Padded, ms |", end="")
    print(" Skipping, ms | Speed-up |\n|---|--:|--:|--:|")
    cells = f"{ms['padded']:.3f} | {ms['skipping']:.3f} | {ms['padded'] / ms['skipping']:.2f}"
    print(f"| {masks.float().mean():.0%} of tokens are real | {cells} |")


PARTS = {"fresh": time_fresh_processes, "generation": time_generation, "padding": time_padding}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    with torch.no_grad():
        for part in parser.parse_args().parts:
            PARTS[part]()
