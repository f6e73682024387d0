"""The plugin with which tests/python/server runs against the Windows command."""

import pytest


def pytest_sessionstart():
    from server_process import ServerProcess

    no_port = property(lambda _: pytest.skip("needs gRPC"), lambda _, address: None)
    ServerProcess.grpc = no_port
