"""What Python models can rely on. It runs on a real Triton too, after `make test-triton`."""

import json
import re
import time

import ml_dtypes
import numpy as np
import pytest
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

import triton_process
from server_process import wait_until
from serving import FOREVER, PYTHON_MODELS, Calls, Repository, Server, Stream, pipeline, rows, text
from tiny_models import assert_same

BESIDE = """
import numpy as np
import triton_python_backend_utils as pb_utils
import in_model_folder, in_version_folder
from . import relative

class TritonPythonModel:
    def execute(self, requests):
        y = np.float32([[in_model_folder.VALUE + in_version_folder.VALUE, relative.VALUE]])
        return [pb_utils.InferenceResponse([pb_utils.Tensor("y", y)])]

    def finalize(self):
        open(pb_utils.get_model_dir() + "/finalized", "w").close()
"""
X_TO_Y = """backend: "python" max_batch_size: 4
    input { name: "x" data_type: TYPE_FP32 dims: 2 }
    output { name: "y" data_type: TYPE_FP32 dims: 2 }"""


class Triton(Calls, triton_process.TritonProcess):
    pass


@pytest.fixture(scope="module", params=[Server, Triton], ids=["headrace", "triton"])
def server(request, tmp_path_factory):
    if request.param is Triton and not triton_process.HOME.exists():
        pytest.skip("needs a real Triton, which `make test-triton` installs")
    repository = Repository(tmp_path_factory.mktemp("python") / "models")
    for source in PYTHON_MODELS.glob("*.py"):
        repository.add_python(source.stem)
    double = (PYTHON_MODELS / "double.py").read_text()
    company = 'output { name: "company" data_type: TYPE_INT32 dims: 1 }'
    pairs = (
        f"dynamic_batching {{ preferred_batch_size: 2 max_queue_delay_microseconds: {FOREVER} }}"
    )
    repository.add_python("pairs", double, f"{X_TO_Y} {company} {pairs}")
    for name, members in {"twice": ["double"] * 2, "relay": ["double", "count", "double"]}.items():
        repository.add(name, config=pipeline(*members)).write(f"{name}/1/empty", "")
    started = [f"--load-model={folder.name}" for folder in repository.path.iterdir()]
    repository.add_python("later", double, X_TO_Y).add_python("beside", BESIDE, X_TO_Y)
    repository.add_python("broken", "import no_such_package", X_TO_Y)
    for value, name in enumerate(["in_model_folder", "1/in_version_folder", "1/relative"], 1):
        repository.write(f"beside/{name}.py", f"VALUE = {value}")
    with request.param(repository, "--model-control-mode=explicit", *started) as running:
        running.folder = repository.path
        yield running


@pytest.fixture
def evaluate(client):
    return client.evaluate


@pytest.fixture
def stream(server):
    with Stream(server) as opened:
        yield opened


def test_a_model_completes_its_configuration(server, client):
    config = server.json("/v2/models/add_sub/config")
    assert (config["backend"], config["max_batch_size"]) == ("python", 8)
    assert "dynamic_batching" in config
    assert server.json("/v2/models/add_sub")["platform"] == "python"
    inputs = {"a": np.int32([[5, 7]]), "b": np.int32([[1, 9]])}
    outputs = client.run("add_sub", inputs)
    assert_same(outputs["sum"], np.float64([[6, 16]]))
    assert_same(outputs["difference"], np.int16([[4, -2]]))
    assert list(client.run("add_sub", inputs, ["difference"])) == ["difference"]


def echo(client, array, way):
    name = np_to_triton_dtype(array.dtype).replace("BYTES", "STRING")
    return client.run("echo", {name: array}, [f"{name}_out"], request_id=way)[f"{name}_out"]


@pytest.mark.parametrize("dtype", "BHILbhilefd")
def test_numbers_pass_through_numpy_and_dlpack(client, dtype):
    array = np.arange(6).reshape(2, 3).astype(dtype)
    for way in ("numpy", "capsule", "protocol"):
        assert_same(echo(client, array, way), array)
    assert_same(echo(client, array, "transposed"), array.T)


