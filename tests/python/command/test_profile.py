import json
import re
from pathlib import Path

import pytest

from tiny_models import parse

MODEL = parse("""(float[n, n] x) => (float[n, n] y) {
    product = MatMul(x, x)
    positive = Relu(product)
    y = Softmax(positive)
}""")


@pytest.fixture
def line(command, provider):
    Path("model.onnx").write_bytes(MODEL)
    device = "cuda" if provider == "CUDAExecutionProvider" else "cpu"
    return f"profile model.onnx --shape x=600x600 --runs 3 --device {device}"


def test_steps_are_listed_with_their_share_and_rates(command, line):
    report = command.json(line)
    product = next(step for step in report["steps"] if step["operation"].startswith("matmul"))
    nodes = {node for step in report["steps"] for node in step["nodes"]}
    assert nodes == {"MatMul giving 'product'", "Relu giving 'positive'", "Softmax giving 'y'"}
    seconds = product["microseconds"] / 1e6
    assert product["flops_per_second"] * seconds == pytest.approx(2 * 600**3, rel=0.01)
    assert product["bytes_per_second"] * seconds == pytest.approx(3 * 4 * 600**2, rel=0.01)
    shares = [step["share"] for step in report["steps"]]
    assert shares == sorted(shares, reverse=True) and sum(shares) == pytest.approx(1)
    assert len(re.findall(r"\d%", command.text(line + " --top 1"))) == 1


def test_a_trace_is_saved(command, line):
    command.text(line + " --trace trace.json")
    spans = [event for event in json.loads(Path("trace.json").read_text()) if event["ph"] == "X"]
    assert [span["name"] for span in spans[:2]] == ["model_run", "MatMul giving 'product'"]
    assert len(spans) == 3 * 3 and all(span["dur"] > 0 for span in spans)
    assert "cannot write" in command.error(line + " --trace absent/trace.json")
