from __future__ import annotations

import asyncio
import enum
import json
import operator
import queue
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .errors import TritonModelException
from .link import Body, link
from .responses import (
    InferenceResponse,
    ResponseIterator,
    ResponseSender,
    checked_parameters,
    read_response,
)
from .tensors import Tensor, checked_tensors, write_tensors

if TYPE_CHECKING:
    from .link import Head

TRITONSERVER_REQUEST_FLAG_SEQUENCE_START = 1
TRITONSERVER_REQUEST_FLAG_SEQUENCE_END = 2
TRITONSERVER_REQUEST_RELEASE_ALL = 1
TRITONSERVER_REQUEST_RELEASE_RESCHEDULE = 2


class MemoryType(enum.Enum):
    GPU = 0
    CPU = 1


TRITONSERVER_MEMORY_GPU = MemoryType.GPU
TRITONSERVER_MEMORY_CPU = MemoryType.CPU


@dataclass
class PreferredMemory:
    preferred_memory_type: MemoryType
    preferred_device_id: int = 0


@dataclass
class InferenceTrace:
    _key: int | None
    _traceparent: str | None

    def get_context(self) -> str | None:
        return json.dumps({"traceparent": self._traceparent}) if self._traceparent else None


class InferenceRequest:
    """One that a model makes, to call another. Those that it is given are of a subclass."""

    def __init__(
        self,
        request_id: str = "",
        correlation_id: int | str = 0,
        inputs: Iterable[Tensor] = (),
        requested_output_names: Iterable[str] = (),
        model_name: str = "",
        model_version: int = -1,
        flags: int = 0,
        timeout: int = 0,
        preferred_memory: PreferredMemory | None = None,
        trace: InferenceTrace | None = None,
        parameters: dict[str, Any] | None = None,
    ) -> None:
        self._inputs = checked_tensors(inputs, "an input")
        is_named = isinstance(correlation_id, str)
        self._head: Head = {
            "id": request_id,
            "sequence": (correlation_id if is_named else int(correlation_id)) or None,
            "outputs": list(requested_output_names),
            "model": model_name,
            "version": int(model_version) if int(model_version) >= 0 else None,
            "flags": operator.index(flags),
            "timeout": operator.index(timeout),
            "parameters": checked_parameters(parameters),
            "traced_key": trace._key if trace else None,
            "on_cpu": False,
        }
        if preferred_memory and preferred_memory.preferred_memory_type == MemoryType.GPU:
            self._head["gpu"] = operator.index(preferred_memory.preferred_device_id)
        elif preferred_memory:
            self._head["on_cpu"] = True

    def inputs(self) -> list[Tensor]:
        return self._inputs

    def request_id(self) -> str:
        return str(self._head.get("id", ""))

    def correlation_id(self) -> int | str:
        return self._head.get("sequence") or 0

    def flags(self) -> int:
        return int(self._head.get("flags", 0))

    def set_flags(self, flags: int) -> None:
        self._head["flags"] = operator.index(flags)

    def timeout(self) -> int:
        return int(self._head.get("timeout", 0))

    def parameters(self) -> str:
        return json.dumps(self._head.get("parameters", {}), separators=(",", ":"))

    def requested_output_names(self) -> set[str]:
        return set(self._head["outputs"])

    def trace(self) -> InferenceTrace:
        return InferenceTrace(self._head.get("key"), self._head.get("traceparent"))

    def is_cancelled(self) -> bool:
        return self._head.get("key") in link.cancelled

    def set_release_flags(self, flags: int) -> None:
        if flags != TRITONSERVER_REQUEST_RELEASE_ALL:
            raise TritonModelException("rescheduling a request is not supported")

    def get_response_sender(self) -> ResponseSender:
        raise TritonModelException("only a request that execute was given has a response sender")

    def exec(self, decoupled: bool = False) -> InferenceResponse | ResponseIterator:
        answers: queue.SimpleQueue[Head] = queue.SimpleQueue()
        question = self._post(decoupled, answers.put)
        return ResponseIterator(question, answers) if decoupled else read_response(answers.get())

    async def async_exec(self, decoupled: bool = False) -> InferenceResponse | ResponseIterator:
        """Waits for the first response."""
        loop, has_answer = asyncio.get_running_loop(), asyncio.Event()
        answers: queue.SimpleQueue[Head] = queue.SimpleQueue()

        def take(answer: Head) -> None:
            answers.put(answer)
            if not has_answer.is_set():
                loop.call_soon_threadsafe(has_answer.set)

        responses = ResponseIterator(self._post(decoupled, take), answers)
        try:
            await has_answer.wait()
        except asyncio.CancelledError:
            responses.cancel()
            raise
        return responses if decoupled else next(responses)

    def _post(self, decoupled: bool, listener: Callable[[Head], None]) -> int:
        body = Body()
        inputs = write_tensors(self._inputs, body)
        head = {**self._head, "op": "infer", "inputs": inputs, "decoupled": bool(decoupled)}
        return link.post(head, body, listener)


class GivenRequest(InferenceRequest):
    def __init__(self, head: Head, inputs: list[Tensor], sender: ResponseSender) -> None:
        self._head, self._inputs, self._sender = head, inputs, sender

    def get_response_sender(self) -> ResponseSender:
        return self._sender

    def _post(self, decoupled: bool, listener: Callable[[Head], None]) -> int:
        raise TritonModelException("to call a model, make a new InferenceRequest")
