"""A project outside this one builds against what `cmake --install` lays out."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

import headrace
from tiny_models import parse

BUILD = Path(headrace.__file__).parents[2]
SOURCE = Path(__file__).parents[3] / "examples/custom_operators/running_maximum.cpp"
PROJECT = """
cmake_minimum_required(VERSION 3.22)
project(consumer CXX)
find_package(headrace 0.1 REQUIRED)
add_executable(app app.cpp)
target_link_libraries(app headrace::headrace)
"""


@pytest.mark.skipif(not (BUILD / "cmake_install.cmake").exists(), reason="needs the build folder")
def test_cmake_and_pkg_config_find_the_installed_library(tmp_path):
    def shell(line):
        return subprocess.check_output(line, shell=True, cwd=tmp_path, text=True)

    shutil.copy(SOURCE, tmp_path / "app.cpp")
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    model = parse("(float[n] x) => (float[n] y) { y = com.example.RunningMaximum(x) }")
    (tmp_path / "model.onnx").write_bytes(model)
    shell(f"cmake --install '{BUILD}' --prefix first && mv first moved")
    shell('cmake -S . -B out -DCMAKE_PREFIX_PATH="$PWD/moved" && cmake --build out')
    flags = shell("PKG_CONFIG_PATH=moved/lib/pkgconfig pkg-config --cflags --libs headrace").strip()
    shell(f"c++ -std=c++20 app.cpp {flags} -o app")
    for program in ("out/app", "LD_LIBRARY_PATH=moved/lib ./app"):
        assert shell(f"{program} model.onnx") == "3 3 4 4 5 \n"
    assert Path(json.loads(shell("moved/bin/headrace info --json"))["ort_library"]).is_file()
