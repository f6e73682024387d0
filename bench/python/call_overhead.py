"""Times a warm Python call of a one-node model on headrace and on ONNX Runtime, taking turns."""

import statistics
import timeit

import numpy as np
import onnx.parser
import onnxruntime

import headrace

MODEL = onnx.parser.parse_model(
    '<ir_version: 9, opset_import: ["": 18]> m (float[n] x) => (float[n] y) { y = Relu(x) }'
).SerializeToString()
CALLS, ROUNDS = 5000, 41


def main() -> None:
    feed = {"x": np.arange(16, dtype=np.float32)}
    sessions = {
        runtime.__name__: runtime.InferenceSession(MODEL, providers=["CPUExecutionProvider"])
        for runtime in (headrace, onnxruntime)
    }
    for names in (None, ["y"]):
        times: dict[str, list[float]] = {name: [] for name in sessions}
        for _ in range(ROUNDS):
            for name, session in sessions.items():
                scope = {"run": session.run, "names": names, "feed": feed}
                times[name].append(timeit.timeit("run(names, feed)", number=CALLS, globals=scope))
        medians = (
            f"{name} {statistics.median(x) / CALLS * 1e6:.2f} us" for name, x in times.items()
        )
        print(f"run({names}, feed):", ", ".join(medians))


if __name__ == "__main__":
    main()
