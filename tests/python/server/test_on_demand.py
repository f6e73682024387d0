from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

from serving import ACCUMULATE, Stream, accumulator, failed_start, pipeline, rows, scale
from tiny_models import assert_same, parse

ON_DEMAND = "--model-control-mode=on-demand"
MEGABYTE = 1 << 20


def table(value):
    """A model of 4 MB."""
    model = onnx.load_from_string(parse("(int64[n] i) => (float[n] y) { y = Gather(table, i) }"))
    weights = value + np.arange(MEGABYTE, dtype=np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "table"))
    return model.SerializeToString()


def loaded(server):
    return {name for (name, _), (state, _) in server.states().items() if state == "READY"}


def test_a_model_loads_on_its_first_request(serve, repository, protocol):
    repository.add("m", scale(2)).add("both", config=pipeline("m", "double")).add_python("double")
    server = serve(repository.add("bad", b"not a model").add("asked", scale(5)), ON_DEMAND)
    client = server.client(protocol)
    assert loaded(server) == set()
    calls = [server.start_call("both", {"x": rows(first=i)}, protocol) for i in range(8)]
    for i, call in enumerate(calls):
        assert_same(call.result(60)["y"], 4 * rows(first=i))
    assert server.log().count("loaded model") == 3
    assert client.ask("get_model_metadata", "asked")["name"] == "asked"
    with client.refuses("model 'bad' failed to load"):
        client.run("bad", {"x": rows()})
    with client.refuses("the repository has no model 'absent'", 404):
        client.run("absent", {"x": rows()})
    assert client.is_server_ready()


def test_a_python_model_loads_what_it_calls(serve, repository):
    client = serve(repository.add_python("evaluate").add("m", scale(2)), ON_DEMAND).client()
    assert client.evaluate("values(call('m', x=np.float32([[1, 2]])))") == {"y": [[2, 4]]}


def test_a_stream_keeps_its_order_while_its_model_loads(serve, repository):
    with Stream(serve(repository.add("sum", ACCUMULATE, accumulator()), ON_DEMAND)) as stream:
        for step in range(200):
            marks = {"sequence_id": 1, "sequence_start": step == 0, "sequence_end": step == 199}
            stream.send("sum", {"x": np.float32([[1]])}, **marks)
        assert [stream.until_final() for _ in range(200)] == [[[[i + 1]]] for i in range(200)]


@pytest.fixture
def tables(serve, repository):
    for value, name in enumerate("abcd"):
        repository.add(name, table(value))
    return lambda *flags: serve(
        repository, ON_DEMAND, f"--model-memory-budget={14 * MEGABYTE}", *flags
    )


def look_up(client, name):
    assert client.run(name, {"i": np.int64([[7]])})["y"] == 7 + "abcd".index(name)


def test_the_least_recently_used_model_makes_room(tables):
    server = tables()
    for name, expected in zip("abcadb", ["a", "ab", "abc", "abc", "acd", "abd"]):
        look_up(server.client(), name)
        assert loaded(server) == set(expected)


def test_models_that_were_asked_for_and_open_sequences_stay(repository, tables):
    repository.add("sum", ACCUMULATE, accumulator())
    server = tables("--load-model=a")
    client, one = server.client(), {"x": np.float32([[1]])}
    client.run("sum", one, sequence_id=1, sequence_start=True)
    for name in "bcd":
        look_up(client, name)
    assert loaded(server) == {"a", "c", "d", "sum"}
    assert client.run("sum", one, sequence_id=1, sequence_end=True)["y"] == 2


def test_no_request_is_lost_while_models_come_and_go(tables):
    server = tables("--model-memory-budget=1")

    def ask(number):
        client = server.client(("http", "grpc")[number % 2])
        for name in np.random.default_rng(number).choice(list("abcd"), 25):
            look_up(client, str(name))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(ask, range(4)))
    assert server.log().count("unloaded model") > 10


def test_the_budget_needs_the_mode(repository):
    assert "on-demand" in failed_start(repository, "--model-memory-budget=1", status=2)
