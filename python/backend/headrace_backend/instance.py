"""Takes the server's calls, and makes them on the model."""

from __future__ import annotations

import asyncio
import atexit
import ctypes
import gc
import importlib.machinery
import importlib.util
import inspect
import json
import os
import queue
import signal
import sys
import threading
import traceback
from collections.abc import Awaitable
from io import BufferedReader
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from . import server
from .config import ModelConfig, using_decoupled_model_transaction_policy
from .errors import TritonError, TritonModelException
from .link import Body, link, read_head
from .requests import GivenRequest
from .responses import InferenceResponse, ResponseSender
from .slots import Slots
from .tensors import read_tensors

if TYPE_CHECKING:
    from .link import Head


def report(exception: BaseException) -> TritonError:
    """Logs the traceback, and gives one line for the client."""
    own_folder = str(Path(__file__).parent)
    frames = [
        frame
        for frame in traceback.extract_tb(exception.__traceback__)
        if not frame.filename.startswith((own_folder, "<frozen"))
    ]
    message = f"{type(exception).__name__}: {exception}"
    server.Logger.log_error("".join([*traceback.format_list(frames), message]))
    if frames:
        message += f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})"
    lacks_memory = isinstance(exception, MemoryError)
    return TritonError(message, TritonError.UNAVAILABLE if lacks_memory else TritonError.INTERNAL)


