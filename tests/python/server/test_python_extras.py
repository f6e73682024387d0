"""What Python models get beyond what test_python_models.py can also check on a real Triton."""

import contextlib
import http.client
import json
import socket
import ssl

import numpy as np
import pytest

from server_process import wait_until
from serving import (
    PYTHON_MODELS,
    Repository,
    Server,
    Stream,
    accumulator,
    failed_start,
    make_certificate,
    pipeline,
    rows,
    scale,
    text,
)

X = "x=np.float32([[1, 2]])"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    repository = Repository(tmp_path_factory.mktemp("extras") / "models").add("onnx", scale(3))
    zeros = 'key: "x" value { data_type: TYPE_FP32 dims: 2 zero_data: true }'
    for name in ("count", "double"):
        repository.add_python(name, config=f"model_warmup {{ inputs {{ {zeros} }} }}")
    repository.add_python("evaluate").add("mixed", config=pipeline("double", "onnx", "double"))
    flags = "--cache-config=local,size=100000", "--metrics-config=histogram_latencies=true"
    with Server(repository, *flags) as started:
        yield started


def test_python_and_onnx_models_call_each_other(client):
    assert client.evaluate(f"values(call('onnx', {X}))") == {"y": [[3, 6]]}
    assert client.run("mixed", {"x": rows()})["y"].tolist() == [[12, 24]]


def test_a_failed_call_says_why(client):
    assert client.evaluate(f"call('absent', {X}).error().code() == pb_utils.TritonError.NOT_FOUND")
    assert "decoupled=True" in client.evaluate(f"call('count', {X}).error().message()")
    assert "no output 'z'" in client.evaluate(f"call('onnx', ['z'], {X}).error().message()")


def test_a_model_cancels_its_call(server):
    responses = "call('count', decoupled=True, x=np.float32([[6000, 0.01]]))"
    server.client().evaluate(f"[(values(next(r)), r.cancel()) for r in [{responses}]]")
    wait_until(lambda: "a count to 6000 was cancelled" in server.log())


def test_dlpack_takes_what_is_not_contiguous(client):
    strided = "np.arange(6).reshape(2, 3).T.__dlpack__()"
    taken = f"pb_utils.Tensor.from_dlpack('t', {strided}).as_numpy().tolist()"
    assert client.evaluate(taken) == [[0, 3], [1, 4], [2, 5]]


def test_a_response_has_parameters(client):
    code = text("pb_utils.InferenceResponse(parameters={'tokens': 3})")
    answer = client.response(client.infer("evaluate", client.inputs({"code": code})))
    assert answer["parameters"]["tokens"] == ({"int64_param": "3"} if client.is_grpc else 3)


def test_a_metric_is_checked_and_goes_with_its_object(server):
    client = server.client()
    metric = "pb_utils.MetricFamily({!r}, 'Two\\nlines', pb_utils.MetricFamily.{}).Metric()".format
    client.evaluate(f"kept.update(metric={metric('mine', 'GAUGE')})")
    assert server.scrape()["mine"] == 0
    for name, problem in [
        ("mine", "of another kind"),
        ("a b", "cannot name"),
        ("nv_inference_count", "own"),
    ]:
        with client.refuses(problem, 500):
            client.evaluate(metric(name, "COUNTER"))
    for change, problem in [("increment(-1)", "cannot change by -1"), ("set(1)", "has no set")]:
        with client.refuses(problem, 500):
            client.evaluate(f"{metric('counted', 'COUNTER')}.{change}")
    client.evaluate("kept.clear()")
    wait_until(lambda: "mine" not in server.scrape())


def test_the_time_to_a_first_response_has_a_histogram(server):
    def count():
        return server.metric("nv_inference_first_response_histogram_ms_count", "count")

    before = count()
    assert len(server.events("count", {"x": [3, 0]})[1]) == 3
    assert count() == before + 1


def test_the_cache_tells_parameters_apart(serve, repository):
    repository.add_python("evaluate", config="response_cache { enable: true }")
    server = serve(repository, "--cache-config=local,size=100000")
    for value in "aba":
        given = server.client().evaluate("request.parameters()", parameters={"k": value})
        assert json.loads(given) == {"k": value}
    assert server.metric("nv_cache_num_hits_per_model", "evaluate") == 1


