import os
import re

import numpy as np
import onnx
import pytest

from serving import ACCUMULATE, LOOKUP, accumulator, failed_start, rows, scale
from tiny_models import SQUARE, UNSUPPORTED, assert_same, identity, parse

AS_PEOPLE_WRITE_IT = """# A comment, with an é.
name: "m"
platform: 'onnxruntime_onnx'
max_batch_size : 8;
input [
  {
    name: "x"   # another
    data_type: TYPE_FP32
    format: FORMAT_NONE
    dims: [ 1, 2 ]
    reshape { shape: [ 2 ] }
  }
]
output: { name: "y", data_type: TYPE_FP32, dims: 2, dims: 1, reshape: < shape: 2 > }
default_model_filename: "net.onnx"
dynamic_batching { }
instance_group [ { count: 1, kind: KIND_CPU }, { count: 2, kind: KIND_CPU } ]
parameters { key: "intra_op_thread_count" value: { string_value: "1" } }
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_configuration_as_people_write_it(serve, repository, encoding):
    repository.write("m/config.pbtxt", AS_PEOPLE_WRITE_IT.replace("\n", "\r\n").encode(encoding))
    repository.write("m/1/net.onnx", scale(2))
    server = serve(repository)
    y = server.client().run("m", {"x": rows(8).reshape(8, 1, 2)})["y"]
    assert_same(y, 2 * rows(8).reshape(8, 2, 1))
    assert "no effect" not in server.log()


def test_json_as_people_write_it(serve, repository):
    def saved(text):
        return "\ufeff" + text.replace("\n", "\r\n")

    server = serve(repository.add("m", scale(2)), "--model-control-mode=explicit")
    config = saved('// Mine.\n{\n"max_batch_size": 7 /* rows */\n}\n')
    server.json("/v2/repository/models/m/load", {"parameters": {"config": config}})
    assert server.json("/v2/models/m/config")["max_batch_size"] == 7
    request = saved("""{"id": "http://é/*", // Not a comment within a string.
        "inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [1, /* 5, */ 2]}]
    } // The end.""")
    answer = server.json("/v2/models/m/infer", request.encode())
    assert (answer["id"], answer["outputs"][0]["data"]) == ("http://é/*", [2, 4])


def test_auto_completion(serve, repository):
    repository.add("batched", scale(2)).add("fixed", identity("int8", "[1, n]"))
    repository.add("vector", identity("bool", "[n]")).add("sized", scale(2), "max_batch_size: 16")
    whole = 'input { name: "x" data_type: TYPE_FP32 dims: [-1, -1] }'
    repository.add("square", SQUARE, whole)
    repository.write("folder/1/model.onnx/model.onnx", scale(2))
    server = serve(repository, "--backend-config=onnxruntime,default-max-batch-size=6")

    def summary(model):
        config = server.json(f"/v2/models/{model}/config")
        (y,) = config["output"]
        return config["max_batch_size"], "dynamic_batching" in config, y["dims"], y.get("reshape")

    assert summary("batched") == summary("folder") == (6, True, [2], None)
    assert summary("fixed") == (0, False, [1, -1], None)
    assert summary("vector") == (6, True, [1], {"shape": []})
    assert summary("sized") == (16, True, [2], None)
    assert summary("square") == (0, False, [-1, -1], None)
    flags = np.array([[True], [False]])
    assert_same(server.client().run("vector", {"x": flags})["y"], flags)


def test_auto_completion_can_be_turned_off(repository):
    repository.add("m", scale(2))
    assert "config.pbtxt" in failed_start(repository, "--disable-auto-complete-config")
    repository.add("m", config="max_batch_size: 2")
    assert "lacks the model's input 'x'" in failed_start(repository, "--strict-model-config=true")


def test_a_bare_file_is_served_as_it_is(serve, tmp_path):
    (tmp_path / "square.onnx").write_bytes(SQUARE)
    (tmp_path / "double.onnx").write_bytes(scale(2))
    x = rows(9, 9)
    assert_same(serve(tmp_path / "square.onnx").client().run("square", {"x": x})["y"], x @ x)
    config = serve(tmp_path / "double.onnx", "--max-batch-size=32").json("/v2/models/double/config")
    assert config["dynamic_batching"]["preferred_batch_size"] == [32]
    assert "absent.onnx" in failed_start(tmp_path / "absent.onnx")


def test_an_optional_input_has_the_models_default(serve, repository):
    model = parse(
        "(float[2] x, float[2] bias) => (float[2] y) <float[2] bias = {5, 6}> { y = Add(x, bias) }"
    )
    client = serve(repository.add("m", model, 'input { name: "bias" optional: true }')).client()
    x = np.float32([1, 1])
    assert client.run("m", {"x": x})["y"].tolist() == [6, 7]
    assert client.run("m", {"x": x, "bias": x})["y"].tolist() == [2, 2]


