"""The direct strategy of sequence batching, where a sequence keeps its place in every batch."""

from __future__ import annotations

from typing import Any

import numpy as np

from .datatypes import STORAGE
from .requests import GivenRequest
from .responses import ResponseSender
from .tensors import make_tensor


class Slots:
    def __init__(self, sequence_batching: dict[str, Any], is_decoupled: bool) -> None:
        self._is_decoupled = is_decoupled
        self._false_values = {
            listed["name"]: control[kind][0]
            for listed in sequence_batching["control_input"]
            for control in listed["control"]
            for kind in ("int32_false_true", "fp32_false_true", "bool_false_true")
            if control[kind]
        }

    def arrange(self, requests: list[GivenRequest]) -> list[GivenRequest]:
        by_slot = {request._head["slot"]: request for request in requests}
        return [by_slot.get(slot) or self._filler(requests[0]) for slot in range(max(by_slot) + 1)]

    def _filler(self, like: GivenRequest) -> GivenRequest:
        """Its controls are all false, and its key is 0, which the server passes over."""
        inputs = []
        for tensor in like.inputs():
            name, datatype = tensor._name, tensor._datatype
            value = b"" if datatype == "BYTES" else self._false_values.get(name, 0)
            elements = np.full(tensor.shape(), value, STORAGE[datatype])
            inputs.append(make_tensor(name, datatype, elements))
        head = {"key": 0, "outputs": like._head["outputs"]}
        return GivenRequest(head, inputs, ResponseSender(0, [], self._is_decoupled))
