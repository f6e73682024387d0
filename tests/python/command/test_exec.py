"""Each program prints its memory map, which shows the runtime that it really loaded."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import headrace

PACKAGE = Path(headrace.__file__).parent.resolve()
STAND_IN = {str(PACKAGE / "ort/libonnxruntime.so.1")}
WARNING = "has loaded a real ONNX Runtime"

REAL = "void* OrtGetApiBase(void) { return 0; }"
CALLER = "void* OrtGetApiBase(void); void* call(void) { return OrtGetApiBase(); }"
PROGRAM = """
#include <dlfcn.h>
#include <stdio.h>
int main(int count, char** libraries) {
  for (int i = 1; i < count; ++i)
    if (!dlopen(libraries[i], RTLD_NOW)) return fputs(dlerror(), stderr), 1;
  FILE* maps = fopen("/proc/self/maps", "r");
  for (int letter; (letter = getc(maps)) != EOF;) putchar(letter);
}"""
PRINT_MAPS = "print(open('/proc/self/maps').read())"


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """Small libraries pose as ONNX Runtime, under the names and versions that it ships with."""
    folder = tmp_path_factory.mktemp("programs")
    sources = {
        "real.c": REAL,
        "caller.c": CALLER,
        "main.c": PROGRAM,
        "tls.c": "__thread char block[8192]; char* get(void) { return block; }",
        "versions": "VERS_1.17.1 { global: OrtGetApiBase; local: *; };",
    }
    for name, text in sources.items():
        (folder / name).write_text(text)
    bundled, repaired = "libonnxruntime.so.1.17.1", "libonnxruntime-0f3a9c1e.so.1.17.1"
    library, rpath = "-shared -fPIC", "-Wl,-rpath,$ORIGIN,--disable-new-dtags,--no-as-needed"
    for line in (
        f"{library} real.c -o {bundled} -Wl,-soname,{bundled},--version-script=versions",
        f"{library} real.c -o {repaired} -Wl,-soname,{repaired},--version-script=versions",
        f"{library} caller.c -o plugin.so {rpath} {repaired}",
        f"{library} -ftls-model=initial-exec tls.c -o libtls.so",
        "main.c -o opens -ldl",
        f"main.c caller.c -o rpath {rpath} {bundled} -ldl",
        f"main.c caller.c -o runpath {rpath},--enable-new-dtags {bundled} -ldl",
        f"main.c -o allocator {rpath} libtls.so -ldl",
        "main.c real.c -o static -rdynamic -ldl",
    ):
        subprocess.run(["cc", *line.split()], cwd=folder, check=True)
    for name in ("libonnxruntime.so", "renamed.so"):
        shutil.copy(folder / bundled, folder / name)
    shutil.copy(folder / "libtls.so", folder / "libonnxruntime-genai.so")
    return folder


def start(*words, **options):
    return subprocess.run(words, capture_output=True, text=True, timeout=60, **options)


def under_exec(*words, **options):
    return start(PACKAGE / "headrace", "exec", "--", *words, **options)


def runtimes_in(done):
    assert done.returncode == 0, done.stderr
    return set(re.findall(r"/.*/(?:libonnxruntime|onnxruntime_pybind)[^/\n]*", done.stdout))


@pytest.mark.parametrize(
    "line",
    [
        "./rpath",
        "./runpath",
        "./opens ./libonnxruntime.so",
        "./opens ./plugin.so",
        "./rpath ./plugin.so ./libonnxruntime.so",
    ],
)
def test_a_program_gets_the_stand_in_however_it_asks(programs, line):
    alone = runtimes_in(start(*line.split(), cwd=programs))
    assert {Path(path).parent for path in alone} == {programs}
    done = under_exec("sh", "-c", f"{line}; exit $?", cwd=programs)
    assert (runtimes_in(done), done.stderr) == (STAND_IN, "")


def test_other_libraries_are_left_alone(programs):
    done = under_exec("./opens", "./libonnxruntime-genai.so", cwd=programs)
    assert (runtimes_in(done), done.stderr) == ({str(programs / "libonnxruntime-genai.so")}, "")


def test_a_library_with_much_static_tls_still_loads(programs):
    done = under_exec("./allocator", cwd=programs)
    assert (runtimes_in(done), done.stderr) == (set(), "")


@pytest.mark.parametrize(
    ("line", "place"), [("./opens ./renamed.so", "./renamed.so"), ("./static", "its executable")]
)
def test_a_real_runtime_that_gets_in_is_reported(programs, line, place):
    done = under_exec(*line.split(), cwd=programs)
    assert done.returncode == 0 and f"{WARNING}, in {place};" in done.stderr


def test_python_imports_headrace_even_if_that_is_not_on_its_path():
    environment = {key: x for key, x in os.environ.items() if key != "PYTHONPATH"}
    done = under_exec(sys.executable, "-c", f"import onnxruntime; {PRINT_MAPS}", env=environment)
    assert (runtimes_in(done), done.stderr) == (set(), "")
    assert "/libheadrace.so" in done.stdout


def test_python_that_ignores_its_environment_is_reported():
    done = under_exec(sys.executable, "-I", "-c", "import onnxruntime")
    assert WARNING in done.stderr and "onnxruntime_pybind11_state" in done.stderr


def test_the_python_launcher_redirects_libraries_too(programs):
    code = f"import ctypes; ctypes.CDLL('{programs}/plugin.so'); {PRINT_MAPS}"
    environment = {**os.environ, "PYTHONPATH": str(PACKAGE.parent)}
    done = start(sys.executable, "-m", "headrace.as_onnxruntime", "-c", code, env=environment)
    assert (runtimes_in(done), done.stderr) == (STAND_IN, "")


@pytest.mark.parametrize("first", ["", "import headrace; headrace.install_as_onnxruntime()"])
def test_the_library_is_where_genai_looks_for_it(first):
    code = f"""{first}
import ctypes, glob, importlib.util
folder = importlib.util.find_spec("onnxruntime").submodule_search_locations[0]
ctypes.CDLL(glob.glob(folder + "/capi/libonnxruntime.so*")[0]).OrtGetApiBase
{PRINT_MAPS}"""
    environment = {**os.environ, "PYTHONPATH": str(PACKAGE.parent)}
    done = (start if first else under_exec)(sys.executable, "-c", code, env=environment)
    assert runtimes_in(done) >= STAND_IN


def test_arguments_input_and_status_pass_through():
    script = 'cat; printf "<%s>" "$@"; exit 7'
    done = under_exec("sh", "-c", script, "sh", "--help", "--", "", "[a, b]", "run", input="in")
    assert (done.returncode, done.stdout) == (7, "in<--help><--><><[a, b]><run>")


def test_mistakes(command):
    assert "cannot run 'no-such-program'" in command.error("exec no-such-program", 127)
    assert "cannot run './model.onnx'" in command.error("exec -- ./model.onnx", 126)
    assert "headrace exec -- python" in command.error("exec", 2)