def test_an_output_that_the_protocol_cannot_carry_is_left_out(serve, repository):
    model = parse("""(float[2] x) => (float y, seq(float[2]) many) {
        y = Neg(x)
        many = SequenceConstruct(x, x)
    }""")
    server = serve(repository.add("m", model))
    assert "output 'many' is left out" in server.log()
    assert server.client().run("m", {"x": rows()[0]})["y"].tolist() == [-1, -2]


@pytest.mark.skipif("HEADRACE_COMMAND" in os.environ, reason="a sanitizer holds on to freed memory")
def test_instances_share_their_weights(serve, repository):
    weights = np.ones((2048, 2048), np.float32)
    model = onnx.load_from_string(
        parse("(float[n, 2048] x) => (float[n, 2048] y) { y = MatMul(x, w) }")
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))

    def resident_bytes(instances):
        config = f"instance_group {{ kind: KIND_CPU count: {instances} }}"
        server = serve(repository.add("m", model.SerializeToString(), config))
        for call in [server.start_call("m", {"x": weights[:1]}) for _ in range(16)]:
            assert (call.result(60)["y"] == 2048).all()
        return server.resident_bytes()

    assert resident_bytes(8) - resident_bytes(1) < weights.nbytes


def test_a_named_configuration(serve, repository):
    repository.add("m", scale(2), "max_batch_size: 2").write(
        "m/configs/big.pbtxt", "max_batch_size: 64"
    )
    repository.add("other", scale(2), "max_batch_size: 3")
    server = serve(repository, "--model-config-name=big")
    assert [server.json(f"/v2/models/{m}/config")["max_batch_size"] for m in ("m", "other")] == [
        64,
        3,
    ]


def test_what_has_no_effect_is_named(serve, repository):
    config = """response_cache { enable: true }
        optimization { graph { level: 1 } execution_accelerators {
          gpu_execution_accelerator { name: "tensorrt"
            parameters { key: "precision_mode" value: "INT8" } } } }
        instance_group { rate_limiter { priority: 1 } }
        parameters { key: "enable_mem_arena" value { string_value: "0" } }"""
    log = serve(repository.add("m", scale(2), config), "--rate-limit=off").log()
    for field in (
        "optimization.graph",
        "optimization.execution_accelerators.tensorrt.precision_mode",
        "instance_group.rate_limiter",
        "parameters.enable_mem_arena",
        "response_cache",
    ):
        assert f"model 'm': {field} has no effect" in log
    assert "--rate-limit has no effect" in log


def test_tensorrts_precision_applies_on_a_gpu(serve, repository, on_gpu):
    config = """optimization { execution_accelerators { gpu_execution_accelerator {
        name: "tensorrt" parameters { key: "precision_mode" value: "BF16" } } } }"""
    model = parse("""(float[n, 2] x) => (float[n, 2] y) <float[2, 2] w = {1, 0, 0, 2}> {
        y = MatMul(x, w)
    }""")
    server = serve(repository.add("m", model, config), gpu=on_gpu)
    y = server.client().run("m", {"x": np.float32([[1, 1025]])})["y"]
    assert y.tolist() == [[1, 2048 if on_gpu else 2050]]
    assert "no effect" not in server.log()


def warmup(data, name="index", datatype="INT64"):
    return f"""model_warmup {{ name: "w" batch_size: 2 count: 2
        inputs {{ key: "{name}" value {{ data_type: TYPE_{datatype} dims: 1 {data} }} }} }}"""


def test_warm_up_runs_before_a_model_serves_and_is_not_counted(serve, repository):
    repository.add("zeros", LOOKUP, warmup("zero_data: true"))
    repository.add("random", ACCUMULATE, accumulator() + warmup("random_data: true", "x", "FP32"))
    repository.add("file", LOOKUP, warmup('input_data_file: "index"'))
    repository.write("file/warmup/index", np.int64([2]).tobytes())
    assert serve(repository).statistics("file")["execution_count"] == 0
    repository.write("file/warmup/index", np.int64([77]).tobytes())
    assert "warm-up 'w' failed" in failed_start(repository)


