import queue
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from server_process import wait_until
from serving import ACCUMULATE, FOREVER, accumulator, pipeline, scale
from tiny_models import parse

EXPLICIT = "--model-control-mode=explicit"
OUT_OF_RANGE = 9

# ACCUMULATE for an x of 0, 1 or 2. It fails for OUT_OF_RANGE.
FUSSY = parse("""(float[n, 1] x, float[n, 1] before) => (float[n, 1] y, float[n, 1] after) {
    table = Constant<value = float[3] {0, 1, 2}>()
    index = Cast<to = 7>(x)
    same = Gather(table, index)
    after = Add(same, before)
    y = Identity(after)
}""")


def step(client, sequence, value, start=False, end=False, model="m", **options):
    flags = {"sequence_id": sequence, "sequence_start": start, "sequence_end": end}
    return client.run(model, {"x": np.float32([[value]])}, **flags, **options)["y"].item()


def start_step(server, sequence, value, **flags):
    return ThreadPoolExecutor(1).submit(lambda: step(server.client(), sequence, value, **flags))


def test_each_sequence_has_its_own_state(serve, repository, protocol):
    client = serve(repository.add("m", ACCUMULATE, accumulator())).client(protocol)
    assert step(client, 7, 1, start=True) == 1
    assert step(client, "7", 10, start=True) == 10
    assert step(client, 7, 2) == 3
    assert step(client, "7", 20, end=True) == 30
    assert step(client, 7, 5, start=True) == 5
    assert step(client, 7, 1, end=True) == 6
    with client.refuses("sequence 7 of model 'm' has ended"):
        step(client, 7, 1)
    with client.refuses("needs a sequence_id"):
        step(client, 0, 1)
    with client.refuses("must have batch size 1"):
        client.run("m", {"x": np.float32([[1], [2]])}, sequence_id=1, sequence_start=True)


@pytest.mark.parametrize("strategy", ["direct {}", "oldest { max_candidate_sequences: 6 }"])
def test_many_interleaved_sequences_on_one_stream(serve, repository, strategy, on_gpu):
    server = serve(repository.add("m", ACCUMULATE, accumulator(strategy)), gpu=on_gpu)
    client, answers, length = server.client(), [], 20
    client.start_stream(lambda result, error: answers.append(error or result))
    for i in range(length):
        for sequence in range(1, 17):
            client.async_stream_infer(
                "m",
                client.inputs({"x": np.float32([[sequence]])}),
                request_id=str(sequence),
                sequence_id=sequence,
                sequence_start=i == 0,
                sequence_end=i == length - 1,
            )
    client.stop_stream()
    for sequence in range(1, 17):
        sums = [a.as_numpy("y").item() for a in answers if a.get_response().id == str(sequence)]
        assert sorted(sums) == [sequence * (i + 1) for i in range(length)]


@pytest.mark.parametrize(
    "strategy",
    [
        f"direct {{ max_queue_delay_microseconds: {FOREVER} minimum_slot_utilization: 0.5 }}",
        f"oldest {{ max_queue_delay_microseconds: {FOREVER} preferred_batch_size: 2 }}",
    ],
    ids=["direct", "oldest"],
)
def test_sequences_share_a_batch(serve, repository, strategy):
    server = serve(repository.add("m", ACCUMULATE, accumulator(strategy)))
    for flags, sums in (({"start": True}, [1, 2]), ({"end": True}, [2, 4])):
        calls = [start_step(server, i, i, **flags) for i in (1, 2)]
        assert [call.result(60) for call in calls] == sums
    assert server.statistics("m")["execution_count"] == 2


def test_a_sequence_waits_for_a_slot(serve, repository):
    server = serve(repository.add("m", ACCUMULATE, accumulator(batch=1)))
    client = server.client()
    step(client, 1, 1, start=True)
    waiting = start_step(server, 2, 5, start=True, end=True)
    server.wait_for_queue("m", 1)
    assert step(client, 1, 1) == 2
    assert not waiting.done()
    step(client, 1, 1, end=True)
    assert waiting.result(60) == 5


