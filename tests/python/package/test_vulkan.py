"""The ways to a Vulkan device. `--vulkan` also runs every test of a provider on it."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

import headrace
from headrace import OrtValue, errors
from tiny_models import ARITHMETIC, assert_same, operands, parse

CPU, VULKAN = "CPUExecutionProvider", "VulkanExecutionProvider"
COMMAND = Path(headrace.__file__).with_name("headrace")
pytestmark = pytest.mark.usefixtures("vulkan")


def command(*arguments):
    return json.loads(subprocess.check_output([COMMAND, *arguments, "--json"]))


@pytest.fixture
def only_software():
    if command("info")["vulkan_devices"][0]["type"] != "software":
        pytest.skip("needs a machine with no GPU")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Vulkan", {"device_id": 0}),
        ("Dml", {"performance_preference": "high_performance"}),
        ("ROCM", {"miopen_conv_exhaustive_search": 1}),
        ("MIGraphX", {"migraphx_fp16_enable": 1}),
        ("WebGpu", {"deviceId": 0, "preferredLayout": "NHWC"}),
    ],
)
@pytest.mark.filterwarnings("error")
def test_each_provider_is_served(name, options):
    provider = f"{name}ExecutionProvider"
    session = headrace.InferenceSession(ARITHMETIC, providers=[(provider, options)])
    assert session.get_providers() == list(dict.fromkeys([provider, VULKAN, CPU]))
    inputs = operands()
    assert_same(session.run(["sum"], inputs)[0], inputs["a"] + inputs["b"])


def test_software_is_not_taken_unasked(only_software):
    assert VULKAN not in headrace.get_available_providers()
    assert VULKAN not in headrace.InferenceSession(ARITHMETIC).get_providers()
    with pytest.warns(UserWarning, match="is software, and slower than the CPU"):
        session = headrace.InferenceSession(ARITHMETIC, providers=["DmlExecutionProvider", CPU])
    assert session.get_providers() == [CPU]


def test_a_session_with_no_device_named_loads_no_driver(only_software, run_python):
    maps = run_python("""
        headrace.get_available_providers()
        headrace.InferenceSession(ARITHMETIC).run(None, operands())
        print(open("/proc/self/maps").read())
        """)
    assert "libheadrace" in maps and "libvulkan" not in maps and "shaderc" not in maps


@pytest.mark.parametrize(
    ("environment", "cause"),
    [
        ({"VK_DRIVER_FILES": "/dev/null", "VK_ADD_DRIVER_FILES": ""}, "finds no driver"),
        ({"HEADRACE_SHADERC_DIR": "/nowhere"}, "install shaderc"),
    ],
)
def test_what_is_missing_is_named(run_python, environment, cause):
    printed = run_python(
        """
        import warnings
        with warnings.catch_warnings(record=True) as caught:
            session = headrace.InferenceSession(SQUARE, None, ["ROCMExecutionProvider"])
        print(*session.get_providers(), caught[0].message)
        try:
            headrace.InferenceSession(SQUARE, None, ["VulkanExecutionProvider"])
        except headrace.errors.EPFail as error:
            print(error)
        """,
        **environment,
    )
    warning, error = printed.splitlines()
    assert warning.startswith(f"{CPU} passing over") and cause in warning and cause in error


def test_values_stay_on_the_device_between_runs():
    session = headrace.InferenceSession(ARITHMETIC, providers=[VULKAN])
    a, b = (OrtValue.ortvalue_from_numpy(x, "vulkan") for x in operands().values())
    for _ in range(3):
        binding = session.io_binding()
        binding.bind_ortvalue_input("a", a)
        binding.bind_ortvalue_input("b", b)
        binding.bind_output("sum", "dml")
        session.run_with_iobinding(binding)
        (a,) = binding.get_outputs()
    assert a.device_name() == "vulkan"
    assert_same(a.numpy(), operands()["a"] + 3 * operands()["b"])
    with pytest.raises(BufferError, match="copy it with numpy"):
        a.__dlpack__()
    with pytest.raises(errors.InvalidArgument, match="vulkan:0"):
        headrace.InferenceSession(ARITHMETIC, providers=[CPU]).run(None, {"a": a, "b": b})


def test_a_loop_and_a_size_that_depends_on_data():
    model = parse("""(float[n] x, int64 count) => (int64[1, m] found, float[count, n] steps) {
        last, steps = Loop(count, "", x) <body = body(int64 i, bool go, float[n] a)
            => (bool more, float[n] b, float[n] step) {
            more = Identity(go)
            b = Add(a, a)
            step = Neg(b)
        }>
        found = NonZero(last)
    }""")
    x = np.array([1, 0, 3], np.float32)
    session = headrace.InferenceSession(model, providers=[VULKAN])
    found, steps = session.run(None, {"x": x, "count": np.array(20)})
    assert_same(found, np.array([[0, 2]]))
    assert_same(steps, np.stack([-x * 2**i for i in range(1, 21)]))


def test_kernels_are_kept_on_disk(run_python, tmp_path):
    def entries():
        run_python(
            f"headrace.InferenceSession(ARITHMETIC, None, ['{VULKAN}']).run(None, operands())",
            HEADRACE_CACHE_DIR=str(tmp_path),
        )
        return {path: path.stat().st_ino for path in tmp_path.rglob("*") if path.is_file()}

    first = entries()
    assert first and entries() == first


def test_the_command_lists_and_uses_it(tmp_path):
    info = command("info")
    assert info["vulkan_problem"] is None and info["vulkan_devices"][0]["problem"] is None
    assert {"Vulkan loader", "shaderc"} <= {library["name"] for library in info["libraries"]}
    (path := tmp_path / "model.onnx").write_bytes(ARITHMETIC)
    assert command("bench", path, "--device", "vulkan", "--runs", "3")["device"] == "vulkan:0"