def test_the_server_keeps_a_python_models_state(serve, repository):
    source = """import triton_python_backend_utils as pb_utils
class TritonPythonModel:
    def execute(self, requests):
        sums = [sum(tensor.as_numpy() for tensor in request.inputs()) for request in requests]
        outputs = [[pb_utils.Tensor(name, total) for name in ("y", "after")] for total in sums]
        return list(map(pb_utils.InferenceResponse, outputs))"""
    tensors = " ".join(
        f'{r} {{ name: "{n}" data_type: TYPE_FP32 dims: 1 }}'
        for r, n in [("input", "x"), ("output", "y")]
    )
    client = serve(repository.add_python("sum", source, accumulator() + tensors)).client()
    for step in (1, 2, 3):
        marks = {"sequence_id": 1, "sequence_start": step == 1, "sequence_end": step == 3}
        assert client.run("sum", {"x": np.float32([[5]])}, **marks) == {"y": 5 * step}


def test_an_ensemble_has_one_decoupled_step_at_most(repository):
    repository.add_python("count").add("m", config=pipeline("count", "count"))
    assert "only one step of an ensemble may be decoupled" in failed_start(repository)


def generate_stream_request(model, body, version="1.1"):
    body = json.dumps(body)
    head = f"POST /v2/models/{model}/generate_stream HTTP/{version}\r\nContent-Length: {len(body)}"
    return f"{head}\r\n\r\n{body}".encode()


def test_events_leave_as_they_come_and_a_client_that_leaves_cancels(serve, repository):
    server = serve(repository.add_python("count"))
    with server.connect() as connection:
        connection.sendall(generate_stream_request("count", {"x": [2, 0.75]}))
        assert b'"y":[2' in connection.recv(4096)
    wait_until(lambda: "a count to 2 was cancelled" in server.log())


@pytest.mark.parametrize("version", ["1.0", "1.1"])
def test_a_stream_reaches_a_client_that_has_stopped_sending(serve, repository, version):
    with serve(repository.add_python("count")).connect() as connection:
        connection.sendall(generate_stream_request("count", {"x": [3, 0.125]}, version))
        connection.shutdown(socket.SHUT_WR)
        response = http.client.HTTPResponse(connection)
        response.begin()
        assert response.chunked == (version == "1.1")
        events = response.read().split(b"\n\n")[:-1]
    assert [json.loads(event[len("data: ") :])["y"][0] for event in events] == [3, 4, 5]


def test_a_connection_serves_on_after_a_stream_over_tls(serve, repository, tmp_path):
    certificate, key = make_certificate(tmp_path, "a")
    flags = "--http-use-ssl=1", f"--http-server-cert={certificate}", f"--http-server-key={key}"
    server = serve(repository.add_python("count"), *flags)
    context = ssl.create_default_context(cafile=certificate)
    with contextlib.closing(
        http.client.HTTPSConnection(server.http, context=context)
    ) as connection:
        for count in (3, 0, 200):
            connection.request("POST", "/v2/models/count/generate_stream", f'{{"x": [{count}, 0]}}')
            response = connection.getresponse()
            assert not response.will_close
            assert response.read().count(b"data: ") == count


def test_a_client_that_does_not_read_holds_only_so_much(serve, repository):
    source = (
        (PYTHON_MODELS / "count.py").read_text().replace("x + np.float32(step)", "x.repeat(500)")
    )
    repository.add_python("count").write("count/1/model.py", source)
    server = serve(repository, "--max-pending-bytes=8000000")
    before = server.resident_bytes()
    with server.connect() as connection:
        connection.sendall(generate_stream_request("count", {"x": [1e7, 0]}))
        wait_until(lambda: "a count to 10000000 was cancelled" in server.log())
        assert server.resident_bytes() - before < 50 << 20
        response = http.client.HTTPResponse(connection)
        response.begin()
        assert b"the client has fallen" in response.read()[-300:]


def test_a_drain_waits_for_a_stream(repository):
    server = Server(repository.add_python("count"))
    with Stream(server) as stream:
        stream.send("count", {"x": np.float32([[4, 0.125]])})
        stream.next()
        server.stop()
        assert len(stream.until_final()) == 3


def test_a_request_that_the_model_drops_is_answered(serve, repository):
    source = "class TritonPythonModel:\n    def execute(self, requests): pass"
    repository.add_python("double").add_python("count")
    for name in ("double", "count"):
        repository.write(f"{name}/1/model.py", source)
    server = serve(repository)
    with (client := server.client()).refuses("dropped the request without a response", 500):
        client.run("double", {"x": rows()})
    assert server.events("count", {"x": [1, 2]}) == (200, [])
