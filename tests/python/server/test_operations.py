import json
import os
import re
import shlex
import shutil
import signal
import ssl
import subprocess
import sys
import time
from http.client import HTTPException

import gevent.ssl
import grpc
import pytest
from tritonclient.utils import InferenceServerException

from server_process import executable, wait_until
from serving import (
    ACCUMULATE,
    FOREVER,
    Client,
    Server,
    accumulator,
    failed_start,
    http_request,
    make_certificate,
    rows,
    scale,
)
from tiny_models import assert_same


def test_the_start_shows_a_table_and_listens_on_loopback(serve, repository):
    server = serve(repository.add("m", scale(2)))
    assert ["m", "1", "cpu", "READY"] in [line.split() for line in server.log().splitlines()]
    assert {a.split(":")[0] for a in (server.http, server.grpc, server.metrics)} == {"127.0.0.1"}
    moved = serve(repository, "--address=127.0.0.2", "--allow-metrics", "false")
    assert (moved.grpc.split(":")[0], moved.metrics) == ("127.0.0.2", None)
    assert moved.client().is_server_ready()


def test_the_default_ports_are_tritons():
    printed = subprocess.check_output([executable(), "serve", "--help"], text=True)
    ports = re.findall(r"--(\w+)-port N\s+0 is any free one \[(\d+)\]", printed)
    assert ports == [("http", "8000"), ("grpc", "8001"), ("metrics", "8002")]


@pytest.mark.parametrize("endpoint", ["http", "grpc", "metrics"])
def test_a_port_in_use(serve, repository, endpoint):
    address = getattr(serve(repository), endpoint)
    error = failed_start(repository, f"--{endpoint}-port={address.split(':')[1]}")
    assert "cannot listen" in error
    assert address in error


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--http-port=70000", "'70000' is not a number that it can take"),
        ("--model-control-mode=auto", "is not none, poll, explicit or on-demand"),
        ("--load-model=m", "needs --model-control-mode=explicit"),
        ("--exit-on-error=maybe", "is not true or false"),
        ("--grpc-use-ssl=1", "TLS needs --grpc-server-cert"),
        ("--http-server-cert=file", "needs --http-use-ssl=true"),
        ("--http-restricted-api=models:a=b", "'models' is not one of health"),
        ("--cache-config=redis,host=h", "only local,size=BYTES"),
        ("--grpc-infer-response-compression-level=bogus", "is not none, low, medium or high"),
    ],
)
def test_bad_flags(repository, flag, message):
    assert message in failed_start(repository, flag, status=2)


def test_the_flags_for_sagemaker_and_vertex_ai_only_warn(serve, repository):
    flags = [f"--sagemaker-{name}" for name in ("port", "safe-port-range", "thread-count")]
    flags += [f"--vertex-ai-{name}" for name in ("port", "default-model", "thread-count")]
    log = serve(repository, *(f"{flag}=1" for flag in flags)).log()
    assert [flag for flag in flags if f"{flag} has no effect" not in log] == []


def test_statistics_and_metrics_agree(serve, repository, protocol):
    repository.add("m", scale(2)).add("idle", scale(2))
    server = serve(repository, "--metrics-config", "summary_latencies=true")
    client = server.client(protocol)
    for count in (1, 3, 3):
        client.run("m", {"x": rows(count)})
    with client.refuses("takes"):
        client.run("m", {"x": rows(1, 5)})

    (statistics,) = client.ask("get_inference_statistics", "m")["model_stats"]
    assert len(client.ask("get_inference_statistics")["model_stats"]) == 2
    assert abs(int(statistics["last_inference"]) / 1000 - time.time()) < 600
    assert [int(statistics[key]) for key in ("inference_count", "execution_count")] == [7, 3]
    assert [int(batch["compute_infer"]["count"]) for batch in statistics["batch_stats"]] == [1, 2]
    times = {key: int(value.get("ns", 0)) for key, value in statistics["inference_stats"].items()}
    assert times["success"] >= times["queue"] + times["compute_infer"] > 0

    assert server.metric("nv_inference_request_success", "m") == 3
    assert server.metric("nv_inference_request_failure", "m", more=',reason="OTHER"') == 1
    assert server.metric("nv_inference_count", "m") == 7
    assert server.metric("nv_inference_exec_count", "idle") == 0
    assert server.metric("nv_inference_request_duration_us", "m") == times["success"] // 1000
    assert (
        server.metric("nv_inference_compute_infer_duration_us", "m")
        == times["compute_infer"] // 1000
    )
    assert server.metric("nv_inference_request_summary_us_count", "m") == 3
    median = server.metric("nv_inference_request_summary_us", "m", more=',quantile="0.5"')
    assert 0 < median < times["success"] / 1000
    machine = server.scrape()
    assert 0 < machine["nv_cpu_memory_used_bytes"] < machine["nv_cpu_memory_total_bytes"]
    assert 0 <= machine["nv_cpu_utilization"] <= 1


ODD_NAME = 'a"}\\ 1\nE forged\x1b[2J'


