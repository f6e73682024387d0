"""Time quantized models beside their float16 twins on a GPU, and print a Markdown table.

Every result is checked against PyTorch in float32.
"""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

import onnx
import torch
from onnxruntime import GraphOptimizationLevel, InferenceSession, SessionOptions, quantization

sys.path.append(str(Path(__file__).parents[1] / "models"))

import exports
import headrace
import llama
import workloads
from common import Precision, bind, exported, load, median_milliseconds, require_near, to_gpu

Call = Callable[[], object]
CACHED_TOKENS = 255


class Calibration(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self) -> None:
        self.batches = [workloads.tokens(2, 128)]

    def get_next(self) -> dict[str, exports.Array] | None:
        return {k: x.numpy() for k, x in self.batches.pop().items()} if self.batches else None


def in_float8(model: onnx.ModelProto) -> onnx.ModelProto:
    """An int8 QDQ model with the same scales, whose range float8 more than covers."""
    float8 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.FLOAT8E4M3FN)
    zero_points = {n.input[2] for n in model.graph.node if n.op_type.endswith("uantizeLinear")}
    for weight in model.graph.initializer:
        if weight.data_type == onnx.TensorProto.INT8:
            values = onnx.numpy_helper.to_array(weight) * (weight.name not in zero_points)
            encoded = values.astype("float32").astype(float8)
            weight.CopyFrom(onnx.numpy_helper.from_array(encoded, weight.name))
    del model.graph.value_info[:]
    model.ir_version = max(model.ir_version, 9)
    return onnx.version_converter.convert_version(model, 19)


def quantized_bert(model: torch.nn.Module, kind: str) -> Path:
    """ONNX Runtime's tools quantize the matmuls with weights, and leave the rest in float32."""
    source = exported("bert", model, Precision.TF32, "trace")

    def write(path: Path) -> None:
        common = {"op_types_to_quantize": ["MatMul"], "per_channel": True}
        if kind == "dynamic int8":
            quantization.quantize_dynamic(source, path, **common)
            return
        graph = onnx.load(source).graph
        weights = {weight.name for weight in graph.initializer}
        weighted = [node.name for node in graph.node if weights.intersection(node.input)]
        quantization.quantize_static(
            source,
            path,
            Calibration(),
            nodes_to_quantize=weighted,
            extra_options={"OpTypesToExcludeOutputQuantization": ["MatMul"]},
            **common,
        )
        if kind == "float8":
            onnx.save(in_float8(onnx.load(path)), path)

    return exports.cached(Path("int8", f"bert-{kind.split()[0]}.onnx"), write)


def replayed(session: headrace.InferenceSession, inputs: workloads.Inputs) -> Call:
    binding = bind(session, inputs)
    return lambda: (session.run_with_iobinding(binding), inputs)


def print_row(case: str, half: Call, quantized: Call) -> None:
    ms = median_milliseconds({"half": half, "quantized": quantized})
    cells = f"{ms['half']:.3f} | {ms['quantized']:.3f} | {ms['half'] / ms['quantized']:.2f}"
    print(f"| {case} | {cells} |", flush=True)


def time_int8() -> None:
    model = workloads.build("bert")
    half = load("bert", model, Precision.FLOAT16, "dynamo")
    paths = {k: quantized_bert(model, k) for k in ("static int8", "dynamic int8", "float8")}
    few, many = workloads.tokens(2, 128), to_gpu(workloads.tokens(32, 384), Precision.FLOAT16)
    exact, feed = model(*few.values()), {name: x.numpy() for name, x in few.items()}
    exact_many = model.cuda()(*many.values())

    plain = SessionOptions()  # Its fusions of QDQ nodes refuse float8.
    plain.graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_BASIC

    def checked(session: headrace.InferenceSession, allowed: float) -> Call:
        require_near(torch.from_dlpack(session.enqueue(None, many)[0]), exact_many, allowed)
        return replayed(session, many)

    for kind, path in paths.items():
        providers = [("CUDAExecutionProvider", {"precision": "fp16"})]
        session = headrace.InferenceSession(path, providers=providers)
        # Quantizing costs accuracy; ONNX Runtime on the same file shows how much. A larger batch
        # has wider extremes, and so coarser steps or more values clipped.
        theirs = torch.from_numpy(InferenceSession(path, plain).run(None, feed)[0])
        error = float((theirs - exact).norm() / exact.norm())
        require_near(torch.from_numpy(session.run(None, feed)[0]), exact, 1.25 * error)
        print_row(f"BERT-base 32x384, {kind}", checked(half, 5e-3), checked(session, 2 * error))


def load_llama(model: llama.Llama, packed: bool) -> headrace.InferenceSession:
    path = exports.cached(
        Path("llama", "4-bit.onnx" if packed else "float16.onnx"),
        lambda path: llama.Writer(model, path, packed).save(),
    )
    return headrace.InferenceSession(path, providers=["CUDAExecutionProvider"])


def time_4_bits() -> None:
    model = llama.Llama(llama.Config(), "cuda")
    ids = torch.randint(0, model.config.words, (1, CACHED_TOKENS + 1), device="cuda")
    exact, names = model.logits(ids), [f"past_{name}" for name in model.cache_names()]
    empty = torch.empty(1, model.config.kv_heads, 0, model.config.head_size).half().cuda()

    def feed(start: int, end: int, cache: list[torch.Tensor]) -> workloads.Inputs:
        tokens = {"input_ids": ids[:, start:end].clone(), "attention_mask": ids[:, :end] * 0 + 1}
        return tokens | dict(zip(names, cache, strict=True))

    prompts, steps = [], []
    for packed in (False, True):
        session = load_llama(model, packed)
        prompt = feed(0, CACHED_TOKENS, [empty] * len(names))
        logits, *cache = map(torch.from_dlpack, session.enqueue(None, prompt))
        require_near(logits, exact[:, :-1], 1e-2)
        step = feed(CACHED_TOKENS, CACHED_TOKENS + 1, cache)
        require_near(torch.from_dlpack(session.enqueue(None, step)[0]), exact[:, -1:], 1e-2)
        prompts.append(replayed(session, prompt))
        steps.append(replayed(session, step))
    print_row(f"Llama 1.1B in 4 bits, one token after {CACHED_TOKENS}", *steps)
    print_row(f"Llama 1.1B in 4 bits, a prompt of {CACHED_TOKENS}", *prompts)


PARTS = {"int8": time_int8, "4-bit": time_4_bits}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    print("\n| | float16, ms | Quantized, ms | Speed-up |\n|---|--:|--:|--:|")
    with torch.no_grad():
        for part in parser.parse_args().parts:
            PARTS[part]()
