import http.server
import json
import threading

import pytest

from server_process import wait_until
from serving import Server, failed_start, pipeline, rows, scale

ALL = ["--trace-config=level=TIMESTAMPS", "--trace-config=rate=1"]
ORDER = """REQUEST_START QUEUE_START COMPUTE_START COMPUTE_INPUT_END COMPUTE_OUTPUT_START
    COMPUTE_END REQUEST_END"""


@pytest.fixture
def models(repository):
    return (
        repository.add("m", scale(2))
        .add("other", scale(3))
        .add("both", config=pipeline("m", "other"))
    )


def traced(file):
    return [item for item in json.loads(file.read_text()) if "model_name" in item]


def test_a_file_has_each_models_timestamps(models, tmp_path, protocol):
    with Server(models, *ALL, f"--trace-config=triton,file={tmp_path}/t") as server:
        server.client(protocol).run("both", {"x": rows()}, request_id="mine")
    first, second, whole = traced(tmp_path / "t")
    assert [span["model_name"] for span in (first, second, whole)] == ["m", "other", "both"]
    assert first["parent_id"] == second["parent_id"] == whole["id"]
    assert (whole["request_id"], whole["model_version"]) == ("mine", 1)
    times = {
        each["name"]: each["ns"]
        for each in json.loads((tmp_path / "t").read_text())[1]["timestamps"]
    }
    ordered = [times[name] for name in ORDER.split()]
    assert ordered == sorted(ordered)
    assert ordered[0] < ordered[-1]


def test_rate_count_and_log_frequency(models, tmp_path):
    flags = (
        "--trace-level=TIMESTAMPS",
        "--trace-rate=2",
        "--trace-count=3",
        "--trace-log-frequency=2",
    )
    with Server(models, *flags, f"--trace-file={tmp_path}/t") as server:
        for number in range(1, 11):
            server.client().run("m", {"x": rows()}, request_id=str(number))
        assert server.json("/v2/trace/setting")["trace_count"] == "0"
    ids = [[span["request_id"] for span in traced(tmp_path / name)] for name in ("t.0", "t.1")]
    assert ids == [["2", "4"], ["6"]]


def test_calls_change_the_settings(models, tmp_path, protocol):
    with Server(models, f"--trace-config=triton,file={tmp_path}/t") as server:
        client = server.client(protocol)
        client.update_trace_settings(None, {"trace_rate": "1"})
        client.update_trace_settings("m", {"trace_level": ["TIMESTAMPS"]})
        settings = server.json("/v2/models/m/trace/setting")
        assert (settings["trace_level"], settings["trace_rate"]) == (["TIMESTAMPS"], "1")
        assert server.json("/v2/trace/setting")["trace_level"] == ["OFF"]
        for wrong, message in [
            ({"trace_file": "elsewhere"}, "only the command line"),
            ({"trace_rate": "often"}, "takes one number"),
            ({"trace_level": ["TENSORS"]}, "is not OFF or TIMESTAMPS"),
        ]:
            with client.refuses(message):
                client.update_trace_settings("m", wrong)
        for model in ("m", "other"):
            client.run(model, {"x": rows()})
        client.update_trace_settings("m", {"trace_level": None})
        client.run("m", {"x": rows()})
    assert [span["model_name"] for span in traced(tmp_path / "t")] == ["m"]


def test_tracing_needs_somewhere_to_go(serve, models):
    assert "triton,file=FILE" in failed_start(models, *ALL)
    assert "triton,file=FILE" in serve(models).error(
        "/v2/trace/setting", {"trace_level": ["TIMESTAMPS"]}
    )


@pytest.fixture
def collector():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            listener.exports.append((self.path, json.loads(body)["resourceSpans"][0]))
            self.send_response(listener.status)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as listener:
        url = f"http://127.0.0.1:{listener.server_port}/v1/traces"
        listener.flags = [
            "--trace-config=mode=opentelemetry",
            f"--trace-config=opentelemetry,url={url}",
        ]
        listener.exports, listener.status = [], 200
        threading.Thread(target=listener.serve_forever, args=[0.01]).start()
        yield listener
        listener.shutdown()


def test_opentelemetry_follows_a_call_into_the_models_that_python_calls(
    models, collector, protocol
):
    trace, parent = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
    flags = *collector.flags, ALL[0], "--trace-config=opentelemetry,resource=service.name=mine"
    code = "call('m', x=np.float32([[1, 2]]), options={'trace': request.trace()}).has_error(), "
    with Server(models.add_python("evaluate"), *flags) as server:
        client = server.client(protocol)
        _, context = client.evaluate(
            code + "request.trace().get_context()",
            headers={"traceparent": f"00-{trace}-{parent}-01"},
        )
        for unsampled in (f"00-{trace}-{parent}-00", "nonsense"):
            client.run("m", {"x": rows()}, headers={"traceparent": unsampled})
    ((path, export),) = collector.exports
    assert path == "/v1/traces"
    assert export["resource"]["attributes"] == [
        {"key": "service.name", "value": {"stringValue": "mine"}}
    ]
    spans = {span["spanId"]: span for span in export["scopeSpans"][0]["spans"]}
    names = {parent: "client"} | {number: span["name"] for number, span in spans.items()}
    assert {span["traceId"] for span in spans.values()} == {trace}
    assert sorted((names[span["parentSpanId"]], span["name"]) for span in spans.values()) == [
        ("InferRequest", "evaluate"),
        ("client", "InferRequest"),
        ("evaluate", "compute"),
        ("evaluate", "m"),
        ("m", "compute"),
    ]
    assert names[json.loads(context)["traceparent"].split("-")[2]] == "evaluate"


def test_a_collector_that_fails_costs_only_traces(models, collector):
    collector.status = 500
    with Server(
        models, *ALL, *collector.flags, "--trace-config=opentelemetry,bsp_schedule_delay=10"
    ) as server:
        for _ in range(2):
            assert server.client().run("m", {"x": rows()})["y"][0, 0] == 2
            wait_until(lambda: "answered 500" in server.log())
