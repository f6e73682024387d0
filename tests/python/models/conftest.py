import importlib

import pytest

import headrace


@pytest.fixture
def exports():
    """bench/models/exports.py, imported late because it needs PyTorch."""
    return importlib.import_module("exports")


@pytest.fixture
def load_strictly(provider):
    """Loads a model to compute in full float32, on a GPU too."""
    options = {"use_tf32": 0} if provider == "CUDAExecutionProvider" else {}
    return lambda path: headrace.InferenceSession(path, providers=[(provider, options)])


@pytest.fixture
def architectures():
    """architectures.py, imported late because it needs PyTorch."""
    return importlib.import_module("architectures")


@pytest.fixture
def onnxruntime_session():
    import onnxruntime

    return lambda model: onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])


@pytest.fixture
def run_on_device(provider):
    """Runs a model, having checked that it is all kernels: a step on the host would split it."""

    def run(session, feed):
        assert session.get_providers()[0] == provider
        assert session.inspect({name: x.shape for name, x in feed.items()}).complete
        return session.run(None, feed)

    return run
