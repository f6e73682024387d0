"""Repositories, servers and clients for the server's tests."""

import http.client
import json
import os
import queue
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from server_process import FREE_PORTS, ServerProcess, executable, wait_until
from tiny_models import parse

FOREVER = 600_000_000  # Microseconds.
PYTHON_MODELS = Path(__file__).with_name("python_models")


def scale(factor, width=2):
    return parse(f"""(float[n, {width}] x) => (float[n, {width}] y) {{
        factor = Constant<value = float {{{factor}}}>()
        y = Mul(x, factor)
    }}""")


# Tells each request how many rows its batch had.
WITNESS = parse("""(float[n, m] x) => (float[n, m] y, int64[n, 1] rows) {
    y = Identity(x)
    n = Shape<end = 1>(x)
    one = Constant<value = int64[1] {1}>()
    shape = Concat<axis = 0>(n, one)
    rows = Expand(n, shape)
}""")

LOOKUP = parse("""(int64[n, 1] index) => (float[n, 1] y) {
    table = Constant<value = float[3] {10, 11, 12}>()
    y = Gather(table, index)
}""")

ACCUMULATE = parse("""(float[n, 1] x, float[n, 1] before) => (float[n, 1] y, float[n, 1] after) {
    after = Add(x, before)
    y = Identity(after)
}""")

# It loops as often as its largest element says, as a decoder does for the length asked of it.
COUNTER = parse("""(float[n, m] x) => (float[n, m] y) {
    largest = ReduceMax<keepdims = 0>(x)
    count = Cast<to = 7>(largest)
    yes = Constant<value = bool {1}>()
    y = Loop(count, yes, x) <body = step (int64 i, bool go, float[n, m] before)
                                      => (bool again, float[n, m] after) {
        again = Identity(go)
        after = Neg(before)
    }>
}""")


def accumulator(settings="", state="", batch=4):
    """A configuration for ACCUMULATE."""
    if "idle" not in settings:
        settings += " max_sequence_idle_microseconds: 20000000"
    return f"""max_batch_size: {batch} instance_group {{ count: 1 }}
        sequence_batching {{ {settings}
          state {{ input_name: "before" output_name: "after" data_type: TYPE_FP32 dims: 1 {state} }}
        }}"""


def pipeline(*members, width=2, batch=4):
    """An ensemble that passes x through models from x to y, one after another."""
    names = ["x", *(f"between_{i}" for i in range(len(members) - 1)), "y"]
    steps = [
        f"""step {{ model_name: "{member}" model_version: -1
            input_map {{ key: "x" value: "{source}" }}
            output_map {{ key: "y" value: "{made}" }} }}"""
        for member, source, made in zip(members, names, names[1:])
    ]
    return f"""platform: "ensemble" max_batch_size: {batch}
        input {{ name: "x" data_type: TYPE_FP32 dims: {width} }}
        output {{ name: "y" data_type: TYPE_FP32 dims: {width} }}
        ensemble_scheduling {{ {" ".join(steps)} }}"""


def text(*strings):
    return np.array([string.encode() for string in strings], np.object_)


def rows(count=1, width=2, first=1):
    return np.arange(first, first + count * width, dtype=np.float32).reshape(count, width)


def http_request(model, x):
    """The bytes of an inference request for one float32 input."""
    tensor = {"name": "x", "datatype": "FP32", "shape": x.shape, "data": x.tolist()}
    body = json.dumps({"inputs": [tensor]})
    head = f"POST /v2/models/{model}/infer HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n"
    return (head + body).encode()


class Repository:
    def __init__(self, path):
        self.path = path
        path.mkdir()

    def __str__(self):
        return f"--model-repository={self.path}"

    def write(self, name, content, draft=".draft"):
        """Atomically, since a server may be polling."""
        draft, path = self.path / draft, self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(content.encode() if isinstance(content, str) else content)
        draft.replace(path)

    def add(self, name, model=None, config=None, version=1):
        if config is not None:
            self.write(f"{name}/config.pbtxt", config)
        if model is not None:
            self.write(f"{name}/{version}/model.onnx", model)
        return self

    def add_python(self, name, source=None, config=None, version=1):
        """With no source, it is the one in python_models, and `config` adds to its CONFIG."""
        if source is None:
            source = (PYTHON_MODELS / f"{name}.py").read_text()
            found = re.search(r'^CONFIG = """(.*?)"""', source, re.DOTALL | re.MULTILINE)
            config = found and f'backend: "python" {found[1]} {config or ""}'
        self.write(f"{name}/{version}/model.py", source)
        return self.add(name, config=config)


