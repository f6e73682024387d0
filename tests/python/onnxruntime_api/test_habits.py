"""What programs have come to rely on, beyond ONNX Runtime's documentation. It runs these too."""

import importlib
import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from api_models import CPU, model

import headrace
from tiny_models import assert_same

X = np.float32([[1, -2, 3]])

pytestmark = pytest.mark.usefixtures("folder")


@pytest.mark.parametrize(
    "arguments",
    [
        {"providers": [CPU], "session_options": None},
        {"providers": [CPU], "provider_options": [{"num_threads": 2}]},
        {"providers": [CPU], "provider_options": {"device_id": 0}},
        {"providers": [CPU], "provider_options": [{}, {}]},
        {"providers": CPU},
        {"providers": (CPU, {})},
        {"providers": {CPU: {}}},
        {"providers": [(CPU,)]},
        {"providers": [None, CPU]},
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:Specified provider", "ignore:Duplicate provider")
def test_sloppy_arguments_pass_with_a_warning(arguments):
    assert_same(onnxruntime.InferenceSession("negate.onnx", **arguments).run(None, {"x": X}), [-X])
    with pytest.warns(UserWarning) as caught:
        session = headrace.InferenceSession("negate.onnx", **arguments)
    assert [warning.filename for warning in caught] == [__file__]
    assert session.get_providers() == [CPU]
    assert_same(session.run(None, {"x": X}), [-X])


def test_a_scalar_input_takes_a_vector_of_one(load):
    assert_same(load("rate").run(None, {"x": X, "rate": np.float32([2])}), [2 * X])


def test_every_exception_is_at_its_usual_path():
    theirs = vars(onnxruntime.capi.onnxruntime_pybind11_state)
    names = [k for k, x in theirs.items() if isinstance(x, type) and issubclass(x, Exception)]
    ours = importlib.import_module("headrace.capi.onnxruntime_pybind11_state")
    assert "InvalidArgument" in names
    assert [getattr(ours, name) for name in names] == [getattr(headrace.errors, x) for x in names]


def test_a_binding_fails_with_runtime_error(load):
    session, small = load("negate"), np.zeros_like(X)
    binding = session.io_binding()
    binding.bind_cpu_input("x", X.repeat(4, 0))
    binding.bind_output("y", "cpu", 0, np.float32, small.shape, small.ctypes.data)
    with pytest.raises(RuntimeError):
        session.run_with_iobinding(binding)


def test_an_output_fetched_once_follows_later_runs(runtime, load):
    session = load("negate")
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_output("y", runtime[1])
    session.run_with_iobinding(binding)
    (output,) = binding.get_outputs()
    for factor in (5, 6):
        binding.bind_cpu_input("x", factor * X)
        session.run_with_iobinding(binding)
        assert_same(output.numpy(), -factor * X)


def test_a_profile_sums_by_onnx_operator(ort, load):
    options = ort.SessionOptions()
    options.enable_profiling = True
    session = load("negate", options)
    session.run(None, {"x": X})
    path = session.end_profiling()
    events = json.loads(Path(path).read_text())
    assert all(type(event["dur"]) is type(event["ts"]) is int for event in events)
    (node,) = [event for event in events if event["cat"] == "Node"]
    assert node["name"].endswith("_kernel_time")
    assert (node["args"]["op_name"], node["args"]["provider"]) == (
        "Neg",
        session.get_providers()[0],
    )

    reader = Path(onnxruntime.__file__).parent / "transformers/profile_result_processor.py"
    functions = runpy.run_path(str(reader))
    for summarise in (functions["parse_node_results"], functions["group_node_results"]):
        assert "100.00" in "".join(summarise(events))


def test_a_model_in_onnxruntimes_own_layout_says_what_to_load():
    laid_out = model("m (float[1, 8, 2, 2] x) => (float[1, 8, 2, 2] y) { y = Identity(x) }")
    node = laid_out.graph.node[0]
    node.domain, node.op_type = "com.microsoft.nchwc", "ReorderInput"
    laid_out.opset_import.add(domain=node.domain, version=1)
    with pytest.raises(headrace.errors.NotImplemented, match="load the original model"):
        headrace.InferenceSession(laid_out.SerializeToString())


class TestSavingTheOptimizedModel:
    @pytest.fixture(autouse=True)
    def source(self, folder):
        """Has a file for each tensor, in a subgraph too, and states no lengths."""
        split = model("""m (float[1, 3] x) => (float[1, 3] y) <bool yes = {1}> {
            scaled = Mul(x, weight)
            y = If(yes) <then_branch = a () => (float[1, 3] z) { z = Add(scaled, bias) },
                         else_branch = b () => (float[1, 3] z) { z = Identity(scaled) }>
        }""")
        Path("source").mkdir()
        Path("saved").mkdir()
        branch = split.graph.node[1].attribute[0].g
        for graph, name, values in ((split.graph, "weight", 2 * X), (branch, "bias", X + 1)):
            values.tofile(f"source/{name}.data")
            tensor = graph.initializer.add(name=name, data_type=1, dims=X.shape, data_location=1)
            tensor.external_data.add(key="location", value=f"{name}.data")
        Path("source/model.onnx").write_bytes(split.SerializeToString())

    def save(self, target, source="source/model.onnx", **config):
        options = headrace.SessionOptions(optimized_model_filepath=target)
        for key, value in config.items():
            options.add_session_config_entry(f"session.{key}", value)
        headrace.InferenceSession(source, options, [CPU])

    @pytest.mark.parametrize("is_bytes", [False, True])
    def test_it_loads_without_the_source(self, is_bytes):
        if is_bytes:
            source = Path("source/model.onnx").read_bytes()
            self.save("saved/m.onnx", source, model_external_initializers_file_folder_path="source")
        else:
            self.save("saved/m.onnx")
        shutil.rmtree("source")
        assert sorted(path.name for path in Path("saved").iterdir()) == ["m.onnx", "m.onnx.data"]
        for runtime in (headrace, onnxruntime):
            session = runtime.InferenceSession("saved/m.onnx", providers=[CPU])
            assert_same(session.run(None, {"x": X}), [2 * X * X + X + 1])
        weight = onnx.load("saved/m.onnx").graph.initializer[-1]
        assert_same(onnx.numpy_helper.to_array(weight), 2 * X)

    def test_the_data_file_can_be_named(self):
        self.save("saved/m.onnx", optimized_model_external_initializers_file_name="weights")
        assert sorted(path.name for path in Path("saved").iterdir()) == ["m.onnx", "weights"]

    @pytest.mark.parametrize(
        ("target", "message"),
        [
            ("absent/m.onnx", "cannot write 'absent.m.onnx'"),
            ("saved/m.ort", ".ort format"),
            ("source/bias", "would overwrite 'source.bias.data'"),
            ("source/bias.data", "would overwrite 'source.bias.data'"),
        ],
    )
    def test_a_failure_changes_no_file(self, target, message):
        before = {path: path.read_bytes() for path in Path().glob("*/*")}
        with pytest.raises(headrace.errors.Error, match=message):
            self.save(target)
        assert {path: path.read_bytes() for path in Path().glob("*/*")} == before
