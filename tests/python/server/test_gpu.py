import subprocess
from pathlib import Path

import numpy as np
import pytest

from server_process import wait_until
from serving import FOREVER, LOOKUP, Repository, Server, pipeline, rows, scale
from tiny_models import assert_same, parse

WIDEN = parse("""(float[n, 1] x) => (float[n, 50000000] y) {
    shape = Constant<value = int64[2] {1, 50000000}>()
    y = Expand(x, shape)
}""")
NARROW = parse("""(float[n, m] x) => (float[n, 1] y) {
    from = Constant<value = int64[1] {-1}>()
    to = Constant<value = int64[1] {50000000}>()
    y = Slice(x, from, to, from)
}""")
PAIRS = f"max_batch_size: 2 dynamic_batching {{ max_queue_delay_microseconds: {FOREVER} }}"


@pytest.fixture(scope="module")
def server(gpu, tmp_path_factory):
    repository = Repository(tmp_path_factory.mktemp("gpu") / "models")
    repository.add("double", scale(2, 3)).add("pairs", scale(2, 3), PAIRS).add(
        "lookup", LOOKUP, PAIRS
    )
    repository.add("on_cpu", scale(2, 3), "instance_group { kind: KIND_CPU }")
    repository.add(
        "mixed",
        scale(2, 3),
        "instance_group [{ kind: KIND_CPU }, { kind: KIND_GPU count: 3 gpus: 0 }]",
    )
    repository.add("widen", WIDEN).add("narrow", NARROW)
    repository.add("wide", config=pipeline("widen", "narrow", width=1))
    repository.add("twice", config=pipeline("double", "double", width=3))
    with Server(repository, "--allow-client-shm=true", gpu=True) as started:
        yield started


def test_instances_on_the_cpu_and_a_gpu(server):
    assert server.json("/v2/models/double/config")["instance_group"][0]["kind"] == "KIND_GPU"
    calls = [server.start_call("mixed", {"x": rows(2, 3, first=i)}) for i in range(32)]
    for i, call in enumerate(calls):
        assert_same(call.result(60)["y"], 2 * rows(2, 3, first=i))
    assert [usage["type"] for usage in server.statistics("mixed")["memory_usage"]] == ["CPU", "GPU"]


def test_a_bad_index_fails_only_its_own_request(server):
    bad, good = (server.start_call("lookup", {"index": np.int64([[i]])}) for i in (99, 2))
    assert bad.exception(60).status() == "StatusCode.INVALID_ARGUMENT"
    assert good.result(60)["y"] == 12


def test_an_ensemble_keeps_its_tensors_on_the_gpu(server):
    client, times = server.client(), []
    for value in range(10):
        assert client.run("wide", {"x": np.float32([[value]])})["y"] == value
        times.append(server.statistics("wide")["inference_stats"]["success"]["ns"])
    # 200 MB would take over 6 ms to cross PCIe 5 and come back.
    assert min(np.diff(times)) < 3e6


@pytest.fixture
def region(client):
    """256 bytes of GPU memory, registered as "r", and functions to fill and read it."""
    memory = pytest.importorskip("tritonclient.utils.cuda_shared_memory", exc_type=RuntimeError)
    handle = memory.create_shared_memory_region("r", 256, 0)
    client.register_cuda_shared_memory("r", memory.get_raw_handle(handle), 0, 256)
    yield memory, handle
    client.unregister_cuda_shared_memory()
    memory.destroy_shared_memory_region(handle)


@pytest.mark.parametrize(
    ("model", "factor", "offset"),
    [("double", 2, 0), ("double", 2, 1), ("pairs", 2, 4), ("on_cpu", 2, 4), ("twice", 4, 12)],
)
def test_cuda_shared_memory(server, client, region, model, factor, offset):
    (memory, handle), x = region, rows(1, 3)
    memory.set_shared_memory_region(handle, [np.frombuffer(bytes(offset) + x.tobytes(), np.uint8)])
    mate = server.start_call(model, {"x": 10 * x})
    tensor = client.module.InferInput("x", x.shape, "FP32").set_shared_memory("r", 12, offset)
    output = client.output("y")
    output.set_shared_memory("r", 12, 128 + offset)
    client.infer(model, [tensor], outputs=[output])
    written = memory.get_contents_as_numpy(handle, np.uint8, [256])[128 + offset :][:12]
    assert written.tobytes() == (factor * x).tobytes()
    assert_same(mate.result(60)["y"], factor * 10 * x)