def test_other_tensors_pass(client):
    strings = np.array([[b"", "naïve".encode()], [b"\xff\x00", b"a" * 70000]], np.object_)
    assert echo(client, strings, "transposed").tolist() == strings.T.tolist()
    for way in ("numpy", "capsule"):
        assert_same(echo(client, np.eye(2, dtype=bool), way), np.eye(2, dtype=bool))
    for array in (np.zeros((0, 3), np.float32), rows(2000, 2000)):
        assert_same(echo(client, array, "numpy"), array)
    halves = rows(2, 3).astype(ml_dtypes.bfloat16)
    assert_same(echo(client, halves, "capsule"), halves)


def test_initialize_is_told_where_it_runs(server, evaluate):
    arguments = evaluate("args")
    assert json.loads(arguments.pop("model_config"))["input"][0]["dims"] == [1]
    assert arguments == {
        "model_instance_kind": "CPU",
        "model_instance_name": "evaluate_0",
        "model_instance_device_id": "0",
        "model_repository": f"{server.folder}/evaluate",
        "model_version": "1",
        "model_name": "evaluate",
    }
    assert evaluate("pb_utils.get_model_dir()") == f"{server.folder}/evaluate/1"


def test_a_request_describes_itself(evaluate):
    assert evaluate("request.request_id()", request_id="é") == "é"
    assert evaluate("sorted(request.requested_output_names())") == ["unused", "value"]
    assert evaluate("list(request.requested_output_names())", outputs=["value"]) == ["value"]
    marks = "request.correlation_id(), request.flags()"
    assert evaluate(marks) == [0, 0]
    assert evaluate(marks, sequence_id=7, sequence_start=True) == [7, 1]
    assert evaluate(marks, sequence_id="seven", sequence_end=True) == ["seven", 2]
    assert evaluate("request.timeout(), request.is_cancelled()", timeout=9_000_000) == [9e6, False]
    parameters = {"a": "text", "b": -3, "c": True}
    assert evaluate("json.loads(request.parameters())", parameters=parameters) == parameters


def test_a_tensor_describes_itself(evaluate):
    x = "pb_utils.get_input_tensor_by_name(request, 'x')"
    facts = f"[(x.name(), x.shape(), x.is_cpu()) for x in [{x}]]"
    assert evaluate(facts, {"x": rows(3, 2)}) == [["x", [3, 2], True]]
    assert evaluate(x) is None


def test_the_helpers(evaluate):
    assert evaluate("pb_utils.triton_to_numpy_type(9) is np.int64")
    assert evaluate("pb_utils.numpy_to_triton_type(np.float16)") == 10
    assert evaluate("pb_utils.TRITON_STRING_TO_NUMPY['TYPE_STRING'] is np.object_")
    packed = "pb_utils.serialize_byte_tensor(np.array([b'a', 12], np.object_))"
    assert evaluate(f"{packed}.hex()") == "0100000061" + "020000003132"
    assert evaluate(f"[s.decode() for s in pb_utils.deserialize_bytes_tensor({packed})]") == [
        "a",
        "12",
    ]


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("INVALID_ARG", 400),
        ("NOT_FOUND", 404),
        ("INTERNAL", 500),
        ("UNSUPPORTED", 501),
        ("UNAVAILABLE", 503),
    ],
)
def test_an_error_keeps_its_code(client, evaluate, code, status):
    with client.refuses("no good", status):
        evaluate(f"pb_utils.TritonError('no good', pb_utils.TritonError.{code})")


def test_an_exception_fails_only_its_call(client, evaluate):
    process = evaluate("os.getpid()")
    with client.refuses("ZeroDivisionError", 500):
        evaluate("1 / 0")
    with pytest.raises(InferenceServerException, match="InferenceResponse"):
        evaluate("object()")
    assert evaluate("os.getpid()") == process


def test_requests_are_batched_and_fail_alone(server):
    good, bad = (server.start_call("pairs", {"x": sign * rows()}) for sign in (1, -1))
    assert "x is negative" in bad.exception(60).message()
    assert_same(good.result(60)["y"], 2 * rows())
    assert good.result()["company"] == 2


