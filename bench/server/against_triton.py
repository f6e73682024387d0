"""Times one Python model on headrace and on a real Triton, in turns, over HTTP on loopback.

Both run it in the same Python. The servers and wrk share the machine's cores.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from server_process import ServerProcess
from triton_process import PYTHON, TritonProcess

MODEL = """
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def execute(self, requests):
        responses = []
        for request in requests:
            x = pb_utils.get_input_tensor_by_name(request, "x").as_numpy()
            responses.append(pb_utils.InferenceResponse([pb_utils.Tensor("y", -x)]))
        return responses
"""
TENSORS = """backend: "python" max_batch_size: 64
    input { name: "x" data_type: TYPE_FP32 dims: -1 }
    output { name: "y" data_type: TYPE_FP32 dims: -1 }"""
CONFIGS = {
    "plain": "",
    "two_instances": "instance_group { kind: KIND_CPU count: 2 }",
    "batched": "dynamic_batching {}",
}


class Case(NamedTuple):
    model: str
    connections: int
    floats: int = 4


CASES = [
    Case("plain", 1),
    Case("plain", 16),
    Case("two_instances", 16),
    Case("batched", 64),
    Case("plain", 16, floats=3 * 224 * 224),
]


class Result(NamedTuple):
    rate: float
    p99_ms: float


def request_in_lua(floats: int) -> str:
    """JSON for a few floats, and binary data for many."""
    tensor = {"name": "x", "datatype": "FP32", "shape": [1, floats]}
    if floats < 100:
        return f"wrk.body = '{json.dumps({'inputs': [{**tensor, 'data': [1.5] * floats}]})}'"
    tensor["parameters"] = {"binary_data_size": 4 * floats}
    head = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}})
    return f"""wrk.body = '{head}' .. string.rep('AAAA', {floats})
        wrk.headers['Inference-Header-Content-Length'] = '{len(head)}'"""


def load(server: ServerProcess, case: Case, seconds: int) -> Result:
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as script:
        script.write(f"""wrk.method = 'POST' {request_in_lua(case.floats)}
            done = function(all, latency)
              local failed = all.errors.status + all.errors.read + all.errors.timeout
              print("result", 1e6 * all.requests / all.duration, latency:percentile(99), failed)
            end""")
        script.flush()
        url = f"http://{server.http}/v2/models/{case.model}/infer"
        command = ["wrk", "-t1", f"-c{case.connections}", f"-d{seconds}s", "-s", script.name, url]
        output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    rate, p99, failed = map(float, output.split("result")[1].split())
    if failed:
        raise RuntimeError(f"{failed:.0f} requests failed:\n{output}")
    return Result(rate, p99 / 1000)


def busy_share() -> float:
    """Of all the cores, over a quarter of a second in which the servers are idle."""

    def ticks() -> tuple[int, int]:
        counts = [int(count) for count in Path("/proc/stat").read_text().split()[1:9]]
        return sum(counts), counts[3] + counts[4]

    all_before, idle_before = ticks()
    time.sleep(0.25)
    all_after, idle_after = ticks()
    return 1 - (idle_after - idle_before) / (all_after - all_before)


def compare(folder: Path, seconds: int, rounds: int) -> None:
    for name, config in CONFIGS.items():
        (folder / name / "1").mkdir(parents=True)
        (folder / name / "1/model.py").write_text(MODEL)
        (folder / name / "config.pbtxt").write_text(f"{TENSORS} {config}")
    repository, busy = f"--model-repository={folder}", []
    with (
        ServerProcess(repository, f"--python={PYTHON}") as ours,
        TritonProcess(repository) as theirs,
    ):
        print("| Model | Floats | Connections | headrace | Triton | Ratio | p99, ms | Triton's |")
        for case in CASES:
            results: list[list[Result]] = [[], []]
            for _ in range(rounds):
                for server, measured in zip((ours, theirs), results):
                    busy.append(busy_share())
                    measured.append(load(server, case, seconds))
            a, b = (Result(*map(statistics.median, zip(*measured))) for measured in results)
            print(
                f"| {case.model} | {case.floats:,} | {case.connections} | {a.rate:,.0f} "
                f"| {b.rate:,.0f} | {a.rate / b.rate:.1f} | {a.p99_ms:.2f} | {b.p99_ms:.2f} |"
            )
    print(f"Other work kept the cores {statistics.mean(busy):.0%} busy between the measurements.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=2, help="of each measurement")
    parser.add_argument("--rounds", type=int, default=5, help="the median is shown")
    args = parser.parse_args()
    if not PYTHON.exists():
        sys.exit("Triton is not installed; `make bench-triton` installs it.")
    with tempfile.TemporaryDirectory() as scratch:
        compare(Path(scratch), args.seconds, args.rounds)
