"""Installing as users do, and using the result away from the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import urllib.request
import zipfile
from pathlib import Path

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from server_process import ServerProcess

ROOT = Path(__file__).parents[3]
SYSTEM_LIBRARY = r"lib(c|m|dl|pthread|stdc\+\+|gcc_s|headrace|onnxruntime)\.so|ld-linux"


class Environment:
    """A new virtual environment, in a folder with the digits example."""

    def __init__(self, folder):
        self.folder, self.bin = folder, folder / "venv/bin"
        shutil.copytree(ROOT / "examples/digits", folder / "digits")
        subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)

    def run(self, program, *arguments):
        return subprocess.check_output([self.bin / program, *arguments], cwd=self.folder, text=True)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    command = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", folder, ROOT]
    subprocess.run(command, check=True)
    return next(folder.glob("*.whl"))


@pytest.fixture
def environment(tmp_path, monkeypatch):
    for name in ("PYTHONPATH", "LD_LIBRARY_PATH"):
        monkeypatch.delenv(name, raising=False)
    yield (made := Environment(tmp_path / "with spaces é"))
    shutil.rmtree(made.folder)


@pytest.mark.full
def test_the_wheel_is_small_and_needs_only_the_systems_libraries(wheel, tmp_path):
    print(f"{wheel.name}: {wheel.stat().st_size / 1e6:.1f} MB")
    assert wheel.stat().st_size < 40e6
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path)
    package = tmp_path / "headrace"
    assert (package / "include/headrace/headrace.h").is_file()
    binaries = ["headrace", "libheadrace.so", "ort/libonnxruntime.so", *package.glob("_native*.so")]
    dynamic = subprocess.check_output(["readelf", "-d", *binaries], cwd=package, text=True)
    needed = set(re.findall(r"Shared library: \[(.*)\]", dynamic))
    assert needed and {name for name in needed if not re.match(SYSTEM_LIBRARY, name)} == set()


@pytest.mark.full
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_and_serves_a_model(source, request, environment, monkeypatch):
    place = request.getfixturevalue("wheel") if source == "wheel" else f"git+{ROOT.as_uri()}"
    environment.run("python", "-m", "pip", "install", "--quiet", place)
    environment.run("python", "-m", "pip", "install", "--quiet", "headrace[cuda]")

    libraries = json.loads(environment.run("headrace", "info", "--json"))["libraries"]
    (nvrtc,) = (Path(library["path"]) for library in libraries if library["name"] == "NVRTC")
    assert nvrtc.is_relative_to(environment.folder)
    printed = environment.run("python", "digits/classify.py")
    assert int(re.search(r"(\d+) of 360 held-out images correct", printed)[1]) >= 345
    x = np.load(environment.folder / "digits/held_out.npz")["pixels"][:1].astype(np.float32)
    np.save(environment.folder / "x.npy", x)
    peer = ReferenceEvaluator(str(environment.folder / "digits/digits.onnx"))
    want = pytest.approx(peer.run(None, {"pixels": x})[0][0], abs=1e-3)
    report = json.loads(environment.run("headrace", "run", "digits/digits.onnx", "x.npy", "--json"))
    assert report["outputs"][0]["data"] == want

    monkeypatch.setenv("HEADRACE_COMMAND", str(environment.bin / "headrace"))
    pixels = {"name": "pixels", "datatype": "FP32", "shape": [1, 8, 8], "data": x.tolist()}
    with ServerProcess(environment.folder / "digits/digits.onnx") as server:
        url, body = f"http://{server.http}/v2/models/digits/infer", json.dumps({"inputs": [pixels]})
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(url, body.encode()) as answer:
            assert json.load(answer)["outputs"][0]["data"] == want


@pytest.mark.skipif(not (ROOT / "CMakeLists.txt").exists(), reason="needs the checkout")
@pytest.mark.parametrize(
    ("hidden", "packages"),
    [
        (["PROGRAM"], {"g++"}),
        (["INCLUDE", "LIBRARY"], {"libfmt-dev", "libcli11-dev", "libpcre2-dev", "libgrpc++-dev"}),
    ],
)
def test_missing_build_dependencies_are_named_in_one_command(tmp_path, hidden, packages):
    flags = [f"-DCMAKE_FIND_ROOT_PATH_MODE_{kind}=ONLY" for kind in hidden]
    flags += [f"-DCMAKE_FIND_ROOT_PATH={tmp_path}", f"-DCMAKE_MAKE_PROGRAM={shutil.which('make')}"]
    done = subprocess.run(
        ["cmake", "-S", ROOT, "-B", tmp_path, "-G", "Unix Makefiles", *flags],
        env={name: value for name, value in os.environ.items() if name != "CXX"},
        capture_output=True,
        text=True,
    )
    assert done.returncode != 0
    (named,) = map(str.split, re.findall("sudo apt-get install (.*)", done.stderr))
    assert (
        packages <= set(named) <= set(re.split(r'[\s";=]', (ROOT / "tools/setup.sh").read_text()))
    )
