import asyncio
import gzip
import json
import queue
import shutil
import subprocess
from pathlib import Path

import grpc
import numpy as np
import pytest
import tritonclient.grpc.aio
import tritonclient.http.aio
from google.protobuf import descriptor_pb2
from tritonclient.grpc import model_config_pb2, service_pb2, service_pb2_grpc

from serving import Repository, Server, rows, scale
from tiny_models import ARITHMETIC, ELEMENT_TYPES, assert_same, identity, operands, parse

TYPES = {**ELEMENT_TYPES, "string": object}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    repository = Repository(tmp_path_factory.mktemp("protocol") / "models")
    repository.add("arithmetic", ARITHMETIC).add("double", scale(2)).add("two words", scale(3))
    for element in TYPES:
        repository.add(f"echo_{element}", identity(element, "[n, m]"))
    labelled = 'output { name: "y" label_filename: "labels.txt" }'
    repository.add("labelled", identity("float", "[n, 4]"), labelled)
    repository.write("labelled/labels.txt", "cat\r\ndog\r\nred fox\r\n")
    repository.add("unbatched", identity("int32", "[2, m]"))
    repository.add("scalar", parse("(float x) => (float y) { y = Neg(x) }"))
    with Server(repository) as started:
        yield started


def extremes(element):
    dtype = TYPES[element]
    if element == "string":
        return np.array([[b"", "é☃".encode(), b'a"\\\n\0']], dtype)
    if element == "bool":
        return np.array([[True, False, True]])
    if "int" in element:
        return np.array([[np.iinfo(dtype).min, 1, np.iinfo(dtype).max]], dtype)
    return np.array([[-0.0, 0.1, np.inf, -np.inf, np.nan, 1e-40, 65504 / 3]]).astype(dtype)


def assert_same_bits(got, want):
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    assert (
        got.tolist() == want.tolist() if want.dtype == object else got.tobytes() == want.tobytes()
    )


def test_health_and_server_metadata(client):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("double")
    assert client.is_model_ready("double", "1")
    assert not client.is_model_ready("double", "2")
    assert not client.is_model_ready("absent")
    metadata = client.ask("get_server_metadata")
    assert metadata["name"] == "headrace"
    assert {"sequence", "statistics", "binary_tensor_data"} <= set(metadata["extensions"])


def test_model_metadata(client):
    metadata = client.ask("get_model_metadata", "double")
    assert (metadata["platform"], metadata["versions"]) == ("onnxruntime_onnx", ["1"])
    (x,) = metadata["inputs"]
    assert (x["name"], x["datatype"], [int(size) for size in x["shape"]]) == ("x", "FP32", [-1, 2])


def test_config_json_has_own_names_defaults_and_numbers(server):
    config = server.client("http").get_model_config("double")
    assert config["max_batch_size"] == 4
    assert config["input"][0]["dims"] == [2]
    assert config["input"][0]["optional"] is False
    assert config["input"][0]["data_type"] == "TYPE_FP32"
    assert config["dynamic_batching"]["preferred_batch_size"] == [4]
    assert config["dynamic_batching"]["max_queue_delay_microseconds"] == 0
    assert config["version_policy"] == {"latest": {"num_versions": 1}}
    assert [(g["kind"], g["count"]) for g in config["instance_group"]] == [("KIND_CPU", 2)]
    assert "sequence_batching" not in config
    assert server.client("grpc").get_model_config("double").config.input[0].dims == [2]


def test_chosen_outputs_come_in_the_order_asked(client):
    inputs = operands()
    assert list(client.run("arithmetic", inputs)) == ["sum", "difference"]
    outputs = client.run("arithmetic", inputs, ["difference", "sum"])
    assert list(outputs) == ["difference", "sum"]
    assert_same(outputs["difference"], inputs["a"] - inputs["b"])
    assert list(client.run("arithmetic", inputs, ["difference"])) == ["difference"]


def test_the_response_names_its_request_and_model(client):
    result = client.infer(
        "two words", client.inputs({"x": rows()}), request_id='é"7', parameters={"any": 1.5}
    )
    response = client.response(result)
    assert [response[key] for key in ("id", "model_name", "model_version")] == [
        'é"7',
        "two words",
        "1",
    ]


@pytest.mark.parametrize("element", TYPES)
def test_every_type_as_binary_data(client, element):
    x = extremes(element)
    assert_same_bits(client.run(f"echo_{element}", {"x": x})["y"], x)


