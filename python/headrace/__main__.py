"""Starts the native `headrace` command, which lies in this package."""

import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

COMMAND = Path(__file__).with_name("headrace.exe" if sys.platform == "win32" else "headrace")


def become_command(arguments: list[str]) -> NoReturn:
    if arguments[:1] in (["compare"], ["serve"]):
        os.environ.setdefault("HEADRACE_PYTHON", sys.executable)
    if sys.platform == "win32":
        # There `exec` would not wait. The command gets Ctrl+C too, and decides what follows.
        for ignored in (signal.SIGINT, signal.SIGBREAK):
            signal.signal(ignored, lambda *_: None)
        sys.exit(subprocess.call([COMMAND, *arguments]))
    # Python ignores these, and the command would inherit that.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    os.execv(COMMAND, ["headrace", *arguments])


def main() -> None:
    become_command(sys.argv[1:])


if __name__ == "__main__":
    main()
