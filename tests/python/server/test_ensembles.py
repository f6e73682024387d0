import queue

import numpy as np
import pytest

from serving import (
    ACCUMULATE,
    LOOKUP,
    Repository,
    Server,
    accumulator,
    failed_start,
    pipeline,
    rows,
    scale,
)
from tiny_models import ARITHMETIC, assert_same, parse

EXPLICIT = "--model-control-mode=explicit"

DIAMOND = """platform: "ensemble" max_batch_size: 4
    input { name: "x" data_type: TYPE_FP32 dims: 3 }
    output [{ name: "five" data_type: TYPE_FP32 dims: 3 },
            { name: "two" data_type: TYPE_FP32 dims: 3 }]
    ensemble_scheduling { step [
      { model_name: "arithmetic" model_version: -1
        input_map [{ key: "a" value: "two" }, { key: "b" value: "three" }]
        output_map { key: "sum" value: "five" } },
      { model_name: "scale" model_version: 2
        input_map { key: "x" value: "x" } output_map { key: "y" value: "two" } },
      { model_name: "scale" model_version: 3
        input_map { key: "x" value: "x" } output_map { key: "y" value: "three" } }
    ] }"""


@pytest.fixture(scope="module")
def server(tmp_path_factory, on_gpu):
    repository = Repository(tmp_path_factory.mktemp("ensembles") / "models")
    for factor in (2, 3):
        repository.add("scale", scale(factor, 3), "version_policy { all {} }", version=factor)
    repository.add("arithmetic", ARITHMETIC).add("diamond", config=DIAMOND)
    repository.add("on_cpu", scale(5, 3), "instance_group { kind: KIND_CPU }")
    repository.add("inner", config=pipeline("scale", "on_cpu", width=3))
    repository.add("outer", config=pipeline("inner", "scale", "inner", width=3))
    checked = (
        pipeline("lookup", width=1).replace('key: "x"', 'key: "index"').replace("FP32", "INT64", 1)
    )
    repository.add("lookup", LOOKUP).add("checked", config=checked)
    with Server(repository, gpu=on_gpu) as started:
        yield started


def test_steps_fork_and_join(client):
    x = rows(3, 3)
    outputs = client.run("diamond", {"x": x})
    assert_same(outputs["five"], 5 * x)
    assert_same(outputs["two"], 2 * x)
    assert list(client.run("diamond", {"x": x}, ["two"])) == ["two"]
    assert client.ask("get_model_metadata", "diamond")["platform"] == "ensemble"


def test_nested_ensembles_under_load(server):
    inputs = [rows(1 + i % 3, 3, first=i) for i in range(32)]
    calls = [server.start_call("outer", {"x": x}) for x in inputs]
    for x, call in zip(inputs, calls):
        assert_same(call.result(60)["y"], 15 * 3 * 15 * x)
    assert server.statistics("outer")["inference_count"] == sum(len(x) for x in inputs)


def test_a_failure_names_its_step(client):
    assert client.run("checked", {"x": np.int64([[1]])})["y"] == 11
    with client.refuses("in step 'lookup' of ensemble 'checked'"):
        client.run("checked", {"x": np.int64([[9]])})


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (pipeline("absent"), "its step 'absent' is not ready: the repository has no model"),
        (pipeline("e"), "ensemble 'e' contains itself"),
        (pipeline("double", batch=8), "max_batch_size is 8, but that of step 'double' is only 4"),
        (pipeline("double").replace('value: "x"', 'value: "z"'), "step 'double' reads 'z'"),
        (
            pipeline("double").replace('key: "x"', 'key: "z"'),
            "input_map of step 'double' lacks 'x'",
        ),
        (pipeline("double").replace('value: "y"', 'value: "z"'), "no step makes output 'y'"),
        (pipeline("double").replace('value: "y"', 'value: "x"'), "'x' has more than one source"),
        (
            pipeline("double").replace("FP32", "FP64", 1),
            "'x' is FP64, but step 'double' takes it as FP32",
        ),
        ('platform: "ensemble"', "has no steps"),
    ],
    ids=lambda value: "" if "platform" in value else value,
)
def test_bad_ensembles(repository, config, message):
    assert message in failed_start(repository.add("double", scale(2)).add("e", config=config))


def test_ensembles_that_contain_each_other(serve, repository):
    repository.add("double", scale(2)).add("a", config=pipeline("b")).add("b", config=pipeline("a"))
    assert "contains itself" in failed_start(repository)
    client = serve(
        repository.add("b", config=pipeline("double")), EXPLICIT, "--load-model=a"
    ).client()
    repository.add("b", config=pipeline("a"))
    with client.refuses("contains itself"):
        client.load_model("b")
    assert_same(client.run("a", {"x": rows()})["y"], 2 * rows())


