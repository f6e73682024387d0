import gzip
import json
import random
import time
import zlib

import grpc
import numpy as np
import pytest
from tritonclient.grpc import service_pb2
from tritonclient.utils import InferenceServerException

from server_process import wait_until
from serving import FOREVER, LOOKUP, Repository, Server, rows, scale
from tiny_models import ARITHMETIC, assert_same, identity, operands

INFER = "/v2/models/double/infer"
LIMIT = 1 << 20


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    repository = Repository(tmp_path_factory.mktemp("bad_input") / "models")
    repository.add("double", scale(2)).add("arithmetic", ARITHMETIC)
    for element in ("string", "int8", "float16"):
        repository.add(element, identity(element, "[n, m]"))
    repository.add(
        "lookup", LOOKUP, f"dynamic_batching {{ max_queue_delay_microseconds: {FOREVER} }}"
    )
    limits = [f"--http-max-input-size={LIMIT}", f"--grpc-max-input-size={LIMIT}"]
    with Server(repository, *limits) as started:
        yield started


def body(**changes):
    x = {"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [1, 2], **changes}
    return {"inputs": [x]}


@pytest.mark.parametrize(
    ("model", "inputs", "message"),
    [
        ("double", {"z": rows()}, "model 'double' has no input 'z'; it has 'x'"),
        (
            "double",
            {"x": rows().astype(np.int64)},
            "input 'x' is INT64, but model 'double' takes FP32",
        ),
        ("double", {"x": rows(1, 3)}, "has shape [1, 3], but model 'double' takes [-1, 2]"),
        ("double", {"x": rows()[0]}, "where the first axis is the batch"),
        ("double", {"x": rows(5)}, "the batch size is 5, but model 'double' takes from 1 to 4"),
        ("double", {"x": rows(0)}, "the batch size is 0"),
        ("arithmetic", {"a": rows(1, 3)}, "input 'b' of model 'arithmetic' is missing"),
        (
            "arithmetic",
            {"a": rows(1, 3), "b": rows(2, 3)},
            "'b' has batch size 2, but input 'a' has 1",
        ),
    ],
)
def test_wrong_inputs(client, model, inputs, message):
    with client.refuses(message):
        client.run(model, inputs)


def test_wrong_names(client):
    with client.refuses("unknown model 'absent'", 404):
        client.run("absent", {"x": rows()})
    with client.refuses("is not serving version 2", 404):
        client.run("double", {"x": rows()}, model_version="2")
    with client.refuses("'two' is not a version number"):
        client.run("double", {"x": rows()}, model_version="two")
    with client.refuses("has no output 'z'; it has 'sum', 'difference'"):
        client.run("arithmetic", operands(), ["z"])
    with client.refuses("output 'sum': it is asked for twice"):
        client.run("arithmetic", operands(), ["sum", "sum"])
    with client.refuses("input 'x': it is given twice"):
        client.infer("double", 2 * client.inputs({"x": rows()}))


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ([1, -2], "has a negative size"),
        ([1 << 62, 4], "is too large"),
        ([0, 1 << 62, 1 << 62], "is too large"),
        ([1] * 40, "has 40 axes"),
        ([1, 1 << 30], "takes 4294967296 bytes, but 8 were given"),
    ],
)
def test_shapes_that_lie(client, shape, message):
    (x,) = client.inputs({"x": rows()})
    with client.refuses(message):
        client.infer("double", [x.set_shape(shape)])


def test_one_bad_request_does_not_fail_its_batch(server):
    calls = [server.start_call("lookup", {"index": np.int64([[i]])}) for i in (0, 99, 2, 1)]
    assert "99" in str(calls[1].exception(60))
    assert calls[1].exception().status() == "StatusCode.INVALID_ARGUMENT"
    assert [calls[i].result(60)["y"].item() for i in (0, 2, 3)] == [10, 12, 11]