def test_an_ensemble_of_python_models(client):
    assert_same(client.run("twice", {"x": rows(3)})["y"], 4 * rows(3))
    with client.refuses("x is negative"):
        client.run("twice", {"x": -rows()})


@pytest.mark.parametrize("model", ["running_sum", "kept_sum"])
def test_sequences_keep_their_state(client, model):
    for step in range(1, 5):
        for sequence in (1, 2, 3, 4) if step % 2 else (4, 2, 3, 1):
            marks = {
                "sequence_id": sequence,
                "sequence_start": step == 1,
                "sequence_end": step == 4,
            }
            assert (
                client.run(model, {"x": np.float32([[sequence]])}, **marks)["y"] == step * sequence
            )


def test_a_model_calls_others(client, evaluate):
    assert evaluate("values(call('twice', x=np.float32([[1, 2]])))") == {"y": [[4, 8]]}
    failed = "call('double', x=np.float32([[-1, 2]])).error()"
    assert "x is negative" in evaluate(f"{failed}.message()")
    assert evaluate("call('absent', x=np.float32([[1, 2]])).has_error()")
    assert_same(client.run("fan_out", {"x": rows(20)})["y"], 2 * rows(20))


def test_a_model_calls_a_sequence(evaluate):
    step = "values(call('kept_sum', x=np.float32([[3]]), options=dict(correlation_id=9, flags=f)))"
    assert evaluate(f"[{step}['y'] for f in (1, 0, 2)]") == [[[3]], [[6]], [[9]]]


def test_a_model_calls_a_decoupled_one(evaluate):
    # Triton's process may crash when it drops the iterator.
    kept = "kept.setdefault(os.urandom(8), call('count', decoupled=True, x=np.float32([[2, 0]])))"
    assert evaluate(f"[values(response) for response in {kept}]") == [
        {"y": [[2, 0]]},
        {"y": [[3, 1]]},
        {},
    ]


def test_a_model_loads_and_unloads_another(evaluate):
    assert not evaluate("pb_utils.is_model_ready('later')")
    evaluate("pb_utils.load_model('later')")
    assert evaluate("pb_utils.is_model_ready('later', '1')")
    assert evaluate("values(call('later', x=np.float32([[1, 2]])))") == {"y": [[2, 4]]}
    evaluate("pb_utils.unload_model('later')")
    wait_until(lambda: not evaluate("pb_utils.is_model_ready('later')"))


def test_imports_from_beside_the_file_and_finalize(server):
    client = server.client()
    client.load_model("beside")
    assert client.run("beside", {"x": rows()})["y"].tolist() == [[3, 3]]
    assert not (server.folder / "beside/1/finalized").exists()
    client.unload_model("beside")
    wait_until((server.folder / "beside/1/finalized").exists)


def test_a_failed_import_is_named(client):
    with pytest.raises(InferenceServerException, match="No module named 'no_such_package'"):
        client.load_model("broken")


def test_the_logger(server, evaluate, protocol):
    for level in ("info", "warn", "error", "verbose"):
        evaluate(f"pb_utils.Logger.log_{level}('{protocol}' + ' says {level}')")
    wait_until(lambda: f"{protocol} says error" in server.log())
    initials = [line[0] for line in server.log().splitlines() if f"{protocol} says" in line]
    assert initials == ["I", "W", "E"]


