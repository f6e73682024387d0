import shutil
import subprocess
from pathlib import Path

import pytest

import headrace
from tiny_models import parse

ROOT = Path(__file__).parents[3]
PACKAGE = Path(headrace.__file__).parent


def test_the_custom_operator_for_the_cpu(tmp_path):
    model = tmp_path / "model.onnx"
    model.write_bytes(parse("(float[n] x) => (float[n] y) { y = com.example.RunningMaximum(x) }"))
    program = PACKAGE.parents[1] / "bin/running_maximum"
    assert subprocess.check_output([program, model], text=True) == "3 3 4 4 5 \n"


@pytest.mark.usefixtures("gpu")
def test_the_custom_operator_for_cuda(tmp_path):
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    model, program = tmp_path / "model.onnx", tmp_path / "repeat"
    model.write_bytes(
        parse("(float[n] x, int64[1] times) => (float[m] y) { y = com.example.Repeat(x, times) }")
    )
    flags = f"-std=c++20 -I{ROOT}/include -L{PACKAGE} -lheadrace -Xlinker -rpath={PACKAGE}".split()
    subprocess.run(
        ["nvcc", ROOT / "examples/custom_operators/repeat.cu", *flags, "-o", program], check=True
    )
    assert subprocess.check_output([program, model], text=True) == "1 1 2 2 3 3 \n"
