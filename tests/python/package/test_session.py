from types import MappingProxyType

import numpy as np
import onnx
import pytest

import headrace
from headrace import errors
from tiny_models import ARITHMETIC, SQUARE, assert_same, operands, parse


@pytest.fixture
def session(provider):
    return headrace.InferenceSession(ARITHMETIC, providers=[provider])


def test_returns_all_outputs_in_the_models_order(session):
    feed = operands()
    assert_same(session.run(None, feed), [feed["a"] + feed["b"], feed["a"] - feed["b"]])


def test_returns_named_outputs_in_the_callers_order(session):
    feed = operands()
    got = session.run(["difference", "sum"], MappingProxyType(feed))
    assert_same(got, [feed["a"] - feed["b"], feed["a"] + feed["b"]])


@pytest.mark.parametrize("form", [str, lambda path: path], ids=["str", "Path"])
def test_needs_its_file_only_while_loading(tmp_path, form):
    path = tmp_path / "modèle 1.onnx"
    path.write_bytes(ARITHMETIC)
    session = headrace.InferenceSession(form(path))
    path.unlink()
    feed = operands()
    assert_same(session.run(["sum"], feed)[0], feed["a"] + feed["b"])


def test_finds_external_data_beside_the_model(tmp_path):
    model = onnx.load_from_string(parse("(float[3] x) => (float[3] y) { y = Add(x, w) }"))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([1, 2, 3]), "w"))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0)
    session = headrace.InferenceSession(tmp_path / "model.onnx")
    assert_same(session.run(None, {"x": [10, 20, 30]})[0], np.float32([11, 22, 33]))


def test_describes_inputs_and_outputs_as_onnx_runtime_does():
    onnxruntime = pytest.importorskip("onnxruntime")
    model = parse("""(float[batch, 3, ?] x, int64 n, double[0] e) => (float16[batch, 3, ?] y) {
        y = Cast<to = 10>(x)
    }""")

    def describe(session):
        return [(x.name, x.type, x.shape) for x in session.get_inputs() + session.get_outputs()]

    peer = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    assert describe(headrace.InferenceSession(model)) == describe(peer)


def test_compiles_once_for_many_shapes(session):
    for rows in (1, 5, 0, 5):
        session.run(None, operands(rows))
    assert session.statistics().programs_compiled == 1
    assert session.statistics().plans_made == 3


@pytest.mark.parametrize("ahead", [False, True])
def test_compile_ahead_decides_whether_loading_compiles(ahead):
    session = headrace.InferenceSession(ARITHMETIC, headrace.SessionOptions(compile_ahead=ahead))
    assert session.statistics().programs_compiled == int(ahead)


def test_inspect_lists_kernels(provider):
    report = headrace.InferenceSession(SQUARE, providers=[provider]).inspect({"x": (4, 4)})
    assert [(k.operation, k.dtype, k.shape) for k in report.kernels] == [
        ("matmul", "float32", [4, 4])
    ]
    assert report.complete


def test_reference_accumulates_in_float64():
    x = np.float32([[2**24, 1, -(2**24)], [0, 0, 0], [0, 0, 0]])
    model = parse("(float[3, 3] x, float[3, 3] w) => (float[3, 3] y) { y = MatMul(x, w) }")
    session = headrace.InferenceSession(model, headrace.SessionOptions(reference=True))
    assert session.run(None, {"x": x, "w": np.ones_like(x)})[0][0, 0] == 1
    assert session.get_providers() == ["CPUExecutionProvider"]


def test_accepts_the_options_that_programs_set_for_onnx_runtime():
    options = headrace.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.graph_optimization_level = headrace.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.execution_mode = headrace.ExecutionMode.ORT_SEQUENTIAL
    options.enable_cpu_mem_arena = False
    options.log_severity_level = 3
    feed = operands()
    got = headrace.InferenceSession(ARITHMETIC, options).run(["sum"], feed)
    assert_same(got[0], feed["a"] + feed["b"])


def test_bad_options_are_errors():
    with pytest.raises(AttributeError, match="intra_op_threads"):
        headrace.SessionOptions().intra_op_threads = 1
    with pytest.raises(errors.InvalidArgument, match="thread count is -1"):
        headrace.set_global_thread_pool_sizes(-1)
    with pytest.raises(TypeError, match="sess_options"):
        headrace.InferenceSession(ARITHMETIC, ["CPUExecutionProvider"])
