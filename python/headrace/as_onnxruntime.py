"""Runs a Python program, and its child processes, with headrace in the place of ONNX Runtime.

python -m headrace.as_onnxruntime app.py [ARGUMENTS]
python -m headrace.as_onnxruntime -m module [ARGUMENTS]
python -m headrace.as_onnxruntime -c code [ARGUMENTS]

For any other program, use: headrace exec -- COMMAND
"""

import os
import runpy
import sys
import types
from pathlib import Path

import headrace
from headrace.__main__ import COMMAND, become_command

BAD_USAGE = 2


def main() -> None:
    match sys.argv[1:]:
        case ["-h" | "--help", *_]:
            print(__doc__, end="")
        case ["-m", module, *arguments]:
            _stand_in([module, *arguments])
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case ["-c", code, *arguments]:
            _stand_in(["-c", *arguments])
            program = sys.modules["__main__"] = types.ModuleType("__main__")
            exec(compile(code, "<string>", "exec"), vars(program))
        case [script, *arguments] if not script.startswith("-"):
            _stand_in([script, *arguments])
            sys.path[0] = str(Path(script).resolve().parent)
            runpy.run_path(script, run_name="__main__")
        case _:
            print(__doc__, end="", file=sys.stderr)
            sys.exit(BAD_USAGE)


def _stand_in(argv: list[str]) -> None:
    # Native libraries can be redirected only from the start of a process.
    shim = COMMAND.resolve().with_name("ort")
    if str(shim) not in os.environ.get("PYTHONPATH", "").split(os.pathsep):
        become_command(["exec", "--", sys.executable, *sys.orig_argv[1:]])
    sys.argv[:] = argv
    headrace.install_as_onnxruntime()


if __name__ == "__main__":
    main()
