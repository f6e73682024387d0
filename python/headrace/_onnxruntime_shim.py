"""Installed as the package ort/onnxruntime, which `headrace exec` puts first on Python's path."""

import importlib.machinery
import importlib.util
import sys
from pathlib import Path


def _import_headrace() -> None:
    """Imports the package that holds this file, which may belong to another environment."""
    spec = importlib.machinery.PathFinder.find_spec("headrace", [str(Path(__file__).parents[3])])
    assert spec is not None and spec.loader is not None
    package = sys.modules["headrace"] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(package)
    except ImportError as error:
        del sys.modules["headrace"]
        remedy = f"headrace does not load in {sys.executable} ({error}); install it there"
        raise ImportError(remedy) from error


if "headrace" not in sys.modules and importlib.util.find_spec("headrace") is None:
    _import_headrace()
_headrace = importlib.import_module("headrace")
del sys.modules["onnxruntime"]
_headrace.install_as_onnxruntime()
