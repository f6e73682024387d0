"""Libraries that depend on onnxruntime give the same answers on headrace, unmodified.

Each run reports the runtimes in its memory map, so a switch cannot pass by doing nothing.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from headrace.__main__ import COMMAND

# They need older releases of PyTorch's libraries than the other tests, and so their own Python.
PYTHON = os.environ.get("DEPENDENTS_PYTHON")
SCRIPT = Path(__file__).with_name("dependents.py")
ROOT = Path(__file__).parents[3]
# The build's package is off the path of whatever runs with this.
CLEAN = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

pytestmark = pytest.mark.skipif(not PYTHON, reason="runs in make test-dependents")


def assert_same_answers(name, folder, *switched, environment=os.environ):
    def answers(python, variables):
        command = [*python, SCRIPT, name, "answers.npz"]
        variables = {**variables, "ORT_DISABLE_TELEMETRY": "1"}
        subprocess.run(command, cwd=folder, env=variables, check=True, stdout=sys.stderr)
        return dict(np.load(folder / "answers.npz"))

    theirs, ours = answers([PYTHON], CLEAN), answers(switched, environment)
    assert list(theirs.pop("runtimes")) == ["onnxruntime"]
    assert list(ours.pop("runtimes")) == ["headrace"]
    assert theirs and theirs.keys() == ours.keys()
    for key, expected in theirs.items():
        if expected.dtype.kind == "f":
            assert ours[key].shape == expected.shape
            assert np.linalg.norm(ours[key] - expected) <= 1e-3 * np.linalg.norm(expected)
        else:
            np.testing.assert_array_equal(ours[key], expected, strict=True)


@pytest.mark.parametrize(
    "name",
    [
        "optimum_features",
        "optimum_generation",
        "sentence_transformers",
        "fastembed",
        "rapidocr",
        "silero_vad",
        "piper",
    ],
)
def test_under_the_launcher(name, tmp_path):
    assert_same_answers(name, tmp_path, PYTHON, "-m", "headrace.as_onnxruntime")


@pytest.mark.parametrize("name", ["sherpa_onnx", "kreuzberg"])
def test_one_that_bundles_the_library_under_exec(name, tmp_path):
    assert_same_answers(name, tmp_path, COMMAND, "exec", "--", PYTHON, environment=CLEAN)


@pytest.fixture(scope="module")
def switched_python(tmp_path_factory):
    """A new environment after the steps of docs/installing.md."""
    folder = tmp_path_factory.mktemp("switched")
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)

    def run(*arguments):
        command = [folder / "bin/python", "-m", *arguments]
        return subprocess.check_output(command, cwd=folder, env=CLEAN, text=True).strip()

    run("pip", "install", ROOT)
    run("pip", "install", run("headrace.companion"))
    # piper speaks for the voice detector, and ultralytics exports with onnx.
    run("pip", "install", "magika", "faster-whisper", "ultralytics", "piper-tts", "onnx")
    run("pip", "check")
    assert "+headrace" in run("pip", "show", "onnxruntime")
    yield folder / "bin/python"
    shutil.rmtree(folder)


@pytest.mark.parametrize("name", ["magika", "faster_whisper", "ultralytics"])
def test_with_the_companion_wheel(name, switched_python, tmp_path):
    assert_same_answers(name, tmp_path, switched_python, environment=CLEAN)
