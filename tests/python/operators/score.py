"""Scores headrace and ONNX Runtime on the onnx package's suites: score.py [PROVIDER]."""

import ctypes
import sys
from collections import Counter

import numpy as np
import onnx
import onnxruntime
from conformance import collect, judge
from graphs import CPU, load
from onnx import TensorProto, helper, numpy_helper


def is_beyond_numpy(declared):
    return declared.type.tensor_type.elem_type >= TensorProto.BFLOAT16


class Peer:
    """ONNX Runtime, spared the failures that are not its kernels'."""

    def __init__(self, model, provider):
        model = onnx.ModelProto.FromString(model.SerializeToString())
        for node in model.graph.node:
            names = [attribute.name for attribute in node.attribute]
            if "seed" in names:  # With one, it may draw the same numbers on every call.
                del node.attribute[names.index("seed")]
            if node.op_type == "StringNormalizer" and "locale" not in names:
                node.attribute.append(helper.make_attribute("locale", "C.UTF-8"))
        self.session = onnxruntime.InferenceSession(model.SerializeToString(), providers=[provider])
        self.needs_bytes = any(map(is_beyond_numpy, [*model.graph.input, *model.graph.output]))

    def run(self, names, feeds):
        if not self.needs_bytes:
            return self.session.run(names, feeds)
        # Its `run` takes no arrays of ml_dtypes, so they cross as the bytes that a file would hold.
        values = {name: self.to_value(array) for name, array in feeds.items()}
        return [self.to_array(value) for value in self.session.run_with_ort_values(names, values)]

    @staticmethod
    def to_value(array):
        tensor = numpy_helper.from_array(array)
        value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(array.shape, tensor.data_type)
        ctypes.memmove(value.data_ptr(), tensor.raw_data, len(tensor.raw_data))
        return value

    @staticmethod
    def to_array(value):
        raw = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
        tensor = TensorProto(data_type=value.element_type(), dims=value.shape(), raw_data=raw)
        return np.asarray(numpy_helper.to_array(tensor))


def score(cases, runtime, provider):
    passed = Counter()
    for name, case in cases.items():
        try:
            judge(name, case, runtime(case.model, provider))
            passed[case.suite] += 1
        except Exception:
            continue
    return passed


def main(provider=CPU):
    onnxruntime.set_default_logger_severity(4)
    cases = collect()
    totals = Counter(case.suite for case in cases.values())
    runtimes = {"headrace": load}
    if provider in onnxruntime.get_available_providers():
        runtimes[f"ONNX Runtime {onnxruntime.__version__}"] = Peer
    print(f"onnx {onnx.__version__}, {provider}")
    for title, runtime in runtimes.items():
        passed = score(cases, runtime, provider)
        suites = ", ".join(f"{suite} {passed[suite]} of {total}" for suite, total in totals.items())
        print(f"{title}: {passed.total() / len(cases):.1%} ({suites})", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
