import gc

import numpy as np
import onnx
import onnx.parser
import pytest

import headrace
from headrace import OrtValue, errors
from tiny_models import ARITHMETIC, ELEMENT_TYPES, assert_same, device_type, operands

A, B = operands().values()


@pytest.fixture
def device(provider):
    return device_type(provider)


@pytest.fixture
def session(provider):
    return headrace.InferenceSession(ARITHMETIC, providers=[provider])


@pytest.fixture
def binding(session, device):
    """Has both inputs bound, to values that only it keeps alive."""
    binding = session.io_binding()
    binding.bind_ortvalue_input("a", OrtValue.ortvalue_from_numpy(A.copy(), device))
    binding.bind_cpu_input("b", B.astype(">f4"))
    gc.collect()
    return binding


@pytest.mark.parametrize("element", ELEMENT_TYPES)
def test_a_value_holds_any_type(device, element):
    x = A.astype(ELEMENT_TYPES[element]).T
    value = OrtValue.ortvalue_from_numpy(x, device)
    assert (value.shape(), value.device_name()) == ([3, 2], device)
    assert value.data_type() == f"tensor({element})"
    assert_same(value.numpy(), x)
    assert OrtValue.ortvalue_from_shape_and_type([2], x.dtype, device).numpy().dtype == x.dtype


def test_a_cpu_value_shares_an_array_only_if_it_may_write_to_it():
    x = A.copy()
    assert OrtValue.ortvalue_from_numpy(x).data_ptr() == x.ctypes.data
    x.flags.writeable = False
    assert OrtValue.ortvalue_from_numpy(x).data_ptr() != x.ctypes.data


def test_run_takes_values(session, device):
    got = session.run(["sum"], {"a": OrtValue.ortvalue_from_numpy(A, device), "b": B})
    assert_same(got[0], A + B)


def test_outputs_come_in_the_order_and_place_of_binding(session, binding, device):
    binding.bind_output("difference", device)
    binding.bind_output("sum")
    session.run_with_iobinding(binding)
    assert [value.device_name() for value in binding.get_outputs()] == [device, "cpu"]
    assert_same(binding.copy_outputs_to_cpu(), [A - B, A + B])


def test_results_survive_a_run_with_another_shape(session, binding, device):
    binding.bind_output("sum", device)
    session.run_with_iobinding(binding)
    (first,) = binding.get_outputs()
    binding.bind_cpu_input("a", A[:1])
    binding.bind_cpu_input("b", A[:1])
    session.run_with_iobinding(binding)
    assert_same(binding.get_outputs()[0].numpy(), 2 * A[:1])
    assert_same(first.numpy(), A + B)


def test_binding_again_gives_a_new_value(session, binding, device):
    binding.bind_output("sum", device)
    session.run_with_iobinding(binding)
    (first,) = binding.get_outputs()
    binding.bind_cpu_input("a", 2 * A)
    binding.bind_output("sum", device)
    session.run_with_iobinding(binding)
    assert_same([first.numpy(), *binding.copy_outputs_to_cpu()], [A + B, 2 * A + B])


def test_a_fetched_output_can_be_fed_back(session, binding, device):
    binding.bind_output("sum", device)
    binding.bind_output("difference", device)
    for _ in range(4):
        session.run_with_iobinding(binding)
        binding.bind_ortvalue_input("a", binding.get_outputs()[0])
    assert_same(binding.copy_outputs_to_cpu(), [A + 4 * B, A + 2 * B])


