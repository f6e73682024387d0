"""The search for the driver and NVRTC, among stand-in DLLs laid out as the real ones are."""

import json
import re
import shutil
import subprocess

import pytest
from under_wine import HOME, PACKAGE, dos, wine

from command.test_info import DRIVER, NVRTC
from tiny_models import ARITHMETIC

LOADING_DRIVER = f"""{DRIVER}
int cuModuleGetFunction(void** function) {{ *function = function; return 0; }}
int cuGetExportTable() {{ return 500; }}  // The real NVRTC asks for it.
"""
WHEELS = {13: "nvidia/cu13/bin/x86_64", 12: "nvidia/cuda_nvrtc/bin"}


class Site:
    """A folder of packages with a copy of headrace in it. Its folder `path` is on PATH."""

    def __init__(self, path):
        self.path = path
        shutil.copytree(PACKAGE, path / "headrace")
        self.environment = {"WINEPATH": dos(path / "path"), "CUDA_HOME": "", "CUDA_PATH": ""}
        self.environment["HEADRACE_CACHE_DIR"] = dos(path / "cache")

    def mock(self, name, source, **macros):
        """The other functions that headrace asks for do nothing."""
        library = (PACKAGE / "headrace.dll").read_bytes()
        asked = {name.decode() for name in re.findall(rb"\b(?:cu|nvrtc)[A-Z]\w+(?=\0)", library)}
        rest = "".join(f"int {f}() {{ return 0; }}" for f in asked if f"{f}(" not in source)
        (path := self.path / name).parent.mkdir(parents=True, exist_ok=True)
        flags = [f"-D{key}={value}" for key, value in macros.items()]
        compiler = HOME / "compiler/bin/x86_64-w64-mingw32-gcc"
        command = [compiler, "-shared", "-w", "-xc", "-", *flags, "-o", path]
        subprocess.run(command, input=source + rest, text=True, check=True)
        return dos(path)

    def driver(self, version=13000):
        return self.mock("path/nvcuda.dll", LOADING_DRIVER, VERSION=version, START=0, CAPABILITY=90)

    def nvrtc(self, major, minor, folder=None):
        name = f"{folder or WHEELS[major]}/nvrtc64_{major}0_0.dll"
        return self.mock(name, NVRTC, MAJOR=major, MINOR=minor, NEWEST=90)

    def command(self, *arguments):
        return wine(self.path / "headrace/headrace.exe", *arguments, **self.environment)

    def info(self):
        """The problem, and the NVRTC in use."""
        report = json.loads(self.command("info", "--json"))
        paths = {library["name"]: library["path"] for library in report["libraries"]}
        return report["cuda_problem"], paths.get("NVRTC")


@pytest.fixture
def site(tmp_path):
    yield Site(tmp_path / "пакеты")
    shutil.rmtree(tmp_path / "пакеты")


@pytest.mark.parametrize(("driver", "series"), [(13000, 13), (12040, 12)])
def test_the_wheel_that_suits_the_driver_is_found(site, driver, series):
    site.driver(driver)
    wheels = {12: site.nvrtc(12, 8), 13: site.nvrtc(13, 1)}
    assert site.info() == (None, wheels[series])


@pytest.mark.parametrize(
    ("major", "folder"), [(13, "toolkit/bin/x64"), (12, "toolkit/bin"), (13, "path")]
)
def test_a_toolkit_is_found_by_cuda_path_or_by_path(site, major, folder):
    site.driver()
    site.environment["CUDA_PATH"] = dos(site.path / "toolkit")
    nvrtc = site.nvrtc(major, 8, folder)
    assert site.info() == (None, nvrtc)


def test_what_is_missing_or_damaged_is_named(site):
    assert "(nvcuda.dll) was not found" in site.info()[0]
    site.driver()
    assert "NVRTC (nvrtc64_*.dll) was not found" in site.info()[0]
    (site.path / "path/nvcuda.dll").write_bytes(b"not a library")
    assert "nvcuda.dll is there but cannot be loaded" in site.info()[0]


def test_a_driver_in_the_current_folder_is_not_loaded(site, monkeypatch):
    site.driver()
    monkeypatch.chdir((site.path / "path").rename(site.path / "downloads"))
    assert "(nvcuda.dll) was not found" in site.info()[0]


def test_the_copy_that_pytorch_loaded_is_used(site):
    site.driver()
    site.nvrtc(13, 0)
    theirs = site.nvrtc(12, 8, "torch/lib")
    program = f"""import ctypes, headrace
ctypes.CDLL({theirs!r})
print(headrace.get_device(), ctypes.windll.kernel32.GetModuleHandleW("nvrtc64_130_0.dll"))"""
    printed = wine("python", "-c", program, PYTHONPATH=dos(site.path), **site.environment)
    assert printed.split() == ["GPU", "0"]


def test_nvidias_own_nvrtc_compiles_a_model_and_the_cache_keeps_it(site):
    site.driver()
    shutil.copytree(HOME / "nvrtc/nvidia", site.path / "nvidia")
    (model := site.path / "model.onnx").write_bytes(ARITHMETIC)
    program = f"""import headrace
session = headrace.InferenceSession({dos(model)!r}, providers=["CUDAExecutionProvider"])
session.prepare({{"a": [2, 3], "b": [2, 3]}})"""

    def prepare():
        assert wine("python", "-c", program, PYTHONPATH=dos(site.path), **site.environment) == ""
        return {entry: entry.stat().st_ino for entry in site.path.glob("cache/*/*")}

    entries = prepare()
    assert entries and all(b"\n\x7fELF" in entry.read_bytes() for entry in entries)
    assert prepare() == entries