def test_custom_metrics(server):
    evaluate = server.client().evaluate
    for kind, more in {"COUNTER": "", "GAUGE": "", "HISTOGRAM": ", buckets=[1.0, 5.0]"}.items():
        name = f"mine_{kind.lower()}"
        family = f"pb_utils.MetricFamily('{name}', 'A test', pb_utils.MetricFamily.{kind})"
        evaluate(f"kept.update({name}={family})")
        evaluate(f"kept.update({kind}=kept['{name}'].Metric(labels={{'k': 'v'}}{more}))")
    evaluate("kept['COUNTER'].increment(2), kept['COUNTER'].increment(0.5)")
    evaluate("kept['GAUGE'].set(10), kept['GAUGE'].increment(-3)")
    evaluate("[kept['HISTOGRAM'].observe(value) for value in (0.5, 1, 3, 9)]")
    assert evaluate("kept['COUNTER'].value(), kept['GAUGE'].value()") == [2.5, 7]
    samples = {
        k.removeprefix("mine"): v for k, v in server.scrape().items() if k.startswith("mine")
    }
    assert samples == {
        '_counter{k="v"}': 2.5,
        '_gauge{k="v"}': 7,
        '_histogram_bucket{k="v",le="1"}': 2,
        '_histogram_bucket{k="v",le="5"}': 3,
        '_histogram_bucket{k="v",le="+Inf"}': 4,
        '_histogram_count{k="v"}': 4,
        '_histogram_sum{k="v"}': 13.5,
    }


def test_execute_sees_that_its_call_was_cancelled(server):
    client, log = server.client(), "pb_utils.Logger.log_info"
    waiting = "[time.sleep(0.01) for _ in iter(request.is_cancelled, True)]"
    code = text(f"{log}('waits' + ' now'), {waiting}, {log}('saw' + ' it')")
    call = client.async_infer("evaluate", client.inputs({"code": code}), lambda result, error: None)
    wait_until(lambda: "waits now" in server.log())
    call.cancel()
    wait_until(lambda: "saw it" in server.log())


@pytest.mark.parametrize("count", [0, 1, 300])
def test_a_decoupled_model_streams(stream, count):
    stream.send("count", {"x": np.float32([[count, 0]])})
    assert stream.until_final() == [[[count + step, step]] for step in range(count)]


def test_a_decoupled_model_needs_a_stream(client):
    with client.refuses("decoupled", 501):
        client.run("count", {"x": rows()})


def test_an_ensemble_streams_through_its_later_steps(stream):
    stream.send("relay", {"x": np.float32([[20, 0]])})
    assert stream.until_final() == [[[2 * (40 + step), 2 * step]] for step in range(40)]


def test_an_async_execute_takes_the_next_request_while_it_waits(stream):
    stream.send("words", {"text_input": text("wait")})
    time.sleep(0.05)
    stream.send("words", {"text_input": text("go")})
    assert [stream.until_final("text_output") for _ in range(2)] == [[[b"go"]], [[b"wait"]]]


def test_an_error_does_not_end_a_stream(stream):
    stream.send("words", {"text_input": text("fail on")})
    assert "as asked" in stream.next().message()
    assert stream.until_final("text_output") == [[b"on"]]


def test_a_sender_sees_that_its_stream_was_cancelled(server):
    with Stream(server) as stream:
        stream.send("count", {"x": np.float32([[7000, 0.01]])})
        stream.next()
    wait_until(lambda: "a count to 7000 was cancelled" in server.log())


def test_generate(server):
    named = {"model_name": "words", "model_version": "1"}
    path = "/v2/models/words/generate"
    assert server.json(path, {"text_input": "é"}) == {**named, "text_output": "é"}
    body = {"text_input": "a", "parameters": {"repeats": [1, 1], "suffix": "!"}}
    assert server.json(path, body) == {**named, "text_output": ["a!", "a!"]}
    assert server.json("/v2/models/double/generate", {"x": [1, 2]})["y"] == [2, 4]
    for text_input, problem in (("a b", "use generate.stream"), (1, "type BYTES|non-string")):
        _, _, answer = server.request("POST", path, {"text_input": text_input})
        assert re.search(problem, json.loads(answer)["error"])


def test_generate_stream(server):
    status, events = server.events("words", {"text_input": "one two fail three", "suffix": "."})
    assert status == 200
    said = [event.get("text_output") or event["error"] for event in events]
    assert said == ["one.", "two.", "as asked", "three."]
    assert server.events("words", {"text_input": ""}) == (200, [])
    assert server.events("double", {"x": [1, 2]})[1][0]["y"] == [2, 4]