def test_a_fetched_output_of_data_dependent_shape_is_written_while_that_stays(provider, device):
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
        m (float[n] x) => (int64[1, m] y) { y = NonZero(x) }""")
    session = headrace.InferenceSession(model.SerializeToString(), providers=[provider])
    binding = session.io_binding()
    binding.bind_output("y", device)
    fetched = []
    for x in ([1, 0, 0], [0, 1, 0], [0, 0, 0, 1], [1, 1, 0, 0], [0, 1, 1, 0]):
        binding.bind_cpu_input("x", np.float32(x))
        session.run_with_iobinding(binding)
        fetched += binding.get_outputs()
    assert [value.numpy().tolist() for value in fetched] == [[[3]]] * 3 + [[[1, 2]]] * 2


def test_only_a_gpu_session_copies_a_host_input_as_it_is_bound(session, binding, device):
    a = A.copy()
    binding.bind_cpu_input("a", a)
    binding.bind_output("sum")
    a[:] = 0
    session.run_with_iobinding(binding)
    assert_same(binding.copy_outputs_to_cpu(), [B if device == "cpu" else A + B])


@pytest.mark.parametrize("element_type", [np.float32, np.dtype("f4"), onnx.TensorProto.FLOAT])
def test_raw_pointers(session, binding, device, element_type):
    source = OrtValue.ortvalue_from_numpy(3 * A, device)
    target = OrtValue.ortvalue_from_shape_and_type(A.shape, element_type, device)
    binding.bind_input("a", device, 0, element_type, A.shape, source.data_ptr())
    binding.bind_output("sum", device, 0, element_type, A.shape, target.data_ptr())
    session.run_with_iobinding(binding)
    assert_same(target.numpy(), 3 * A + B)
    assert binding.get_outputs()[0].data_ptr() == target.data_ptr()


def test_one_value_as_input_and_output(session, binding, device):
    state = OrtValue.ortvalue_from_numpy(A.copy(), device)
    binding.bind_ortvalue_input("a", state)
    binding.bind_ortvalue_output("sum", state)
    binding.bind_output("difference")
    for _ in range(4):
        session.run_with_iobinding(binding)
    assert_same(binding.copy_outputs_to_cpu(), [A + 4 * B, A + 2 * B])


def test_binding_again_releases_the_buffer(session, binding, device):
    buffer = OrtValue.ortvalue_from_numpy(np.zeros_like(A), device)
    binding.bind_ortvalue_output("sum", buffer)
    binding.bind_output("sum", device)
    session.run_with_iobinding(binding)
    assert_same(binding.copy_outputs_to_cpu(), [A + B])
    assert not buffer.numpy().any()


def test_binding_one_output_again_keeps_the_others_results(session, binding, device):
    binding.bind_output("sum", device)
    binding.bind_output("difference", device)
    session.run_with_iobinding(binding)
    binding.bind_ortvalue_output("sum", OrtValue.ortvalue_from_numpy(A.copy(), device))
    assert_same(binding.copy_outputs_to_cpu(), [A, A - B])


def test_clearing(session, binding):
    binding.bind_output("sum")
    binding.clear_binding_inputs()
    with pytest.raises(errors.InvalidArgument, match="'a', 'b' are missing"):
        session.run_with_iobinding(binding)
    binding.clear_binding_outputs()
    with pytest.raises(errors.InvalidArgument, match="no output is bound"):
        session.run_with_iobinding(binding)


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("bind_output", ["total"], "no output named 'total'"),
        ("bind_output", ["sum", "cuda", 99], "bound to cuda:99, but the session runs on"),
        ("bind_output", ["sum", "tpu"], "device_type is 'tpu'"),
        ("bind_output", ["sum", "cpu", 0, None, None, 64], "needs element_type and shape"),
        ("bind_input", ["a", "cpu", 0, np.float32, [2, 3], 0], "null pointer"),
        ("bind_input", ["a", "cpu", 0, np.float32, [2, 3], 65], "misaligned"),
        ("bind_input", ["a", "cpu", 0, np.float32, [-1, 3], 64], "negative size"),
        ("bind_input", ["a", "cpu", 0, np.str_, [2, 3], 64], "not a supported element type"),
        ("get_outputs", [], "call run_with_iobinding first"),
    ],
)
def test_a_mistake_is_an_error(binding, method, arguments, message):
    binding.bind_output("sum")
    with pytest.raises(errors.InvalidArgument, match=message):
        getattr(binding, method)(*arguments)


def test_a_buffer_of_the_wrong_shape_is_refused(session, binding, device):
    binding.bind_ortvalue_output("sum", OrtValue.ortvalue_from_numpy(A[:1].copy(), device))
    with pytest.raises(errors.InvalidArgument, match=r"'sum' is float32 \[2, 3\], .* \[1, 3\]"):
        session.run_with_iobinding(binding)


def test_a_binding_serves_only_its_own_session(binding):
    with pytest.raises(errors.InvalidArgument, match="another session"):
        headrace.InferenceSession(ARITHMETIC).run_with_iobinding(binding)
