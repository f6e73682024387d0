"""The files of examples/deploy."""

import contextlib
import csv
import itertools
import json
import os
import re
import shutil
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPException
from pathlib import Path

import pytest
from tritonclient.utils import InferenceServerException

from server_process import wait_until
from serving import Client, Server, rows, scale
from tiny_models import assert_same

DEPLOY = Path(__file__).parents[3] / "examples/deploy"
HOSTS = {"a": "127.0.7.1", "b": "127.0.7.2"}  # No other test's socket takes a port there.


def port_of(address):
    return address.split(":")[1]


class Proxy:
    """HAProxy with the example's configuration, and a socket for its statistics."""

    def __init__(self, stack, folder, server):
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3)]
        http, grpc, statistics = descriptors = [listener.fileno() for listener in listeners]
        self.http, self.grpc = (f"127.0.0.1:{s.getsockname()[1]}" for s in listeners[:2])
        self._statistics = listeners[2].getsockname()
        (folder / "more.cfg").write_text(f"global\n  stats socket fd@{statistics}\n")
        settings = {
            "HTTP_BIND": f"fd@{http}",
            "GRPC_BIND": f"fd@{grpc}",
            "HTTP_PORT": port_of(server.http),
            "GRPC_PORT": port_of(server.grpc),
            "SERVER_A": HOSTS["a"],
            "SERVER_B": HOSTS["b"],
        }
        command = [haproxy(), "-f", folder / "more.cfg", "-f", DEPLOY / "haproxy.cfg"]
        process = subprocess.Popen(command, env=settings, pass_fds=descriptors)
        stack.enter_context(process)
        stack.callback(process.kill)

    def rows(self):
        with socket.create_connection(self._statistics, timeout=60) as connection:
            connection.sendall(b"show stat\n")
            return list(csv.DictReader(connection.makefile()))


def haproxy():
    return shutil.which("haproxy", path=os.environ["PATH"] + ":/usr/sbin")


def keep_asking(proxy, number, over):
    """Returns the numbers of answers and of failures."""
    client, failures = Client(proxy, ("http", "grpc")[number % 2]), 0
    for turn in itertools.count():
        if over.is_set():
            return turn - failures, failures
        x = rows(1, 5000, first=1000 * number + turn % 1000)
        try:
            assert_same(client.run("m", {"x": x})["y"], 2 * x)
        except (InferenceServerException, HTTPException, OSError):
            failures += 1


@pytest.mark.full
@pytest.mark.skipif(not haproxy(), reason="runs in make test-scale")
@pytest.mark.parametrize("delay", [2, 0])
def test_a_rolling_restart_loses_no_request_given_the_exit_delay(repository, tmp_path, delay):
    repository.add("m", scale(2, 5000), "max_batch_size: 8 dynamic_batching {}")
    servers, ports, over = {}, [], threading.Event()

    def start(name):
        flags = [f"--address={HOSTS[name]}", f"--exit-delay-secs={delay}", *ports]
        servers[name] = Server(repository, *flags)
        stack.callback(servers[name].process.kill)
        return servers[name]

    def wait_for_traffic():
        for server in servers.values():
            wait_until(lambda s=server: s.statistics("m")["inference_count"] > 200)

    with contextlib.ExitStack() as stack:
        first = start("a")
        ports += [f"--http-port={port_of(first.http)}", f"--grpc-port={port_of(first.grpc)}"]
        start("b")
        proxy, pool = Proxy(stack, tmp_path, first), stack.enter_context(ThreadPoolExecutor(8))
        stack.callback(over.set)
        clients = [pool.submit(keep_asking, proxy, number, over) for number in range(8)]
        for name in HOSTS:
            wait_for_traffic()
            servers[name].stop()
            start(name)
        wait_for_traffic()
        over.set()
        answers, failures = map(sum, zip(*(client.result() for client in clients)))
        retries = sum(int(row["wretr"] or 0) for row in proxy.rows())
    print(f"{answers} answers, {failures} failures, {retries} retries by the proxy")
    assert (failures + retries == 0) == (delay > 0)


def test_the_server_takes_the_images_and_the_manifests_arguments(serve, repository):
    entry = json.loads(re.search("ENTRYPOINT (.*)", (DEPLOY / "Dockerfile").read_text())[1])
    manifest = (DEPLOY / "kserve.yaml").read_text().replace("/mnt/models", str(repository.path))
    repository.add("m", scale(2))
    here = ["--address=127.0.0.1", "--http-port=0", "--grpc-port=0", "--exit-delay-secs=0"]
    server = serve(*entry[2:], *re.findall(r"- (--\S+)", manifest), *here)
    probes = re.findall(r"httpGet: { path: (\S+),", manifest)
    assert [server.request("GET", path)[0] for path in probes] == [200, 200, 200]
    assert_same(server.client().run("m", {"x": rows()})["y"], 2 * rows())
