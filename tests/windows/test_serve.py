"""What the server does only on Windows. run.sh also gives it the tests of tests/python/server."""

import json
import urllib.error
import urllib.parse
import urllib.request

import pytest
from under_wine import PACKAGE, ROOT, wine

from server_process import ServerProcess
from tiny_models import ARITHMETIC

COMMAND = PACKAGE / "headrace.exe"


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Returns the error of loading a model of that name, or None."""
    monkeypatch.setenv("HEADRACE_COMMAND", str(ROOT / "tests/windows/headrace.sh"))
    for file in ("models/模型/1/model.onnx", "outside/1/model.onnx", "models/python/1/model.py"):
        (tmp_path / file).parent.mkdir(parents=True)
        (tmp_path / file).write_bytes(ARITHMETIC)

    def load(name):
        url = f"http://{server.http}/v2/repository/models/{urllib.parse.quote(name)}/load"
        try:
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, b"").close()
        except urllib.error.HTTPError as error:
            return json.load(error)["error"]

    flags = f"--model-repository={tmp_path}/models", "--model-control-mode=explicit"
    with ServerProcess(*flags) as server:
        assert server.grpc is None and "--grpc-port has no effect" in server.log()
        yield load


def test_a_name_is_one_folder_of_the_repository(load):
    assert load("模型") is None
    for name in ("模型\\..\\..\\outside", "C:outside"):
        assert "cannot be a model's name" in load(name)


def test_python_models_are_refused_with_the_reason(load):
    assert "Python models are served only on Linux" in load("python")


def test_the_flags_say_that_there_is_no_grpc():
    assert "No effect: gRPC is served only on Linux" in wine(COMMAND, "serve", "--help")
    printed = wine(COMMAND, "serve", "model.onnx", "--allow-grpc=true", status=2)
    assert "gRPC is served only on Linux" in printed
