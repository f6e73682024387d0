"""Runs a program with headrace in the place of onnxruntime.

python -m headrace.as_onnxruntime app.py [ARGUMENTS]
python -m headrace.as_onnxruntime -m module [ARGUMENTS]
"""

import os
import runpy
import sys
from pathlib import Path

import headrace
from headrace._options import C_LIBRARY


def main() -> None:
    is_module = sys.argv[1:2] == ["-m"]
    del sys.argv[: 1 + is_module]
    if not sys.argv:
        sys.exit(__doc__)
    headrace.install_as_onnxruntime()
    # Child processes find a module there that does the same.
    shim = str(C_LIBRARY.parent)
    sys.path.insert(1, shim)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [shim, os.environ.get("PYTHONPATH")]))
    if is_module:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        sys.path[0] = str(Path(sys.argv[0]).resolve().parent)
        runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
