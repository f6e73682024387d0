import json
import os
import resource
import shutil
import time
from pathlib import Path

import onnx
import pytest

from server_process import wait_until
from serving import FOREVER, Repository, failed_start, rows, scale
from tiny_models import parse

EXPLICIT = "--model-control-mode=explicit"
READY, UNLOADED = ("READY", None), ("UNAVAILABLE", "unloaded")


def factor(client, model="m", **options):
    return client.run(model, {"x": rows()}, **options)["y"][0, 0]


@pytest.mark.parametrize(
    ("policy", "served"),
    [
        ("", [10]),
        ("version_policy { latest { num_versions: 2 } }", [2, 10]),
        ("version_policy { all {} }", [1, 2, 10]),
        ("version_policy { specific { versions: [1, 2] } }", [1, 2]),
    ],
)
def test_version_policies(serve, repository, policy, served):
    for version in (1, 2, 10, "011", "latest"):
        repository.add("m", scale(version if isinstance(version, int) else 0), policy, version)
    client = serve(repository).client()
    assert client.get_model_metadata("m").versions == [str(version) for version in served]
    assert [factor(client, model_version=str(version)) for version in served] == served
    assert factor(client) == served[-1]


def test_several_repositories(serve, repository, tmp_path):
    other = Repository(tmp_path / "other").add("b", scale(3))
    client = serve(repository.add("a", scale(2)), other.path).client()
    assert (factor(client, "a"), factor(client, "b")) == (2, 3)
    assert "have the name 'a'" in failed_start(repository, other.add("a", scale(2)))
    assert "cannot read the model repository" in failed_start(f"--model-store={tmp_path}/absent")


def test_only_explicit_mode_takes_loads(serve, repository, protocol):
    client = serve(repository.add("m", scale(2))).client(protocol)
    for call in (client.load_model, client.unload_model):
        with client.refuses("--model-control-mode=explicit", 503):
            call("m")


def test_load_and_unload(serve, repository, protocol):
    server = serve(repository.add("m", scale(2)).add("n", scale(3)), EXPLICIT, "--load-model=n")
    client = server.client(protocol)
    assert server.states() == {("m", None): (None, None), ("n", "1"): READY}
    client.load_model("m")
    assert factor(client) == 2
    client.unload_model("n")
    assert server.states() == {("m", "1"): READY, ("n", "1"): UNLOADED}
    assert [row["name"] for row in server.json("/v2/repository/index", {"ready": True})] == ["m"]
    assert "UNAVAILABLE" in str(client.get_model_repository_index())
    assert client.is_server_ready()
    with client.refuses("model 'n' is not ready: it was unloaded", 404):
        factor(client, "n")
    with client.refuses("the repository has no model 'absent'", 404):
        client.load_model("absent")


def test_load_all_at_the_start(serve, repository):
    repository.add("m", scale(2)).add("n", scale(3))
    assert set(serve(repository, EXPLICIT, "--load-model=*").states().values()) == {READY}
    assert "has no model 'o'" in failed_start(repository, EXPLICIT, "--load-model=o")


def test_a_bad_new_version_leaves_the_old_one_serving(serve, repository, protocol):
    server = serve(repository.add("m", scale(2)), EXPLICIT, "--load-model=m")
    client = server.client(protocol)
    repository.add("m", b"junk", version=2)
    with client.refuses("model 'm' failed to load"):
        client.load_model("m")
    assert (factor(client), client.is_server_ready()) == (2, True)
    assert server.states()["m", "2"][0] == "UNAVAILABLE"
    repository.add("m", scale(3), version=2)
    client.load_model("m")
    assert factor(client) == 3
    assert server.states() == {("m", "1"): UNLOADED, ("m", "2"): READY}


@pytest.mark.parametrize("change", ["load_model", "unload_model"])
def test_queued_requests_are_answered_by_the_model_they_came_to(serve, repository, change):
    repository.add("m", scale(2), f"dynamic_batching {{ max_queue_delay_microseconds: {FOREVER} }}")
    server = serve(repository, EXPLICIT, "--load-model=m")
    waiting = server.start_call("m", {"x": rows()})
    server.wait_for_queue("m", 1)
    repository.add("m", scale(3))
    getattr(server.client(), change)("m")
    assert waiting.result(60)["y"][0, 0] == 2


