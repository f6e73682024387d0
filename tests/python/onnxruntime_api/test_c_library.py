"""One client, linked against ONNX Runtime, runs on that and on headrace's stand-in."""

import ctypes
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import headrace

REAL = Path(__file__).parents[3] / ".venv/onnxruntime-cpp/lib"


@pytest.fixture(scope="module")
def library():
    command = [Path(headrace.__file__).with_name("headrace"), "info", "--json"]
    return Path(json.loads(subprocess.check_output(command))["ort_library"])


@pytest.fixture
def client(built, folder):
    Path("ort_operators.so").symlink_to(built("lib/ort_operators.so"))

    def run(library_folder, tests):
        paths = f"{library_folder}:{os.environ.get('LD_LIBRARY_PATH', '')}".rstrip(":")
        done = subprocess.run(
            [built("bin/ort_client"), f"--gtest_filter={tests}", "--gtest_shuffle"],
            env={**os.environ, "LD_LIBRARY_PATH": paths},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=300,
        )
        assert done.returncode == 0, done.stdout
        assert re.search(r"PASSED  \] [1-9]", done.stdout) and "SKIPPED" not in done.stdout

    return run


def test_the_client_passes_on_onnxruntime(client):
    if not REAL.exists():
        pytest.skip("needs conda-forge's onnxruntime-cpp, which tools/setup.sh installs")
    client(REAL, "-Gpu.*:Vulkan.*:OnlyHeadrace.*")


def test_the_client_passes_on_headrace(client, library):
    client(library.parent, "-Gpu.*:Vulkan.*")


@pytest.mark.parametrize("name", ["libonnxruntime.so", "libonnxruntime.so.1"])
@pytest.mark.parametrize("put", [shutil.copy, os.symlink])
def test_the_one_file_works_in_another_folder(client, library, tmp_path, name, put):
    (folder := tmp_path / "app/lib").mkdir(parents=True)
    put(library.with_name(name), folder / "libonnxruntime.so.1")
    client(folder, "OnlyHeadrace.*")


@pytest.mark.usefixtures("gpu")
def test_the_client_passes_on_a_gpu(client, library):
    client(library.parent, "Gpu.*")


@pytest.mark.usefixtures("vulkan")
def test_the_client_passes_on_vulkan(client, library):
    client(library.parent, "Vulkan.*")


def test_every_slot_is_filled_and_absent_ones_say_so(built, library):
    subprocess.run([built("bin/ort_abi_check"), library], check=True)


def test_a_program_linked_against_an_old_release_finds_its_soname_and_version(library, tmp_path):
    (tmp_path / "old.c").write_text("void* OrtGetApiBase(void) { return 0; }")
    (tmp_path / "old.map").write_text("VERS_1.7.0 { global: OrtGetApiBase; local: *; };")
    (tmp_path / "main.c").write_text(
        "void* OrtGetApiBase(void); int main(void) { return OrtGetApiBase() == 0; }"
    )
    for line in (
        "-shared old.c -o old.so -Wl,-soname,libonnxruntime.so.1.7.0,--version-script=old.map",
        "main.c old.so -o old",
        f"main.c -L{library.parent} -lonnxruntime -o relinked",
    ):
        subprocess.run(["cc", *line.split()], cwd=tmp_path, check=True)
    for program in ("old", "relinked"):
        environment = {"LD_LIBRARY_PATH": str(library.parent)}
        done = subprocess.run(tmp_path / program, env=environment, capture_output=True)
        assert (done.returncode, done.stderr) == (0, b"")


def test_it_exports_no_cpp_symbol_that_could_mix_with_those_of_libheadrace(library):
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    assert " OrtGetApiBase" in symbols and " _Z" not in symbols


def test_bindings_can_open_it_by_its_plain_name(library):
    assert ctypes.CDLL(library.with_name("libonnxruntime.so")).OrtGetApiBase