def test_an_idle_sequence_gives_up_its_slot(serve, repository):
    config = accumulator("max_sequence_idle_microseconds: 50000", batch=1)
    client = serve(repository.add("m", ACCUMULATE, config)).client()
    step(client, 1, 1, start=True)
    assert step(client, 2, 5, start=True, end=True) == 5
    with client.refuses("timed out"):
        step(client, 1, 1)


def test_initial_state_from_a_file_and_state_as_an_output(serve, repository):
    initial = 'initial_state { data_type: TYPE_FP32 dims: 1 data_file: "start" }'
    outputs = 'output [{ name: "y" }, { name: "after" }]'
    repository.add("m", ACCUMULATE, accumulator(state=initial) + outputs)
    repository.write("m/initial_state/start", np.float32([100]).tobytes())
    client = serve(repository).client()
    first = client.run("m", {"x": np.float32([[1]])}, sequence_id=1, sequence_start=True)
    assert (first["y"], first["after"]) == (101, 101)
    assert step(client, 1, 1, end=True, outputs=["y"]) == 102


def test_state_may_grow(serve, repository, on_gpu):
    model = parse("""(float[n, 1] x, float[n, k] before) => (float[n, l] y, float[n, l] after) {
        after = Concat<axis = 1>(before, x)
        y = Neg(after)
    }""")
    empty = "initial_state { data_type: TYPE_FP32 dims: 0 zero_data: true }"
    config = accumulator(state=empty).replace("dims: 1", "dims: -1")
    client = serve(repository.add("m", model, config), gpu=on_gpu).client()
    for i in (1, 2, 3):
        flags = {"sequence_id": 1, "sequence_start": i == 1, "sequence_end": i == 3}
        y = client.run("m", {"x": np.float32([[i]])}, **flags)["y"]
    assert y.tolist() == [[-1, -2, -3]]


def test_control_inputs(serve, repository, protocol):
    model = parse("""(float[n, 1] x, int32[n, 1] start, float[n, 1] end,
        bool[n, 1] ready, uint32[n, 1] id)
        => (int32[n, 1] starts, float[n, 1] ends, bool[n, 1] is_ready, uint32[n, 1] ids) {
        starts = Identity(start)
        ends = Identity(end)
        is_ready = Identity(ready)
        ids = Identity(id)
    }""")
    config = """max_batch_size: 2 sequence_batching {
        max_sequence_idle_microseconds: 20000000
        control_input [
          { name: "start" control { kind: CONTROL_SEQUENCE_START int32_false_true: [5, 6] } },
          { name: "end" control { kind: CONTROL_SEQUENCE_END fp32_false_true: [0, 1] } },
          { name: "ready" control { kind: CONTROL_SEQUENCE_READY bool_false_true: [false, true] } },
          { name: "id" control { kind: CONTROL_SEQUENCE_CORRID data_type: TYPE_UINT32 } }
        ] }"""
    client = serve(repository.add("m", model, config)).client(protocol)

    def controls(sequence=42, **flags):
        outputs = client.run("m", {"x": np.float32([[0]])}, sequence_id=sequence, **flags)
        return [value.item() for value in outputs.values()]

    assert controls(sequence_start=True) == [6, 0, True, 42]
    assert controls() == [5, 0, True, 42]
    assert controls(sequence_end=True) == [5, 1, True, 42]
    for unfit in (1 << 32, "name"):
        with client.refuses("takes sequence IDs of type UINT32"):
            controls(unfit, sequence_start=True)


@pytest.mark.parametrize(("start", "end"), [(False, True), (True, False), (True, True)])
def test_a_request_that_fails_leaves_its_sequence_as_it_was(serve, repository, start, end):
    client = serve(repository.add("m", FUSSY, accumulator())).client()
    step(client, 1, 2, start=True)
    with client.refuses("Gather"):
        step(client, 1, OUT_OF_RANGE, start, end)
    assert step(client, 1, 1, end=True) == 3


