import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

import headrace
from tiny_models import ARITHMETIC, operands


class Command:
    """Runs `headrace` in a folder that holds model.onnx (ARITHMETIC), a.npy and b.npy."""

    executable = Path(headrace.__file__).with_name("headrace")

    def start(self, line):
        arguments = [self.executable, *line.split()]
        return subprocess.run(arguments, capture_output=True, text=True, timeout=120)

    def text(self, line):
        done = self.start(line)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    def json(self, line):
        return json.loads(self.text(line + " --json"), parse_constant=pytest.fail)

    def error(self, line, status=1):
        done = self.start(line)
        assert (done.returncode, done.stdout) == (status, "")
        return done.stderr


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.onnx").write_bytes(ARITHMETIC)
    for name, array in operands().items():
        np.save(name, array)
    return Command()
