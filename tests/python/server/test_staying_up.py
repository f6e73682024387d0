"""Runs that never end, clients that leave and floods: none may take the server from the others."""

import contextlib
import http.client
import json
import os
import re
import resource
import shutil
import socket
import ssl
import struct
import subprocess
import threading
from pathlib import Path

import grpc
import numpy as np
import pytest
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException

from server_process import executable, wait_until
from serving import COUNTER, FOREVER, Server, http_request, make_certificate, pipeline, rows, scale
from tiny_models import parse

ENDLESS = 2.0**60
MEGABYTE = 2**20


def steps(count, width=1):
    return np.full((1, width), count, np.float32)


@pytest.fixture
def counter(serve, repository):
    """Serves COUNTER as "m" on one instance, and as the step of the ensemble "e"."""

    def start(*flags, batching="", batch=1, **options):
        config = f"""max_batch_size: {batch} instance_group {{ kind: KIND_CPU count: 1 }}
            dynamic_batching {{ {batching} }}"""
        repository.add("m", COUNTER, config).add("e", config=pipeline("m", width=-1, batch=1))
        return serve(repository.add("other", scale(2)), *flags, **options)

    return start


def wait_for_a_long_run(server):
    before = server.cpu_seconds()
    wait_until(lambda: server.cpu_seconds() > before + 0.1)


@contextlib.contextmanager
def endless_run(server, protocol="http", model="m"):
    """Its client leaves at the end."""
    with contextlib.ExitStack() as leaving:
        if protocol == "http":
            leaving.enter_context(server.connect()).sendall(http_request(model, steps(ENDLESS)))
        else:
            client = server.client()
            call = client.async_infer(model, client.inputs({"x": steps(ENDLESS)}), ignore)
            leaving.callback(call.cancel)
        wait_for_a_long_run(server)
        yield


def ignore(result, error):
    pass


def test_a_long_run_after_quick_ones_takes_no_network_thread(counter, protocol):
    server = counter("--http-thread-count=1", "--grpc-infer-thread-count=1")
    client = server.client(protocol)
    for _ in range(3):
        for _ in range(50):
            assert client.run("m", {"x": steps(1)})["y"] == -1
        with endless_run(server, protocol):
            assert client.is_server_live()
            assert client.run("other", {"x": rows()})["y"].tolist() == [[2, 4]]


@pytest.mark.parametrize("model", ["m", "e"])
def test_a_run_stops_when_its_client_leaves(counter, protocol, model):
    server = counter()
    with endless_run(server, protocol, model):
        pass
    assert server.start_call("m", {"x": steps(3)}).result(60)["y"] == -3
    assert server.metric("nv_inference_request_failure", "m", more=',reason="CANCELED"') == 1


def test_a_run_stops_at_its_deadline(counter):
    server = counter()
    with pytest.raises(InferenceServerException, match="DEADLINE_EXCEEDED"):
        server.client().run("m", {"x": steps(ENDLESS)}, client_timeout=0.3)
    assert server.start_call("m", {"x": steps(3)}).result(60)["y"] == -3


def test_the_rest_of_a_batch_is_answered_once_the_endless_request_is_abandoned(counter):
    server = counter(batching=f"max_queue_delay_microseconds: {FOREVER}", batch=2)
    innocent = server.start_call("m", {"x": steps(3)})
    server.wait_for_queue("m", 1)
    with endless_run(server):
        assert not innocent.done()
    assert innocent.result(60)["y"] == -3


@pytest.mark.parametrize("model", ["m", "e"])
@pytest.mark.parametrize("unloaded_before", [False, True])
def test_a_forced_unload_fails_what_runs_and_waits(counter, protocol, model, unloaded_before):
    server = counter("--model-control-mode=explicit", "--load-model=*")
    calls = [server.start_call(model, {"x": steps(ENDLESS)}, protocol) for _ in range(2)]
    wait_for_a_long_run(server)
    server.wait_for_queue("m", 1)
    unload = f"/v2/repository/models/{model}/unload"
    if unloaded_before:
        server.json(unload, {})
        assert not any(call.done() for call in calls)
    server.json(unload, {"parameters": {"force": True}})
    for call in calls:
        with server.client(protocol).refuses("unloaded by force", 503):
            call.result(60)


def test_a_queue_times_out_while_the_instances_are_busy(counter, protocol):
    server = counter(batching="default_queue_policy { default_timeout_microseconds: 500000 }")
    with endless_run(server), server.client(protocol).refuses("timed out in the queue", 503):
        server.start_call("m", {"x": steps(1)}, protocol).result(60)


def test_a_queue_drops_the_abandoned_while_the_instances_are_busy(counter):
    server = counter()
    with endless_run(server):
        with server.connect() as connection:
            connection.sendall(http_request("m", steps(1)))
            server.wait_for_queue("m", 1)
        server.wait_for_queue("m", 0)


