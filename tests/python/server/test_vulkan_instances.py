import pytest

from serving import FOREVER, Repository, Server, pipeline, rows, scale
from tiny_models import assert_same

PAIRS = f"max_batch_size: 2 dynamic_batching {{ max_queue_delay_microseconds: {FOREVER} }}"


@pytest.fixture(scope="module")
def server(vulkan, tmp_path_factory):
    repository = Repository(tmp_path_factory.mktemp("vulkan") / "models")
    repository.add("double", scale(2, 3)).add("pairs", scale(2, 3), PAIRS)
    repository.add("on_cpu", scale(2, 3), "instance_group { kind: KIND_CPU }")
    repository.add("chain", config=pipeline("double", "double", "on_cpu", "double", width=3))
    with Server(repository, "--gpu-api=vulkan", gpu=True) as started:
        yield started


def test_gpu_instances_run_batches(server):
    assert server.json("/v2/models/pairs/config")["instance_group"][0]["kind"] == "KIND_GPU"
    calls = [server.start_call("pairs", {"x": rows(1, 3, first=i)}) for i in range(16)]
    for i, call in enumerate(calls):
        assert_same(call.result(60)["y"], 2 * rows(1, 3, first=i))
    assert [usage["type"] for usage in server.statistics("pairs")["memory_usage"]] == ["GPU"]


def test_an_ensemble_crosses_between_the_device_and_the_host(client):
    assert_same(client.run("chain", {"x": rows(2, 3)})["y"], 16 * rows(2, 3))
