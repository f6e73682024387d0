"""Times a warm Python call of a one-node model on headrace and on ONNX Runtime, taking turns."""

import statistics
import timeit
from types import ModuleType

import numpy as np
import onnx.parser
import onnxruntime

import headrace

MODEL = onnx.parser.parse_model(
    '<ir_version: 9, opset_import: ["": 18]> m (float[n] x) => (float[n] y) { y = Relu(x) }'
).SerializeToString()
CALLS, ROUNDS = 5000, 41
STATEMENTS = (
    "session.run(None, feed)",
    "session.run(['y'], feed)",
    "session.run_with_iobinding(binding)",
)


def scope_for(runtime: ModuleType) -> dict[str, object]:
    """What the statements name."""
    x = np.arange(16, dtype=np.float32)
    session = runtime.InferenceSession(MODEL, providers=["CPUExecutionProvider"])
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_output("y")
    return {"session": session, "feed": {"x": x}, "binding": binding}


def main() -> None:
    scopes = {runtime.__name__: scope_for(runtime) for runtime in (headrace, onnxruntime)}
    for statement in STATEMENTS:
        times: dict[str, list[float]] = {name: [] for name in scopes}
        for _ in range(ROUNDS):
            for name, scope in scopes.items():
                times[name].append(timeit.timeit(statement, number=CALLS, globals=scope))
        medians = (
            f"{name} {statistics.median(x) / CALLS * 1e6:.2f} us" for name, x in times.items()
        )
        print(f"{statement}:", ", ".join(medians))


if __name__ == "__main__":
    main()
