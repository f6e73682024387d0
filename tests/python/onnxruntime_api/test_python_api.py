"""Written against ONNX Runtime. Each test runs on that, and on headrace with each provider."""

import json
import pickle
import queue
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest
from api_models import AFFINE, CPU, serialised

import headrace
from tiny_models import assert_same

X = np.array([[1, 2], [3, 4]], np.float32)
Y = np.array([[12, 16], [16, 22]], np.float32)

pytestmark = pytest.mark.usefixtures("folder")


def test_a_model_loads_from_a_name_a_path_and_bytes(ort):
    for source in ("affine.onnx", Path("affine.onnx"), serialised("affine")):
        session = ort.InferenceSession(source, providers=[CPU], disabled_optimizers=[])
        assert_same(session.run(None, {"x": X})[0], Y)
        assert session._model_path == (None if isinstance(source, bytes) else "affine.onnx")


def test_a_session_describes_its_model(load):
    session = load()
    described = [
        [(value.name, value.type, value.shape) for value in values]
        for values in (
            session.get_inputs(),
            session.get_overridable_initializers(),
            session.get_outputs(),
        )
    ]
    assert described == [
        [("x", "tensor(float)", ["rows", 2])],
        [("bias", "tensor(float)", [1])],
        [("y", "tensor(float)", ["rows", 2])],
    ]
    meta = session.get_modelmeta()
    assert (meta.producer_name, meta.graph_name, meta.version) == ("tests", "affine", 7)
    assert (meta.description, meta.custom_metadata_map) == ("A line", {"labels": "a,b"})
    assert load("maps").get_outputs()[0].type == "seq(map(int64,tensor(float)))"


def test_an_initializer_may_be_overridden_in_a_call(load):
    assert_same(load().run(["y"], {"x": X.tolist(), "bias": np.float32([11])})[0], Y + 1)


def test_providers_are_listed_and_can_be_changed(ort, load):
    session = load()
    assert session._providers == session.get_providers() == list(session.get_provider_options())
    assert set(session.get_providers()) <= set(ort.get_available_providers())
    session.set_providers([CPU])
    session.disable_fallback()
    assert session.get_providers() == [CPU]
    assert_same(session.run(None, {"x": X})[0], Y)
    with pytest.warns(UserWarning, match="DmlExecutionProvider"):
        ort.InferenceSession("affine.onnx", providers=["DmlExecutionProvider", CPU])


def test_loose_arguments_are_taken(ort):
    options = ort.SessionOptions()
    options.intra_op_num_threads = -1
    session = ort.InferenceSession("affine.onnx", options, [(CPU, {"device_id": 0})])
    assert len({options, ort.RunOptions(), *session.get_inputs()}) == 3
    assert_same(session.run({"y": 0}.keys(), {"x": X})[0], Y)


def test_a_session_can_be_subclassed(ort):
    class Named(ort.InferenceSession):
        def __init__(self, name, **options):
            super().__init__(f"{name}.onnx", **options)
            self.name = name

    assert_same(Named("affine", providers=[CPU]).run(None, {"x": X})[0], Y)


def test_session_options(ort, load):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.execution_mode = ort.ExecutionMode.ORT_PARALLEL
    options.execution_order = ort.ExecutionOrder.PRIORITY_BASED
    options.intra_op_num_threads = options.inter_op_num_threads = 2
    options.use_deterministic_compute = True
    options.optimized_model_filepath = "saved.onnx"
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_free_dimension_override_by_name("rows", 2)
    session = load(options=options)
    assert session.get_session_options().intra_op_num_threads == 2
    assert options.get_session_config_entry("session.intra_op.allow_spinning") == "0"
    assert session.get_inputs()[0].shape == [2, 2]
    assert_same(load("saved").run(None, {"x": X})[0], Y)
    with pytest.raises(RuntimeError):
        options.get_session_config_entry("absent")
    with pytest.raises(AttributeError):
        options.intra_op_num_thread = 1


def test_initializers_come_from_the_caller(ort, load):
    weight = ort.OrtValue.ortvalue_from_numpy(np.float32([0, 1]))
    options = ort.SessionOptions()
    options.add_initializer("weight", weight)
    assert_same(load(options=options).run(None, {"x": X})[0], X * np.float32([0, 1]) + 10)


