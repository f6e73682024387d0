import os
import queue
import time

import numpy as np
import pytest

from server_process import wait_until
from serving import FOREVER, WITNESS, http_request, rows
from tiny_models import assert_same, parse


@pytest.fixture
def batching(serve, repository):
    """Serves WITNESS as "m". Unless told otherwise, only a full batch ever leaves its queue."""

    def start(settings="", *flags, delay=FOREVER, batch=4, more="", **options):
        config = f"""max_batch_size: {batch} instance_group {{ count: 1 }} {more}
            dynamic_batching {{ max_queue_delay_microseconds: {delay} {settings} }}"""
        return serve(repository.add("m", WITNESS, config), *flags, **options)

    return start


def queue_up(server, *calls):
    """Sends each call once those before it are waiting. A call is x, or x and its options."""
    futures = []
    for call in calls:
        x, options = call if isinstance(call, tuple) else (call, {})
        server.wait_for_queue("m", len(futures))
        futures.append(server.start_call("m", {"x": x}, **options))
    return futures


def batch_rows(future):
    return future.result(60)["rows"][0].item()


def test_requests_share_a_batch_and_get_their_own_rows(batching, on_gpu):
    server = batching(gpu=on_gpu)
    inputs = [rows(1, 3), rows(2, 3, first=10), rows(1, 3, first=100)]
    calls = queue_up(server, (inputs[0], {"protocol": "http"}), *inputs[1:])
    for x, call in zip(inputs, calls):
        assert_same(call.result(60)["y"], x)
        assert batch_rows(call) == 4
    statistics = server.statistics("m")
    assert (statistics["inference_count"], statistics["execution_count"]) == (4, 1)
    assert statistics["inference_stats"]["success"]["count"] == 3
    assert [batch["batch_size"] for batch in statistics["batch_stats"]] == [4]


def test_batch_mates_may_want_different_outputs(batching):
    a, b = queue_up(
        batching(), (rows(2), {"outputs": ["rows"]}), (rows(2, first=9), {"outputs": ["y"]})
    )
    assert list(a.result(60)) == ["rows"]
    assert_same(b.result(60)["y"], rows(2, first=9))


def test_a_preferred_size_does_not_wait(batching):
    calls = queue_up(batching("preferred_batch_size: [2, 6]", batch=8), rows(), rows())
    assert [batch_rows(call) for call in calls] == [2, 2]


def test_a_partial_batch_leaves_after_the_delay(batching):
    server = batching(delay=200_000)
    assert server.client().run("m", {"x": rows()})["rows"] == 1
    assert server.statistics("m")["inference_stats"]["queue"]["ns"] >= 200e6


def test_only_equal_shapes_share_a_batch(batching):
    server = batching(batch=2)
    narrow, wide, mate = queue_up(server, rows(1, 2), rows(1, 3), rows(1, 2))
    assert (batch_rows(narrow), batch_rows(mate)) == (2, 2)
    assert not wide.done()
    assert batch_rows(server.start_call("m", {"x": rows(1, 3)})) == batch_rows(wide) == 2


def test_without_dynamic_batching_each_request_runs_alone(serve, repository):
    config = """max_batch_size: 8
        input { name: "x" data_type: TYPE_FP32 dims: -1 }
        output { name: "rows" data_type: TYPE_INT64 dims: 1 }"""
    server = serve(repository.add("m", WITNESS, config))
    calls = [server.start_call("m", {"x": rows(2)}) for _ in range(16)]
    assert {batch_rows(call) for call in calls} == {2}


@pytest.mark.parametrize(("priority", "first"), [(1, 2), (0, 3), (9, 3)])
def test_a_higher_priority_overtakes(batching, protocol, priority, first):
    server = batching("priority_levels: 2 default_priority_level: 2")
    calls = queue_up(server, rows(3), (rows(2), {"priority": priority, "protocol": protocol}))
    assert batch_rows(wait_until(lambda: next((c for c in calls if c.done()), None))) == first
    server.wait_for_queue("m", 1)


