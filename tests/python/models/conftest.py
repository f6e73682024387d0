import importlib

import pytest

import headrace


@pytest.fixture
def exports():
    """bench/exports.py, imported late because it needs PyTorch."""
    return importlib.import_module("exports")


@pytest.fixture
def load_strictly(provider):
    """Loads a model to compute in full float32, on a GPU too."""
    options = {"use_tf32": 0} if provider == "CUDAExecutionProvider" else {}
    return lambda path: headrace.InferenceSession(path, providers=[(provider, options)])
