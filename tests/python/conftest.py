import os
import subprocess
import sys
import textwrap
from collections import Counter
from pathlib import Path

import pytest

from headrace import _native

# tools/setup.sh installs a Vulkan device in software there.
if (VULKAN_TOOLS := Path(__file__).parents[2] / ".venv/vulkan").exists():
    os.environ.setdefault("VK_ADD_DRIVER_FILES", str(VULKAN_TOOLS / "share/vulkan/icd.d"))

PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the tests marked 'full'")
    parser.addoption("--vulkan", action="store_true", help="also run each provider's on Vulkan")


def pytest_generate_tests(metafunc):
    if "provider" in metafunc.fixturenames:
        more = {"vulkan": "VulkanExecutionProvider"} if metafunc.config.getoption("vulkan") else {}
        named = PROVIDERS | more
        metafunc.parametrize(
            "provider", list(named.values()), indirect=True, ids=list(named), scope="session"
        )


def pytest_runtest_setup(item):
    if item.get_closest_marker("full") and not item.config.getoption("--full"):
        pytest.skip("runs in make test-full")


def pytest_terminal_summary(terminalreporter):
    """One line for each reason to skip, where -rs would give one for each test."""
    skipped = terminalreporter.stats.get("skipped", [])
    for reason, count in Counter(report.longrepr[2] for report in skipped).items():
        terminalreporter.write_line(f"{count} skipped: {reason.removeprefix('Skipped: ')}")


@pytest.fixture(scope="session")
def gpu():
    if problem := _native.cuda_problem():
        pytest.skip(f"needs a GPU: {problem}")


@pytest.fixture(scope="session")
def vulkan(pytestconfig):
    if problem := _native.vulkan_problem():
        (pytest.fail if pytestconfig.getoption("vulkan") else pytest.skip)(
            f"needs Vulkan: {problem}"
        )


@pytest.fixture(scope="session")
def provider(request):
    if request.param != "CPUExecutionProvider":
        request.getfixturevalue("gpu" if request.param == "CUDAExecutionProvider" else "vulkan")
    return request.param


@pytest.fixture
def run_python():
    """Runs code in a new interpreter, which must end cleanly. Returns what it printed."""

    def run(code, **environment):
        imports = "import headrace, numpy as np, os, sys\nfrom tiny_models import *\n"
        done = subprocess.run(
            [
                sys.executable,
                "-W",
                "ignore::DeprecationWarning",
                "-c",
                imports + textwrap.dedent(code),
            ],
            env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **environment},
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    return run
