"""One node, run by headrace and by ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
from graphs import CPU, assert_same, build, load, op, value


class Fed:
    """An operand that is fed, where a bare array is a constant. `free` lists axes of any size."""

    def __init__(self, array, *free):
        self.array = np.asarray(array)
        self.shape = [None if axis in free else size for axis, size in enumerate(self.array.shape)]


def one_node(kind, operands, outputs=1, opset=21, **attributes):
    """The model and its feed. None is an operand that is left out."""
    domain, _, name = kind.rpartition(".")
    named = {f"x{i}": x for i, x in enumerate(operands)}
    inputs = " ".join("_" if x is None else key for key, x in named.items())
    results = [f"y{i}" for i in range(outputs)]
    fed = {key: x for key, x in named.items() if isinstance(x, Fed)}
    model = build(
        [op(name, inputs, " ".join(results), domain=domain, **attributes)],
        [value(key, x.shape, x.array.dtype) for key, x in fed.items()],
        [onnx.ValueInfoProto(name=result) for result in results],
        {key: x for key, x in named.items() if x is not None and key not in fed},
        opset,
    )
    return model, {key: x.array for key, x in fed.items()}


def plain_peer(model):
    """ONNX Runtime, made to run the graph as it is written."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=[CPU])


def saved_by_onnxruntime(model, folder):
    """With the fusions that suit any machine, and every attribute's default written out."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(folder / "saved.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options, providers=[CPU])
    return onnx.load(options.optimized_model_filepath)


def run_node(provider, kind, operands, **details):
    model, feed = one_node(kind, operands, **details)
    return load(model, provider).run(None, feed)


def check_node(provider, kind, operands, tolerance=1e-4, **details):
    model, feed = one_node(kind, operands, **details)
    assert_same(load(model, provider).run(None, feed), plain_peer(model).run(None, feed), tolerance)


def integers(seed, lowest, limit, shape, dtype=np.int32):
    return np.random.RandomState(seed).randint(lowest, limit, shape).astype(dtype)
