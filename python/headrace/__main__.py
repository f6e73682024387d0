"""Starts the native `headrace` command, which lies in this package."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

COMMAND = Path(__file__).with_name("headrace")


def become_command(arguments: list[str]) -> NoReturn:
    # Python ignores these, and the command would inherit that.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    if arguments[:1] in (["compare"], ["serve"]):
        os.environ.setdefault("HEADRACE_PYTHON", sys.executable)
    os.execv(COMMAND, ["headrace", *arguments])


def main() -> None:
    become_command(sys.argv[1:])


if __name__ == "__main__":
    main()