@pytest.mark.parametrize(
    ("sent", "message"),
    [
        (b"", "'inputs' is missing"),
        (b"{", "malformed at byte 1"),
        (b"[]", "must be an object"),
        (b'{"inputs": []}\0junk', "stray bytes"),
        (b'{"id": "\xff"}', "Invalid encoding"),
        (b'{"id": "\xf0', "malformed"),
        (b'{"inputs": ' + b"[" * 100_000, "nested more than 100"),
        ({"inputs": {}}, "'inputs' must be an array"),
        ({"inputs": [1]}, "must be an object"),
        ({**body(), "id": 7}, "'id' must be a string"),
        ({**body(), "parameters": {"priority": -1}}, "'priority' must be an integer"),
        ({**body(), "parameters": {"sequence_start": 1}}, "must be true or false"),
        ({**body(), "parameters": {"a": []}}, "must be a string, a number or a boolean"),
        (body(datatype="FLOAT"), "'FLOAT' is not a datatype"),
        (body(shape=[1, 2.5]), "'shape' must hold integers"),
        (body(shape=[1, 1 << 63]), "'shape' must hold integers"),
        (body(shape=[1, 1 << 39]), "but the data has 2"),
        (body(data=[1, "2"]), "element 1 of the data is not a value of type FP32"),
        (body(data=[1, 1e300]), "element 1 of the data is not a value of type FP32"),
        (body(datatype="INT8", data=[1, 128]), "not a value of type INT8"),
        (body(datatype="UINT8", data=[-1, 1]), "not a value of type UINT8"),
        (body(datatype="INT64", data=[1 << 63, 1]), "not a value of type INT64"),
        (body(datatype="INT32", data=[1.5, 1]), "not a value of type INT32"),
        (body(datatype="FP16"), "FP16 has no form in JSON"),
        (body(data=None), "needs just one of"),
        (body(parameters={"binary_data_size": 8}), "needs just one of"),
        (body(data=None, parameters={"binary_data_size": 8}), "0 bytes are left"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_malformed_json(server, sent, message):
    assert message in server.error(INFER, sent)


def test_binary_data_must_add_up(server):
    def error(binary, size, stated=None, model="double", **changes):
        header = json.dumps(
            body(data=None, parameters={"binary_data_size": size}, **changes)
        ).encode()
        headers = {"Inference-Header-Content-Length": stated or len(header)}
        return server.error(f"/v2/models/{model}/infer", header + binary, headers=headers)

    assert "1 bytes that no input accounts for" in error(bytes(9), 8)
    assert "takes 8 bytes, but 7 were given" in error(bytes(7), 7)
    for stated in ("9999", "-1", "x"):
        assert f"Inference-Header-Content-Length is '{stated}'" in error(bytes(8), 8, stated)
    strings = {"model": "string", "datatype": "BYTES"}
    assert "ends before the last" in error(b"\xff\xff\xff\xff" + bytes(4), 8, **strings)
    assert "ends before the last" in error(bytes(8), 8, shape=[1, 1 << 39], **strings)
    assert "1 bytes follow" in error(bytes(9), 9, **strings)


def test_outputs_that_json_cannot_hold(server):
    client = server.client("http")
    as_json = [client.output("y", binary_data=False)]
    with client.refuses("FP16 has no form in JSON"):
        client.run("float16", {"x": np.float16([[1]])}, as_json)
    with client.refuses("not UTF-8"):
        client.run("string", {"x": np.array([[b"\xff"]], object)}, as_json)


def call(server, message, method="ModelInfer"):
    """The status and details of a call with these bytes."""
    with grpc.insecure_channel(server.grpc) as channel:
        try:
            channel.unary_unary(f"/inference.GRPCInferenceService/{method}")(message)
        except grpc.RpcError as error:
            return f"{error.code().name}: {error.details()}"
    return "OK"


def grpc_request(raw=(), model="double", datatype="FP32", **tensor):
    inputs = [{"name": "x", "datatype": datatype, "shape": [1, 2], **tensor}]
    request = service_pb2.ModelInferRequest(model_name=model, inputs=inputs, raw_input_contents=raw)
    return request.SerializeToString()


def test_malformed_grpc(server):
    typed = {"fp32_contents": [1, 2]}
    for message, expected in [
        (b"\xff\xff", "INVALID_ARGUMENT: the message is not a valid inference.ModelInferRequest"),
        (grpc_request([bytes(8)], contents=typed), "cannot be mixed"),
        (grpc_request([bytes(8)] * 2), "has 2 entries, but the inputs take 1"),
        (grpc_request(contents={"int_contents": [1, 2]}), "the contents have 0 of type FP32"),
        (grpc_request(datatype="INT8", contents={"int_contents": [1, 200]}), "200 is not a value"),
        (grpc_request(datatype="FP16"), "must come in raw_input_contents"),
        (grpc_request(model="é" * 100_000), "NOT_FOUND: unknown model"),
        (grpc_request([bytes(LIMIT)]), "RESOURCE_EXHAUSTED"),
    ]:
        assert expected in call(server, message)
    assert call(server, b"", "Other").startswith("UNIMPLEMENTED")


def test_a_compressed_grpc_message_is_limited_as_it_inflates(server):
    with pytest.raises(InferenceServerException, match="decompresses to over 1048576 bytes"):
        server.client().run(
            "int8", {"x": np.zeros((1, 16 * LIMIT), np.int8)}, compression_algorithm="gzip"
        )


def test_mutated_requests_get_an_answer_and_do_no_harm(server):
    chance = random.Random(0)

    def mutated(original):
        changed = bytearray(original)
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(changed))
            changed[at : at + chance.randint(0, 2)] = chance.choice(
                [chance.randbytes(1), b"", b"9" * 30, b"e999", b"[", b"-"]
            )
        return bytes(changed)

    valid = json.dumps({**body(), "outputs": [{"name": "y", "parameters": {"classification": 1}}]})
    for _ in range(400):
        status, _, answer = server.request("POST", INFER, mutated(valid.encode()))
        assert ("error" in json.loads(answer), status) in ((True, 400), (False, 200))
        outcome = call(server, mutated(grpc_request([bytes(8)])))
        assert outcome.startswith(("OK", "INVALID_ARGUMENT", "NOT_FOUND")), outcome
    assert_same(server.client().run("double", {"x": rows()})["y"], 2 * rows())


def test_routes_and_methods(server):
    assert "no route" in server.error("/v2/models/double/other", status=404)
    assert "no route" in server.error("/v22", status=404)
    assert "takes POST" in server.error(INFER, status=405)
    assert "hexadecimal" in server.error("/v2/models/a%2")
    assert server.error("/v2/models/%22%0a%ff", status=404) == "unknown model '\"\n\ufffd'"


def test_body_limits(server):
    assert "--http-max-input-size" in server.error(INFER, bytes(8 * LIMIT), 413)
    assert "over 1048576 bytes" in server.error(INFER, iter([bytes(LIMIT // 4)] * 5), 413)
    for encoding, pack in (("gzip", gzip.compress), ("deflate", zlib.compress)):
        headers = {"Content-Encoding": encoding}
        assert "decompresses to over" in server.error(INFER, pack(bytes(LIMIT + 1)), 413, headers)
        assert "cut short" in server.error(INFER, pack(bytes(99))[:-3], 400, headers)
        assert "cannot be decompressed" in server.error(INFER, b"plain", 400, headers)
    assert "'br' is not" in server.error(INFER, b"", 400, {"Content-Encoding": "br"})


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"\x16\x03\x01 not HTTP\r\n\r\n", 400),
        (b"POST /v2 HTTP/1.1\r\nContent-Length: -1\r\n\r\n", 400),
        (b"POST /v2 HTTP/1.1\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", 400),
        (b"GET /v2 HTTP/1.1\r\nA: " + b"a" * 100_000, 431),
        (b"POST /v2 HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1;" + b"a" * 100_000, 431),
    ],
    ids=["binary", "length", "two lengths", "long header", "long chunk header"],
)
def test_malformed_http(server, sent, status):
    with server.connect() as connection:
        connection.sendall(sent)
        assert connection.makefile("rb").read().startswith(b"HTTP/1.1 %d" % status)


def test_an_idle_grpc_connection_is_closed(serve, repository):
    server, states = serve(repository, "--grpc-idle-timeout-secs=1"), []
    with grpc.insecure_channel(server.grpc) as channel:
        channel.subscribe(states.append, try_to_connect=True)
        closed = [grpc.ChannelConnectivity.READY, grpc.ChannelConnectivity.IDLE]
        wait_until(lambda: states[-2:] == closed)
        assert channel.unary_unary("/grpc.health.v1.Health/Check")(b"") == b"\x08\x01"


def test_connections_are_limited_and_idle_ones_closed(serve, repository):
    server = serve(repository, "--http-max-connections=2", "--http-idle-timeout-secs=2")
    start = time.monotonic()
    with server.connect() as idle, server.connect() as dawdling, server.connect() as extra:
        assert extra.makefile("rb").read().endswith(b'{"error":"too many connections"}')
        dawdling.sendall(b"GET /v2 HT")
        assert (idle.recv(1), dawdling.recv(1)) == (b"", b"")
    assert time.monotonic() - start >= 2
    wait_until(lambda: server.request("GET", "/v2")[0] == 200)