def test_a_start_that_fails_begins_no_sequence(serve, repository):
    server = serve(repository.add("m", FUSSY, accumulator(batch=1)))
    client, errors = server.client(), queue.Queue()
    step(client, 1, 1, start=True)
    client.start_stream(lambda result, error: errors.put(str(error)))
    for x, start in ((OUT_OF_RANGE, True), (1, False)):
        inputs = client.inputs({"x": np.float32([[x]])})
        client.async_stream_infer("m", inputs, sequence_id=2, sequence_start=start)
    server.wait_for_queue("m", 2)
    step(client, 1, 1, end=True)
    client.stop_stream()
    assert "Gather" in errors.get(timeout=60)
    assert "the request that was to start this sequence failed" in errors.get(timeout=60)
    with client.refuses("never begun"):
        step(client, 2, 1)


def test_an_output_that_json_cannot_carry_leaves_the_state(serve, repository):
    model = parse("""(float[n, 1] x, string[n, 1] word, float[n, 1] before)
        => (float[n, 1] y, string[n, 1] echo, float[n, 1] after) {
        after = Add(x, before)
        y = Identity(after)
        echo = Identity(word)
    }""")
    client = serve(repository.add("m", model, accumulator())).client("http")
    inputs = {"x": np.float32([[1]]), "word": np.array([[b"\xff"]], object)}
    client.run("m", inputs, sequence_id=1, sequence_start=True)
    with client.refuses("output 'echo': a string that is not UTF-8"):
        client.run("m", inputs, [client.output("echo", binary_data=False)], sequence_id=1)
    assert client.run("m", inputs, sequence_id=1, sequence_end=True)["y"] == 2


@pytest.mark.parametrize(
    ("version", "policy"), [(1, ""), (2, ""), (2, "version_policy { all {} }")]
)
def test_a_restart_after_a_reload_ends_the_earlier_sequence(serve, repository, version, policy):
    repository.add("m", FUSSY, accumulator() + policy)
    client = serve(repository, EXPLICIT, "--load-model=m").client()
    step(client, 1, 2, start=True)
    repository.add("m", FUSSY, version=version)
    client.load_model("m")
    with client.refuses("Gather"):
        step(client, 1, OUT_OF_RANGE, start=True)
    assert step(client, 1, 2) == 4
    assert [step(client, 1, 1, start=True), step(client, 1, 1, end=True)] == [1, 2]
    with client.refuses("has ended"):
        step(client, 1, 1, end=True)


def test_versions_asked_for_by_number_have_their_own_sequences(serve, repository):
    repository.add("m", ACCUMULATE, accumulator() + "version_policy { all {} }")
    client = serve(repository.add("m", ACCUMULATE, version=2)).client()
    for latest in ("", "2"):
        step(client, 1, 10, start=True, model_version="1")
        step(client, 1, 20, start=True, model_version=latest)
        assert step(client, 1, 1, end=True, model_version=latest) == 21
        assert step(client, 1, 1, end=True, model_version="1") == 11


def test_a_sequence_outlives_a_reload(serve, repository):
    repository.add("m", ACCUMULATE, accumulator())
    client = serve(repository, EXPLICIT, "--load-model=m").client()
    step(client, 1, 5, start=True)
    repository.add("m", ACCUMULATE.replace(b"Add", b"Sub"), version=2)
    client.load_model("m")
    assert step(client, 2, 3, start=True) == 3
    assert step(client, 2, 1, end=True) == -2
    assert step(client, 1, 1, end=True) == 6


def test_an_ensemble_passes_a_sequence_on(serve, repository):
    repository.add("sum", ACCUMULATE, accumulator()).add("double", scale(2, width=1))
    client = serve(repository.add("m", config=pipeline("double", "sum", width=1))).client()
    assert [step(client, 1, 1, start=True), step(client, 1, 2, end=True)] == [2, 6]


def test_a_shutdown_lets_sequences_finish(serve, repository):
    server = serve(repository.add("m", ACCUMULATE, accumulator()))
    client = server.client()
    step(client, 1, 1, start=True)
    server.process.terminate()
    wait_until(lambda: not client.is_server_ready())
    assert client.is_server_live()
    with client.refuses("shutting down", 503):
        step(client, 2, 1, start=True)
    assert step(client, 1, 2, end=True) == 3
    assert server.process.wait(60) == 0
