import math
import sys
from pathlib import Path

import numpy as np
import onnx.parser
import pytest

from headrace._compare import difference

QUICKLY = "--device cpu --seconds 0"


@pytest.fixture(autouse=True)
def scratch(command, monkeypatch):
    """The command leaves nothing in the temporary folder, whatever happens."""
    Path("scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(Path("scratch").resolve()))
    monkeypatch.setenv("HEADRACE_PYTHON", sys.executable)
    yield
    assert list(Path("scratch").glob("headrace-*")) == []


def test_it_reports_differences_times_and_memory(command):
    report = command.json(f"compare model.onnx a.npy b.npy {QUICKLY}")
    assert [(x["value"], x["error"]) for x in report["outputs"]] == [("sum", 0), ("difference", 0)]
    assert report["agrees"] and report["onnxruntime"]["version"].startswith("1.")
    for side in (report["onnxruntime"], report["headrace"]):
        assert side["p50_ms"] > 0 and 2**20 < side["peak_host_bytes"] < 2**30


def test_results_that_differ_exit_with_3(command):
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
        m (float[n] x) => (float[n] y) { y = RandomUniformLike(x) }""")
    onnx.save(model, "random.onnx")
    done = command.start(f"compare random.onnx --shape x=100 {QUICKLY}")
    assert done.returncode == 3
    for part in ("float32 [100], generated", "off by", "peak host memory", "exceeds 0.001"):
        assert part in done.stdout


def test_a_sigmoid_of_almost_zero_agrees_unless_a_tolerance_is_given(command):
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
        m (float[n] x) => (float[n] y) { y = Sigmoid(x) }""")
    onnx.save(model, "sigmoid.onnx")
    np.save("x.npy", np.linspace(-18, -13, 100, dtype=np.float32))
    line = f"compare sigmoid.onnx x.npy {QUICKLY}"
    assert command.text(line).endswith("within 0.001, or off by at most 5e-07.\n")
    assert command.start(f"{line} --tolerance 1e-3").returncode == 3


def test_a_wrong_guess_suggests_the_option(command):
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
        m (float[b, n] x) => (float[?, 5] y) {
            to = Constant<value_ints = [-1, 5]>()  y = Reshape(x, to)
        }""")
    onnx.save(model, "fives.onnx")
    cause, advice = command.error(f"compare fives.onnx {QUICKLY}").splitlines()
    assert "Reshape" in cause and not cause.endswith("\\n")
    assert advice.endswith("change these: --shape x=1x1")
    assert "guessed" not in command.error(f"compare fives.onnx --shape x=1x3 {QUICKLY}")


def test_it_never_compares_headrace_with_itself(command):
    message = command.error(f"exec -- {command.executable} compare model.onnx {QUICKLY}")
    assert "it is headrace's stand-in" in message


def test_a_missing_python_is_named(command, monkeypatch):
    monkeypatch.setenv("HEADRACE_PYTHON", "no-such-python")
    assert "cannot run 'no-such-python'" in command.error("compare model.onnx")


@pytest.mark.parametrize(
    ("ours", "theirs", "error"),
    [
        (np.float32([np.nan, np.inf, 3]), np.float32([np.nan, np.inf, 4]), 0.25),
        (np.float32([np.nan]), np.float32([1]), math.inf),
        (np.float32([1]), np.float32([np.inf]), math.inf),
        (np.float32([1]), np.float32([0]), math.inf),
        (np.float32([1, 1]), np.float32([1]), math.inf),
        (np.uint8([0]), np.uint8([2]), 1),
        (np.zeros(0), np.zeros(0), 0),
        (np.array(["a"], object), np.array(["b"], object), math.inf),
        ([{1: 1.0, 2: 4.0}], [{2: 4.0, 1: 2.0}], 0.25),
        (None, None, 0),
    ],
)
def test_the_error_of_each_kind_of_value(ours, theirs, error):
    assert difference(ours, theirs)[1] == error
