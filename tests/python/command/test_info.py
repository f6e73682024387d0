"""What `headrace info` says of drivers and libraries, with mock ones laid out as pip would."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import headrace
from headrace import _native
from tiny_models import ARITHMETIC

PACKAGE = Path(headrace.__file__).parent
pytestmark = pytest.mark.skipif(
    "built without CUDA" in (_native.cuda_problem() or ""), reason="needs a build with CUDA"
)

DRIVER = """
int cuDriverGetVersion(int* version) { *version = VERSION; return 0; }
int cuInit(unsigned flags) { return START; }
int cuDeviceGetCount(int* count) { *count = 1; return 0; }
int cuDeviceGetName(char* name, int size, int device) { __builtin_strcpy(name, "Mock"); return 0; }
int cuDeviceGetAttribute(int* value, int which, int device) {
  enum { kMultiprocessors = 16, kMajor = 75, kMinor = 76, kSharedBytes = 97 };
  int values[256] = {[kMultiprocessors] = 40, [kSharedBytes] = 99 << 10,
                     [kMajor] = CAPABILITY / 10, [kMinor] = CAPABILITY % 10};
  *value = values[which];
  return 0;
}
int cuMemPoolCreate() { return 801; }  // Not supported, as on a vGPU.
int cuMemAllocFromPoolAsync() { return 801; }
int cuMemAlloc_v2(void** at, unsigned long size) { *at = __builtin_calloc(size, 1); return 0; }
int cuMemHostAlloc(void** at, unsigned long size) { return cuMemAlloc_v2(at, size); }"""
NVRTC = """
int nvrtcVersion(int* major, int* minor) { *major = MAJOR, *minor = MINOR; return 0; }
int nvrtcGetNumSupportedArchs(int* count) { *count = 2; return 0; }
int nvrtcGetSupportedArchs(int* all) { all[0] = 75, all[1] = NEWEST; return 0; }
int nvrtcCompileProgram(void* program, int count, char** options) {
  __builtin_printf("%s\\n", options[0]);
  return 0;
}"""


class Site:
    """A folder of packages with a copy of headrace in it."""

    def __init__(self, path):
        self.path = path
        shutil.copytree(PACKAGE, path / "headrace", ignore=shutil.ignore_patterns("ort"))
        self.environment = {**os.environ, "LD_LIBRARY_PATH": f"{path}/driver", "PYTHONPATH": path}

    def mock(self, name, source, **macros):
        """The other functions that headrace asks for do nothing."""
        library = (PACKAGE / "libheadrace.so").read_bytes()
        asked = {name.decode() for name in re.findall(rb"\b(?:cu|nvrtc)[A-Z]\w+(?=\0)", library)}
        rest = "".join(
            f"int {name}() {{ return 0; }}" for name in asked if f"{name}(" not in source
        )
        (path := self.path / name).parent.mkdir(parents=True, exist_ok=True)
        flags = [f"-D{key}={value}" for key, value in macros.items()]
        command = ["cc", "-shared", "-xc", "-", f"-Wl,-soname,{path.name}", *flags, "-o", path]
        subprocess.run(command, input=source + rest, text=True, check=True)
        return str(path)

    def driver(self, version=13000, start=0, capability=90):
        return self.mock(
            "driver/libcuda.so.1", DRIVER, VERSION=version, START=start, CAPABILITY=capability
        )

    def nvrtc(self, major, minor, folder=None, newest=90):
        folder = folder or {12: "nvidia/cuda_nvrtc/lib", 13: "nvidia/cu13/lib"}[major]
        return self.mock(
            f"{folder}/libnvrtc.so.{major}", NVRTC, MAJOR=major, MINOR=minor, NEWEST=newest
        )

    def run(self, *command):
        return subprocess.check_output(command, env=self.environment, text=True)

    def python(self, program):
        """Runs a program that has `load()`, which makes a session for the default device."""
        start = f"import headrace\ndef load(): return headrace.InferenceSession({ARITHMETIC!r})\n"
        environment = self.environment | {"HEADRACE_CACHE_DIR": ""}
        command = [sys.executable, "-c", start + program]
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=True)

    def info(self):
        """The problem, and the NVRTC in use."""
        report = json.loads(self.run(self.path / "headrace/headrace", "info", "--json"))
        paths = {library["name"]: library["path"] for library in report["libraries"]}
        return report["cuda_problem"], paths.get("NVRTC")


@pytest.fixture
def site(tmp_path):
    yield Site(tmp_path)
    shutil.rmtree(tmp_path / "headrace")


@pytest.mark.parametrize(("driver", "series"), [(13000, 13), (12040, 12)])
def test_the_wheel_that_suits_the_driver_is_found(site, driver, series):
    site.driver(driver)
    wheels = {12: site.nvrtc(12, 8), 13: site.nvrtc(13, 1)}
    assert site.info() == (None, wheels[series])


def test_the_c_library_finds_the_wheel_too(site):
    site.driver()
    wheel = site.nvrtc(13, 1)
    (folder := site.path / "headrace/ort").mkdir()
    program = f"""import ctypes
