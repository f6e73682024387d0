"""These tests run on Linux, and start what the cross-build made under wine."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
HOME = (ROOT / ".venv/windows").resolve()
WINE = ROOT / "tools/windows/wine.sh"
BUILD = Path(os.environ.get("WINDOWS_BUILD", ROOT / "build-windows"))
PACKAGE = BUILD / "python/headrace"


def dos(path):
    return "Z:" + str(path).replace("/", "\\")


def wine(*command, status=0, **environment):
    """Returns all that it printed."""
    done = subprocess.run(
        [WINE, *command],
        env={**os.environ, "PYTHONPATH": "", "PYTHONUTF8": "1", **environment},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        timeout=600,
    )
    assert done.returncode == status, done.stdout
    return done.stdout
