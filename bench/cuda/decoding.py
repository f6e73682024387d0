"""A decoder of Llama-3.2-1B's sizes on a GPU, beside ONNX Runtime's CUDA provider.

As ONNX Runtime GenAI does, `shared` binds one buffer of 8,192 tokens as both past and present.
`growing` has a present that is longer than its past. The peer runs with a shared buffer, with and
without a CUDA graph, and its better time counts. The floor is the weights and the KV cache, read
once at 3 TB/s.
"""

import argparse
import statistics
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch

sys.path.append(str(Path(__file__).parents[1] / "models"))

import exports
import headrace
import llama

CAPACITY = 8192
CONFIG = llama.Config(layers=16, inner=8192, kv_heads=8, words=128256, positions=CAPACITY)
BYTES_PER_MS = 3e9
MOST_ERROR = 1e-2


@dataclass(frozen=True)
class Case:
    batch: int
    new: int
    cached: int

    def __str__(self) -> str:
        return f"{self.batch}x{self.new}x{self.cached}"

    @staticmethod
    def parse(name: str) -> "Case":
        return Case(*map(int, name.split("x")))

    def cache_bytes(self) -> int:
        return self.batch * self.cached * CONFIG.layers * 4 * CONFIG.kv_heads * CONFIG.head_size


CASES = "1x1x128 1x1x4096 8x1x1024 32x1x1024 128x1x1024 1x2048x0"


class Step:
    """One call's tensors, bound to a session of either runtime."""

    def __init__(self, session: Any, case: Case, shared: bool) -> None:
        def cache(tokens: int) -> torch.Tensor:
            shape = case.batch, CONFIG.kv_heads, tokens, CONFIG.head_size
            return torch.zeros(shape, dtype=torch.float16, device="cuda")

        torch.manual_seed(0)
        total = case.cached + case.new
        ids = torch.randint(0, CONFIG.words, (case.batch, case.new), device="cuda")
        mask = torch.arange(CAPACITY if shared else total, device="cuda") < total
        self.inputs = {"input_ids": ids, "attention_mask": mask.long().repeat(case.batch, 1)}
        self.logits = torch.zeros(*ids.shape, CONFIG.words, dtype=torch.float16, device="cuda")
        self.outputs = {"logits": self.logits}
        for name in (f"{part}{layer}" for layer in range(CONFIG.layers) for part in "KV"):
            past = cache(CAPACITY if shared else case.cached)
            past[:, :, : case.cached] = cache(case.cached).normal_()
            self.inputs[f"past_{name}"] = past
            self.outputs[name] = past if shared else cache(total)

        self.session, self.binding = session, session.io_binding()
        self.bind()

    def bind(self) -> None:
        binders = (self.binding.bind_input, self.inputs), (self.binding.bind_output, self.outputs)
        for bind, tensors in binders:
            for name, x in tensors.items():
                element = np.int64 if x.dtype == torch.int64 else np.float16
                # The peer refuses the null address of an empty tensor.
                address = x.data_ptr() or self.inputs["input_ids"].data_ptr()
                bind(name, "cuda", 0, element, tuple(x.shape), address)
        torch.cuda.synchronize()

    def milliseconds(self) -> float:
        times = []
        for _ in range(30):
            start = time.perf_counter()
            self.session.run_with_iobinding(self.binding)
            times.append(time.perf_counter() - start)
        return 1e3 * statistics.median(times[12:])


def save(path: Path, packed: bool) -> None:
    llama.Writer(llama.Llama(CONFIG, "cuda"), path, packed).save()
    # ONNX Runtime infers shapes only from constants that lie in the model's own file.
    model = onnx.load(path, load_external_data=False)
    for weight in model.graph.initializer:
        if weight.data_type == onnx.TensorProto.INT64:
            array = onnx.numpy_helper.to_array(weight, str(path.parent))
            weight.CopyFrom(onnx.numpy_helper.from_array(array, weight.name))
    path.write_bytes(model.SerializeToString())


def model_path(packed: bool) -> Path:
    name = Path("decoding", "4-bit.onnx" if packed else "float16.onnx")
    return exports.cached(name, lambda path: save(path, packed))


def load_peer(path: Path, uses_graph: bool) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    provider = "CUDAExecutionProvider", {"enable_cuda_graph": int(uses_graph)}
    session = onnxruntime.InferenceSession(path, options, providers=[provider])
    if provider[0] not in session.get_providers():
        raise RuntimeError("ONNX Runtime's CUDA provider did not load")
    return session


def time_checked(runs: dict[str, tuple[Any, bool]], case: Case) -> dict[str, float]:
    """Each session's time, once its logits have been found near the first's."""
    times: dict[str, float] = {}
    first = None
    for label, (session, shared) in runs.items():
        step = Step(session, case, shared)
        times[label] = step.milliseconds()
        logits = step.logits[:, -1].float()
        first = logits if first is None else first
        if not (error := (logits - first).norm() / first.norm()) < MOST_ERROR:
            raise RuntimeError(f"{case}: the logits of {label} differ by {error:.0e}")
        del step
        torch.cuda.empty_cache()
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES.split(), help="batch x new x cached")
    parser.add_argument("--alone", action="store_true", help="without the peer")
    arguments = parser.parse_args()
    print("| Weights | Case | Floor, ms | Growing | Shared | Peer | Speed-up |")
    print("|---|---|--:|--:|--:|--:|--:|")
    ratios = []
    for packed in (False, True):
        path = model_path(packed)
        weight_bytes = path.with_suffix(".data").stat().st_size - 2 * CONFIG.words * CONFIG.width
        ours = headrace.InferenceSession(path, providers=["CUDAExecutionProvider"])
        peer = None if arguments.alone else load_peer(path, uses_graph=False)
        for case in map(Case.parse, arguments.cases):
            runs = {"growing": (ours, False), "shared": (ours, True)}
            if peer is not None:
                # A session keeps the graph of its first run.
                runs |= {"peer": (peer, True), "graph": (load_peer(path, uses_graph=True), True)}
            times = time_checked(runs, case)
            ours.release_memory()
            best = min(times.get(label, float("nan")) for label in ("peer", "graph"))
            ratios.append(best / times["shared"])
            floor = (weight_bytes + case.cache_bytes()) / BYTES_PER_MS
            cells = (f"{x:.3f}" for x in (floor, times["growing"], times["shared"], best))
            weights = "4-bit" if packed else "float16"
            print(f"| {weights} | {case} | {' | '.join(cells)} | {ratios[-1]:.2f} |", flush=True)
    if not arguments.alone:
        print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}, worst {min(ratios):.2f}")


if __name__ == "__main__":
    main()