def test_cuda_ranges_stay_within_their_memory(server, client, region):
    memory, handle = region
    status = [{"name": "r", "device_id": 0, "byte_size": 256}]
    assert server.client("http").get_cuda_shared_memory_status() == status
    tensor = client.module.InferInput("x", [1, 3], "FP32").set_shared_memory("r", 12, 248)
    with client.refuses("lie outside region 'r'"):
        client.infer("double", [tensor])
    with client.refuses("cannot open the CUDA memory"):
        client.register_cuda_shared_memory("huge", memory.get_raw_handle(handle), 0, 1 << 40)


def test_gpu_gauges(server):
    gauges = {
        name.split("{")[0]: value for name, value in server.scrape().items() if "gpu_uuid" in name
    }
    assert 0 < gauges["nv_gpu_memory_used_bytes"] < gauges["nv_gpu_memory_total_bytes"]
    assert 0 <= gauges["nv_gpu_utilization"] <= 1
    assert 1 < gauges["nv_gpu_power_usage"] < 2 * gauges["nv_gpu_power_limit"]


def test_a_poisoned_context_turns_liveness_off(gpu, serve, repository, tmp_path):
    source, library = Path(__file__).with_name("trap_on_request.c"), tmp_path / "trap.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    environment = {"LD_PRELOAD": str(library), "TRAP_WHEN": str(tmp_path / "now")}
    server = serve(repository.add("m", scale(2)), gpu=True, environment=environment)
    client = server.client("http")
    assert_same(client.run("m", {"x": rows()})["y"], 2 * rows())
    assert client.is_server_live()
    (tmp_path / "now").touch()
    wait_until(lambda: not client.is_server_live(), 10)
    assert not server.client("grpc").is_server_ready()
    server.error(
        "/v2/models/m/infer",
        {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [1, 2]}]},
        500,
    )
    wait_until(lambda: "needs a restart" in server.log(), 10)


def test_every_batch_size_is_compiled_before_a_model_is_ready(gpu, serve, repository, tmp_path):
    model = parse("""(float[n, 256] x) => (float[n, 256] y) {
        shape = Constant<value = int64[2] {256, 256}>()
        weights = ConstantOfShape<value = float[1] {0.5}>(shape)
        y = MatMul(x, weights)
    }""")
    cache = tmp_path / "kernels"
    repository.add("m", model, "max_batch_size: 64")
    client = serve(repository, gpu=True, environment={"HEADRACE_CACHE_DIR": str(cache)}).client()
    compiled = set(cache.rglob("*"))
    assert compiled
    for count in range(1, 65):
        assert (client.run("m", {"x": np.ones((count, 256), np.float32)})["y"] == 128).all()
    assert set(cache.rglob("*")) == compiled


def test_the_cuda_accelerator_turns_tf32_off(gpu, serve, repository):
    model = parse("(float[a, b] x, float[b, c] w) => (float[a, c] y) { y = MatMul(x, w) }")
    strict = """optimization { execution_accelerators { gpu_execution_accelerator {
        name: "cuda" parameters { key: "use_tf32" value: "0" } } } }"""
    repository.add("default", model).add("strict", model, strict)
    client = serve(repository, "--backend-config=default-max-batch-size=0", gpu=True).client()
    inputs = {"x": np.full((64, 64), 1 + 2**-15, np.float32), "w": np.eye(64, dtype=np.float32)}
    assert (client.run("default", inputs)["y"] == 1).all()
    assert_same(client.run("strict", inputs)["y"], inputs["x"])
