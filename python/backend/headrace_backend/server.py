"""What a model asks of the server, besides inference and metrics."""

from __future__ import annotations

import enum
import sys

import numpy as np

from .errors import TritonModelException
from .link import Body, link
from .tensors import Tensor, write_tensors

model_folder = ""


def get_model_dir() -> str:
    return model_folder


class Logger:
    class LogLevel(enum.Enum):
        INFO = "info"
        WARNING = "warning"
        ERROR = "error"
        VERBOSE = "verbose"

    INFO = LogLevel.INFO
    WARNING = LogLevel.WARNING
    ERROR = LogLevel.ERROR
    VERBOSE = LogLevel.VERBOSE

    @staticmethod
    def log(message: str, level: LogLevel = LogLevel.INFO) -> None:
        if link.is_open:
            link.send({"op": "log", "level": level.value, "message": str(message)})
        else:  # In a process that the model started.
            print(message, file=sys.stderr)

    @staticmethod
    def log_info(message: str) -> None:
        Logger.log(message, Logger.INFO)

    @staticmethod
    def log_warn(message: str) -> None:
        Logger.log(message, Logger.WARNING)

    @staticmethod
    def log_error(message: str) -> None:
        Logger.log(message, Logger.ERROR)

    @staticmethod
    def log_verbose(message: str) -> None:
        Logger.log(message, Logger.VERBOSE)


def is_model_ready(model_name: str, model_version: str = "") -> bool:
    number = int(model_version or -1)
    question = {"op": "is_ready", "model": model_name, "version": number if number >= 0 else None}
    return bool(link.ask(question)["value"])


def load_model(model_name: str, config: str = "", files: dict[str, bytes] | None = None) -> None:
    contents, body = [], Body()
    for key, content in (files or {}).items():
        if not key.startswith("file:"):
            raise TritonModelException(f"the key {key!r} does not start with 'file:'")
        contents.append(Tensor(key[len("file:") :], np.frombuffer(content, np.uint8)))
    inputs = write_tensors(contents, body)
    link.ask({"op": "load", "model": model_name, "config": config, "inputs": inputs}, body)


def unload_model(model_name: str, unload_dependents: bool = False) -> None:
    link.ask({"op": "unload", "model": model_name, "dependents": bool(unload_dependents)})