def test_external_data_comes_from_the_caller_or_a_folder(ort, load):
    model = onnx.ModelProto.FromString(AFFINE.SerializeToString())
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.float32([2, 3]), "weight"))
    onnx.save(model, "split.onnx", save_as_external_data=True, location="data", size_threshold=0)
    options = ort.SessionOptions()
    key = "session.model_external_initializers_file_folder_path"
    options.add_session_config_entry(key, str(Path.cwd()))
    session = ort.InferenceSession(Path("split.onnx").read_bytes(), options, [CPU])
    assert_same(session.run(None, {"x": X})[0], Y)

    Path("data").unlink()
    options, weight = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(np.float32([2, 3]))
    options.add_external_initializers(["weight"], [weight])
    assert_same(load("split", options).run(None, {"x": X})[0], Y)


def test_strings_sequences_and_maps(load):
    words = np.array(["wheel", "", "écluse"], object)
    assert load("strings").run(None, {"x": words})[0].tolist() == words.tolist()
    (items,) = load("sequence").run(None, {"x": [X[0], X[1]]})
    assert_same(np.stack(items), X[:1])
    assert load("maps").run(None, {"x": X})[0] == [{4: 1, 9: 2}, {4: 3, 9: 4}]


def test_ort_values(runtime, load):
    ort, device = runtime
    value = ort.OrtValue.ortvalue_from_numpy(np.zeros_like(X), device, 0)
    address = value.data_ptr()
    value.update_inplace(X)
    assert (value.data_ptr(), value.device_name(), value.shape()) == (address, device, [2, 2])
    assert (value.data_type(), value.element_type()) == ("tensor(float)", 1)
    assert value.tensor_size_in_bytes() == X.nbytes
    assert value.is_tensor() and value.has_value()
    assert not value.is_tensor_sequence() and not value.is_sparse_tensor()
    (result,) = load().run_with_ort_values(["y"], {"x": value})
    assert_same(result.numpy(), Y)
    assert_same(np.from_dlpack(result), Y)
    assert_same(load().run(None, {"x": value})[0], Y)
    bits = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(np.uint16([1]), 16)
    assert bits.data_type() == "tensor(bfloat16)"
    assert ort.OrtValue.from_dlpack(X).data_ptr() == X.ctypes.data


def test_io_binding(runtime, load):
    ort, device = runtime
    session = load()
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_output("y", device)
    session.run_with_iobinding(binding)
    assert binding.get_outputs()[0].device_name() == device
    assert_same(binding.copy_outputs_to_cpu()[0], Y)

    x = ort.OrtValue.ortvalue_from_numpy(X + 1, device)
    y = ort.OrtValue.ortvalue_from_shape_and_type([2, 2], np.float32, device)
    binding.clear_binding_inputs()
    binding.clear_binding_outputs()
    binding.bind_input(
        name="x",
        device_type=device,
        device_id=0,
        element_type=np.float32,
        shape=[2, 2],
        buffer_ptr=x.data_ptr(),
    )
    binding.bind_ortvalue_output("y", y)
    assert binding.get_outputs()[0].data_ptr() == y.data_ptr()
    options = ort.RunOptions()
    options.add_run_config_entry("disable_synchronize_execution_providers", "1")
    binding.synchronize_inputs()
    session.run_with_iobinding(binding, options)
    binding.synchronize_outputs()
    assert_same(y.numpy(), Y + np.float32([2, 3]))


def test_run_async_calls_back_with_the_outputs_or_the_error(ort, load):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 2
    session, answers = load(options=options), queue.Queue()
    session.run_async(["y"], {"x": X}, lambda *answer: answers.put(answer), "mine")
    outputs, user_data, error = answers.get(timeout=60)
    assert (user_data, error) == ("mine", "")
    assert_same(outputs[0], Y)
    session.run_async(["y"], {"x": X[:, :1].copy()}, lambda *answer: answers.put(answer), None)
    outputs, _, error = answers.get(timeout=60)
    assert outputs == [] and "x" in error


def test_terminate_stops_a_run_from_another_thread(ort, errors, load):
    options, session = ort.RunOptions(), load("endless")
    threading.Timer(0.2, setattr, [options, "terminate", True]).start()
    with pytest.raises(errors.Fail):
        session.run(None, {"x": X[0, :1]}, options)
    options.terminate = False
    assert_same(load().run(None, {"x": X}, options)[0], Y)


