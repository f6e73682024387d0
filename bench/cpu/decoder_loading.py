"""Times quantized decoders from their files to their first logits, and measures peak memory.

ONNX Runtime's quantizers make them from a float32 model of GenAI's builder.
"""

import argparse
import json
import os
import statistics
from pathlib import Path

import numpy as np

from generation import RUNTIMES, build_model
from speed import heading, milliseconds, row
from timed_process import Feed, TimedProcess

PROMPT = 16
ROUNDS = 5


def quantized_models(folder: Path) -> list[Path]:
    # Not at the top, since each timed process imports this module again.
    import onnx
    from onnxruntime.quantization import QuantType, quantize_dynamic
    from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer

    source, int8, bnb4 = (folder / f"{name}.onnx" for name in ("model", "int8", "bnb4"))
    if not source.exists():
        build_model(folder, "fp32")
    if not int8.exists():
        hints = {"DefaultTensorType": onnx.TensorProto.FLOAT}
        quantize_dynamic(source, int8, weight_type=QuantType.QInt8, extra_options=hints)
    if not bnb4.exists():
        quantizer = MatMulBnb4Quantizer(onnx.load(source), MatMulBnb4Quantizer.NF4, block_size=64)
        quantizer.process()
        quantizer.model.save_model_to_file(str(bnb4))
    return [int8, bnb4]


def first_feed(folder: Path) -> Feed:
    tokens = np.arange(1, PROMPT + 1)[None]
    feed = {"input_ids": tokens, "attention_mask": np.ones_like(tokens)}
    decoder = json.loads((folder / "genai_config.json").read_text())["model"]["decoder"]
    empty = np.zeros((1, decoder["num_key_value_heads"], 0, decoder["head_size"]), np.float32)
    for layer in range(decoder["num_hidden_layers"]):
        feed |= {f"past_key_values.{layer}.{kind}": empty for kind in ("key", "value")}
    return feed


def first_answer(runtime: str, path: Path, threads: int) -> tuple[float, int]:
    with TimedProcess(runtime) as process:
        return process.first_answer(path, threads, first_feed(path.parent))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the models are kept")
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    paths = quantized_models(arguments.folder)
    heading("Weights", "Runtime", "First answer, ms", "Peak, MiB")
    for path in paths:
        rounds = [
            [first_answer(r, path, arguments.threads) for r in RUNTIMES] for _ in range(ROUNDS)
        ]
        for runtime, results in zip(RUNTIMES, zip(*rounds, strict=True), strict=True):
            seconds, peaks = zip(*results, strict=True)
            row(path.stem, runtime, milliseconds(seconds), round(statistics.median(peaks) / 2**20))


if __name__ == "__main__":
    main()
