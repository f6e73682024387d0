"""The check of layers, with the real table and a few files of the test's own."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
HEADERS = [
    "include/headrace/session.h",
    "src/base/fail.h",
    "src/base/os/file.h",
    "src/base/os/linux/cgroup.h",
    "src/ops/families.h",
    "src/cuda/backend.h",
    "src/server/serve.h",
]


@pytest.fixture
def check(tmp_path):
    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    def run(source, header):
        for name in HEADERS:
            write(name, "")
        write(source, f"#include <vector>\n#include {header}\n")
        command = [sys.executable, ROOT / "tools/check_layers.py", tmp_path]
        return subprocess.run(command, capture_output=True, text=True)

    (tmp_path / "docs").mkdir()
    shutil.copy(ROOT / "docs/architecture.md", tmp_path / "docs")
    return run


@pytest.mark.parametrize(
    ("source", "header"),
    [
        ("src/ops/math/a.cpp", '"base/fail.h"'),
        ("src/cli/a.cpp", '"base/os/file.h"'),
        ("src/cli/a.cpp", '"serve.h"'),
        ("python/native/a.cpp", '"headrace/session.h"'),
        ("src/base/os/linux/a.cpp", "<unistd.h>"),
        ("src/cuda/a.cpp", "<cuda.h>"),
    ],
)
def test_what_the_table_allows_passes(check, source, header):
    result = check(source, header)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(
    ("source", "header", "message"),
    [
        ("src/lower/a.cpp", '"ops/families.h"', ":2: lower may not use ops"),
        ("src/lower/a.cpp", '"../ops/families.h"', ":2: lower may not use ops"),
        ("src/gpu/a.h", "<cuda/backend.h>", ":2: gpu may not use cuda"),
        ("src/gpu/a.h", "<cuda.h>", ":2: cuda.h is not among the libraries of gpu"),
        ("src/cli/a.cpp", '"base/fail.h"', ":2: cli may not use base,"),
        ("python/native/a.cpp", '"serve.h"', ":2: python/native may not use server"),
        ("src/base/os/a.h", '"base/fail.h"', ":2: base/os may not use base,"),
        ("src/base/a.cpp", '"base/os/linux/cgroup.h"', ":2: base may not use base/os/linux"),
        ("src/base/os/a.h", "<unistd.h>", ":2: unistd.h is not among the libraries of base/os"),
        ("src/server/a.cpp", '"sys/stat.h"', ":2: sys/stat.h is not among"),
        ("src/unlisted/a.cpp", "<string>", ": its folder is in no layer"),
    ],
)
def test_a_violation_fails_and_is_named(check, source, header, message):
    result = check(source, header)
    assert result.returncode == 1
    assert result.stderr.startswith(source + message)
