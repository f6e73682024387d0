import os
import uuid
from pathlib import Path

import numpy as np
import pytest
from tritonclient.utils import deserialize_bytes_tensor, serialize_byte_tensor
from tritonclient.utils import shared_memory as system_memory

from serving import ACCUMULATE, Repository, Server, accumulator, rows, scale
from tiny_models import ARITHMETIC, assert_same, identity, operands


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    repository = Repository(tmp_path_factory.mktemp("shared_memory") / "models")
    repository.add("double", scale(2)).add("arithmetic", ARITHMETIC)
    repository.add("strings", identity("string", "[n, m]"))
    repository.add("sum", ACCUMULATE, accumulator())
    with Server(repository, "--allow-client-shm=true") as started:
        yield started


@pytest.fixture
def key():
    return f"/headrace-test-{uuid.uuid4()}"


@pytest.fixture
def memory(client, key):
    """256 bytes, of which the last 128 are registered as "r"."""
    handle = system_memory.create_shared_memory_region("r", key, 256)
    client.register_system_shared_memory("r", key, 128, offset=128)
    yield handle
    client.unregister_system_shared_memory()
    system_memory.destroy_shared_memory_region(handle)


def shared_input(client, size=8, offset=0, region="r", name="x", shape=(1, 2), datatype="FP32"):
    return client.module.InferInput(name, shape, datatype).set_shared_memory(region, size, offset)


def shared_output(client, size=8, offset=64, name="y"):
    output = client.output(name)
    output.set_shared_memory("r", size, offset)
    return output


def test_inputs_and_outputs_in_and_out_of_shared_memory(client, memory):
    a, b = operands().values()
    system_memory.set_shared_memory_region(memory, [a], offset=128 + 3)
    inputs = [shared_input(client, 24, 3, name="a", shape=a.shape), *client.inputs({"b": b})]
    outputs = [shared_output(client, 64, name="sum"), client.output("difference")]
    result = client.infer("arithmetic", inputs, outputs=outputs)
    assert_same(system_memory.get_contents_as_numpy(memory, np.float32, a.shape, 192).copy(), a + b)
    assert_same(result.as_numpy("difference"), a - b)


def test_strings(client, memory):
    x = np.array([[b"one", b"three"]], object)
    system_memory.set_shared_memory_region(memory, [serialize_byte_tensor(x)], offset=128)
    inputs = [shared_input(client, 16, datatype="BYTES")]
    client.infer("strings", inputs, outputs=[shared_output(client, 16)])
    written = system_memory.get_contents_as_numpy(memory, np.uint8, [16], 192).tobytes()
    assert deserialize_bytes_tensor(written).tolist() == [b"one", b"three"]


def test_status_and_unregistering(server, client, memory, key):
    status = [{"name": "r", "key": key, "offset": 128, "byte_size": 128}]
    assert server.client("http").get_system_shared_memory_status("r") == status
    assert server.client("grpc").get_system_shared_memory_status().regions["r"].byte_size == 128
    assert server.client("http").get_cuda_shared_memory_status() == []
    with pytest.raises(Exception, match="already registered"):
        client.register_system_shared_memory("r", key, 8)
    client.unregister_cuda_shared_memory()
    client.infer("double", [shared_input(client)])
    client.unregister_system_shared_memory("r")
    with client.refuses("unknown region 'r'", 404):
        client.infer("double", [shared_input(client)])


def test_ranges_stay_within_their_region(client, memory, key):
    for size, offset in ((8, 121), (129, 0), (8, (1 << 63) - 1), ((1 << 63) - 1, 8)):
        with client.refuses("lie outside region 'r', which has 128"):
            client.infer("double", [shared_input(client, size, offset)])
        with client.refuses("lie outside region 'r'"):
            client.run("double", {"x": rows()}, [shared_output(client, size, offset)])
    with client.refuses("takes 8 bytes, but 4 were given"):
        client.infer("double", [shared_input(client, 4)])
    with client.refuses("output 'y': it takes 8 bytes, but was given 7"):
        client.run("double", {"x": rows()}, [shared_output(client, 7)])
    for size, offset in ((257, 0), (8, 249), (2, (1 << 64) - 1)):
        with client.refuses("has 256"):
            client.register_system_shared_memory("other", key, size, offset)
    for bad_key in (f"{key}-absent", f"/../shm{key}"):
        with client.refuses("cannot open the shared memory"):
            client.register_system_shared_memory("other", bad_key, 8)


def test_an_output_that_does_not_fit_leaves_a_sequence_as_it_was(client, memory):
    one = {"x": np.float32([[1]])}
    client.run("sum", one, sequence_id=1, sequence_start=True)
    for end in (False, True):
        with client.refuses("output 'y': it takes 4 bytes, but was given 2"):
            client.run("sum", one, [shared_output(client, 2)], sequence_id=1, sequence_end=end)
    outputs = [shared_output(client, 4)]
    client.infer("sum", client.inputs(one), outputs=outputs, sequence_id=1, sequence_end=True)
    assert system_memory.get_contents_as_numpy(memory, np.float32, [1], 192).item() == 2


def test_a_client_that_shrinks_its_memory_harms_only_itself(client, memory, key):
    os.truncate(Path("/dev/shm") / key[1:], 0)
    with client.refuses("has 0"):
        client.infer("double", [shared_input(client)])
    with client.refuses("has 0"):
        client.run("double", {"x": rows()}, [shared_output(client)])


def test_a_bad_cuda_handle(client):
    with client.refuses("cannot open the CUDA memory of region 'c'"):
        client.register_cuda_shared_memory("c", b"AAAA", 0, 8)


def test_it_is_off_unless_allowed(serve, repository, protocol, key):
    client = serve(repository).client(protocol)
    with client.refuses("--allow-client-shm"):
        client.register_system_shared_memory("r", key, 8)
    with client.refuses("--allow-client-shm"):
        client.register_cuda_shared_memory("r", b"AAAA", 0, 8)