def import_model(call: Head) -> Any:
    """As in Triton, the version's folder is a package, and both folders are searched last."""
    file, version_folder = Path(call["file"]), Path(call["folder"], call["version"])
    server.model_folder = str(version_folder)
    sys.path += [str(version_folder), call["folder"]]
    name = f"{call['version']}.{file.stem}"
    loader = importlib.machinery.SourceFileLoader(name, str(file))
    spec = importlib.util.spec_from_file_location(name, file, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    if not hasattr(getattr(module, "TritonPythonModel", None), "execute"):
        raise TritonModelException(f"{file.name} has no class TritonPythonModel with an execute")
    return module.TritonPythonModel


class Instance:
    def __init__(self, calls: BufferedReader) -> None:
        self._calls = calls
        self._model_class: Any = None
        self._loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self._loop)
        self._loop_thread: threading.Thread | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    def take_call(self) -> None:
        call, body = read_head(self._calls), Body()
        try:
            reply = getattr(self, call["op"])(call, body)
        except Exception as exception:
            reply = report(exception)._fields()
        reply["op"] = "reply"
        link.send(reply, body)

    def auto_complete(self, call: Head, body: Body) -> Head:
        self._model_class = import_model(call)
        if not hasattr(self._model_class, "auto_complete_config"):
            return {}
        completed = self._model_class.auto_complete_config(ModelConfig(call["config"]))
        if not isinstance(completed, ModelConfig):
            raise TritonModelException("auto_complete_config must return a ModelConfig")
        return {"config": str(completed)}

    def initialize(self, call: Head, body: Body) -> Head:
        config = json.loads(call["arguments"]["model_config"])
        sequences = config.get("sequence_batching")
        self._is_decoupled = using_decoupled_model_transaction_policy(config)
        self._diverts = sequences is not None and not self._is_decoupled
        is_direct = sequences is not None and "oldest" not in sequences
        self._slots = Slots(sequences, self._is_decoupled) if is_direct else None
        self._model = (self._model_class or import_model(call))()
        if hasattr(self._model, "initialize"):
            self._model.initialize(call["arguments"])
        return {}

    def finalize(self, call: Head, body: Body) -> Head:
        try:
            if hasattr(self._model, "finalize"):
                self._model.finalize()
        finally:
            # The server kills the process once it has replied, so files must be flushed by then.
            atexit._run_exitfuncs()
            del self._model
            gc.collect()
        return {}

    def execute(self, call: Head, body: Body) -> Head:
        requests = self._read_requests(call["requests"])
        try:
            responses = self._run(requests)
        except Exception:
            for request in requests:
                request._sender._has_ended = True  # The reply fails them all.
            raise
        replies, awaited = [], []
        for request, response in zip(requests, responses):
            key, sender = request._head["key"], request._sender
            if response is None:
                awaited.append((key, sender._wanted, sender._diversion))
            elif not sender._has_ended:
                sender._has_ended = sender._is_closed = True
                if key:
                    replies.append(self._reply_with(response, key, sender._wanted, body))
        # Unless the model keeps them, their senders now end the requests that have no response.
        del requests, request, sender
        for key, wanted, diversion in awaited:
            if key and diversion is not None:
                replies.append(self._reply_with(diversion.get(), key, wanted, body))
        return {"responses": replies}

    def _read_requests(self, heads: list[Head]) -> list[GivenRequest]:
        requests = []
        for head in heads:
            sender = ResponseSender(head["key"], head["outputs"], self._is_decoupled)
            if self._diverts:
                sender._diversion = queue.SimpleQueue()
            try:
                requests.append(
                    GivenRequest(head, read_tensors(head["inputs"], self._calls), sender)
                )
            except MemoryError:
                sys.exit("out of memory")  # The rest of the call cannot be found in the stream.
        return self._slots.arrange(requests) if self._slots else requests

    def _run(self, requests: list[GivenRequest]) -> list[InferenceResponse | None]:
        result = self._model.execute(requests.copy())
        if type(result) is not list and inspect.isawaitable(result):
            if self._is_decoupled:
                self._start_task(result, [request._sender for request in requests])
                result = None
            else:
                result = self._loop.run_until_complete(result)
        if result is None:
            return [None] * len(requests)
        if not isinstance(result, (list, tuple)) or len(result) != len(requests):
            raise TritonModelException(
                f"execute must return a list with a response for each of {len(requests)} requests"
            )
        for request, response in zip(requests, result):
            if response is None:
                continue
            if self._is_decoupled:
                raise TritonModelException("a decoupled model must use get_response_sender()")
            if not isinstance(response, InferenceResponse):
                raise TritonModelException(
                    f"execute returned {type(response)}, not an InferenceResponse"
                )
            if request._sender._has_ended:
                raise TritonModelException("execute returned a response after sending one")
        return list(result)

    @staticmethod
    def _reply_with(response: InferenceResponse, key: int, wanted: list[str], body: Body) -> Head:
        fields = response._fields(wanted, body)
        fields["key"] = key
        return fields

    def _start_task(self, execution: Awaitable[object], senders: list[ResponseSender]) -> None:
        """Returns at its first `await`, so that a blocked event loop shows as a call that hangs."""
        has_paused = threading.Event()

        async def run() -> None:
            self._loop.call_soon(has_paused.set)
            try:
                await execution
            except Exception as exception:
                error = report(exception)
                for sender in senders:
                    sender._fail(error)

        def start() -> None:
            task = self._loop.create_task(run())
            self._tasks.add(task)  # The loop holds it only weakly.
            task.add_done_callback(self._tasks.discard)

        if self._loop_thread is None:
            self._loop_thread = threading.Thread(target=self._run_loop, daemon=True)
            self._loop_thread.start()
        self._loop.call_soon_threadsafe(start)
        has_paused.wait()

    def _run_loop(self) -> None:
        try:
            self._loop.run_forever()
        finally:
            os._exit(1)  # As after sys.exit() in a task. Its requests would wait for ever.


def leave_stopping_to_the_server() -> None:
    """A service manager may signal every process at once, and the server still has to drain."""

    def set_handlers(handler: Any) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, handler)

    set_handlers(lambda number, frame: None)
    os.register_at_fork(after_in_child=lambda: set_handlers(signal.SIG_DFL))


def keep_freed_memory() -> None:
    """Each large tensor would else be mapped afresh. These are the most that glibc itself picks."""
    trim_threshold, mmap_threshold = -1, -3
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(mmap_threshold, 32 << 20)
        mallopt(trim_threshold, 64 << 20)


def main() -> NoReturn:
    leave_stopping_to_the_server()
    keep_freed_memory()
    instance = Instance(link.open(read_tensors))
    status = 1
    try:
        while True:
            instance.take_call()
    except SystemExit as exit:
        status = exit.code if isinstance(exit.code, int) else 1
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)  # Python would wait for the model's threads, and the server for Python.
