"""The programs of tests/tools, which lie in the build folder that holds the package."""

import sysconfig
from pathlib import Path

import pytest

import headrace


def find_tool(name):
    path = Path(headrace.__file__).parents[2] / "bin" / (name + sysconfig.get_config_var("EXE"))
    if not path.exists():
        pytest.skip(f"needs bin/{name}, which make build makes")
    return path