def test_names_stay_text(serve, repository):
    repository.add(ODD_NAME, scale(2), 'metric_tags { key: "my team" value: "a\\"b" }')
    server = serve(repository, "--log-verbose=1")
    assert_same(
        server.client().run(ODD_NAME, {"x": rows()}, request_id="\nE forged")["y"], 2 * rows()
    )
    labels = '_my_team="a\\"b",model="a\\"}\\\\ 1\\nE forged\x1b[2J",version="1"'
    assert server.scrape()[f"nv_inference_count{{{labels}}}"] == 1
    assert list(server.states()) == [(ODD_NAME, "1")]
    assert "request '\\x0aE forged'" in server.log()
    assert "\nE forged" not in server.log()
    assert "\x1b" not in server.log()


def test_json_logs(serve, repository):
    server = serve(repository.add(ODD_NAME, scale(2)), "--log-format=json", "--log-verbose=true")
    server.request("GET", "/v2/models/%ff")
    server.stop()
    records = [json.loads(line) for line in server.log().splitlines()]
    assert all({"time", "level", "message"} <= record.keys() for record in records)
    assert [(r["model"], r["status"]) for r in records if "status" in r] == [(ODD_NAME, "READY")]


def test_a_log_file(repository, tmp_path):
    failed_start(
        repository.add("m", b"junk"),
        f"--log-file={tmp_path}/log",
        "--log-info=0",
        "--log-format=ISO8601",
    )
    (line,) = (tmp_path / "log").read_text().splitlines()
    assert "Z E " in line
    assert "model 'm' failed to load" in line


def test_log_settings(serve, repository, protocol):
    server = serve(repository.add("m", scale(2)))
    client = server.client(protocol)
    client.run("m", {"x": rows()}, request_id="quiet")
    client.update_log_settings({"log_verbose_level": 1, "log_warning": False})
    client.run("m", {"x": rows()}, request_id="loud")
    assert ("'quiet'" in server.log(), "'loud'" in server.log()) == (False, True)
    assert "log_verbose_level" in str(client.get_log_settings())
    assert server.json("/v2/logging") == {
        "log_file": "",
        "log_info": True,
        "log_warning": False,
        "log_error": True,
        "log_verbose_level": 1,
        "log_format": "default",
    }
    with client.refuses("only the command line can set the log file"):
        client.update_log_settings({"log_file": "elsewhere"})


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_drains(serve, repository, stop):
    repository.add(
        "m", scale(2, 300_000), f"dynamic_batching {{ max_queue_delay_microseconds: {FOREVER} }}"
    )
    server, x, streamed = serve(repository), rows(1, 300_000), []
    calls = [server.start_call("m", {"x": x}, protocol) for protocol in ("http", "grpc")]
    client = server.client()
    client.start_stream(lambda result, error: streamed.append(error or result))
    client.async_stream_infer("m", client.inputs({"x": x}))
    with grpc.insecure_channel(server.grpc) as channel, server.connect():
        watch = channel.unary_stream("/grpc.health.v1.Health/Watch")(b"")
        assert next(watch) == b"\x08\x01"  # SERVING
        server.wait_for_queue("m", 3)
        server.process.send_signal(stop)
        assert next(watch) == b"\x08\x02"  # NOT_SERVING
        assert server.process.wait(20) == 0
    for call in calls:
        assert_same(call.result(60)["y"], 2 * x)
    wait_until(lambda: len(streamed) == 2)
    assert_same(streamed[0].as_numpy("y"), 2 * x)
    assert streamed[1].status() == "StatusCode.UNAVAILABLE"


@pytest.mark.parametrize("sent", [20, -5], ids=["in the head", "in the body"])
def test_a_request_still_arriving_at_the_exit_gets_503(serve, repository, sent):
    server = serve(repository.add("m", scale(2)), "--http-thread-count=1")
    with server.connect() as connection, connection.makefile("rb") as stream:
        connection.sendall(http_request("m", rows())[:sent])
        assert server.client("http").is_server_ready(), "so the first connection was accepted"
        server.process.terminate()
        answer = stream.read()
        assert answer.startswith(b"HTTP/1.1 503")
        assert b"the server is shutting down" in answer
        assert server.process.wait(20) == 0


def test_the_exit_delay_serves_on_while_not_ready(repository):
    server = Server(repository.add("m", scale(2)), "--exit-delay-secs=600")
    with pytest.raises(RuntimeError, match="stopped by a signal while waiting to drain"), server:
        assert server.request("GET", "/v2/health/ready")[1]["Connection"] == "keep-alive"
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: "no longer ready" in server.log())
        status, headers, _ = server.request("GET", "/v2/health/ready")
        assert (status, headers["Connection"]) == (400, "close")
        for client in map(server.client, ("http", "grpc")):
            assert client.is_server_live() and not client.is_model_ready("m")
            assert_same(client.run("m", {"x": rows()})["y"], 2 * rows())


def test_the_exit_timeout_ends_a_drain(repository):
    server = Server(repository.add("m", ACCUMULATE, accumulator()), "--exit-timeout-secs=0")
    with pytest.raises(RuntimeError, match="exit timeout passed while draining"), server:
        server.client().run("m", {"x": rows(1, 1)}, sequence_id=1, sequence_start=True)


