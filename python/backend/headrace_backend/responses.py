from __future__ import annotations

import json
import queue
import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from .errors import TritonError, TritonModelException
from .link import Body, link
from .tensors import Tensor, checked_tensors, write_tensors

if TYPE_CHECKING:
    from .link import Head

TRITONSERVER_RESPONSE_COMPLETE_FINAL = 1


def checked_parameters(parameters: dict[str, Any] | None) -> dict[str, Any]:
    for key, value in (parameters or {}).items():
        if not isinstance(key, str) or not isinstance(value, (bool, int, float, str)):
            raise TritonModelException(
                f"parameter {key!r} must be a string, a number or a boolean, under a string"
            )
    return dict(parameters or {})


class InferenceResponse:
    __slots__ = ("_error", "_outputs", "_parameters")

    def __init__(
        self,
        output_tensors: Iterable[Tensor] = (),
        error: TritonError | str | None = None,
        parameters: dict[str, Any] | None = None,
    ) -> None:
        self._outputs = checked_tensors(output_tensors, "an output")
        self._error = (
            error if error is None or isinstance(error, TritonError) else TritonError(error)
        )
        self._parameters = checked_parameters(parameters) if parameters else None

    def output_tensors(self) -> list[Tensor]:
        return self._outputs

    def has_error(self) -> bool:
        return self._error is not None

    def error(self) -> TritonError | None:
        return self._error

    def parameters(self) -> str:
        return json.dumps(self._parameters or {})

    def _fields(self, wanted: list[str], body: Body) -> Head:
        if self._error is not None:
            return self._error._fields()
        outputs = [tensor for tensor in self._outputs if tensor._name in wanted]
        fields: Head = {"outputs": write_tensors(outputs, body)}
        if self._parameters:
            fields["parameters"] = self._parameters
        return fields


def read_response(answer: Head) -> InferenceResponse:
    error = TritonError(**answer["error"]) if "error" in answer else None
    return InferenceResponse(answer.get("outputs", ()), error, answer.get("parameters"))


class ResponseIterator:
    """A decoupled model's responses to a call. As in Triton, the last may be empty."""

    def __init__(self, question: int, answers: queue.SimpleQueue[Head]) -> None:
        self._question, self._answers, self._is_over = question, answers, False

    def __iter__(self) -> ResponseIterator:
        return self

    def __next__(self) -> InferenceResponse:
        if self._is_over:
            raise StopIteration
        answer = self._answers.get()
        self._is_over = answer["final"]
        return read_response(answer)

    def cancel(self) -> None:
        link.send({"op": "cancel", "number": self._question})


class ResponseSender:
    """Dropping it ends its request, so that no client waits for ever."""

    _has_ended = False  # For the server, where a sole response ends its request.
    _is_closed = False  # For the model, which has sent the final flag.
    # If set, the sole response goes here, since the server needs it before the next call.
    _diversion: queue.SimpleQueue[InferenceResponse] | None = None

    def __init__(self, key: int, wanted: list[str], is_decoupled: bool) -> None:
        self._key, self._wanted, self._is_decoupled = key, wanted, is_decoupled
        self._lock = threading.Lock()

    def send(self, response: InferenceResponse | None = None, flags: int = 0) -> None:
        is_final = flags == TRITONSERVER_RESPONSE_COMPLETE_FINAL
        if not is_final and (flags != 0 or response is None):
            raise TritonModelException("send takes a response, the final flag, or both")
        if response is not None and not isinstance(response, InferenceResponse):
            raise TritonModelException(f"a {type(response).__name__} is not an InferenceResponse")
        with self._lock:
            if self._is_closed:
                raise TritonModelException("the request's final response has been sent already")
            if not self._is_decoupled and (response is not None) == self._has_ended:
                raise TritonModelException("a model that is not decoupled sends just one response")
            if not self._has_ended:
                self._deliver(response, is_final or not self._is_decoupled)
            self._is_closed = is_final

    def is_cancelled(self) -> bool:
        return self._key in link.cancelled

    def _deliver(self, response: InferenceResponse | None, is_last: bool) -> None:
        if self._diversion is not None and response is not None:
            self._diversion.put(response)
        else:
            body = Body()
            fields = {} if response is None else response._fields(self._wanted, body)
            link.send({"op": "response", "key": self._key, "final": is_last, **fields}, body)
        self._has_ended = is_last

    def _fail(self, error: TritonError) -> None:
        with self._lock:
            if not self._has_ended:
                self._deliver(InferenceResponse(error=error), is_last=True)
            self._is_closed = True

    def __del__(self) -> None:
        if self._has_ended:
            return
        error = TritonError("the model dropped the request without a response")
        if self._diversion is not None:
            self._diversion.put(InferenceResponse(error=error))
        else:
            fields = {} if self._is_decoupled else error._fields()
            link.send_later({"op": "response", "key": self._key, "final": True, **fields})