def test_a_reload_keeps_unchanged_versions_and_the_counters(serve, repository):
    repository.add("m", scale(2), "version_policy { all {} }")
    server = serve(repository, EXPLICIT, "--load-model=m")
    client = server.client()
    factor(client)
    repository.add("m", scale(3), version=2)
    client.load_model("m")
    assert server.log().count("loaded model 'm' version 1") == 1
    repository.add("m", scale(4))
    client.load_model("m")
    assert factor(client, model_version="1") == 4
    assert server.metric("nv_inference_request_success", "m") == 2


def test_a_load_may_bring_its_configuration_and_files(serve, repository, protocol, tmp_path):
    (uploads := tmp_path / "uploads").mkdir()
    server = serve(repository.add("m", scale(2)), EXPLICIT, environment={"TMPDIR": str(uploads)})
    client = server.client(protocol)
    client.load_model("m", config='{"max_batch_size": 32}')
    config = server.json("/v2/models/m/config")
    assert config["max_batch_size"] == 32
    client.load_model("m", config=json.dumps(config))
    assert server.json("/v2/models/m/config") == config
    client.load_model("m")
    assert server.json("/v2/models/m/config")["max_batch_size"] == 4

    client.load_model("new", config="{}", files={"file:3/model.onnx": scale(7)})
    assert factor(client, "new", model_version="3") == 7
    assert list(uploads.iterdir()) == []
    with client.refuses("need a 'config' too"):
        client.load_model("new", files={"file:1/model.onnx": scale(7)})
    with client.refuses("the JSON configuration is wrong"):
        client.load_model("m", config='{"max_batchsize": 1}')
    with client.refuses("failed to load"):
        client.load_model("worse", config="{}", files={"file:1/model.onnx": b"junk"})
    client.unload_model("new")
    assert list(server.states()) == [("m", "1")]


def test_names_cannot_leave_the_repository(serve, repository, tmp_path):
    Repository(tmp_path / "outside").add("m", scale(2))
    (uploads := tmp_path / "uploads").mkdir()
    server = serve(repository, EXPLICIT, environment={"TMPDIR": str(uploads)})
    client = server.client()
    for name in ("../outside/m", f"{tmp_path}/outside/m", "..", ".", "", "a\0b", "n" * 300):
        with client.refuses("cannot be a model's name"):
            client.load_model(name)
    assert "cannot be" in server.error("/v2/repository/models/..%2Foutside%2Fm/load", {})
    for path in ("../escaped", "1/../../escaped", f"{uploads}/escaped"):
        with client.refuses("does not stay within"):
            client.load_model("m", config="{}", files={f"file:{path}": b"x"})
    assert list(uploads.iterdir()) == []
    upload = {"parameters": {"config": "{}", "file:1/model.onnx": "not base64!"}}
    assert "not valid base64" in server.error("/v2/repository/models/m/load", upload)


def test_an_uploaded_model_cannot_read_other_files_as_weights(serve, repository, tmp_path):
    (tmp_path / "secret").write_bytes(bytes(8))
    client = serve(repository, EXPLICIT, environment={"TMPDIR": str(tmp_path)}).client()
    model = onnx.load_from_string(parse("() => (float[2] y) <float[2] w = {0, 0}> { y = Neg(w) }"))
    weight = model.graph.initializer[0]
    weight.ClearField("float_data")
    weight.data_location = onnx.TensorProto.EXTERNAL
    location = weight.external_data.add(key="location")

    def upload(path):
        location.value = path
        files = {"file:1/model.onnx": model.SerializeToString(), "file:1/own": bytes(8)}
        client.load_model("m", config="{}", files=files)

    upload("own")
    for path in ("../../secret", f"{tmp_path}/secret"):
        with client.refuses("secret"):
            upload(path)


def test_polling(serve, repository):
    server = serve(
        repository.add("m", scale(2)), "--model-control-mode=poll", "--repository-poll-secs=0"
    )
    client = server.client()
    repository.add("n", scale(5)).add("m", b"half written", version=2)
    wait_until(lambda: client.is_model_ready("n") and ("m", "2") in server.states())
    assert factor(client) == 2
    repository.add("m", scale(3), version=2)
    wait_until(lambda: factor(client) == 3)
    repository.add("m", config="max_batch_size: 9")
    wait_until(lambda: client.get_model_config("m").config.max_batch_size == 9)

    moved = repository.path.rename(repository.path.with_name("away"))
    wait_until(lambda: "cannot read the model repository" in server.log())
    assert factor(client, "n") == 5
    shutil.rmtree(moved / "n")
    moved.rename(repository.path)
    wait_until(lambda: not client.is_model_ready("n"))
    assert client.is_server_ready()