def test_a_client_that_only_closes_its_sending_side_gets_its_answers(counter):
    server = counter()
    with server.connect() as connection, connection.makefile("rb") as stream:
        with endless_run(server):
            connection.sendall(http_request("m", steps(3)) + http_request("m", steps(4)))
            connection.shutdown(socket.SHUT_WR)
            assert stream.peek(1).startswith(b"H")
        for expected in (-3, 4):
            assert stream.readline() == b"HTTP/1.1 200 OK\r\n"
            body = stream.read(int(http.client.parse_headers(stream)["Content-Length"]))
            assert json.loads(body)["outputs"][0]["data"] == [expected]


def test_leaving_is_told_from_a_half_close_over_tls(counter, tmp_path):
    certificate, key = make_certificate(tmp_path, "a")
    flags = "--http-use-ssl=1", f"--http-server-cert={certificate}", f"--http-server-key={key}"
    server, context = counter(*flags), ssl.create_default_context(cafile=certificate)
    context.check_hostname = False
    with context.wrap_socket(server.connect()) as staying:
        with context.wrap_socket(server.connect()) as leaving:
            leaving.sendall(http_request("m", steps(ENDLESS)))
            wait_for_a_long_run(server)
            staying.sendall(http_request("m", steps(3)))
            socket.socket.shutdown(staying, socket.SHUT_WR)  # SSLSocket's would also end TLS.
            assert staying.recv(1) == b"H"
        with staying.makefile("rb") as stream:
            assert stream.readline() == b"TTP/1.1 200 OK\r\n"


def test_a_flood_holds_no_more_than_the_budget(counter, protocol):
    server = counter(f"--max-pending-bytes={10 * MEGABYTE}")
    large = {"x": steps(1, MEGABYTE)}  # Of 4 MB.
    other_protocol = server.client("grpc" if protocol == "http" else "http")
    with endless_run(server):
        accepted = []
        for count in (1, 2, 3):
            accepted.append(server.start_call("m", large, protocol))
            server.wait_for_queue("m", count)
        before = server.resident_bytes()
        for client in (server.client(protocol), other_protocol) * 30:
            with client.refuses("--max-pending-bytes", 503):
                client.run("m", large)
        assert server.resident_bytes() - before < 120 * MEGABYTE
        assert other_protocol.run("other", {"x": rows()})["y"].tolist() == [[2, 4]]
    for call in accepted:
        assert (call.result(60)["y"] == -1).all()
    assert (other_protocol.run("m", large)["y"] == -1).all()


def test_a_request_larger_than_the_budget_is_served_alone(counter, protocol):
    client = counter("--max-pending-bytes=100000").client(protocol)
    for _ in range(3):
        assert (client.run("m", {"x": steps(1, MEGABYTE)})["y"] == -1).all()


# Its answer takes 16 MB, more than sockets hold.
SPREAD = parse("""(float[1, 1] x) => (float[1, 4000000] y) {
    shape = Constant<value = int64[2] {1, 4000000}>()
    y = Expand(x, shape)
}""")


@contextlib.contextmanager
def unread_answer(server, protocol):
    if protocol == "http":
        with server.connect() as connection:
            connection.sendall(http_request("spread", steps(1.5)))
            yield
        return
    request = service_pb2.ModelInferRequest(model_name="spread", raw_input_contents=[bytes(4)])
    request.inputs.add(name="x", datatype="FP32", shape=[1, 1])
    done = threading.Event()

    def requests():
        yield request
        done.wait()

    with grpc.insecure_channel(server.grpc, [("grpc.http2.bdp_probe", 0)]) as channel:
        call = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelStreamInfer(requests())
        try:
            yield
        finally:
            call.cancel()
            done.set()


def test_unread_answers_count_in_the_budget(counter, repository, protocol):
    repository.add("spread", SPREAD, "instance_group { kind: KIND_CPU count: 1 }")
    server = counter(f"--max-pending-bytes={40 * MEGABYTE}")
    clients = server.client("http"), server.client("grpc")

    def is_refused(client):
        try:
            return client.run("spread", {"x": steps(1)})["y"].size == 0
        except InferenceServerException as error:
            return "answers that clients have not read" in error.message()

    before = server.resident_bytes()
    with contextlib.ExitStack() as flood:
        for _ in range(60):
            flood.enter_context(unread_answer(server, protocol))
        wait_until(lambda: all(map(is_refused, clients)))
        server.wait_for_queue("spread", 0)
        if "HEADRACE_COMMAND" not in os.environ:  # A sanitizer's shadow is several times as large.
            assert server.resident_bytes() - before < 500 * MEGABYTE
        assert clients[0].run("other", {"x": rows()})["y"].tolist() == [[2, 4]]
    wait_until(lambda: not any(map(is_refused, clients)))