def test_timeouts_reject(batching, protocol):
    server = batching("""priority_levels: 2 default_priority_level: 1
        default_queue_policy { default_timeout_microseconds: 20000 }
        priority_queue_policy { key: 2 value { allow_timeout_override: true } }""")
    client = server.client(protocol)
    for options in ({}, {"timeout": FOREVER}, {"priority": 2, "timeout": 1000}):
        with client.refuses("timed out in the queue", 503):
            client.run("m", {"x": rows()}, **options)
    assert server.metric("nv_inference_request_failure", "m", more=',reason="REJECTED"') == 3


def test_a_timeout_may_demote_instead(batching):
    server = batching("default_queue_policy { timeout_action: DELAY allow_timeout_override: true }")
    late, punctual = queue_up(server, (rows(3), {"timeout": 1}), rows(2))
    assert batch_rows(punctual) == 2
    assert not late.done()
    server.stop()
    assert batch_rows(late) == 3


@pytest.mark.parametrize(
    ("settings", "flag"),
    [
        ("default_queue_policy { max_queue_size: 2 }", "--max-queue-size=1"),
        ("", "--max-queue-size=2"),
    ],
)
def test_a_full_queue_refuses(batching, protocol, settings, flag):
    server = batching(settings, flag)
    queue_up(server, rows(), rows())
    server.wait_for_queue("m", 2)
    client = server.client(protocol)
    with client.refuses("the queue of model 'm' is full", 503):
        client.run("m", {"x": rows()})


@pytest.mark.parametrize(("preserved", "order"), [("true", "abc"), ("false", "acb")])
def test_order_is_preserved_on_request(batching, preserved, order):
    client, answers = batching(f"preserve_ordering: {preserved}", batch=2).client(), queue.Queue()
    client.start_stream(lambda result, error: answers.put(error or result))
    for name, width in zip("abcd", (2, 3, 2, 3)):
        client.async_stream_infer("m", client.inputs({"x": rows(1, width)}), request_id=name)
    assert "".join(answers.get(timeout=60).get_response().id for _ in range(4)) == order + "d"
    client.stop_stream()


def test_requests_whose_clients_have_gone_are_not_run(batching):
    server = batching(batch=3)
    client = server.client()
    call = client.async_infer("m", client.inputs({"x": rows()}), lambda result, error: None)
    with server.connect() as connection:
        connection.sendall(http_request("m", rows()))
        server.wait_for_queue("m", 2)
    call.cancel()
    cancelled = ',reason="CANCELED"'
    wait_until(lambda: server.metric("nv_inference_request_failure", "m", more=cancelled) == 2)
    assert server.statistics("m")["execution_count"] == 0


def test_an_output_must_have_its_configured_dims(batching, protocol):
    server = batching(delay=0, more='output { name: "y" data_type: TYPE_FP32 dims: 3 }')
    client = server.client(protocol)
    assert_same(client.run("m", {"x": rows(2, 3)})["y"], rows(2, 3))
    with client.refuses("output 'y' has shape [1, 2], but the configuration of model 'm'", 500):
        client.run("m", {"x": rows()})


ROOTS = parse("""(int64[1] count) => (float[m] y) {
    zero = Constant<value = int64 {0}>()
    one = Constant<value = int64 {1}>()
    limit = Squeeze(count)
    whole = Range(zero, limit, one)
    real = Cast<to = 1>(whole)
    y = Sqrt(real)
}""")


def test_encoding_a_large_answer_does_not_hold_up_the_model(serve, repository, protocol):
    server = serve(repository.add("m", ROOTS, "instance_group { count: 1 }"))
    other = server.client("grpc" if protocol == "http" else "http")
    count = 2_000_000

    def executions():
        (statistics,) = other.ask("get_inference_statistics", "m")["model_stats"]
        return int(statistics.get("execution_count", 0))

    classes = [server.client(protocol).output("y", class_count=count)]
    start = time.monotonic()
    large = server.start_call("m", {"count": np.int64([count])}, protocol, outputs=classes)
    wait_until(executions)
    assert other.run("m", {"count": np.int64([2])})["y"].tolist() == [0, 1]
    assert len(large.result(120)["y"]) == count
    waited = server.statistics("m")["inference_stats"]["queue"]["ns"] / 1e9
    assert waited < (time.monotonic() - start) / 10


