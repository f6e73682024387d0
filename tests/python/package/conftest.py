import os
import subprocess
import sys
import textwrap

import pytest


@pytest.fixture
def run_python():
    """Runs code in a new interpreter, which must end cleanly. Returns what it printed."""

    def run(code, **environment):
        imports = "import headrace, numpy as np, os, sys\nfrom tiny_models import *\n"
        done = subprocess.run(
            [
                sys.executable,
                "-W",
                "ignore::DeprecationWarning",
                "-c",
                imports + textwrap.dedent(code),
            ],
            env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **environment},
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    return run