@pytest.mark.parametrize("element", [name for name in TYPES if "float16" not in name])
def test_every_type_as_json(server, element):
    client, x = server.client("http"), extremes(element)
    inputs = client.inputs({"x": x}, binary_data=False)
    result = client.infer(
        f"echo_{element}", inputs, outputs=[client.output("y", binary_data=False)]
    )
    y = result.as_numpy("y")
    assert_same_bits(np.vectorize(str.encode, [object])(y) if element == "string" else y, x)


def test_json_data_may_be_nested_and_doubles_are_exact(server):
    values = np.random.default_rng(0).standard_normal((2, 200)) * 10.0 ** np.arange(-300, 300, 3)
    x = {"name": "x", "datatype": "FP64", "shape": [2, 200], "data": values.tolist()}
    (y,) = server.json("/v2/models/echo_double/infer", {"inputs": [x]})["outputs"]
    assert y == {
        "name": "y",
        "datatype": "FP64",
        "shape": [2, 200],
        "data": values.ravel().tolist(),
    }


@pytest.mark.parametrize(
    ("element", "datatype", "field"),
    [
        ("bool", "BOOL", "bool_contents"),
        ("int8", "INT8", "int_contents"),
        ("uint16", "UINT16", "uint_contents"),
        ("int64", "INT64", "int64_contents"),
        ("uint64", "UINT64", "uint64_contents"),
        ("float", "FP32", "fp32_contents"),
        ("double", "FP64", "fp64_contents"),
        ("string", "BYTES", "bytes_contents"),
    ],
)
def test_typed_contents(server, element, datatype, field):
    x = extremes(element)
    tensor = {
        "name": "x",
        "datatype": datatype,
        "shape": x.shape,
        "contents": {field: x[0].tolist()},
    }
    with grpc.insecure_channel(server.grpc) as channel:
        response = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer(
            service_pb2.ModelInferRequest(model_name=f"echo_{element}", inputs=[tensor])
        )
    assert_same_bits(tritonclient.grpc.InferResult(response).as_numpy("y"), x)


def test_empty_large_and_scalar_tensors(client):
    for x in (rows(2, 0), rows(4, 500_000)):
        assert_same(client.run("echo_float", {"x": x})["y"], x)
    assert_same(client.run("scalar", {"x": np.float32([3])})["y"], np.float32([-3]))


def test_a_body_without_json(server):
    x = rows(1, 5)
    headers = {"Inference-Header-Content-Length": "0"}
    status, got, body = server.request("POST", "/v2/models/echo_float/infer", x.tobytes(), headers)
    size = int(got["Inference-Header-Content-Length"])
    assert (status, json.loads(body[:size])["outputs"][0]["shape"]) == (200, [1, 5])
    assert body[size:] == x.tobytes()
    assert server.request("POST", "/v2/models/echo_string/infer", b"abc", headers)[2].endswith(
        b"\3\0\0\0abc"
    )


@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
def test_compression(client, algorithm):
    names = ["compression"] if client.is_grpc else ["request_compression", "response_compression"]
    x = rows(3, 100_000)
    options = {f"{name}_algorithm": algorithm for name in names}
    assert_same(client.run("echo_float", {"x": x}, **options)["y"], x)


def test_accept_encoding_is_weighed(server):
    body = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [1, 2]}]}

    def answer(accepted):
        return server.request(
            "POST", "/v2/models/double/infer", body, {"Accept-Encoding": accepted}
        )

    _, headers, packed = answer("br, deflate;q=0.5, gzip;q=0.9")
    assert headers["Content-Encoding"] == "gzip"
    assert json.loads(gzip.decompress(packed))["outputs"][0]["data"] == [2, 4]
    assert answer("gzip;q=0")[1]["Content-Encoding"] is None


def test_classification(client):
    scores = np.float32([[0.25, 0.5, 0.5, -1], [np.nan, 0, 1, 2]])
    top = client.run("labelled", {"x": scores}, [client.output("y", class_count=2)])["y"]
    assert top.tolist() == [
        [b"0.500000:1:dog", b"0.500000:2:red fox"],
        [b"2.000000:3", b"1.000000:2:red fox"],
    ]
    whole = client.run(
        "unbatched", {"x": np.int32([[1], [7]])}, [client.output("y", class_count=9)]
    )
    assert whole["y"].tolist() == [b"7:1", b"1:0"]
    half = client.run(
        "echo_float16", {"x": np.float16([[-2, 1.5]])}, [client.output("y", class_count=2)]
    )
    assert half["y"].tolist() == [[b"1.500000:1", b"-2.000000:0"]]


