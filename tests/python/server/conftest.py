import contextlib
import os
from pathlib import Path

import pytest

from headrace import _native
from serving import Client, Repository, Server

# For a sanitized command: tests measure its memory, and one preloads a library into it.
os.environ.setdefault("ASAN_OPTIONS", "quarantine_size_mb=32:verify_asan_link_order=0")
os.environ.setdefault(
    "LSAN_OPTIONS", f"suppressions={Path(__file__).parent}/leaks_in_libraries.txt"
)


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path / "models")


@pytest.fixture
def serve():
    """Starts servers, each of which must exit cleanly when the test is over."""
    with contextlib.ExitStack() as servers:
        yield lambda *arguments, **options: servers.enter_context(Server(*arguments, **options))


@pytest.fixture(params=["http", "grpc"])
def protocol(request):
    return request.param


@pytest.fixture
def client(server, protocol):
    """For the module's own `server`."""
    with contextlib.closing(Client(server, protocol)) as connected:
        yield connected


@pytest.fixture(scope="session")
def gpu():
    if problem := _native.cuda_problem():
        pytest.skip(f"needs a GPU: {problem}")
    return True


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def on_gpu(request):
    return request.param == "cuda" and request.getfixturevalue("gpu")
