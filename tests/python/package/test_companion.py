"""The wheel that satisfies a requirement on onnxruntime, installed by pip beside headrace."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import headrace
from tiny_models import ARITHMETIC

PROGRAM = """
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
from onnxruntime.transformers.io_binding_helper import TypeHelper
import headrace, onnxruntime

assert InvalidArgument is headrace.errors.InvalidArgument
assert type(onnxruntime.InferenceSession("model.onnx")) is headrace.InferenceSession
"""

C_PROGRAM = """
import ctypes, importlib.util, pathlib, shutil
folder = pathlib.Path(importlib.util.find_spec("onnxruntime").origin).parent
for path in folder.glob("capi/libonnxruntime.so*"):
    for place in (path, shutil.copy(path, ".")):
        ctypes.CDLL(place).headrace_load_operator_library
    print(path.name)
"""


class Environment:
    """A virtual environment with the built package, recorded as if pip had installed it."""

    def __init__(self, folder):
        self.folder, self.python = folder, folder / "venv/bin/python"
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "venv"], check=True)
        self.packages = Path(sysconfig.get_path("platlib", vars={"platbase": folder / "venv"}))
        shutil.copytree(Path(headrace.__file__).parent, self.packages / "headrace")
        for module in (np, ml_dtypes):
            (self.packages / module.__name__).symlink_to(Path(module.__file__).parent)
        self.record("headrace", headrace.__version__)
        (folder / "model.onnx").write_bytes(ARITHMETIC)

    def record(self, name, version, *lines):
        (folder := self.packages / f"{name}-{version}.dist-info").mkdir()
        fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}", *lines]
        (folder / "METADATA").write_text("\n".join(fields) + "\n")
        (folder / "WHEEL").write_text("Wheel-Version: 1.0\nTag: py3-none-any\n")

    def start(self, *command):
        clean = {key: x for key, x in os.environ.items() if not key.startswith(("PYTHON", "LD_"))}
        return subprocess.run(command, cwd=self.folder, env=clean, capture_output=True, text=True)

    def run(self, *arguments):
        done = self.start(self.python, "-I", *arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def pip(self, *arguments):
        return self.start(sys.executable, "-m", "pip", "--python", self.python, *arguments)


@pytest.fixture
def environment(tmp_path):
    yield Environment(tmp_path / "with spaces")
    shutil.rmtree(tmp_path / "with spaces")


@pytest.mark.parametrize(
    ("name", "limit", "options"),
    [("onnxruntime", ">=1.17", []), ("onnxruntime-gpu", "==1.20.1", ["--gpu", "--release=1.20.1"])],
)
def test_it_satisfies_a_requirement_and_leaves_nothing_behind(environment, name, limit, options):
    pytest.importorskip("pip", minversion="22.3")
    environment.record("dependent", "1", f"Requires-Dist: {name}{limit}")
    before = set(environment.packages.iterdir())
    assert f"requires {name}" in environment.pip("check").stdout

    wheel = environment.run("-m", "headrace.companion", *options).strip()
    assert environment.pip("install", "--no-index", wheel).returncode == 0
    assert environment.pip("check").returncode == 0
    environment.run("-c", PROGRAM)
    assert len(environment.run("-c", C_PROGRAM).split()) == 2

    assert environment.pip("uninstall", "--yes", name).returncode == 0
    assert set(environment.packages.iterdir()) == before


@pytest.mark.parametrize(
    ("option", "message"),
    [("--release=../1", "not a release such as"), ("--wheel-dir=taken", "File exists: 'taken'")],
)
def test_a_bad_option_is_explained(tmp_path, monkeypatch, option, message):
    monkeypatch.setenv("PYTHONPATH", str(Path(headrace.__file__).parents[1]))
    (tmp_path / "taken").touch()
    command = [sys.executable, "-m", "headrace.companion", option]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode != 0 and message in done.stderr and "Traceback" not in done.stderr
