"""`headrace serve` as a child process on free loopback ports, for the tests and the benchmark."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

FREE_PORTS = ["--http-port=0", "--grpc-port=0", "--metrics-port=0"]


def executable() -> str:
    """The package's command, or the one that HEADRACE_COMMAND names, such as a sanitized build."""
    return os.environ.get("HEADRACE_COMMAND") or str(
        Path(find_spec("headrace").origin).with_name("headrace")
    )


def wait_until(condition: Callable[[], T], seconds: float = 60) -> T:
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"still waiting after {seconds} s")
        time.sleep(0.01)
    return result


class ServerProcess:
    """Has started once constructed. `http`, `grpc` and `metrics` are each host:port."""

    def __init__(
        self,
        *arguments: object,
        gpu: bool = False,
        environment: Mapping[str, str] | None = None,
        launcher: Sequence[str] = (),
    ) -> None:
        self._log = tempfile.NamedTemporaryFile(suffix=".log")  # noqa: SIM115 (closed with this)
        hidden = {} if gpu else {"CUDA_VISIBLE_DEVICES": "", "VK_DRIVER_FILES": os.devnull}
        self.process = subprocess.Popen(
            [*launcher, executable(), "serve", *FREE_PORTS, *map(str, arguments)],
            stderr=self._log,
            env={**os.environ, "HEADRACE_PYTHON": sys.executable, **hidden, **(environment or {})},
        )
        self._wait_for("serving HTTP")
        addresses = dict(re.findall(r"(HTTP|gRPC|metrics) on ([\d.]+:\d+)", self.log()))
        self.http, self.grpc, self.metrics = map(addresses.get, ("HTTP", "gRPC", "metrics"))

    def _wait_for(self, logged: str) -> None:
        try:
            wait_until(lambda: logged in self.log() or self.process.poll() is not None, 300)
        except BaseException:
            self.process.kill()
            raise
        if self.process.poll() is not None:
            raise RuntimeError(f"the server exited with {self.process.returncode}:\n{self.log()}")

    def log(self) -> str:
        return Path(self._log.name).read_text()

    def resident_bytes(self) -> int:
        pages = Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]
        return int(pages) * os.sysconf("SC_PAGESIZE")

    def cpu_seconds(self) -> float:
        user, system = Path(f"/proc/{self.process.pid}/stat").read_text().split()[13:15]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def stop(self) -> None:
        """Raises unless the server drains and exits cleanly."""
        self.process.send_signal(signal.SIGTERM)
        try:
            status = self.process.wait(60)
        finally:
            self.process.kill()
        if status != 0:
            raise RuntimeError(f"the server exited with {status}:\n{self.log()[-20000:]}")

    def __enter__(self) -> "ServerProcess":
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()
