"""Times `headrace serve` over HTTP on loopback.

`cpu`: requests a second on one core, and the time added to a single request, for a model that
does next to nothing. It needs wrk and two cores.
`gpu`: BERT-base with dynamic batching, against the engine alone at the same batch size.
"""

import argparse
import json
import multiprocessing
import os
import re
import socket
import subprocess
import tempfile
import threading
import time
import urllib.request
from pathlib import Path

import numpy as np
import onnx.parser

from server_process import ServerProcess, executable

TRIVIAL = """<ir_version: 9, opset_import: ["": 18]>
    model (float[n, 4] x) => (float[n, 4] y) { y = Neg(x) }"""
TRIVIAL_REQUEST = {
    "inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 4], "data": [1, 2, 3, 4]}]
}
LENGTH = 128


def engine_alone(model: Path, *flags: str) -> dict[str, float]:
    command = [executable(), "bench", model, "--json", *flags]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


def wrk(url: str, core: int, connections: int, seconds: int, body: str = "") -> tuple[float, float]:
    """Requests a second, and their median time in microseconds. With a body they are POSTs."""
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as script:
        script.write(f"wrk.method, wrk.body = 'POST', '{body}'\n" if body else "")
        script.write("""done = function(all, latency)
            local failed = all.errors.status + all.errors.read + all.errors.timeout
            print("result", 1e6 * all.requests / all.duration, latency:percentile(50), failed)
            end""")
        script.flush()
        command = f"taskset -c {core} wrk -t1 -c{connections} -d{seconds}s -s {script.name} {url}"
        output = subprocess.run(command.split(), check=True, capture_output=True, text=True).stdout
    rate, median, failed = map(float, output.split("result")[1].split())
    if failed:
        raise RuntimeError(f"{failed:.0f} requests failed:\n{output}")
    return rate, median


def time_on_cpu(folder: Path, seconds: int) -> None:
    model = folder / "trivial/1/model.onnx"
    model.parent.mkdir(parents=True)
    onnx.save(onnx.parser.parse_model(TRIVIAL), model)
    own = 1000 * engine_alone(model, "--device=cpu", "--shape=x=1x4", "--seconds=0.2")["p50_ms"]
    print(f"the model alone: {own:.1f} us")

    same_core, other_core, *_ = sorted(os.sched_getaffinity(0))
    with ServerProcess(folder, launcher=["taskset", "-c", str(same_core)]) as server:
        infer, body = f"http://{server.http}/v2/models/trivial/infer", json.dumps(TRIVIAL_REQUEST)
        rate, _ = wrk(infer, other_core, 64, seconds, body)
        share = server.cpu_seconds() / seconds
        print(f"64 connections: {rate:,.0f} requests/s, on {share:.0%} of one core")
        # Waking an idle core can cost more than all the rest, above all in a virtual machine.
        for place, core in (("the server's", same_core), ("another", other_core)):
            _, inference = wrk(infer, core, 1, seconds, body)
            _, empty = wrk(f"http://{server.http}/v2/health/live", core, 1, seconds)
            print(f"singly from {place} core: {inference:.0f} us; a health check, {empty:.0f} us")


def bert_request() -> bytes:
    tensors = {
        "input_ids": np.random.default_rng(0).integers(1000, 30000, (1, LENGTH)),
        "attention_mask": np.ones((1, LENGTH), np.int64),
    }
    inputs = [
        {
            "name": name,
            "datatype": "INT64",
            "shape": x.shape,
            "parameters": {"binary_data_size": x.nbytes},
        }
        for name, x in tensors.items()
    ]
    header = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()
    body = header + b"".join(x.tobytes() for x in tensors.values())
    lengths = f"Inference-Header-Content-Length: {len(header)}\r\nContent-Length: {len(body)}"
    return f"POST /v2/models/bert/infer HTTP/1.1\r\n{lengths}\r\n\r\n".encode() + body


def keep_asking(address: str, connections: int, stop) -> None:
    """Each connection sends its next request once it has read the whole of the last answer."""
    host, port = address.split(":")
    request = bert_request()

    def ask() -> None:
        with socket.create_connection((host, int(port))) as connection:
            connection.sendall(request)
            start = connection.recv(4096)
            size = (
                start.index(b"\r\n\r\n") + 4 + int(re.search(rb"\nContent-Length: (\d+)", start)[1])
            )
            connection.recv(size - len(start), socket.MSG_WAITALL)
            answer = bytearray(size)
            while not stop.value:
                connection.sendall(request)
                connection.recv_into(answer, size, socket.MSG_WAITALL)
                if not answer.startswith(b"HTTP/1.1 200"):
                    os._exit(1)

    threads = [threading.Thread(target=ask) for _ in range(connections)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def served_rate(server: ServerProcess, connections: int, seconds: int) -> tuple[float, float]:
    """Requests a second, and the mean size of their batches."""

    def counts() -> np.ndarray:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"http://{server.http}/v2/models/bert/stats"
        ) as response:
            (statistics,) = json.load(response)["model_stats"]
        return np.array(
            [statistics["inference_count"], statistics["execution_count"], time.monotonic()]
        )

    processes, context = 8, multiprocessing.get_context("fork")
    stop = context.RawValue("b", 0)
    clients = [
        context.Process(target=keep_asking, args=(server.http, connections // processes, stop))
        for _ in range(processes)
    ]
    for client in clients:
        client.start()
    try:
        time.sleep(2)
        before = counts()
        time.sleep(seconds)
        requests, batches, elapsed = counts() - before
    finally:
        stop.value = 1
        for client in clients:
            client.join()
    if any(client.exitcode for client in clients):
        raise RuntimeError("a request failed")
    return requests / elapsed, requests / batches


def time_on_gpu(folder: Path, seconds: int, batch: int, model: Path | None) -> None:
    if model is None:
        import exports  # It needs PyTorch.

        model = exports.exported("bert", "trace")
    shapes = [f"--shape={name}={batch}x{LENGTH}" for name in ("input_ids", "attention_mask")]
    engine = (
        batch * engine_alone(model, "--device=cuda", "--on-device", *shapes)["calls_per_second"]
    )
    print(f"the engine at batch {batch}, with tensors on the GPU: {engine:,.0f} sequences/s")

    (folder / "bert/1").mkdir(parents=True)
    (folder / "bert/1/model.onnx").symlink_to(model.resolve())
    (folder / "bert/config.pbtxt").write_text(f"""max_batch_size: {batch}
        instance_group {{ kind: KIND_GPU gpus: 0 }}
        dynamic_batching {{ max_queue_delay_microseconds: 5000 }}""")
    with ServerProcess(folder, gpu=True) as server:
        rate, mean_batch = served_rate(server, 4 * batch, seconds)
    print(
        f"served to {4 * batch} connections: {rate:,.0f} requests/s in batches of {mean_batch:.1f},"
        f" {rate / engine:.0%} of the engine's"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["cpu", "gpu"])
    parser.add_argument("--seconds", type=int, default=5, help="of each measurement")
    parser.add_argument("--batch", type=int, default=32, help="BERT's max_batch_size")
    parser.add_argument("--model", type=Path, help="an export of BERT; default: the workload's")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if args.part == "cpu":
            time_on_cpu(Path(scratch), args.seconds)
        else:
            time_on_gpu(Path(scratch), args.seconds, args.batch, args.model)