def test_a_body_counts_as_it_arrives(counter):
    server = counter("--max-pending-bytes=100000")
    body = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 9000], "data": [1] * 9000}]}

    def status():
        return server.request("POST", "/v2/models/m/infer", body)[0]

    with server.connect() as slow:
        slow.sendall(b"POST /v2/models/m/infer HTTP/1.1\r\nContent-Length: 9000000\r\n\r\n")
        assert status() == 200
        slow.sendall(bytes(200_000))
        wait_until(lambda: status() == 503)
    wait_until(lambda: status() == 200)


@pytest.mark.skipif("HEADRACE_COMMAND" in os.environ, reason="sanitizers need their address space")
def test_a_server_with_no_address_space_left_still_polls_and_stops(repository):
    flags = "--model-control-mode=poll", "--repository-poll-secs=1"
    with Server(repository.add("m", scale(2)).add("gone", scale(3)), *flags) as server:
        pid = server.process.pid
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[0])
        # Less than a thread's stack.
        resource.prlimit(pid, resource.RLIMIT_AS, (pages * resource.getpagesize() + MEGABYTE, -1))
        shutil.rmtree(repository.path / "gone")
        wait_until(lambda: "unloaded model 'gone'" in server.log())


def test_the_default_limits_follow_the_containers_memory(tmp_path):
    (tmp_path / "memory").mkdir()
    for name in ("memory.max", "memory/memory.limit_in_bytes"):  # Of cgroup versions 2 and 1.
        (tmp_path / name).write_text(f"{800 * MEGABYTE}\n")
    in_container = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    in_container += ['mount --bind "$0" /sys/fs/cgroup && exec "$@"', tmp_path]
    if subprocess.run([*in_container, "true"], capture_output=True).returncode != 0:
        pytest.skip("needs a mount namespace")
    usage = subprocess.check_output([*in_container, executable(), "serve", "--help"], text=True)
    for flag in ("--max-pending-bytes", "--grpc-max-input-size"):
        assert re.search(rf"{flag}[^[]*\[(\d+)\]", usage)[1] == str(100 * MEGABYTE)


def unfinished_grpc_call(server, size):
    """A connection that has sent all of a message but its end, unless the server stopped it."""
    data, headers, reset, settings, go_away, window_update = 0, 1, 3, 4, 7, 8

    def send(kind, payload=b"", flags=0, stream=1):
        connection.sendall(
            len(payload).to_bytes(3, "big") + struct.pack(">BBI", kind, flags, stream) + payload
        )

    def take_frame():
        head = connection.recv(9, socket.MSG_WAITALL)
        if len(head) < 9 or head[3] in (headers, reset, go_away):
            raise ConnectionError
        length, (kind, flags, stream) = (
            int.from_bytes(head[:3], "big"),
            struct.unpack(">BBI", head[3:]),
        )
        payload = connection.recv(length, socket.MSG_WAITALL) if length else b""
        if kind == window_update:
            windows[stream] += int.from_bytes(payload, "big")
        elif kind == settings and not flags:
            send(settings, flags=1, stream=0)
            windows[1] += dict(struct.iter_unpack(">HI", payload)).get(4, 65535) - 65535

    host, port = server.grpc.split(":")
    connection, windows = socket.create_connection((host, int(port))), [65535, 65535]
    fields = {":method": "POST", ":scheme": "http", ":authority": host, "te": "trailers"}
    fields = {
        ":path": "/inference.GRPCInferenceService/ModelInfer",
        **fields,
        "content-type": "application/grpc",
    }
    message = memoryview(struct.pack(">BI", 0, size) + bytes(size - 1))
    with contextlib.suppress(ConnectionError):
        connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        send(settings, stream=0)
        send(
            headers,
            "".join(f"\0{len(k):c}{k}{len(v):c}{v}" for k, v in fields.items()).encode(),
            flags=4,
        )
        while message:
            while min(windows) <= 0:
                take_frame()
            count = min(*windows, len(message), 16384)
            send(data, bytes(message[:count]))
            message, windows = message[count:], [window - count for window in windows]
    return connection


def test_arriving_grpc_messages_count_in_the_budget(counter):
    limits = f"--max-pending-bytes={32 * MEGABYTE}", f"--grpc-max-input-size={32 * MEGABYTE}"
    server, large = counter(*limits), {"x": steps(1, MEGABYTE)}

    def is_refused():
        error = server.start_call("other", {"x": rows(1, MEGABYTE)}, "http").exception(60)
        return "--max-pending-bytes" in error.message()

    with endless_run(server), contextlib.ExitStack() as flood:
        accepted = [server.start_call("m", large) for _ in range(3)]
        server.wait_for_queue("m", 3)
        before = server.resident_bytes()
        flood.enter_context(unfinished_grpc_call(server, 24 * MEGABYTE))
        wait_until(is_refused)
        for _ in range(40):
            flood.enter_context(unfinished_grpc_call(server, 24 * MEGABYTE))
        assert server.resident_bytes() - before < 400 * MEGABYTE
        assert server.client().run("other", {"x": rows()})["y"].tolist() == [[2, 4]]
    for call in accepted:
        assert (call.result(60)["y"] == -1).all()
    wait_until(lambda: not is_refused())