def test_the_admin_token(serve, repository, protocol):
    flags = ["--model-control-mode=explicit", "--allow-client-shm"]
    server = serve(
        repository.add("m", scale(2)), *flags, environment={"HEADRACE_ADMIN_TOKEN": "s3cret"}
    )
    client = server.client(protocol)
    for headers in (None, {"authorization": "Bearer s3creT"}, {"authorization": "s3cret"}):
        for call, *arguments in (
            (client.load_model, "m"),
            (client.unload_model, "m"),
            (client.get_model_repository_index,),
            (client.register_system_shared_memory, "r", "/headrace-test-absent", 8),
            (client.unregister_cuda_shared_memory,),
            (client.update_log_settings, {"log_error": False}),
        ):
            with client.refuses("'authorization' is missing or wrong", 403):
                call(*arguments, headers=headers)
    client.load_model("m", headers={"authorization": "Bearer s3cret"})
    assert_same(client.run("m", {"x": rows()})["y"], 2 * rows())
    assert "s3cret" not in server.log()


def test_tritons_restrictions(serve, repository, protocol):
    flags = [
        f"--{flag}=inference,statistics:Key=a=b"
        for flag in ("http-restricted-api", "grpc-restricted-protocol")
    ]
    client = serve(repository.add("m", scale(2)), *flags).client(protocol)
    assert client.is_server_ready()
    with client.refuses("inference calls are restricted", 403):
        client.run("m", {"x": rows()})
    header = "triton-grpc-protocol-key" if client.is_grpc else "key"
    client.run("m", {"x": rows()}, headers={header: "a=b"})


@pytest.mark.parametrize("mutual", [False, True])
def test_tls(serve, repository, protocol, tmp_path, mutual):
    (certificate, key), known, stranger = (make_certificate(tmp_path, n) for n in "abc")
    settings = {
        "use-ssl": 1,
        "use-ssl-mutual": mutual,
        "server-cert": certificate,
        "server-key": key,
    }
    flags = [f"--{protocol}-{name}={value}" for name, value in settings.items()]
    server = serve(
        repository.add("m", scale(2, 50_000)), *flags, f"--{protocol}-root-cert={known[0]}"
    )

    def run(own=(None, None)):
        if protocol == "grpc":
            options = {
                "root_certificates": certificate,
                "certificate_chain": own[0],
                "private_key": own[1],
            }
        else:
            context = gevent.ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.load_verify_locations(certificate)
            if own[0]:
                context.load_cert_chain(*own)
            options = {"ssl_context_factory": lambda **_: context}
        x = rows(2, 50_000)
        assert_same(Client(server, protocol, ssl=True, **options).run("m", {"x": x})["y"], 2 * x)

    refused = (OSError, InferenceServerException, HTTPException)
    run(known if mutual else (None, None))
    with pytest.raises(refused):
        server.client(protocol).get_server_metadata()
    for unknown in ((None, None), stranger) if mutual else ():
        with pytest.raises(refused):
            run(unknown)
    assert "absent" in failed_start(
        repository, *flags, f"--{protocol}-root-cert={known[0]}", f"--{protocol}-server-key=absent"
    )


@pytest.mark.parametrize(
    "flags",
    [
        "-i http",
        "-i http --async -b 2 --shared-memory system",
        "-i grpc",
        "-i grpc --streaming -m sum",
    ],
)
def test_perf_analyzer(serve, repository, flags):
    folders = f"{sys.prefix}/bin:{os.environ['PATH']}"
    command = os.environ.get("PERF_ANALYZER") or shutil.which("perf_analyzer", path=folders)
    if not command:
        pytest.skip("needs perf_analyzer, which make test-server installs")
    repository.add("m", scale(2)).add("sum", ACCUMULATE, accumulator())
    server = serve(repository, "--allow-client-shm=true")
    model = "sum" if "sum" in flags else "m"
    options = (
        f"-m m {flags} -u {getattr(server, flags.split()[1])} --concurrency-range 2 -p 300 -s 999"
    )
    done = subprocess.run(
        shlex.split(f"{command} {options}"), capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Successful request count" in done.stdout
    counts = server.statistics(model)["inference_stats"]
    assert (counts["success"]["count"] > 0, counts["fail"]["count"]) == (True, 0)


def test_latency_histograms(serve, repository):
    buckets = """model_metrics { metric_control {
        metric_identifier { family: "nv_inference_request_histogram_ms" }
        histogram_options { buckets: [0, 60000] } } }"""
    server = serve(
        repository.add("m", scale(2), buckets), "--metrics-config=histogram_latencies=true"
    )
    for _ in range(3):
        server.client().run("m", {"x": rows()})
    name = "nv_inference_request_histogram_ms"
    counts = [server.metric(f"{name}_bucket", "m", more=f',le="{le}"') for le in (0, 60000, "+Inf")]
    assert counts == [0, 3, 3]
    total = server.metric("nv_inference_request_duration_us", "m")
    assert server.metric(f"{name}_sum", "m") == pytest.approx(total / 1000, abs=0.001)