def test_profiling_writes_a_trace(ort, load):
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, "trace"
    session = load(options=options)
    session.run(None, {"x": X})
    assert session.get_profiling_start_time_ns() > 0
    path = session.end_profiling()
    events = [event for event in json.loads(Path(path).read_text()) if event["ph"] == "X"]
    assert path.startswith("trace_") and "model_run" in {event["name"] for event in events}
    assert any(event["cat"] == "Node" and "op_name" in event["args"] for event in events)


def test_a_library_of_custom_operators(ort, load, built):
    options = ort.SessionOptions()
    options.register_custom_ops_library(str(built("lib/ort_operators.so")))
    assert_same(load("scale", options).run(None, {"x": X[0]})[0], 7 * X[0])


def test_mistakes_raise_the_same_exceptions(ort, errors, load):
    with pytest.raises(errors.NoSuchFile):
        load("absent")
    with pytest.raises(errors.InvalidProtobuf):
        ort.InferenceSession(b"Dear reader")
    session = load()
    with pytest.raises(ValueError, match="x"):
        session.run(None, {})
    for names, feed in ((None, {"x": X.astype(int)}), (["z"], {"x": X}), (None, {"x": X, "w": X})):
        with pytest.raises(errors.InvalidArgument):
            session.run(names, feed)


def test_the_functions_of_the_module(ort):
    ort.set_default_logger_severity(3)
    ort.disable_telemetry_events()
    assert ort.get_device() in ("CPU", "GPU") and CPU in ort.get_all_providers()
    assert ort.get_version_string().startswith("1.")
    assert ort.OrtDevice.make("cpu", 0).device_type() == 0


class TestWhereHeadraceGoesFurther:
    def test_a_session_is_pickled(self, provider):
        options = headrace.SessionOptions()
        options.add_initializer("weight", headrace.OrtValue.ortvalue_from_numpy(np.float32([2, 3])))
        for source in ("affine.onnx", serialised("affine")):
            session = headrace.InferenceSession(source, options, [provider])
            session.label = "kept"
            twin = pickle.loads(pickle.dumps(session))
            assert (twin.label, twin.get_providers()) == ("kept", session.get_providers())
            assert_same(twin.run(None, {"x": X})[0], Y)

    def test_run_async_needs_one_thread_and_no_session(self, provider):
        options = headrace.SessionOptions(intra_op_num_threads=1)
        holder, done = (
            [headrace.InferenceSession("affine.onnx", options, [provider])],
            queue.Queue(),
        )
        future = holder[0].run_async(None, {"x": X}, lambda *_: done.put(holder.clear()))
        done.get(timeout=60)
        assert_same(future.result()[0], Y)

    def test_a_callback_never_runs_on_the_callers_thread(self):
        session, threads = headrace.InferenceSession("affine.onnx"), queue.Queue()
        for _ in range(50):
            session.run_async(None, {}, lambda *_: threads.put(threading.current_thread()))
            assert threads.get(timeout=60) is not threading.current_thread()

    def test_ctrl_c_stops_a_long_run(self, provider, run_python):
        printed = run_python(f"""
            import signal, threading
            session = headrace.InferenceSession("endless.onnx", providers=["{provider}"])
            signal.signal(signal.SIGINT, signal.default_int_handler)  # Off in a background job.
            threading.Timer(1, signal.raise_signal, [signal.SIGINT]).start()
            try:
                session.run(None, dict(x=np.float32([1])))
            except KeyboardInterrupt:
                print("stopped")
        """)
        assert printed == "stopped\n"

    def test_a_seed_makes_random_operators_repeat(self, run_python):
        printed = run_python("""
            def draw():
                return headrace.InferenceSession("random.onnx").run(None, {})[0].tolist()
            print(draw() == draw())
            headrace.set_seed(1)
            first = draw()
            print(draw() == first)
            headrace.set_seed(2)
            print(draw() == first)
        """)
        assert printed.split() == ["False", "True", "False"]

    def test_sessions_share_the_global_threads(self, run_python):
        printed = run_python(
            """
            headrace.set_global_thread_pool_sizes(3)
            options = headrace.SessionOptions(use_per_session_threads=False)
            before = len(os.listdir("/proc/self/task"))
            cpu = ["CPUExecutionProvider"]
            sessions = [headrace.InferenceSession(SQUARE, options, cpu) for _ in range(4)]
            for session in sessions:
                session.run(None, dict(x=np.ones((300, 300), np.float32)))
            print(len(os.listdir("/proc/self/task")) - before)
        """,
            CUDA_VISIBLE_DEVICES="",
        )
        assert printed == "2\n"
