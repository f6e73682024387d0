"""The plugin with which tests/python/server runs against the Windows command."""

import pytest
from leaving_out import leave_out

LEFT_OUT = {
    "needs gRPC": [
        "test_config_json_has_own_names",
        "test_names_cannot_leave_the_repository",
        "test_one_bad_request_does_not_fail_its_batch",
        "test_polling",
        "test_requests_whose_clients_have_gone",
        "test_the_default_ports",
        "test_version_policies",
    ],
    "needs a Python model": [
        "test_a_model_loads_on_its_first_request",
        "test_a_python_model",
        "that_python_calls",
    ],
    "expects Linux's file names or its temporary folder": [
        "test_a_load_may_bring_its_configuration_and_files",
        "test_json_logs",
        "test_labels_that_are_not_utf8",
        "test_names_stay_text",
    ],
}


def pytest_collection_modifyitems(items):
    leave_out(items, LEFT_OUT)


@pytest.fixture(autouse=True, scope="session")
def use_http_instead():
    from server_process import FREE_PORTS
    from serving import Client, Server

    FREE_PORTS.remove("--grpc-port=0")
    Server.client = lambda server, protocol="http": Client(server, "http")
    Server.grpc = property(lambda _: pytest.skip("needs gRPC"), lambda _, address: None)
    Client.start_stream = lambda *_, **__: pytest.skip("needs gRPC")
