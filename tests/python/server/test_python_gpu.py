"""Python models whose tensors stay on the GPU."""

import numpy as np
import pytest

from serving import Repository, Server, pipeline, rows, scale
from tiny_models import assert_same

TRIPLE = """
import torch
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def execute(self, requests):
        responses = []
        for request in requests:
            x = request.inputs()[0]
            assert not x.is_cpu()
            with torch.cuda.stream(torch.cuda.Stream()):
                y = pb_utils.Tensor.from_dlpack("y", 3 * torch.from_dlpack(x))
            assert not y.is_cpu()
            responses.append(pb_utils.InferenceResponse([y]))
        return responses
"""
CONFIG = """backend: "python" max_batch_size: 4
    input { name: "x" data_type: TYPE_FP32 dims: -1 }
    output { name: "y" data_type: TYPE_FP32 dims: -1 }
    parameters { key: "FORCE_CPU_ONLY_INPUT_TENSORS" value { string_value: "no" } }"""
TORCH = "__import__('torch')"


@pytest.fixture(scope="module")
def server(gpu, tmp_path_factory):
    pytest.importorskip("torch")
    repository = Repository(tmp_path_factory.mktemp("python_gpu") / "models")
    repository.add("onnx", scale(2, "m")).add_python("triple", TRIPLE, CONFIG)
    repository.add("chain", config=pipeline("onnx", "triple", "triple", "onnx", width=-1))
    repository.add_python("evaluate").add_python("double")
    repository.add("to_host", config=pipeline("onnx", "double"))
    with Server(repository, gpu=True) as started:
        yield started


@pytest.mark.parametrize("width", [1, 3, 100_000, 5, 4_000_000])
def test_an_ensemble_passes_tensors_through_python_on_the_gpu(server, width):
    inputs = [rows(2, width, first=i) % 1000 for i in range(3)]
    calls = [server.start_call("chain", {"x": x}) for x in inputs]
    for x, call in zip(inputs, calls):
        assert_same(call.result(120)["y"], 36 * x)


def test_inputs_come_to_the_host_by_default(server):
    assert_same(server.client().run("to_host", {"x": rows()})["y"], 4 * rows())


def test_a_call_leaves_its_outputs_where_it_is_asked_to(server):
    client, y = (
        server.client(),
        "call('onnx', x=np.float32([[1, 2]]), options={}).output_tensors()[0]",
    )
    assert client.evaluate("args['model_instance_kind']") == "GPU"
    assert client.evaluate(f"{y}.is_cpu(), {y}.as_numpy().tolist()") == [False, [[2, 4]]]
    on_host = "{'preferred_memory': pb_utils.PreferredMemory(pb_utils.TRITONSERVER_MEMORY_CPU)}"
    assert client.evaluate(f"{y.format(on_host)}.is_cpu()")
    seen = f"[(t.is_cuda, t.tolist()) for t in [{TORCH}.utils.dlpack.from_dlpack({y}.to_dlpack())]]"
    assert client.evaluate(seen) == [[True, [[2, 4]]]]


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "int64", "bool"])
def test_dlpack_keeps_each_type(server, dtype):
    made = f"{TORCH}.tensor([0, 1], dtype={TORCH}.{dtype}, device='cuda')"
    again = f"{TORCH}.from_dlpack(pb_utils.Tensor.from_dlpack('t', {made}))"
    facts = f"[(str(t.dtype), t.is_cuda, t.tolist()) for t in [{again}]]"
    assert server.client().evaluate(facts) == [[f"torch.{dtype}", True, [0, 1]]]


def test_a_process_that_dies_leaves_the_gpu_usable(server):
    client, on_gpu = server.client(), f"pb_utils.Tensor.from_dlpack('x', {TORCH}.ones(1, 2).cuda())"
    request = f"pb_utils.InferenceRequest(model_name='onnx', inputs=[{on_gpu}])"
    for _ in range(2):
        assert client.evaluate(f"values({request}.exec())") == {"y": [[2, 2]]}
        with client.refuses("exited", 500):
            client.evaluate("os._exit(1)")
    assert client.is_server_live()
    assert_same(client.run("chain", {"x": np.float32([[1]])})["y"], np.float32([[36]]))
