"""Starts the native `headrace` command, which lies in this package."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    # Python ignores SIGPIPE, and the command would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(Path(__file__).with_name("headrace"), ["headrace", *sys.argv[1:]])


if __name__ == "__main__":
    main()
