import json
import re
from html.parser import HTMLParser
from pathlib import Path

import onnx
import pytest

from tiny_models import device_type, parse

MODEL = parse("""(float[n, n] x) => (float[n, n] y) {
    product = MatMul(x, x)
    positive = Relu(product)
    y = Softmax(positive)
}""")


@pytest.fixture
def line(command, provider):
    Path("model.onnx").write_bytes(MODEL)
    device = device_type(provider)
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


class Page(HTMLParser):
    """The elements of a page with their attributes, and its runs of text."""

    def __init__(self, path):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)

    def boxes(self, with_key):
        """The percentages in the style of each box that has this one."""
        styles = [attributes["style"] for tag, attributes in self.elements if tag == "a"]
        boxes = [{k: float(v) for k, v in re.findall(r"(\w+):([\d.]+)%", s)} for s in styles]
        return [box for box in boxes if with_key in box]


def test_the_page_shows_steps_nodes_ceilings_and_memory(command, line):
    Path("model.onnx").write_bytes(
        parse("""(float[n, n] x) => (float[n, n] y) {
            a = MatMul(x, x)  b = Relu(a)  c = MatMul(b, x)  d = MatMul(c, x)  y = MatMul(d, x)
        }""")
    )
    command.text(line + " --html report.html")
    page = Page("report.html")
    chief = page.texts.index("MatMul giving 'a'")
    assert page.texts[chief + 1] == "Relu giving 'b'"
    assert re.search(
        r"memory [\d.]+ [GT]B/s, float32 products [\d.]+ [GT]FLOP/s", "".join(page.texts)
    )

    steps, buffers = page.boxes("left")[:4], page.boxes("bottom")
    assert steps[0]["left"] == 0
    assert steps[-1]["left"] + steps[-1]["width"] == pytest.approx(100, abs=0.01)
    # The three results in between take turns in two places, each until the next step's end.
    assert [round(buffer["bottom"]) for buffer in buffers] == [0, 50, 0]
    for buffer, writer, reader in zip(buffers, steps, steps[1:]):
        assert buffer["left"] == writer["left"]
        end = reader["left"] + reader["width"]
        assert buffer["left"] + buffer["width"] == pytest.approx(end, abs=0.01)


def test_names_in_the_page_are_only_text(command):
    name = """"'></a></code></title><script>é{0}&amp;</script><img src=x>"""
    model = onnx.load_from_string(MODEL)
    model.graph.input[0].name = name
    model.graph.node[0].input[:] = [name, name]
    model.graph.node[0].name = name
    onnx.save(model, "<img>.onnx")
    command.text("profile <img>.onnx --runs 1 --html report.html")
    page = Page("report.html")
    assert not {"script", "img", "link", "iframe"} & {tag for tag, _ in page.elements}
    assert all(found.get("href", "#").startswith("#") for _, found in page.elements)
    assert {name, f"MatMul '{name}'", "<img>.onnx"} <= set(page.texts)
    assert any(name in found.get("title", "") for _, found in page.elements)


def test_a_page_for_a_model_with_nothing_to_run(command):
    Path("model.onnx").write_bytes(parse("(float[n] x) => (float[n] y) { y = Relu(x) }"))
    command.text("profile model.onnx --shape x=0 --html report.html")
    assert "This model runs no kernels" in Page("report.html").texts