def test_a_stream_keeps_large_and_small_answers_in_order(serve, repository):
    client = serve(repository.add("m", ROOTS, "instance_group { count: 1 }")).client()
    counts, answers = 10 * [20_000, 1, 5_000, 2], []
    client.start_stream(lambda result, error: answers.append(error or result))
    for count in counts:
        outputs = [client.output("y", class_count=count)]
        client.async_stream_infer("m", client.inputs({"count": np.int64([count])}), outputs=outputs)
    client.stop_stream()
    assert [len(answer.as_numpy("y")) for answer in answers] == counts


@pytest.mark.parametrize(
    ("kind", "rank", "expected"),
    [
        ("BATCH_ELEMENT_COUNT", 1, [2, 3]),
        ("BATCH_ACCUMULATED_ELEMENT_COUNT", 1, [2, 5]),
        ("BATCH_ACCUMULATED_ELEMENT_COUNT_WITH_ZERO", 1, [0, 2, 5]),
        ("BATCH_MAX_ELEMENT_COUNT_AS_SHAPE", 1, [0, 0, 0]),
        ("BATCH_ITEM_SHAPE", 2, [2, 3]),
        ("BATCH_ITEM_SHAPE_FLATTEN", 1, [2, 3]),
    ],
)
def test_ragged_batches(serve, repository, kind, rank, expected):
    model = parse(f"""(float[total] x, int32[{"a, b" if rank == 2 else "a"}] sizes)
        => (float[total] y, int32[n, k] seen) {{
        y = Neg(x)
        row = Flatten<axis = 0>(sizes)
        seen = Concat<axis = 0>(row, row)
    }}""")
    config = f"""max_batch_size: 2 dynamic_batching {{ max_queue_delay_microseconds: {FOREVER} }}
        input {{ name: "x" data_type: TYPE_FP32 dims: -1 allow_ragged_batch: true }}
        output [{{ name: "y" data_type: TYPE_FP32 dims: -1 }}, {{ name: "seen" }}]
        batch_input {{ kind: {kind} target_name: "sizes" data_type: TYPE_INT32 source_input: "x" }}
        batch_output {{ kind: BATCH_SCATTER_WITH_INPUT_SHAPE
                       target_name: "y" source_input: "x" }}"""
    inputs = [rows(1, 2), rows(1, 3, first=7)]
    for x, call in zip(inputs, queue_up(serve(repository.add("m", model, config)), *inputs)):
        assert_same(call.result(60)["y"], -x)
        assert call.result()["seen"].tolist() == [expected]


def test_a_slow_call_to_a_quick_model_does_not_hold_up_the_network(serve, repository):
    model = parse("""(float[n, m] x) => (float[1, 1] y) {
        square = Einsum<equation = "ai,aj->ij">(x, x)
        fourth = MatMul(square, square)
        y = ReduceMax(fourth)
    }""")
    server = serve(repository.add("m", model), "--http-thread-count=1", "--threads=1")
    client = server.client("http")
    for _ in range(300):
        assert client.run("m", {"x": rows(1, 1)})["y"] == 1
    width = 800 if "HEADRACE_COMMAND" in os.environ else 3000  # A sanitized product is far slower.
    slow = server.start_call("m", {"x": np.ones((1, width), np.float32)}, "http")
    start, waits = time.monotonic(), []
    while not slow.done():
        asked = time.monotonic()
        assert client.is_server_live()
        waits.append(time.monotonic() - asked)
    assert slow.result()["y"] == width
    assert max(waits) < (time.monotonic() - start) / 2


def test_strings_are_batched(serve, repository):
    model = parse("(string[n, 2] x) => (string[n, 2] y) { y = Identity(x) }")
    config = f"max_batch_size: 2 dynamic_batching {{ max_queue_delay_microseconds: {FOREVER} }}"
    inputs = [np.array([[b"a" * 99, b""]], object), np.array([[b"c", b"d" * 50]], object)]
    for x, call in zip(inputs, queue_up(serve(repository.add("m", model, config)), *inputs)):
        assert_same(call.result(60)["y"], x)


def test_an_output_without_the_batch_axis_is_an_error_and_not_a_mix_up(serve, repository):
    model = parse("(float[n, 2] x) => (float[k, 2] y) { y = Concat<axis = 0>(x, x) }")
    client = serve(repository.add("m", model, "max_batch_size: 4")).client()
    with client.refuses("its first axis is not the batch", 500):
        client.run("m", {"x": rows()})
