"""A session's reports as a terminal or a notebook shows them."""

import re

import onnx

import headrace
from tiny_models import SQUARE


def test_reports_print_their_contents():
    model = onnx.load_from_string(SQUARE)
    model.graph.node[0].name = "square\x1b[2J"
    session = headrace.InferenceSession(model.SerializeToString(), None, ["CPUExecutionProvider"])
    plan = session.inspect({"x": (8, 8)})
    row, kernels, weights, scratch = repr(plan).splitlines()
    assert re.fullmatch(r"1  \S+  float32  \[8, 8\]  .*square\\x1b\[2J.*", row)
    assert (kernels, weights) == ("kernels  1", "weights  0 B")
    assert scratch.endswith("B for each concurrent call")
    assert "float32 [8, 8] for " in repr(plan.kernels)
    counts = session.statistics()
    assert f"(programs_compiled={counts.programs_compiled}, plans_made=" in repr(counts)
    assert re.fullmatch(r"<MemoryUsage .*B: weights 0 B, .*, outputs .*B>", repr(session.memory()))
