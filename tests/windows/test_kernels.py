"""The Windows build generates the CUDA kernels that the Linux one does."""

import subprocess

from built_tools import find_tool
from test_cuda_kernels import NAMES, save_cases
from under_wine import BUILD, HOME, dos, wine

TOOL = BUILD / "bin/compile_kernels.exe"


def test_each_conformance_case_has_the_same_sources(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = [str(folder.relative_to(tmp_path)) for folder in save_cases(NAMES, tmp_path)]
    per_command = 300  # A command line holds 32,767 characters.
    digests = set()
    for first in range(0, len(names), per_command):
        arguments = ["--digests", *names[first : first + per_command]]
        on_linux = subprocess.check_output([find_tool("compile_kernels"), *arguments], text=True)
        assert wine(TOOL, *arguments) == on_linux
        digests |= {line for line in on_linux.splitlines() if " " not in line}
    assert len(digests) > 1000


def test_nvidias_nvrtc_for_windows_compiles_a_sample(tmp_path):
    folders = save_cases(NAMES[::80], tmp_path)
    printed = wine(TOOL, *folders, WINEPATH=dos(HOME / "nvrtc/nvidia/cu13/bin/x86_64"))
    assert int(printed.split()[0]) > 20