library = ctypes.CDLL({shutil.copy(PACKAGE / "ort/libonnxruntime.so.1", folder)!r})
library.OrtGetApiBase.restype = table = ctypes.POINTER(ctypes.c_void_p)
api = ctypes.CFUNCTYPE(table, ctypes.c_uint)(library.OrtGetApiBase()[0])(7)
get_available_providers = ctypes.CFUNCTYPE(ctypes.c_void_p, table, table)(api[125])
get_available_providers(ctypes.c_void_p(), ctypes.c_void_p())
print(open("/proc/self/maps").read())"""
    assert wheel in site.run(sys.executable, "-c", program)


@pytest.mark.parametrize(
    ("driver", "problem"),
    [
        ({"version": 12020}, "supports CUDA 12.2, but 12.3 is needed; update it"),
        ({"start": 34}, "libcuda.so.1 is only for linking"),
        ({"start": 100}, "check CUDA_VISIBLE_DEVICES"),
        ({"start": 803}, "does not match the kernel's module, so reboot"),
        ({"capability": 70}, "the Mock has compute capability 7.0, but 7.5 is needed"),
    ],
)
def test_a_mismatch_is_explained(site, driver, problem):
    site.driver(**driver)
    site.nvrtc(13, 0)
    assert re.search(problem, site.info()[0])


def test_a_driver_that_is_older_than_nvrtc(site):
    site.driver(12040)
    site.nvrtc(13, 0)
    site.nvrtc(12, 1)  # It hides any that the machine has.
    assert re.search("13.0 .* needs a driver for CUDA 13; .*nvidia-cuda-nvrtc-cu12", site.info()[0])


@pytest.mark.skipif("was not found" not in (_native.cuda_problem() or ""), reason="needs no driver")
def test_a_missing_or_damaged_driver(site):
    assert "(libcuda.so.1) was not found; install it" in site.info()[0]
    Path(site.driver()).write_bytes(b"")
    assert re.search("libcuda.so.1 is there but cannot be loaded: .*too short", site.info()[0])


@pytest.mark.parametrize(("minor", "copies"), [(4, 1), (3, 2)])
def test_the_copy_that_pytorch_loaded_is_used_unless_too_old(site, minor, copies):
    site.driver()
    ours, theirs = site.nvrtc(13, 0), site.nvrtc(12, minor, "elsewhere")
    program = f"""import ctypes, headrace
ctypes.CDLL({theirs!r})
print(headrace.get_device(), open("/proc/self/maps").read())"""
    printed = site.run(sys.executable, "-c", program)
    assert printed.startswith("GPU")
    assert set(re.findall(r"\S+libnvrtc\S+", printed)) == set([theirs, ours][:copies])


@pytest.mark.parametrize("major", [12, 13])
def test_a_loaded_copy_gives_way_to_one_that_knows_the_card(site, major):
    site.driver(capability=120)
    ours, theirs = site.nvrtc(major, 8, newest=120), site.nvrtc(12, 4, "elsewhere")
    site.environment["LD_PRELOAD"] = theirs
    assert site.info() == (None, ours)


@pytest.mark.parametrize(
    ("capability", "target"), [(90, "sm_90a"), (85, "compute_75"), (990, "compute_90")]
)
def test_a_card_without_pools_gets_machine_code_or_else_ptx(site, capability, target):
    site.driver(capability=capability)
    site.nvrtc(13, 0)
    done = site.python("load().prepare({'a': [2, 3], 'b': [2, 3]})")
    assert (set(done.stdout.split()), done.stderr) == ({f"--gpu-architecture={target}"}, "")


@pytest.mark.parametrize(
    ("driver", "warning"),
    [({"version": 12020}, "12.3 is needed"), ({"capability": 70}, "7.5"), ({"start": 100}, None)],
)
def test_a_default_session_says_once_why_it_passes_over_a_gpu(site, driver, warning):
    site.driver(**driver)
    site.nvrtc(13, 0)
    done = site.python("print(load().get_providers() + load().get_providers())")
    assert "CUDA" not in done.stdout
    line = f"headrace: running on the CPU, because .*{warning}.*\n"
    assert re.fullmatch(line if warning else "", done.stderr)
