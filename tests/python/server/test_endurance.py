import contextlib
import itertools
import json
import os
import random
import re
import signal
import socket
import struct
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

from server_process import FREE_PORTS, executable, wait_until
from serving import (
    ACCUMULATE,
    COUNTER,
    Repository,
    Server,
    Stream,
    accumulator,
    http_request,
    pipeline,
    rows,
    scale,
    text,
)
from tiny_models import assert_same

BATCHING = "max_batch_size: 16 dynamic_batching { max_queue_delay_microseconds: 500 }"
WIDTH = 256
LARGEST = 1 << 21  # Bytes in a request.
PROBE = """
import select, sys, time, tritonclient.grpc, tritonclient.http
modules = tritonclient.http, tritonclient.grpc
clients = [module.InferenceServerClient(address) for module, address in zip(modules, sys.argv[1:])]
times = []
while len(times) < 2 or not select.select([sys.stdin], [], [], 0.02)[0]:
    start = time.monotonic()
    assert clients[len(times) % 2].is_server_live()
    times.append(time.monotonic() - start)
print([len(times), max(times)])
"""


class Soak:
    """Clients that check every answer, while models change, die or never end, and other clients
    drop out or flood the server."""

    def __init__(self, server, repository):
        self.server, self.repository, self.over = server, repository, threading.Event()
        self.lost, self.kills, self.slowest_probe, self.timed_out = [], 0, 0.0, set()

    def turns(self):
        return itertools.takewhile(lambda _: not self.over.is_set(), itertools.count())

    def ask(self, number):
        client = self.server.client(("http", "grpc")[number % 2])
        model, factor = (("steady", 2), ("reloaded", 3), ("both", 6), ("cached", 5))[
            number // 2 % 4
        ]
        for turn in self.turns():
            x = rows(1 + turn % 3, WIDTH, first=1000 * number + turn % 50)
            assert_same(client.run(model, {"x": x})["y"], factor * x)
        return turn

    def keep_sums(self, number):
        client = self.server.client()
        for turn in self.turns():
            for step in range(1, 5):
                flags = {
                    "sequence_id": number,
                    "sequence_start": step == 1,
                    "sequence_end": step == 4,
                }
                y = client.run("sum", {"x": np.float32([[number + turn]])}, **flags)["y"]
                assert y == step * (number + turn)
        return turn

    def change_models(self, number):
        client = self.server.client(("http", "grpc")[number % 2])
        for turn in self.turns():
            name, model = (("reloaded", scale(3, WIDTH)), ("sum", ACCUMULATE))[turn % 2]
            self.repository.write(f"{name}/1/model.onnx", model, draft=f".{number}")
            for reloaded in (name, "both"):
                client.load_model(reloaded)
            client.load_model(
                f"guest{number}", config="{}", files={"file:1/model.onnx": scale(turn)}
            )
            assert client.run(f"guest{number}", {"x": rows()})["y"][0, 0] == turn
            client.unload_model(f"guest{number}")
            self.server.scrape()
            time.sleep(0.02)
        return turn

    def drop_out(self, number):
        chance, client, x = random.Random(number), self.server.client(), rows(2, WIDTH)
        request = http_request("both", x)
        for turn in self.turns():
            with self.server.connect() as connection:
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                connection.sendall(request[: chance.randrange(2 * len(request))])
            call = client.async_infer("both", client.inputs({"x": x}), lambda result, error: None)
            client.start_stream(lambda result, error: None)
            for _ in range(turn % 4):
                client.async_stream_infer("reloaded", client.inputs({"x": x}))
            time.sleep(chance.random() / 200)
            call.cancel()
            client.stop_stream(cancel_requests=True)
        return turn

    def ask_python(self, number):
        """Only a request that was running in a process as it was killed may fail."""
        client = self.server.client(("http", "grpc")[number % 2])
        for turn in self.turns():
            x = rows(1 + turn % 3, first=number + turn % 50)
            try:
                assert_same(client.run("fan_out", {"x": x})["y"], 2 * x)
                assert client.evaluate(f"{turn}") == turn
            except InferenceServerException as error:
                assert "killed by SIGKILL" in error.message()
                self.lost.append(turn)
        return turn

    def stream(self, number):
        for turn in self.turns():  # noqa: B007
            with Stream(self.server) as stream:
                stream.send("count", {"x": np.float32([[10, 0]])})
                assert stream.until_final() == [[[10 + step, step]] for step in range(10)]
                stream.send("count", {"x": np.float32([[1e6, 0.001]])})
                assert stream.next().as_numpy("y")[0, 0] == 1e6
            time.sleep(0.02)
        return turn

    def kill_python(self, number):
        client = self.server.client()
        for turn in self.turns():  # noqa: B007
            with contextlib.suppress(InferenceServerException, ProcessLookupError):
                os.kill(client.evaluate("os.getpid()"), signal.SIGKILL)
                self.kills += 1
            self.over.wait(0.5)
        return turn

    def run_for_ever(self, number):
        client = self.server.client()
        endless = [
            ("counter", {"x": np.float32([[2.0**60]])}),
            ("hanging", {"code": text("time.sleep(600)")}),
        ]
        model, inputs = endless[number % 2]
        for turn in self.turns():  # noqa: B007
            # The counter's answers to the floods are large, so it may be refused for theirs.
            ends = "DEADLINE_EXCEEDED" + "|answers that clients" * (model == "counter")
            with pytest.raises(InferenceServerException, match=ends) as end:
                client.run(model, inputs, client_timeout=0.1)
            if "DEADLINE_EXCEEDED" in str(end.value):
                self.timed_out.add(model)
                self.over.wait(0.3)
        return turn

    def flood(self, number):
        """With requests that fill the budget, and with some that are over the limit."""
        client = self.server.client(("http", "grpc")[number % 2])
        for turn in self.turns():
            x = np.ones((1, LARGEST // (8 if turn % 4 else 2)), np.float32)
            try:
                assert (client.run("counter", {"x": x})["y"] == -1).all()
                assert x.nbytes < LARGEST
            except InferenceServerException as error:
                assert re.search(
                    "max-pending-bytes|max-input-size|larger than max", error.message()
                )
            self.over.wait(0.02)
        return turn

    def probe(self, number):
        """From another process, since here a call may wait seconds for the interpreter's lock."""
        command = [sys.executable, "-c", PROBE, self.server.http, self.server.grpc]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as prober:
            self.over.wait()
            turns, self.slowest_probe = json.loads(prober.communicate()[0])
        return turns


def least_resident_bytes(server, seconds):
    """The floods in flight add up to 20 MiB to any one reading."""
    end, least = time.monotonic() + seconds, server.resident_bytes()
    while time.monotonic() < end:
        time.sleep(0.02)
        least = min(least, server.resident_bytes())
    return least


@pytest.mark.parametrize("seconds", [4, pytest.param(60, marks=pytest.mark.full)])
def test_64_clients_while_models_change_and_clients_drop_out(serve, repository, seconds, on_gpu):
    repository.add("steady", scale(2, WIDTH), BATCHING).add("reloaded", scale(3, WIDTH), BATCHING)
    repository.add("both", config=pipeline("steady", "reloaded", width=WIDTH))
    repository.add("cached", scale(5, WIDTH), "response_cache { enable: true }")
    repository.add("sum", ACCUMULATE, accumulator())
    flags = ["--model-control-mode=explicit", "--load-model=*", "--cache-config=local,size=500000"]
    for name in ("evaluate", "fan_out", "double", "count"):
        repository.add_python(name)
    repository.add_python(
        "hanging",
        *(
            (repository.path / "evaluate" / name).read_text()
            for name in ("1/model.py", "config.pbtxt")
        ),
    )
    repository.add("counter", COUNTER, "max_batch_size: 1 instance_group { kind: KIND_CPU }")
    flags += [f"--{protocol}-max-input-size={LARGEST}" for protocol in ("http", "grpc")]
    flags += [f"--max-pending-bytes={LARGEST}", "--backend-config=python,cancel-timeout-seconds=1"]
    server = serve(repository, *flags, gpu=on_gpu)
    soak = Soak(server, repository)
    roles = 56 * [soak.ask] + 8 * [soak.keep_sums] + 2 * [soak.change_models] + 2 * [soak.drop_out]
    roles += 4 * [soak.ask_python] + 2 * [soak.run_for_ever] + 4 * [soak.flood]
    roles += [soak.stream, soak.kill_python, soak.probe]
    with ThreadPoolExecutor(len(roles)) as pool:
        tasks = [pool.submit(role, number) for number, role in enumerate(roles)]
        try:
            floors = [least_resident_bytes(server, seconds / 4) for _ in range(4)]
            settled, growth = floors[1], floors[3] - floors[1]
        finally:
            soak.over.set()
        turns = [1 + task.result() for task in tasks]
    print(f"turns: {sum(turns[:64])} asking, {turns[64:66]} changing, {turns[66:]} others")
    print(
        f"kills: {soak.kills}, failing {len(soak.lost)}; slowest probe: {soak.slowest_probe:.2f} s"
    )
    assert len(soak.lost) <= soak.kills > 0
    assert soak.slowest_probe < 5
    assert soak.timed_out == {"counter", "hanging"}
    print(f"memory: {settled / 2**20:.1f} MiB, then {growth / 2**20:+.1f}")
    # The short run has not settled, and a sanitizer's own memory rises and falls by tens of MiB.
    if seconds > 30:
        assert growth < (80 if "HEADRACE_COMMAND" in os.environ else 4) << 20


def start_and_check(repository, samples, starts, on_gpu, tolerance):
    """`samples` has each model's inputs and its one output."""
    for _ in range(starts):
        with Server(repository, gpu=on_gpu) as server:
            calls = {name: server.start_call(name, inputs) for name, (inputs, _) in samples.items()}
            for name, (_, want) in samples.items():
                (got,) = calls[name].result(60).values()
                np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * np.abs(want).max())
            assert server.log().count("cuda:0  " if on_gpu else "cpu  ") == len(samples)


def test_a_slow_load_does_not_hold_up_the_others(repository, tmp_path):
    endless = """instance_group { kind: KIND_CPU } model_warmup { count: 4000000000
        inputs { key: "x" value { data_type: TYPE_FP32 dims: 2 zero_data: true } } }"""
    repository.add("a", scale(2), endless).add("m", scale(2)).add("z", scale(2), endless)
    log = tmp_path / "log"
    command = [executable(), "serve", *FREE_PORTS, str(repository)]
    with log.open("w") as stream, subprocess.Popen(command, stderr=stream) as process:
        try:
            wait_until(lambda: "loaded model 'm'" in log.read_text())
        finally:
            process.kill()
    assert "loaded model 'a'" not in log.read_text()
    assert "loaded model 'z'" not in log.read_text()


def test_eight_models_serve_at_every_start(repository):
    for factor in range(8):
        repository.add(f"m{factor}", scale(factor))
    samples = {f"m{factor}": ({"x": rows()}, factor * rows()) for factor in range(8)}
    start_and_check(repository, samples, starts=10, on_gpu=False, tolerance=0)


@pytest.fixture(scope="module")
def transformers_repository(tmp_path_factory):
    """Two taggers and a language model, small and seeded, with PyTorch's answers."""
    import torch
    import transformers as tf

    class Logits(torch.nn.Module):
        def __init__(self, model):
            super().__init__()
            self.model = model

        def forward(self, input_ids, attention_mask):
            return self.model(input_ids=input_ids, attention_mask=attention_mask).logits

    torch.manual_seed(0)
    small = {"vocab_size": 500, "hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    tagger = {**small, "intermediate_size": 128, "num_labels": 9}
    models = {
        "bert": tf.BertForTokenClassification(tf.BertConfig(**tagger)),
        "roberta": tf.RobertaForTokenClassification(tf.RobertaConfig(**tagger)),
        "gpt2": tf.GPT2LMHeadModel(tf.GPT2Config(**small, use_cache=False)),
    }

    def tokens(batch, length):
        mask = torch.ones(batch, length, dtype=torch.int64)
        mask[0, -2:] = 0
        return {"input_ids": torch.randint(5, 500, (batch, length)), "attention_mask": mask}

    repository, samples = Repository(tmp_path_factory.mktemp("transformers") / "models"), {}
    for name, model in models.items():
        module, traced, inputs = Logits(model).eval(), tokens(2, 8), tokens(3, 21)
        (folder := repository.path / name / "1").mkdir(parents=True)
        with torch.no_grad():
            torch.onnx.export(
                module,
                tuple(traced.values()),
                folder / "model.onnx",
                input_names=list(traced),
                output_names=["logits"],
                dynamic_axes={key: {0: "batch", 1: "length"} for key in [*traced, "logits"]},
                dynamo=False,
            )
            samples[name] = {k: x.numpy() for k, x in inputs.items()}, module(**inputs).numpy()
    return repository, samples


@pytest.mark.full
def test_transformers_start_again_and_again(on_gpu, transformers_repository):
    starts, tolerance = (10, 5e-3) if on_gpu else (100, 1e-4)  # A GPU multiplies in TF32.
    start_and_check(*transformers_repository, starts, on_gpu, tolerance)
