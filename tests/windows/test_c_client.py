"""One client, linked against ONNX Runtime's DLL, runs on that and on headrace's in its place."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from under_wine import BUILD, HOME, PACKAGE, ROOT, dos, wine

sys.path.append(str(ROOT / "tests/python/onnxruntime_api"))
from api_models import MODELS, serialised

OURS = PACKAGE / "ort/onnxruntime.dll"
THEIRS = HOME / "python/Lib/site-packages/onnxruntime/capi/onnxruntime.dll"


@pytest.fixture
def client(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in MODELS:
        Path(f"{name}.onnx").write_bytes(serialised(name))
    for name in ("bin/ort_client.exe", "lib/ort_operators.dll", "lib/ort_plugin.dll"):
        shutil.copy(BUILD / name, tmp_path)

    def run(library, tests, **environment):
        shutil.copy(library, tmp_path)
        printed = wine("./ort_client.exe", f"--gtest_filter={tests}", **environment)
        assert re.search(r"PASSED  \] [1-9]", printed) and "SKIPPED" not in printed

    return run


def test_the_client_passes_on_onnxruntime(client):
    client(THEIRS, "-OnlyHeadrace.*", WINEPATH=dos(HOME / "python"))  # For Microsoft's runtimes.


def test_the_client_passes_on_the_one_file_of_headrace(client):
    client(OURS, "*")


def test_every_slot_is_filled_and_the_library_stays_loaded():
    wine(BUILD / "bin/ort_abi_check.exe", dos(OURS))


def headers_of(library):
    objdump = HOME / "compiler/bin/x86_64-w64-mingw32-objdump"
    return subprocess.check_output([objdump, "-p", library], text=True)


def test_onnxruntimes_exports_have_the_same_ordinals():
    theirs, ours = (
        set(re.findall(r"\+base\[ *(\d+)\] +\w+ (Ort\w+)", headers_of(library)))
        for library in (THEIRS, OURS)
    )
    assert theirs and theirs <= ours


@pytest.mark.parametrize("name", ["ort/onnxruntime.dll", "headrace.dll", "headrace.exe"])
def test_it_needs_only_what_windows_has(name):
    needed = set(re.findall(r"dll name: (\S+)\.dll", headers_of(PACKAGE / name).lower()))
    system = {"advapi32", "bcrypt", "crypt32", "kernel32", "mswsock", "ntdll", "user32", "ws2_32"}
    others = {library for library in needed - system if not library.startswith("api-ms-win-")}
    assert "kernel32" in needed and others <= {"headrace"}
