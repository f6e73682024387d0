"""Times `headrace serve` over HTTP on loopback.

`cpu`: requests a second on one core, for a model that does next to nothing, and the time added to
a single request to it and to a slower one. It needs wrk and two cores.
`gpu`: BERT-base with dynamic batching, against the engine alone at the same batch size.
"""

import argparse
import json
import multiprocessing
import os
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from pathlib import Path

import numpy as np
import onnx.parser

sys.path.append(str(Path(__file__).parents[1] / "models"))

from server_process import ServerProcess, executable

CPU_MODELS = {
    "trivial": "y = Neg(x)",
    # It takes over 100 us, so the server runs it on an instance's thread.
    "slower": """repeats = Constant<value = int64[2] {1, 80000}>()
        axes = Constant<value = int64[1] {1}>()
        wide = Tile(x, repeats)  waves = Tanh(wide)  y = ReduceMax(waves, axes)""",
}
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


def fetch(url: str) -> str:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
        return response.read().decode()


def infer_url(server: ServerProcess, model: str) -> str:
    return f"http://{server.http}/v2/models/{model}/infer"


def added_time(server: ServerProcess, model: str, core: int) -> float:
    """A second's median round trip, less the model's own median at the end of that second."""
    _, round_trip = wrk(infer_url(server, model), core, 1, 1, json.dumps(TRIVIAL_REQUEST))
    sample = rf'compute_infer_summary_us{{model="{model}".*quantile="0.5"}} (\S+)'
    return round_trip - float(re.search(sample, fetch(f"http://{server.metrics}/metrics"))[1])


def time_on_cpu(folder: Path, seconds: int) -> None:
    for name, nodes in CPU_MODELS.items():
        model = folder / name / "1/model.onnx"
        model.parent.mkdir(parents=True)
        header = '<ir_version: 9, opset_import: ["": 18]> m (float[n, 4] x) => (float[n, ?] y)'
        onnx.save(onnx.parser.parse_model(f"{header} {{ {nodes} }}"), model)
        alone = engine_alone(model, "--device=cpu", "--threads=1", "--shape=x=1x4", "--runs=500")
        print(f"the {name} model alone: {1000 * alone['p50_ms']:.1f} us")

    first, second, *_ = sorted(os.sched_getaffinity(0))

    def serve(cores: str, *flags: str) -> ServerProcess:
        return ServerProcess(folder, "--threads=1", *flags, launcher=["taskset", "-c", cores])

    with serve(f"{first}") as server:
        rate, _ = wrk(
            infer_url(server, "trivial"), second, 64, seconds, json.dumps(TRIVIAL_REQUEST)
        )
        share = server.cpu_seconds() / seconds
        print(f"64 connections: {rate:,.0f} requests/s, on {share:.0%} of one core")

    # Waking an idle core can cost more than all the rest, above all in a virtual machine.
    print("one request at a time; the round trip less the model's own time:")
    for place, server_cores, client_core in (
        ("on one core", f"{first}", first),
        ("on a core each", f"{first}", second),
        ("with the server on both", f"{first},{second}", second),
    ):
        with serve(server_cores, "--metrics-config=summary_latencies=true") as server:
            added = {
                name: statistics.median(
                    added_time(server, name, client_core) for _ in range(seconds)
                )
                for name in CPU_MODELS
            }
            added["health check"] = wrk(
                f"http://{server.http}/v2/health/live", client_core, 1, seconds
            )[1]
        print(f"  {place}:", ", ".join(f"{name} {time:.0f} us" for name, time in added.items()))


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
        (found,) = json.loads(fetch(f"http://{server.http}/v2/models/bert/stats"))["model_stats"]
        return np.array([found["inference_count"], found["execution_count"], time.monotonic()])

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
