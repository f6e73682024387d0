import contextlib
import os
import re
import subprocess

import pytest

LONG = "bench model.onnx --device cpu --seconds 0.6"
WIPE = "\r\x1b[K"


def on_a_terminal(command, line, terminal="xterm"):
    """The standard output, from a pipe, and what the terminal was sent."""
    screen, device = os.openpty()
    with os.fdopen(screen, "rb", buffering=0) as reader:
        process = subprocess.Popen(
            [command.executable, *line.split()],
            stdout=subprocess.PIPE,
            stderr=device,
            env={**os.environ, "TERM": terminal},
            text=True,
        )
        os.close(device)
        shown = b""
        with contextlib.suppress(OSError):  # Linux's way to say that the other end has closed.
            while more := reader.read(4096):
                shown += more
    return process.communicate()[0], shown.decode()


def test_long_work_shows_progress_and_wipes_it(command):
    printed, shown = on_a_terminal(command, LONG)
    assert re.search(r"\d s  measuring \[#* *\] +\d+%", shown)
    assert shown.endswith(WIPE) and "\n" not in shown
    assert "throughput" in printed and WIPE not in printed


@pytest.mark.parametrize("where", ["pipe", "dumb terminal"])
def test_it_is_quiet_elsewhere(command, where):
    shown = (
        command.start(LONG).stderr if where == "pipe" else on_a_terminal(command, LONG, "dumb")[1]
    )
    assert shown == ""
