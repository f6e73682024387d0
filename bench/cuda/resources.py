"""Measures BERT-base's memory on the GPU, and what lanes gain on networks with branches."""

import gc
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
import torchvision

sys.path.append(str(Path(__file__).parents[1] / "models"))

import exports
import headrace
import workloads
from common import bind

CUDA = ["CUDAExecutionProvider"]


def used_bytes() -> int:
    free, total = torch.cuda.mem_get_info()
    return total - free


def memory() -> None:
    path = exports.exported("bert", "trace")
    shapes = {"1x128": (1, 128), "32x384": (32, 384)}
    feeds = {
        case: {name: x.numpy() for name, x in workloads.tokens(*shape).items()}
        for case, shape in shapes.items()
    }

    def call(session: headrace.InferenceSession, case: str, callers: int) -> None:
        with ThreadPoolExecutor(callers) as pool:
            list(pool.map(lambda _: session.run(None, feeds[case]), range(40 * callers)))

    session = headrace.InferenceSession(path, providers=CUDA)
    for case in feeds:  # Kernels stay loaded, and are not the model's.
        call(session, case, 8)
    del session
    before = used_bytes()

    def report(state: str, session: headrace.InferenceSession | None) -> None:
        held = session.memory() if session else None
        parts = (held.weights, held.arenas, held.workspaces) if held else (0, 0, 0)
        cells = " | ".join(f"{part / 1e6:.0f}" for part in (*parts, used_bytes() - before))
        print(f"| {state} | {cells} |")

    print("| MB | Weights | Arenas | Workspaces | Taken from the GPU |\n|---|--:|--:|--:|--:|")
    session = headrace.InferenceSession(path, providers=CUDA)
    report("Loaded", session)
    for case, callers in (("1x128", 1), ("1x128", 8), ("32x384", 1)):
        session.release_memory()
        call(session, case, callers)
        report(f"{case}, {callers} at a time", session)
    session.release_memory()
    report("After `release_memory`", session)
    del session
    gc.collect()
    report("Dropped", None)


def lanes() -> None:
    print("\n| us a call | One lane | Lanes |\n|---|--:|--:|")
    for name, options in (
        ("googlenet", {"aux_logits": False, "init_weights": False}),
        ("squeezenet1_1", {}),
        ("resnet50", {}),
    ):
        model = torchvision.models.get_model(name, **options).eval()

        def export(path: Path, model: torch.nn.Module = model) -> None:
            sample = (torch.randn(1, 3, 224, 224),)
            axes = {"x": {0: "n"}}
            torch.onnx.export(
                model, sample, path, input_names=["x"], dynamic_axes=axes, dynamo=False
            )

        path = exports.cached(Path("lanes", f"{name}.onnx"), export)
        sessions = [
            headrace.InferenceSession(path, headrace.SessionOptions(lanes=on), CUDA)
            for on in (False, True)
        ]
        for batch in (1, 8, 32):
            inputs = {"x": torch.randn(batch, 3, 224, 224, device="cuda")}
            bindings = [bind(session, inputs) for session in sessions]
            times: list[list[float]] = [[], []]
            for _ in range(200):
                for session, binding, own in zip(sessions, bindings, times):
                    start = time.perf_counter()
                    session.run_with_iobinding(binding)
                    own.append(time.perf_counter() - start)
            print(
                f"| {name} {batch} |",
                " | ".join(f"{statistics.median(x) * 1e6:.0f}" for x in times),
                "|",
            )


if __name__ == "__main__":
    memory()
    lanes()