def test_members_come_and_go_with_their_ensemble(serve, repository, protocol):
    repository.add("own", scale(2)).add("shared", scale(3)).add("named", scale(5))
    repository.add("e", config=pipeline("own", "shared", "named")).add(
        "other", config=pipeline("shared")
    )
    client = serve(repository, EXPLICIT, "--load-model=named", "--load-model=other").client(
        protocol
    )
    client.load_model("e")
    assert_same(client.run("e", {"x": rows()})["y"], 30 * rows())

    repository.add("own", scale(4))
    client.load_model("own")
    assert_same(client.run("e", {"x": rows()})["y"], 60 * rows())

    client.unload_model("own")
    assert not client.is_model_ready("e")
    client.load_model("e")
    client.unload_model("e", unload_dependents=True)
    assert [client.is_model_ready(m) for m in ("e", "own", "shared", "named")] == [
        False,
        False,
        True,
        True,
    ]


@pytest.mark.parametrize("step", ["m", "inner"])
def test_a_cached_ensemble_follows_its_members(serve, repository, step):
    repository.add("m", scale(2)).add("inner", config=pipeline("m"))
    repository.add("e", config=pipeline(step) + "response_cache { enable: true }")
    server = serve(repository, EXPLICIT, "--load-model=e", "--cache-config=local,size=100000")
    client = server.client()
    for hits, factor in enumerate((2, 3), 1):
        repository.add("m", scale(factor))
        client.load_model("m")
        for _ in range(2):
            assert_same(client.run("e", {"x": rows()})["y"], factor * rows())
        assert server.metric("nv_cache_num_hits_per_model", "e") == hits
    client.unload_model("m")
    with client.refuses("model 'm' is not ready", 404):
        client.run("e", {"x": rows()})


def test_the_server_is_not_ready_while_an_ensemble_lacks_a_member(serve, repository, protocol):
    repository.add("m", scale(2)).add("e", config=pipeline("m"))
    client = serve(repository, EXPLICIT, "--load-model=e").client(protocol)
    for change, name, ready in (
        (client.unload_model, "m", False),
        (client.load_model, "m", True),
        (client.unload_model, "m", False),
        (client.unload_model, "e", True),
    ):
        change(name)
        assert client.is_server_ready() == ready


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ("(int64[n, 2] y) { y = Cast<to = 7>(x) }", "output 'y' is INT64"),
        ("(float[n, 4] y) { y = Concat<axis = 1>(x, x) }", "output 'y' has shape [1, 4]"),
    ],
    ids=["type", "shape"],
)
def test_a_member_that_no_longer_makes_the_declared_output(serve, repository, graph, message):
    repository.add("m", scale(2)).add("e", config=pipeline("m"))
    client = serve(repository, EXPLICIT, "--load-model=e").client()
    repository.add("m", parse(f"(float[n, 2] x) => {graph}"))
    client.load_model("m")
    with client.refuses(f"{message}, but the configuration of model 'e' expects", 500):
        client.run("e", {"x": rows()})


@pytest.fixture
def running_total(serve, repository):
    """Adds x to a sequence's total, and then looks the total up, which fails from 3 on."""
    lookup = parse("""(float[n, 1] x) => (float[n, 1] y) {
        table = Constant<value = float[3] {10, 11, 12}>()
        index = Cast<to = 7>(x)
        y = Gather(table, index)
    }""")
    repository.add("total", ACCUMULATE, accumulator()).add("lookup", lookup)
    repository.add("flat", config=pipeline("total", "lookup", width=1))
    repository.add("inner", config=pipeline("total", width=1))
    return serve(repository.add("nested", config=pipeline("inner", "lookup", width=1)))


@pytest.mark.parametrize("ensemble", ["flat", "nested"])
def test_a_failure_in_a_later_step_leaves_the_sequence_as_it_was(running_total, protocol, ensemble):
    client = running_total.client(protocol)

    def add(x, **flags):
        return client.run(ensemble, {"x": np.float32([[x]])}, sequence_id=7, **flags)["y"]

    with client.refuses("in step 'lookup'"):
        add(5, sequence_start=True)
    with client.refuses("never begun"):
        add(1)
    assert add(1, sequence_start=True) == 11
    for flags in ({}, {"sequence_end": True}, {"sequence_start": True}):
        with client.refuses("in step 'lookup'"):
            add(5, **flags)
    assert add(1, sequence_end=True) == 12
    with client.refuses("has ended"):
        add(0)


@pytest.mark.parametrize("ensemble", ["flat", "nested"])
def test_streamed_requests_do_not_build_on_one_that_fails(running_total, ensemble):
    client, answers = running_total.client(), queue.Queue()
    client.start_stream(lambda result, error: answers.put(result and result.as_numpy("y").item()))
    for index, x in enumerate([1, 5, 1, 5, -2] * 20):
        inputs = client.inputs({"x": np.float32([[x]])})
        marks = {"sequence_id": 7, "sequence_start": index == 0, "sequence_end": index == 99}
        client.async_stream_infer(ensemble, inputs, **marks)
    assert [answers.get(timeout=60) for _ in range(100)] == [11, None, 12, None, 10] * 20
    client.stop_stream()