def test_a_folder_that_is_being_copied_leaves_the_server_ready(serve, repository):
    server = serve(
        repository.add("m", scale(2)), "--model-control-mode=poll", "--repository-poll-secs=0"
    )
    client = server.client()
    (repository.path / "empty").mkdir()
    repository.add("half", scale(3)[:40])
    wait_until(
        lambda: all(f"'{name}' failed to load" in server.log() for name in ("empty", "half"))
    )
    repository.add("later", scale(4))
    wait_until(lambda: client.is_model_ready("later"))
    assert client.is_server_ready() and not client.is_model_ready("half")
    repository.add("half", scale(3))
    wait_until(lambda: client.is_model_ready("half"))


@pytest.mark.skipif("HEADRACE_COMMAND" in os.environ, reason="sanitizers need their address space")
def test_a_load_that_lacked_memory_is_tried_again(serve, repository, monkeypatch):
    # Each further heap reserves 64 MB, and with many cores each new thread gets one.
    monkeypatch.setenv("MALLOC_ARENA_MAX", "1")
    server = serve(
        repository.add("m", scale(2)), "--model-control-mode=poll", "--repository-poll-secs=0"
    )
    pid, client = server.process.pid, server.client()
    limits = resource.prlimit(pid, resource.RLIMIT_AS)
    mapped = int(Path(f"/proc/{pid}/statm").read_text().split()[0]) * resource.getpagesize()
    resource.prlimit(pid, resource.RLIMIT_AS, (mapped + 300 * 2**20, limits[1]))
    repository.add(
        "large",
        parse("""(float[1] x) => (float[m] y) {
            count = Constant<value = int64[1] {100000000}>()
            y = Expand(x, count)
        }"""),
        """model_warmup { inputs {
            key: "x" value { data_type: TYPE_FP32 dims: 1 zero_data: true } } }""",
    )
    wait_until(lambda: "memory" in (server.states().get(("large", "1"), READY)[1] or ""))
    assert client.is_server_ready() and factor(client) == 2
    resource.prlimit(pid, resource.RLIMIT_AS, limits)
    wait_until(lambda: client.is_model_ready("large"))


def test_version_zero(serve, repository):
    repository.add("m", scale(2), version=0).add("m", scale(3), version="01")
    client = serve(repository).client()
    assert factor(client) == factor(client, model_version="0") == 2


def test_polling_survives_a_model_that_is_overwritten_as_it_loads(serve, repository):
    server = serve(
        repository.add("m", scale(2)), "--model-control-mode=poll", "--repository-poll-secs=0"
    )
    client = server.client()
    slow = onnx.load_from_string(scale(2))
    slow.graph.node.extend(onnx.helper.make_node("Neg", ["x"], [f"n{i}"]) for i in range(20_000))
    data, path = slow.SerializeToString(), repository.path / "m/1/model.onnx"

    def overwrite_until_noticed():
        for _ in range(20):
            path.write_bytes(data)
            time.sleep(0.004)
        return "changed while it was being read" in server.log()

    wait_until(overwrite_until_noticed)
    assert factor(client) == 2
    path.write_bytes(scale(3))
    wait_until(lambda: factor(client) == 3)


def test_response_cache(serve, repository):
    repository.add("m", scale(2), "response_cache { enable: true }")
    repository.add("n", scale(3), "response_cache { enable: true }")
    server = serve(repository, EXPLICIT, "--load-model=*", "--cache-config=local,size=2000")
    client = server.client()

    def hits_after(*firsts):
        for first in firsts:
            assert client.run("m", {"x": rows(first=first)})["y"][0, 0] == 2 * first
        return server.metric("nv_cache_num_hits_per_model", "m")

    assert hits_after(1, 1, 2, 1) == 2
    assert server.statistics("m")["execution_count"] == 2
    assert server.statistics("m")["inference_stats"]["cache_miss"]["count"] == 2
    assert factor(client, "n") == 3
    assert hits_after(*range(3, 20), 1) == 2, "the oldest entries make room"
    repository.add("m", scale(4))
    client.load_model("m")
    assert factor(client) == 4


def test_a_repositorys_name_in_a_route_is_passed_over(serve, repository):
    server = serve(repository.add("m", scale(2)), EXPLICIT)
    for action, state in (("load", "READY"), ("unload", "UNAVAILABLE")):
        server.json(f"/v2/repository/main/models/m/{action}", {})
        (row,) = server.json("/v2/repository/main/index", {})
        assert (row["name"], row["state"]) == ("m", state)
