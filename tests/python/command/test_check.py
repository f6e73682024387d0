"""`headrace check`, and the command on values that are not plain numbers."""

import json
import re
from pathlib import Path

import numpy as np
import onnx.parser
import pytest

from tiny_models import device_type


def save(name, graph):
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3]> g {graph}'
    )
    Path(name).write_bytes(model.SerializeToString())


def chain(element, middle):
    return f"""({element}[n] x) => ({element}[n] y) {{
        [first] a = Sin(x)  {middle}  [last] y = Neg(b)
    }}"""


def test_a_sound_model_agrees_even_where_it_is_random(command, provider):
    device = f"{device_type(provider)}:0".replace("cpu:0", "cpu")
    save("model.onnx", chain("float", "r = RandomNormalLike(a) b = Add(a, r)"))
    line = f"check model.onnx --shape x=100 --device {device}"
    assert f"On {device}, every output is within" in command.text(line)
    report = command.json(line)
    assert report["agrees"] and report["outputs"][0]["error"] < 1e-5


def test_the_node_where_float16_overflows_is_named(command):
    for element in ("float", "float16"):
        save(
            f"{element}.onnx",
            chain(element, "[square] s = Mul(x, x) c = CastLike(s, x) b = Add(a, c)"),
        )
    np.save("x", np.float16([1, 300]))
    done = command.start("check float16.onnx x.npy --original float.onnx --device cpu")
    assert done.returncode == 3
    assert re.search(
        r"first parts from the reference at Mul 'square':\n's' is off by inf", done.stdout
    )


def test_a_model_is_checked_in_a_narrower_precision(command):
    save(
        "model.onnx",
        """(float[2, 2] x) => (float[2, 2] y) {
        [first] a = MatMul(x, x)  [second] b = MatMul(a, a)  [third] y = MatMul(b, x)
    }""",
    )
    line = "check model.onnx x.npy --device cpu --precision "
    np.save("x", np.float32([[1.1, 2], [3, 4]]))
    report = command.json(line + "fp16")
    assert report["tolerance"] == 1e-2 and report["outputs"][0]["error"] > 1e-6
    np.save("x", np.float32([[11, 20], [30, 40]]))
    assert json.loads(command.start(line + "fp16 --json").stdout)["node"] == "MatMul 'second'"
    assert command.json(line + "bf16")["agrees"]
    assert "--precision" in command.error(line + "int3", status=2)


def test_the_tolerance_decides(command):
    save("model.onnx", chain("float", "[scale] b = LeakyRelu<alpha = 0.5>(a)"))
    save("other.onnx", chain("float", "b = LeakyRelu<alpha = 0.51>(a)"))
    np.save("x", np.float32([-np.pi / 2, np.pi / 2]))
    line = "check model.onnx x.npy --original other.onnx --device cpu"
    report = json.loads(command.start(line + " --json").stdout)
    assert (report["agrees"], report["node"], report["value"]) == (False, "LeakyRelu 'scale'", "b")
    assert report["absolute"] == report["error"] == pytest.approx(0.01, 1e-3)
    assert command.json(line + " --tolerance 0.02")["agrees"]
    assert "tolerance" in command.error(line + " --tolerance -1", status=2)


def test_a_difference_that_only_fusion_makes_is_traced(command):
    """Stored as float16, `sum` loses the small term, which a fused step keeps."""
    save(
        "model.onnx",
        """(float16[n] x) => (float16[n] y) <float16 large = {26624}> {
        a = Neg(x)  [sum] b = Add(a, large)  c = Sub(b, large)  y = Neg(c)
    }""",
    )
    np.save("x", np.float16([0.25, 0.5]))
    report = json.loads(command.start("check model.onnx x.npy --device cpu --json").stdout)
    assert (report["node"], report["only_when_fused"]) == ("Add 'sum'", True)


def test_strings_sequences_and_maps_are_read_and_printed(command):
    save(
        "model.onnx",
        """(string[n] x) => (string[n] y, seq(map(string, float)) z) {
        y = StringConcat(x, x)
        h = ai.onnx.ml.OneHotEncoder<cats_strings = ["é", "b"]>(x)
        z = ai.onnx.ml.ZipMap<classlabels_strings = ["p", "q"]>(h)
    }""",
    )
    for array in (np.array(["é", "日本𐐨"], ">U3"), np.array(["é".encode(), "日本𐐨".encode()])):
        np.save("x", array)
        y, z = command.json("run model.onnx x.npy")["outputs"]
        assert y["data"] == ["éé", "日本𐐨日本𐐨"]
        assert z["data"] == [{"p": 1, "q": 0}, {"p": 0, "q": 0}]
    assert '{"p": 1, "q": 0}' in command.text("run model.onnx x.npy")
    assert "seq(map(string,tensor(float)))" in command.text("inspect model.onnx")
    assert command.json("check model.onnx")["agrees"]
    assert "output 'y' is of type string" in command.error("run model.onnx x.npy -o out.npz")


@pytest.mark.parametrize(("shift", "agrees"), [(0.01, True), (1.01, False)])
def test_one_rounding_step_of_a_quantized_output_is_allowed(command, shift, agrees):
    for name, added in (("original", 0.0), ("model", shift)):
        save(
            f"{name}.onnx",
            f"""(float[n] x) => (float[n] y) <float added = {{{added}}}, float scale = {{1}}> {{
                a = Add(x, added)  q = QuantizeLinear(a, scale)  y = DequantizeLinear(q, scale)
            }}""",
        )
    np.save("x", np.float32([1, 2.495, 4]))
    line = "check model.onnx x.npy --original original.onnx"
    done = command.start(line)
    assert (done.returncode, "or one rounding step" in done.stdout) == (0 if agrees else 3, agrees)
    assert command.start(f"{line} --tolerance 0.05").returncode == 3