BAD_CONFIGURATIONS = {
    "max_batch_size: 4\nmax_batchsize: 4": "line 2, column 14",
    'name: "other"': "names the model 'other', but its folder is",
    'backend: "pytorch"': "needs 'pytorch', and only ONNX models, Python models and ensembles are",
    'platform: "tensorrt_plan"': "needs 'tensorrt_plan'",
    "max_batch_size: 1".encode("utf-16"): "is not text in UTF-8",
    "max_batch_size: -1": "max_batch_size is negative",
    'input { name: "z" }': "the model has no input 'z'; it has 'x'",
    'output { name: "y" data_type: TYPE_INT8 }': "TYPE_INT8, but in the model it is TYPE_FP32",
    'max_batch_size: 2 input { name: "x" dims: [-1, 2] }': "[-1, -1, 2] (max_batch_size adds",
    'input { name: "x" dims: 3 reshape { shape: 2 } }': "cannot be reshaped",
    'input [{ name: "x" }, { name: "x" }]': "listed twice",
    'output { name: "y" label_filename: "absent" }': "No such file",
    'output { name: "y" label_filename: "../good/1/model.onnx" }': "does not stay within",
    'default_model_filename: "../../good/1/model.onnx"': "does not stay within",
    "dynamic_batching { preferred_batch_size: 9 }": "preferred_batch_size 9 is not from 1",
    "dynamic_batching { priority_levels: 2 }": "default_priority_level is 0",
    "dynamic_batching {} sequence_batching {}": "another member of oneof",
    "sequence_batching {} response_cache { enable: true }": "cannot be cached",
    "instance_group { kind: KIND_GPU }": "no GPU can be used",
    "instance_group { count: 100000 }": "not from 1 to 256",
    "instance_group { kind: 9 }": "instance_group.kind cannot be 9",
    "version_policy { specific { versions: 5 } }": "allows none of the versions [1]",
    "model_transaction_policy { decoupled: true }": "cannot be decoupled",
    'parameters { key: "intra_op_thread_count" value { string_value: "many" } }': "is 'many'",
}


def test_each_bad_model_has_its_reason_and_the_good_one_serves(serve, repository):
    expected = {"damaged": "model.onnx", "unsupported": "Frobnicate", "empty": "no version folder"}
    repository.add("good", scale(2)).add("damaged", b"junk").add("unsupported", UNSUPPORTED)
    repository.add("empty", config="")
    for i, (config, reason) in enumerate(BAD_CONFIGURATIONS.items()):
        repository.add(f"bad{i}", scale(2), config)
        expected[f"bad{i}"] = reason
    assert "--exit-on-error=false serves the others" in failed_start(repository)

    server = serve(repository, "--exit-on-error=false")
    states = {name: state for (name, _), state in server.states().items()}
    assert states.pop("good") == ("READY", None)
    for name, (state, reason) in states.items():
        assert state == "UNAVAILABLE"
        assert expected[name] in reason
        assert f"UNAVAILABLE: {reason.splitlines()[0]}" in server.log()
    assert states.keys() == expected.keys()
    assert server.request("GET", "/v2/health/ready")[0] == 400
    assert (
        serve(repository, "--exit-on-error", "0", "--strict-readiness=off")
        .client()
        .is_server_ready()
    )


def test_labels_that_are_not_utf8_are_refused_by_name(repository):
    repository.add("m", scale(2), 'output { name: "y" label_filename: "labels.txt" }')
    repository.write("m/labels.txt", "tea\r\ncafé\r\n".encode("cp1252"))
    assert re.search(r"line 2 of '.*/labels.txt' is not text in UTF-8", failed_start(repository))


def test_a_message_of_several_lines_is_logged_on_one(repository):
    log = failed_start(repository.add("m", UNSUPPORTED))
    assert re.search(r"does not support: .*Frobnicate.*; .*Twiddle", log)
    assert "\\x0a" not in log


def test_a_scalar_is_configured_as_one_element(serve, repository):
    model = parse("""(float[2] x, float gain) => (float y) {
        scaled = Mul(x, gain)
        y = ReduceSum<keepdims = 0>(scaled)
    }""")
    config = """input [{ name: "x" data_type: TYPE_FP32 dims: 2 },
                       { name: "gain" data_type: TYPE_FP32 dims: 1 }]
        output { name: "y" data_type: TYPE_FP32 dims: 1 }"""
    client = serve(repository.add("m", model, config)).client()
    assert_same(client.run("m", {"x": rows()[0], "gain": np.float32([3])})["y"], np.float32([9]))


@pytest.mark.parametrize("config", [None, "max_batch_size: 8"])
def test_an_outputs_declared_shape_may_be_stale(serve, repository, config):
    model = parse("(float[n, 2] x) => (float[1, 2] y) { y = Neg(x) }")
    client = serve(repository.add("m", model, config)).client()
    assert_same(client.run("m", {"x": rows(3)})["y"], -rows(3))


def test_a_string_feeds_an_input_of_bytes(serve, repository, protocol):
    config = 'input { name: "x" data_type: TYPE_STRING dims: 1 }'
    client = serve(repository.add("m", identity("uint8", "[n]"), config)).client(protocol)
    file = b"\xff\xd8\x00\x01"
    assert client.run("m", {"x": np.array([file], object)})["y"].tobytes() == file


def test_session_options_are_read_from_the_configuration(serve, repository):
    cuda = """optimization { execution_accelerators { gpu_execution_accelerator {
        name: "cuda" parameters { key: "use_tf32" value: "%s" } } } }"""
    assert "no effect" not in serve(repository.add("m", scale(2), cuda % "0")).log()
    assert "'use_tf32' is 'no'" in failed_start(repository.add("m", config=cuda % "no"))
    mask = 'parameters { key: "padding_mask" value { string_value: "absent" } }'
    assert "'absent'" in failed_start(repository.add("m", config=mask))
