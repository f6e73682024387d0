import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import headrace
from tiny_models import ELEMENT_TYPES, SQUARE, UNSUPPORTED, device_type, identity, operands

A, B = operands().values()


def test_run_prints_outputs(command, provider):
    device = f"{device_type(provider)}:0".replace("cpu:0", "cpu")
    line = f"run model.onnx a.npy b.npy --device {device} --threads 1"
    assert re.search(r"output +sum +float32 +\[2, 3\] +1 12 23 34 45 56\n", command.text(line))
    report = command.json(line)
    assert report["device"] == device
    assert report["outputs"] == [
        {"name": "sum", "dtype": "float32", "shape": [2, 3], "data": list((A + B).flat)},
        {"name": "difference", "dtype": "float32", "shape": [2, 3], "data": list((A - B).flat)},
    ]


@pytest.mark.parametrize(
    ("element", "values", "printed"),
    [
        ("float16", [np.nan, -np.inf, 2**-24, -65504], ["NaN", "-Infinity", 2**-24, -65504]),
        ("bfloat16", [np.inf, -1.5], ["Infinity", -1.5]),
        ("int64", [-(2**63), 2**53 + 1], [-(2**63), 2**53 + 1]),
        ("uint64", [2**64 - 1], [2**64 - 1]),
        ("bool", [True, False], [True, False]),
    ],
)
def test_json_holds_extreme_values_exactly(command, element, values, printed):
    Path("model.onnx").write_bytes(identity(element, "[n]"))
    np.save("x", np.array(values, ELEMENT_TYPES[element]))
    assert command.json("run model.onnx x.npy")["outputs"][0]["data"] == printed


@pytest.mark.parametrize("element", ELEMENT_TYPES)
def test_generated_inputs_are_tame_and_repeatable(command, element):
    Path("model.onnx").write_bytes(identity(element, "[n]"))
    report = command.json("run model.onnx --shape x=100")
    data = report["outputs"][0]["data"]
    assert all(0 < value <= 1 for value in data)
    assert (len(set(data)) > 1) == isinstance(data[0], float)
    assert report == command.json("run model.onnx --shape x=100")


@pytest.mark.parametrize(
    ("arguments", "shape", "generated"),
    [
        ("model.onnx", [1, 3], [True, True]),
        ("--shape b=5x3 model.onnx", [5, 3], [True, True]),
        ("model.onnx --shape a=0,3", [0, 3], [True, True]),
        ("model.onnx --shape b=2x3 a.npy", [2, 3], [False, True]),
    ],
)
def test_free_axes_follow_their_namesakes(command, arguments, shape, generated):
    inputs = command.json(f"run {arguments}")["inputs"]
    assert [entry["shape"] for entry in inputs] == [shape, shape]
    assert [entry["generated"] for entry in inputs] == generated


def test_bench(command):
    report = command.json("bench model.onnx --shape a=64x3 --runs 50 --on-device")
    assert report["calls"] == 50
    assert 0 < report["p50_ms"] <= report["p99_ms"]
    assert 1000 / report["p99_ms"] <= report["calls_per_second"] <= 2000 / report["p50_ms"]
    assert re.search(r"p50 .* ms\np99 .* ms\nthr", command.text("bench model.onnx --seconds 0.01"))


def test_inspect_shows_kernels_once_shapes_are_known(command):
    Path("model.onnx").write_bytes(SQUARE)
    declared = command.json("inspect model.onnx")
    assert declared["inputs"] == [{"name": "x", "dtype": "float32", "shape": ["n", "n"]}]
    assert "kernels" not in declared
    planned = command.json("inspect model.onnx --shape x=4x4")
    assert [(k["operation"], k["shape"]) for k in planned["kernels"]] == [("matmul", [4, 4])]
    text = command.text("inspect model.onnx --shape x=4x4")
    assert re.search(r"(?s)input +x +float32 +\[n, n\].*1 +matmul.*weights.*scratch", text)


def test_info_agrees_with_the_package(command):
    report = command.json("info")
    assert report["version"] == headrace.__version__
    assert (report["cuda_problem"] is None) == (headrace.get_device() == "GPU")
    assert report["cpu_instruction_set"] in command.text("info")


def test_python_starts_the_command():
    printed = subprocess.check_output([sys.executable, "-m", "headrace", "--version"], text=True)
    assert printed == f"headrace {headrace.__version__}\n"


@pytest.mark.parametrize("verb", ["run", "bench", "inspect"])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.onnx", "absent.onnx.*No such file"),
        ("a.npy", "a.npy.*ONNX"),
        ("unsupported.onnx", "(?s)Frobnicate.*Twiddle"),
        ("model.onnx a.npy c=b.npy", "no input named 'c'; its inputs are 'a', 'b'"),
        ("model.onnx --shape c=1", "no input named 'c'; its inputs are 'a', 'b'"),
        ("model.onnx a.npy", "input 'b' is missing"),
        ("model.onnx --shape a=2x4", r"'a' has shape \[2, 4\], but the model takes \[rows, 3\]"),
        ("model.onnx --shape a=2x", "whole numbers"),
        ("model.onnx --shape a=-2x3", "whole numbers"),
        ("model.onnx --shape 2x3", "name the input, as in --shape a="),
        ("model.onnx a.npy --shape a=2x3", "'a' is given twice"),
        ("model.onnx --device cuda:999", "CUDA|GPU"),
    ],
)
def test_a_failure_names_its_cause(command, verb, arguments, message):
    Path("unsupported.onnx").write_bytes(UNSUPPORTED)
    assert re.search(message, command.error(f"{verb} {arguments}"))


def test_input_of_the_wrong_type(command):
    np.save("b", B.astype(np.float64))
    message = command.error("run model.onnx a.npy b.npy")
    assert "input 'b' has type float64, but the model takes float32" in message


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "Subcommands"),
        ("runn", "runn"),
        ("run", "model is required"),
        ("run model.onnx --device gpu0", "'gpu0' is not cpu, cuda[:N] or vulkan[:N]"),
        ("run model.onnx --threads -1", "--threads"),
        ("run model.onnx --jsn", "--jsn"),
        ("bench model.onnx --runs 0", "--runs"),
    ],
)
def test_bad_usage(command, line, message):
    assert message in command.error(line, status=2)
