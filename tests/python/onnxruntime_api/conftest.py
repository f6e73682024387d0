import importlib
from pathlib import Path

import pytest
from api_models import CPU, CUDA, MODELS, serialised

import headrace

BUILD = Path(headrace.__file__).parents[2]


@pytest.fixture
def built():
    """Finds what was built against ONNX Runtime's headers."""

    def find(name):
        if not (BUILD / name).exists():
            pytest.skip("needs conda-forge's onnxruntime-cpp, which tools/setup.sh installs")
        return BUILD / name

    return find


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder, with a file for each model."""
    monkeypatch.chdir(tmp_path)
    for name in MODELS:
        Path(f"{name}.onnx").write_bytes(serialised(name))
    return tmp_path


@pytest.fixture(params=["onnxruntime-cpu", "headrace-cpu", "headrace-cuda"])
def runtime(request):
    name, device = request.param.split("-")
    if device == "cuda":
        request.getfixturevalue("gpu")
    return importlib.import_module(name), device


@pytest.fixture
def ort(runtime):
    return runtime[0]


@pytest.fixture
def errors(ort):
    return ort.capi.onnxruntime_pybind11_state


@pytest.fixture
def load(runtime):
    ort, device = runtime
    providers = [CUDA if device == "cuda" else CPU]
    return lambda name="affine", options=None: ort.InferenceSession(
        f"{name}.onnx", options, providers
    )
