"""Makes `import onnxruntime` give headrace, in this process only."""

from __future__ import annotations

import importlib.machinery
import importlib.metadata
import os
import sys
import types
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import headrace
from headrace import _type_helper, errors
from headrace._environment import ONNXRUNTIME_VERSION
from headrace._options import _OPERATOR_LOADER, C_LIBRARY


def install_as_onnxruntime() -> None:
    """Call this before anything imports onnxruntime. No file is changed.

    If the real package is installed, its tools that are plain Python, such as
    `onnxruntime.quantization`, can still be imported, and run their models on headrace.
    """
    if (present := sys.modules.get("onnxruntime")) is not None:
        if getattr(present, "InferenceSession", None) is headrace.InferenceSession:
            return
        raise RuntimeError("onnxruntime is already imported; call install_as_onnxruntime first")
    others = [folder for folder in sys.path if not Path(folder, _OPERATOR_LOADER.name).is_file()]
    real = importlib.machinery.PathFinder.find_spec("onnxruntime", others)
    shim = str(C_LIBRARY.with_name("onnxruntime"))
    folders = list(real.submodule_search_locations or ()) if real else []

    # Programs look for the C library in the package's first folder.
    _add_module("onnxruntime", _api() | {"__version__": ONNXRUNTIME_VERSION}, [shim, *folders])
    add_capi("onnxruntime")
    if not folders:
        _add_module("onnxruntime.transformers", {}, [])
        _add_module("onnxruntime.transformers.io_binding_helper", {"TypeHelper": _type_helper})
    sys.meta_path.append(_DistributionFinder())


def add_capi(package: str) -> None:
    """Adds the inner modules from which programs import ONNX Runtime's exceptions and classes."""
    exceptions = {name: x for name, x in vars(errors).items() if isinstance(x, type)}
    _add_module(f"{package}.capi", {}, [])
    for name in ("_pybind_state", "onnxruntime_pybind11_state", "onnxruntime_inference_collection"):
        _add_module(f"{package}.capi.{name}", _api() | exceptions)


def _api() -> dict[str, Any]:
    return {name: getattr(headrace, name) for name in headrace.__all__}


def _add_module(name: str, members: dict[str, Any], folders: list[str] | None = None) -> None:
    module = sys.modules[name] = types.ModuleType(name, headrace.__doc__)
    vars(module).update(members)
    module.__spec__ = importlib.machinery.ModuleSpec(name, None, is_package=folders is not None)
    module.__file__ = headrace.__file__
    if folders is not None:
        module.__path__ = module.__spec__.submodule_search_locations = folders
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, module)


class _Distribution(importlib.metadata.Distribution):
    def __init__(self, name: str) -> None:
        self._name = name

    def read_text(self, filename: str) -> str | None:
        metadata = f"Metadata-Version: 2.1\nName: {self._name}\nVersion: {ONNXRUNTIME_VERSION}\n"
        return {"METADATA": metadata, "top_level.txt": "onnxruntime\n"}.get(filename)

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return Path(headrace.__file__).parent.parent / path


class _DistributionFinder:
    """Answers the libraries that ask whether the package is installed. A real one comes first."""

    def find_spec(self, name: str, path: Iterable[str] | None, target: object = None) -> None:
        return None

    def find_distributions(self, context: Any = None) -> Iterator[_Distribution]:
        wanted = (getattr(context, "name", None) or "onnxruntime").lower().replace("_", "-")
        has_gpu = wanted == "onnxruntime-gpu" and headrace.get_device() == "GPU"
        if wanted == "onnxruntime" or has_gpu:
            yield _Distribution(wanted)
