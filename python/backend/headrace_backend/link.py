"""The messages between this process and the server; src/server/python has the other end.

A message is the sizes of its head and its body, as two uint64, then the head, a JSON object whose
`op` says what it is, then the body, which holds the elements of the tensors that the head lists.

The process is started with three sockets. On the first come *calls*, one at a time, which the main
thread takes and replies to. All that the process says goes out on the second. On the third come
*notices*, for a thread of their own: answers to the process's *questions*, and cancellations.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import queue
import struct
import threading
from collections.abc import Callable
from io import BufferedReader, FileIO
from typing import TYPE_CHECKING, Any

from .errors import TritonModelException

if TYPE_CHECKING:
    Head = dict[str, Any]

_CALLS, _MESSAGES, _NOTICES = 3, 4, 5
_PREFIX = struct.Struct("<QQ")
_BUFFER_BYTES = 1 << 16

_encode = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode
_decode = json.JSONDecoder().raw_decode


class Body:
    __slots__ = ("held", "pieces", "size")

    def __init__(self) -> None:
        self.pieces: list[Any] = []
        self.size = 0
        self.held: list[object] = []  # What must not be dropped before the message is sent.


def read_head(stream: BufferedReader) -> Head:
    """The caller reads the body. If the server has gone, the process ends."""
    prefix = stream.read(_PREFIX.size)
    if len(prefix) < _PREFIX.size:
        os._exit(1)
    head: Head = _decode(stream.read(_PREFIX.unpack(prefix)[0]).decode())[0]
    return head


class Link:
    def __init__(self) -> None:
        self.is_open = False
        self.cancelled: frozenset[int] = frozenset()  # The keys of requests.
        self._sending = threading.Lock()
        self._questions = itertools.count(1)
        self._listeners: dict[int, Callable[[Head], None]] = {}
        self._later: queue.SimpleQueue[Head] = queue.SimpleQueue()

    def open(self, read_tensors: Callable[[list[Any], BufferedReader], object]) -> BufferedReader:
        """Gives the stream of calls."""
        for descriptor in (_CALLS, _MESSAGES, _NOTICES):
            os.set_inheritable(descriptor, False)
        self._messages = os.fdopen(_MESSAGES, "wb", _BUFFER_BYTES)
        self.is_open = True
        os.register_at_fork(after_in_child=lambda: setattr(self, "is_open", False))
        threading.Thread(target=self._take_notices, args=[read_tensors], daemon=True).start()
        threading.Thread(target=self._send_postponed, daemon=True).start()
        return BufferedReader(FileIO(_CALLS), _BUFFER_BYTES)

    def send(self, head: Head, body: Body | None = None) -> None:
        if not self.is_open:
            raise TritonModelException("only the model's own process can reach the server")
        text = _encode(head).encode(errors="replace")
        with self._sending:
            self._messages.write(_PREFIX.pack(len(text), body.size if body else 0) + text)
            if body:
                self._messages.writelines(body.pieces)
            self._messages.flush()

    def send_later(self, head: Head) -> None:
        """For `__del__`, which may run in the middle of a `send`."""
        self._later.put(head)

    def post(self, head: Head, body: Body | None, listener: Callable[[Head], None]) -> int:
        """Asks a question, whose answers `listener` gets on another thread. Gives its number."""
        question = next(self._questions)
        self._listeners[question] = listener
        try:
            self.send({**head, "question": question}, body)
        except BaseException:
            del self._listeners[question]
            raise
        return question

    def ask(self, head: Head, body: Body | None = None) -> Head:
        answers: queue.SimpleQueue[Head] = queue.SimpleQueue()
        self.post(head, body, answers.put)
        answer = answers.get()
        if "error" in answer:
            raise TritonModelException(answer["error"]["message"])
        return answer

    def _take_notices(self, read_tensors: Callable[[list[Any], BufferedReader], object]) -> None:
        stream: BufferedReader = BufferedReader(FileIO(_NOTICES), _BUFFER_BYTES)
        try:
            while True:
                self._take_notice(read_head(stream), lambda listed: read_tensors(listed, stream))
        finally:
            os._exit(1)  # A model must not wait for an answer that nothing will read.

    def _take_notice(self, head: Head, read_tensors: Callable[[list[Any]], object]) -> None:
        if head["op"] == "cancelled":
            self.cancelled = frozenset(head["keys"])
            return
        if "outputs" in head:
            head["outputs"] = read_tensors(head["outputs"])
        listener = self._listeners[head["question"]]
        if head["final"]:
            del self._listeners[head["question"]]
        with contextlib.suppress(RuntimeError):  # Its event loop has been closed.
            listener(head)

    def _send_postponed(self) -> None:
        while True:
            self.send(self._later.get())


link = Link()
