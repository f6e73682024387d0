"""A real Triton as a child process on loopback, from where install_triton.sh put it."""

import contextlib
import os
import socket
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from server_process import ServerProcess

FOLDER = Path(os.environ.get("TRITON_FOLDER") or Path(__file__).parents[2] / "build/triton")
PYTHON = FOLDER / "python/bin/python"
HOME = FOLDER / "package/pytriton/tritonserver"


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as held:
        listeners = [
            held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [listener.getsockname()[1] for listener in listeners]


class TritonProcess(ServerProcess):
    def __init__(self, *arguments: object, launcher: Sequence[str] = ()) -> None:
        command = [*launcher, HOME / "bin/tritonserver", f"--backend-directory={HOME}/backends"]
        command.append("--exit-timeout-secs=5")
        for service, port in zip(("http", "grpc", "metrics"), free_ports(3)):
            command += [f"--{service}-address=127.0.0.1", f"--{service}-port={port}"]
            setattr(self, service, f"127.0.0.1:{port}")
        python = {"PYTHONHOME": f"{FOLDER}/python", "LD_LIBRARY_PATH": f"{FOLDER}/python/lib"}
        self._log = tempfile.NamedTemporaryFile(suffix=".log")  # noqa: SIM115 (closed with this)
        self.process = subprocess.Popen(
            [*command, *map(str, arguments)],
            stdout=self._log,
            stderr=self._log,
            env={**os.environ, **python, "PYTHONPATH": "", "CUDA_VISIBLE_DEVICES": ""},
        )
        self._wait_for("Started Metrics Service")

    def stop(self) -> None:
        """How Triton exits is not under test, and it may wait for requests that were cancelled."""
        with contextlib.suppress(RuntimeError):
            super().stop()
