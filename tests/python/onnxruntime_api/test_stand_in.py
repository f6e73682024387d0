"""Programs that import onnxruntime themselves."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("folder")

APP = """
import importlib.metadata, importlib.util, sys
import numpy as np
import onnxruntime as ort
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

session = ort.InferenceSession("affine.onnx")
try:
    session.run(None, {"x": np.ones(3)})
except InvalidArgument:
    y = session.run(None, {"x": np.ones((1, 2), np.float32)})[0]
assert importlib.util.find_spec("onnxruntime") and importlib.metadata.version("onnxruntime")
print(type(session).__module__.split(".")[0], ort.__version__[:2], y.tolist(), sys.argv[1:])
"""
HIDE_THE_REAL_ONE = """
    import importlib.machinery
    class Blind(importlib.machinery.PathFinder):
        @classmethod
        def find_spec(cls, name, *arguments):
            return None if name == "onnxruntime" else super().find_spec(name, *arguments)
        @staticmethod
        def find_distributions(*arguments):
            return []
    sys.meta_path[sys.meta_path.index(importlib.machinery.PathFinder)] = Blind
    importlib.machinery.PathFinder = Blind
"""


@pytest.mark.parametrize(
    ("start", "runtime"),
    [
        ("app.py", "onnxruntime"),
        ("-m headrace.as_onnxruntime app.py", "headrace"),
        ("-m headrace.as_onnxruntime -m app", "headrace"),
    ],
)
def test_a_program_runs_unchanged(start, runtime):
    Path("app.py").write_text(APP)
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    printed = subprocess.check_output(
        [sys.executable, *start.split(), "-v"], env=environment, text=True
    )
    assert printed == f"{runtime} 1. [[12.0, 13.0]] ['-v']\n"


def test_the_launcher_runs_code_and_explains_itself():
    def launch(*arguments):
        command = [sys.executable, "-O", "-m", "headrace.as_onnxruntime", *arguments]
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    done = launch("-c", APP + "print(__name__, sys.argv[0], sys.flags.optimize)", "--help")
    assert done.stdout == "headrace 1. [[12.0, 13.0]] ['--help']\n__main__ -c 1\n"
    helped, refused = launch("--help"), launch("-c")
    assert (helped.returncode, refused.returncode) == (0, 2)
    assert "-c code" in helped.stdout and refused.stderr == helped.stdout


def test_child_processes_run_on_headrace_too():
    Path("app.py").write_text(APP)
    Path("parent.py").write_text("""
import multiprocessing, subprocess, sys
if __name__ == "__main__":
    child = multiprocessing.get_context("spawn").Process(target=exec, args=["import app"])
    child.start()
    child.join()
    subprocess.run([sys.executable, "app.py"])
""")
    command = [sys.executable, "-m", "headrace.as_onnxruntime", "parent.py"]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    printed = subprocess.check_output(command, env=environment, text=True)
    assert printed == "headrace 1. [[12.0, 13.0]] []\n" * 2


def test_the_real_package_need_not_be_installed(run_python):
    Path("app.py").write_text(APP)
    printed = run_python(f"""{HIDE_THE_REAL_ONE}
    headrace.install_as_onnxruntime()
    headrace.install_as_onnxruntime()
    import app
    from onnxruntime.transformers.io_binding_helper import TypeHelper
    print(TypeHelper.ort_type_to_numpy_type("tensor(float16)").__name__)
    """)
    assert printed == "headrace 1. [[12.0, 13.0]] []\nfloat16\n"


def test_the_real_packages_tools_still_work(run_python):
    printed = run_python("""
        import logging
        logging.disable()
        headrace.install_as_onnxruntime()
        from onnxruntime.quantization import quantize_dynamic
        import onnxruntime
        quantize_dynamic("affine.onnx", "small.onnx")
        print(onnxruntime.OrtValue is headrace.OrtValue, os.path.exists("small.onnx"))
    """)
    assert printed == "True True\n"


def test_installing_too_late_is_an_error(run_python):
    printed = run_python("""
        import onnxruntime
        try:
            headrace.install_as_onnxruntime()
        except RuntimeError as error:
            print(error)
    """)
    assert "already imported" in printed
