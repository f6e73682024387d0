"""The workloads as cached ONNX files, and the measure of how well a runtime reproduces them."""

import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

import workloads

Array = NDArray[np.generic]

EXPORTERS = ("trace", "dynamo")
CACHE = Path(os.environ.get("HEADRACE_MODEL_CACHE") or Path(__file__).parents[2] / "build/models")


def cached(path: Path, write: Callable[[Path], None]) -> Path:
    """The file at `path` within the cache, which `write` makes if it is not there yet."""
    path = CACHE / path
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as drafts:
            write(Path(drafts, path.name))
            # The model moves after its data, so that an interrupted export is never taken as whole.
            for file in sorted(Path(drafts).iterdir(), key=lambda file: file.name == path.name):
                file.replace(path.with_name(file.name))
    return path


def exported(name: str, exporter: str) -> Path:
    def write(path: Path) -> None:
        workloads.export(name, path, dynamo=exporter == "dynamo")

    return cached(Path(exporter, f"{name}.onnx"), write)


def sample(
    name: str, model: torch.nn.Module, shape: Sequence[int]
) -> tuple[dict[str, Array], list[Array]]:
    """Seeded inputs for a workload, and PyTorch's outputs for them."""
    torch.manual_seed(1)
    inputs = workloads.WORKLOADS[name].inputs(*shape)
    with torch.no_grad():
        result = model(*inputs.values())
    outputs = result if isinstance(result, tuple) else (result,)
    return {key: x.numpy() for key, x in inputs.items()}, [y.numpy() for y in outputs]


def tolerance(name: str) -> float:
    """The seeded weights of the convolutional nets amplify rounding."""
    return 5e-4 if name in workloads.CONVOLUTIONAL else 1e-4


def relative_error(got: Sequence[Array], want: Sequence[Array]) -> float:
    """The worst over all outputs, by the worse of the 2-norm and the maximum norm. NaN stays."""
    errors = []
    for x, y in zip(got, want, strict=True):
        if (x.shape, x.dtype) != (y.shape, y.dtype):
            raise ValueError(f"an output is {x.dtype} {x.shape}, not {y.dtype} {y.shape}")
        exact = y.astype(np.float64).ravel()
        difference = x.ravel() - exact
        errors += [np.linalg.norm(difference, p) / np.linalg.norm(exact, p) for p in (2, np.inf)]
    return float(np.max(errors))