class Calls:
    """For a server with the addresses `http`, `grpc` and `metrics`."""

    def request(self, method, path, body=None, headers=None, address=None):
        """The status, the headers and the body."""
        connection = http.client.HTTPConnection(address or self.http, timeout=60)
        try:
            body = json.dumps(body) if isinstance(body, dict) else body
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            return response.status, response.headers, response.read()
        finally:
            connection.close()

    def json(self, path, body=None, status=200, headers=None):
        got, _, answer = self.request("GET" if body is None else "POST", path, body, headers)
        assert got == status, answer
        return json.loads(answer or "null")

    def error(self, path, body=None, status=400, headers=None):
        return self.json(path, body, status, headers)["error"]

    def connect(self):
        host, port = self.http.split(":")
        return socket.create_connection((host, int(port)), timeout=60)

    def scrape(self):
        """From each sample's name and labels, as written, to its value."""
        text = self.request("GET", "/metrics", address=self.metrics)[2].decode()
        samples = [line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#")]
        return {name: float(value) for name, value in samples}

    def metric(self, name, model, version=1, more=""):
        return self.scrape()[f'{name}{{model="{model}",version="{version}"{more}}}']

    def wait_for_queue(self, model, length):
        wait_until(lambda: self.metric("nv_inference_pending_request_count", model) == length)

    def statistics(self, model):
        return self.json(f"/v2/models/{model}/stats")["model_stats"][-1]

    def states(self):
        return {
            (row["name"], row.get("version")): (row.get("state"), row.get("reason"))
            for row in self.json("/v2/repository/index", {})
        }

    def client(self, protocol="grpc"):
        return Client(self, protocol)

    def events(self, model, body):
        """The status and the events of a call of generate_stream."""
        status, _, answer = self.request("POST", f"/v2/models/{model}/generate_stream", body)
        *events, rest = answer.split(b"\n\n")
        assert not rest
        return status, [json.loads(event.removeprefix(b"data: ")) for event in events]

    def start_call(self, model, inputs, protocol="grpc", **options):
        """A future of the outputs."""
        pool = ThreadPoolExecutor(1)
        future = pool.submit(lambda: self.client(protocol).run(model, inputs, **options))
        pool.shutdown(wait=False)
        return future


class Server(Calls, ServerProcess):
    pass


class Stream:
    """A gRPC stream of the official client."""

    def __init__(self, server):
        self.client, self._answers = Client(server, "grpc"), queue.SimpleQueue()
        self.client.start_stream(lambda result, error: self._answers.put(error or result))

    def send(self, model, arrays, **options):
        inputs = self.client.inputs(arrays)
        self.client.async_stream_infer(model, inputs, enable_empty_final_response=True, **options)

    def next(self):
        """A result, or an error."""
        return self._answers.get(timeout=60)

    def until_final(self, output="y"):
        """That output of each response that has it."""
        values = []
        while True:
            if isinstance(answer := self.next(), Exception):
                raise answer
            if (value := answer.as_numpy(output)) is not None:
                values.append(value.tolist())
            if answer.get_response().parameters["triton_final_response"].bool_param:
                return values

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.client.stop_stream(cancel_requests=True)


class Client:
    """The official client of either protocol, with arrays in and out."""

    def __init__(self, server, protocol, **options):
        self.is_grpc = protocol == "grpc"
        self.module = getattr(tritonclient, protocol)
        self.official = self.module.InferenceServerClient(getattr(server, protocol), **options)

    def __getattr__(self, name):
        return getattr(self.official, name)

    def inputs(self, arrays, **options):
        return [
            self.module.InferInput(
                name, list(array.shape), np_to_triton_dtype(array.dtype)
            ).set_data_from_numpy(array, **options)
            for name, array in arrays.items()
        ]

    def run(self, model, arrays, outputs=None, **options):
        if outputs:
            outputs = [self.output(o) if isinstance(o, str) else o for o in outputs]
        result = self.infer(model, self.inputs(arrays), outputs=outputs, **options)
        return {o["name"]: result.as_numpy(o["name"]) for o in self.response(result)["outputs"]}

    def evaluate(self, code, inputs=None, model="evaluate", **options):
        """The value of an expression in the model of python_models/evaluate.py."""
        outputs = self.run(model, {"code": text(code), **(inputs or {})}, **options)
        return json.loads(outputs["value"][0])

    def output(self, name, **options):
        return self.module.InferRequestedOutput(name, **options)

    def response(self, result):
        return result.get_response(**self._as_json)

    def ask(self, method, *arguments, **options):
        """Calls a method that gives a message, and gives it as JSON."""
        return getattr(self.official, method)(*arguments, **options, **self._as_json)

    @property
    def _as_json(self):
        return {"as_json": True} if self.is_grpc else {}

    def refuses(self, message, status=400):
        """Expects a refusal with this HTTP status, or gRPC's for it."""
        codes = {400: "INVALID_ARGUMENT", 403: "PERMISSION_DENIED", 404: "NOT_FOUND"}
        codes |= {500: "INTERNAL", 501: "UNIMPLEMENTED", 503: "UNAVAILABLE"}
        expected = f"StatusCode.{codes[status]}" if self.is_grpc else str(status)
        return pytest.raises(
            InferenceServerException,
            match=re.escape(message),
            check=lambda error: error.status() == expected,
        )


def failed_start(*arguments, status=1):
    """What a server prints that must not start."""
    command = [executable(), "serve", *FREE_PORTS, *map(str, arguments)]
    environment = {**os.environ, "HEADRACE_PYTHON": sys.executable}
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, env=environment)
    assert done.returncode == status, done.stderr
    return done.stderr


def make_certificate(folder, name):
    certificate, key = folder / f"{name}.crt", folder / f"{name}.key"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
    subject = ["-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(
        [*request.split(), *subject, "-out", certificate, "-keyout", key],
        check=True,
        capture_output=True,
    )
    return str(certificate), str(key)
