"""What libraries use as ONNX Runtime's `TypeHelper`, where its package is not installed."""

import importlib
from typing import Any

import numpy as np

from headrace._arrays import onnx_type_name, to_numpy_dtype
from headrace._native import DType
from headrace._session import InferenceSession, NodeArg


def get_input_type(ort_session: InferenceSession, name: str) -> str:
    return _type_of(ort_session.get_inputs(), name)


def get_output_type(ort_session: InferenceSession, name: str) -> str:
    return _type_of(ort_session.get_outputs(), name)


def ort_type_to_onnx_type(ort_type: str) -> int:
    return int(_dtype(ort_type).value)


def ort_type_to_numpy_type(ort_type: str) -> Any:
    return to_numpy_dtype(_dtype(ort_type)).type


def ort_type_to_torch_type(ort_type: str) -> Any:
    return getattr(importlib.import_module("torch"), _dtype(ort_type).name)


def numpy_type_to_torch_type(numpy_type: Any) -> Any:
    return getattr(importlib.import_module("torch"), np.dtype(numpy_type).name)


def torch_type_to_numpy_type(torch_type: Any) -> Any:
    return to_numpy_dtype(DType[str(torch_type).removeprefix("torch.")]).type


def get_io_numpy_type_map(ort_session: InferenceSession) -> dict[str, Any]:
    declared = [*ort_session.get_inputs(), *ort_session.get_outputs()]
    return {value.name: ort_type_to_numpy_type(value.type) for value in declared}


def _dtype(ort_type: str) -> DType:
    for dtype in DType:
        if dtype not in (DType.sequence, DType.map) and onnx_type_name(dtype) == ort_type:
            return dtype
    raise ValueError(f"{ort_type!r} is not the type of a tensor")


def _type_of(declared: list[NodeArg], name: str) -> str:
    for value in declared:
        if value.name == name:
            return value.type
    raise ValueError(f"the model declares no {name!r}")