def test_async_infer(client):
    inputs = [rows(first=i) for i in range(20)]
    if client.is_grpc:
        done = [queue.Queue() for _ in inputs]
        for x, slot in zip(inputs, done):
            client.async_infer(
                "double",
                client.inputs({"x": x}),
                lambda result, error, slot=slot: slot.put(error or result),
            )
        results = [slot.get(timeout=60) for slot in done]
    else:
        calls = [client.async_infer("double", client.inputs({"x": x})) for x in inputs[:2]]
        results = [call.get_result() for call in calls]
    for x, result in zip(inputs, results):
        assert_same(result.as_numpy("y"), 2 * x)


def test_asyncio_clients(server, client, protocol):
    async def run_all(inputs):
        async with client.module.aio.InferenceServerClient(getattr(server, protocol)) as aio:
            assert await aio.is_server_ready()
            return await asyncio.gather(
                *(aio.infer("double", client.inputs({"x": x})) for x in inputs)
            )

    inputs = [rows(1 + i % 4, first=i) for i in range(50)]
    for x, result in zip(inputs, asyncio.run(run_all(inputs))):
        assert_same(result.as_numpy("y"), 2 * x)


def stream(server, calls, **options):
    """The results and errors of (model, x) calls, whose IDs count from 0."""
    client, answers = server.client(), []
    client.start_stream(lambda result, error: answers.append(error or result), **options)
    for i, (model, x) in enumerate(calls):
        client.async_stream_infer(model, client.inputs({"x": x}), request_id=str(i))
    client.stop_stream()
    return answers


def test_a_stream_answers_more_requests_than_it_holds_at_once(server):
    answers = stream(server, [("double", rows(first=i)) for i in range(2500)])
    assert sorted(int(answer.get_response().id) for answer in answers) == list(range(2500))
    for answer in answers:
        assert answer.get_response().parameters["triton_final_response"].bool_param
        assert_same(answer.as_numpy("y"), 2 * rows(first=int(answer.get_response().id)))


def test_an_error_does_not_end_a_stream_unless_asked_to(server):
    error, result = stream(server, [("absent", rows()), ("double", rows())])
    assert (error.message(), error.status()) == ("unknown model 'absent'", None)
    assert_same(result.as_numpy("y"), 2 * rows())
    (error,) = stream(server, [("absent", rows())], headers={"triton_grpc_error": "true"})
    assert error.status() == "StatusCode.NOT_FOUND"


def test_grpc_health_check(server):
    with grpc.insecure_channel(server.grpc) as channel:
        check = channel.unary_unary("/grpc.health.v1.Health/Check")
        assert check(b"") == b"\x08\x01"  # status: SERVING
        with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
            check(b"\x0a\x05other")


def test_http_details(server):
    body = b'{"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [1, 2]}]}'
    head = b"POST /v2/models/double/versions/1/infer?x=1 HTTP/1.1\r\nHost: h\r\n"
    with server.connect() as connection:
        connection.sendall(head + b"Expect: 100-continue\r\nContent-Length: %d\r\n\r\n" % len(body))
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        chunks = b"".join(b"%x\r\n%s\r\n" % (len(c), c) for c in (body[:9], body[9:], b""))
        connection.sendall(
            body
            + b"HEAD /v2 HTTP/1.1\r\n\r\n"
            + head
            + b"Transfer-Encoding: chunked\r\nConnection: close\r\n\r\n"
            + chunks
        )
        answers = connection.makefile("rb").read()
    assert answers.count(b"HTTP/1.1 200 OK") == 3
    assert answers.count(b'"data":[2.0,4.0]') == 2
    assert b"extensions" not in answers


def wire_facts(messages, enums, prefix=""):
    facts = {prefix + enum.name: {v.name: v.number for v in enum.value} for enum in enums}
    for message in messages:
        facts[prefix + message.name] = {
            f.name: (f.number, f.type, f.type_name, f.label, f.HasField("oneof_index"))
            for f in message.field
        }
        facts |= wire_facts(message.nested_type, message.enum_type, f"{prefix}{message.name}.")
    return facts


def test_our_messages_are_the_clients(tmp_path):
    folder = Path(__file__).parents[3] / "src/server/proto"
    if not (shutil.which("protoc") and folder.exists()):
        pytest.skip("needs protoc and the sources")
    files = [path.name for path in folder.glob("*.proto")]
    subprocess.run(["protoc", f"-o{tmp_path}/set", *files], cwd=folder, check=True)
    ours = descriptor_pb2.FileDescriptorSet.FromString((tmp_path / "set").read_bytes()).file
    theirs = [
        descriptor_pb2.FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
        for module in (model_config_pb2, service_pb2)
    ]

    def facts(files):
        messages = [m for file in files for m in file.message_type if "HealthCheck" not in m.name]
        return wire_facts(messages, [enum for file in files for enum in file.enum_type])

    assert facts(ours) == facts(theirs)
