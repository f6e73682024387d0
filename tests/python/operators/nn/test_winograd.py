"""The switch that turns Winograd's method off, which is read once in a process."""

import os
import subprocess
import sys

from tiny_models import parse

COUNT_SPOILT = """
import sys, numpy as np, headrace
session = headrace.InferenceSession(sys.stdin.buffer.read(), providers=["CPUExecutionProvider"])
x = np.ones((1, 16, 24, 24), np.float32)
x[0, 0, 11, 11] = np.inf
(y,) = session.run(None, {"x": x})
print(np.isposinf(y).sum(), np.isnan(y).sum())
"""
MODEL = parse(f"""(float[1, 16, 24, 24] x) => (float[1, 16, 22, 22] y)
    <float[16, 16, 3, 3] w = {{{", ".join(["1"] * 16 * 16 * 9)}}}> {{ y = Conv(x, w) }}""")


def run_with(setting):
    environment = os.environ | {"HEADRACE_CPU_WINOGRAD": setting}
    command = [sys.executable, "-c", COUNT_SPOILT]
    return subprocess.run(command, input=MODEL, env=environment, capture_output=True, check=False)


def test_without_it_an_infinity_stays_within_its_windows():
    assert run_with("0").stdout == f"{16 * 9} 0\n".encode()


def test_another_setting_is_refused():
    assert b"HEADRACE_CPU_WINOGRAD is 'no', but must be 0 or 1" in run_with("no").stderr
