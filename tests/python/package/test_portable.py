"""The portable wheels, installed and tested in a minimal Debian 11 that has no network."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif("WHEELS" not in os.environ, reason="runs in make test-portable")
ROOT = Path(__file__).parents[3]
TOOLS = (ROOT / ".venv").resolve()
GLIBC = TOOLS / "glibc-2.28/x86_64-conda-linux-gnu/sysroot/lib64"
LIBRARIES = "lib/x86_64-linux-gnu"

# These need no compiler. They cover the package, the C library, the command and the server.
TESTS = [
    "package/test_arrays.py",
    "package/test_errors.py",
    "package/test_processes.py",
    "package/test_session.py",
    "onnxruntime_api/test_stand_in.py",
    "onnxruntime_api/test_c_library.py::test_bindings_can_open_it_by_its_plain_name",
    "command/test_commands.py",
    "command/test_exec.py::test_the_library_is_where_genai_looks_for_it",
    "server/test_protocol.py",
    "server/test_python_processes.py",
]


@pytest.fixture(scope="module", params=["3.10", "3.11", "3.12", "3.14"])
def environment(request, tmp_path_factory):
    folder, base = tmp_path_factory.mktemp("portable"), TOOLS / f"python{request.param}"
    subprocess.run([base / "bin/python", "-m", "venv", "--without-pip", folder], check=True)
    install = [sys.executable, "-I", "-m", "pip", "--python", folder, "install", "--quiet"]
    subprocess.run([*install, "--group", f"{ROOT}/pyproject.toml:test"], check=True)
    wheels = ["--no-index", "--find-links", os.environ["WHEELS"]]
    subprocess.run([*install, *wheels, "headrace"], check=True)
    yield folder, base
    shutil.rmtree(folder)


def in_debian_11(glibc, shared):
    """The start of a command that runs there, and sees nothing else but the folders `shared`."""
    root = TOOLS / "debian-11"
    words = ["bwrap", "--unshare-net", "--clearenv", "--proc", "/proc", "--dev", "/dev"]
    words += ["--tmpfs", "/tmp", "--setenv", "PATH", "/usr/bin:/bin"]
    words += ["--setenv", "ORT_DISABLE_TELEMETRY", "1"]
    mounts = {f"/{name}": root / name for name in ("bin", "etc", "lib", "lib64", "usr")}
    if glibc == "2.28":
        for newer in (root / LIBRARIES).glob("*-2.31.so"):
            if (older := GLIBC / newer.name.replace("2.31", "2.28")).exists():
                mounts[f"/{LIBRARIES}/{newer.name}"] = older
    for place, source in (mounts | {folder: folder for folder in shared}).items():
        words += ["--ro-bind", source, place]
    return words


@pytest.mark.parametrize("glibc", ["2.31", "2.28"])
def test_the_suite_passes_on_an_older_system(environment, glibc):
    sources = [ROOT / name for name in ("bench", "examples", "tests", "pyproject.toml")]
    python = [*in_debian_11(glibc, [*environment, *sources]), environment[0] / "bin/python"]
    ask = "import os; print(os.confstr('CS_GNU_LIBC_VERSION'))"
    assert subprocess.check_output([*python, "-c", ask], text=True).split() == ["glibc", glibc]
    tests = [ROOT / "tests/python" / name for name in TESTS]
    subprocess.run([*python, "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests], check=True)
