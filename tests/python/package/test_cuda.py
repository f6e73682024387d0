"""What only the CUDA back end has: graphs that are patched, a kernel cache, and device memory."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

import headrace
from tiny_models import ARITHMETIC, assert_same, operands, parse

pytestmark = pytest.mark.usefixtures("gpu")

CUDA = ["CUDAExecutionProvider"]
APPEND = parse("""(float[n, 8] past, float[1, 8] new) => (float[m, 8] present, float[1, 8] total) {
    present = Concat<axis = 0>(past, new)
    axes = Constant<value_ints = [0]>()
    total = ReduceSum(present, axes)
}""")


def on_gpu(array):
    return headrace.OrtValue.ortvalue_from_numpy(array, "cuda")


def test_a_cache_grows_on_the_gpu_with_new_sizes_and_addresses_each_call():
    session = headrace.InferenceSession(APPEND, providers=CUDA)
    rows = np.random.default_rng(0).integers(-9, 9, (300, 8)).astype(np.float32)
    past = on_gpu(rows[:0])
    for count in range(1, len(rows) + 1):
        binding = session.io_binding()
        binding.bind_ortvalue_input("past", past)
        binding.bind_cpu_input("new", rows[count - 1 : count])
        binding.bind_output("present", "cuda")
        binding.bind_output("total")
        session.run_with_iobinding(binding)
        past, total = binding.get_outputs()
        assert_same(total.numpy(), rows[:count].sum(0, keepdims=True))
    assert_same(past.numpy(), rows)
    assert session.statistics().programs_compiled == 1


def test_a_replayed_graph_follows_its_tensors_to_any_address():
    session = headrace.InferenceSession(ARITHMETIC, providers=CUDA)
    numbers = np.arange(64, dtype=np.float32)
    source, target = on_gpu(numbers), on_gpu(np.zeros_like(numbers))
    for start in (0, 0, 0, 4, 1, 3, 8, 0) * 2:
        binding = session.io_binding()
        for name, first in (("a", start), ("b", 32)):
            binding.bind_input(name, "cuda", 0, np.float32, (4, 3), source.data_ptr() + 4 * first)
        binding.bind_output("sum", "cuda", 0, np.float32, (4, 3), target.data_ptr() + 4 * start)
        want = target.numpy()
        want[start : start + 12] = numbers[start : start + 12] + numbers[32:44]
        session.run_with_iobinding(binding)
        assert_same(target.numpy(), want)


def test_outputs_keep_their_addresses_under_enable_cuda_graph():
    session = headrace.InferenceSession(ARITHMETIC, None, CUDA, [{"enable_cuda_graph": True}])
    a, b = operands().values()
    value, binding = on_gpu(a), session.io_binding()
    binding.bind_ortvalue_input("a", value)
    binding.bind_cpu_input("b", b)
    binding.bind_output("sum", "cuda")
    session.run_with_iobinding(binding)
    (first,) = binding.get_outputs()
    value.update_inplace(2 * a)
    session.run_with_iobinding(binding)
    assert_same(first.numpy(), 2 * a + b)


def test_more_shapes_than_the_caches_hold():
    session = headrace.InferenceSession(ARITHMETIC, providers=CUDA)
    for rows in (
        [*range(100)] * 2 + [*range(60)] * 11 + [*range(60, 120)] * 11 + [*range(120, 180)] * 11
    ):
        feed = operands(rows)
        assert_same(session.run(["sum"], feed)[0], feed["a"] + feed["b"])


def test_a_call_too_large_for_the_gpu_is_an_error_that_the_next_survives():
    outer = parse("""(float[n, 1] a, float[1, n] b) => (float[1, 1] y) {
        product = MatMul(a, b)
        y = ReduceMax(product)
    }""")
    session = headrace.InferenceSession(outer, providers=CUDA)

    def run(n):
        return session.run(None, {"a": np.ones((n, 1), "f"), "b": np.full((1, n), 3, "f")})[0]

    with pytest.raises(headrace.errors.Error, match="cannot allocate"):
        run(500_000)
    assert run(5) == 3


def test_tensors_of_more_than_2_to_the_31_elements():
    wide = parse("""(int8[n, 1] a, int8[1, n] b) => (int8[n, 1] y) {
        sums = Add(a, b)
        both = Concat<axis = 1>(sums, a)
        axes = Constant<value_ints = [1]>()
        y = ReduceMax(both, axes)
    }""")
    a = np.random.default_rng(0).integers(0, 100, (47_000, 1), np.int8)
    b = np.zeros((1, len(a)), np.int8)
    b[0, -1] = 7
    session = headrace.InferenceSession(wide, providers=CUDA)
    assert_same(session.run(None, {"a": a, "b": b})[0], a + 7)


def test_kernels_are_kept_on_disk_and_survive_damage(run_python, tmp_path):
    def run():
        code = (
            f"print(headrace.InferenceSession(ARITHMETIC, providers={CUDA}).run(None, operands()))"
        )
        answer = run_python(code, HEADRACE_CACHE_DIR=str(tmp_path))
        return answer, {file: file.stat().st_mtime_ns for file in tmp_path.glob("*/*")}

    answer, files = run()
    assert files
    assert run() == (answer, files)
    for file in files:
        file.write_bytes(file.read_bytes()[:200])
    assert run()[0] == answer
    assert all(file.stat().st_size > 200 for file in files)


def test_cuda_after_a_fork_is_an_error(run_python):
    printed = run_python(f"""
        session = headrace.InferenceSession(ARITHMETIC, providers={CUDA})
        session.run(None, operands())
        if os.fork() == 0:
            try:
                session.run(None, operands())
            except headrace.errors.Error as error:
                print(error)
            sys.exit()
        assert os.wait()[1] == 0
        session.run(None, operands())
    """)
    assert "forked" in printed


NEW_SHAPES = """
import sys, time
import numpy as np, headrace
weights, x = np.load(sys.argv[2]), np.random.default_rng(1).standard_normal((5, 512), "f")
options = headrace.SessionOptions()
options.use_deterministic_compute = sys.argv[3] == "deterministic"
session = headrace.InferenceSession(sys.argv[1], options, ["CUDAExecutionProvider"])
plans = session.statistics().plans_made
results, deadline = [], time.time() + {"leaves": 0, "deterministic": 1}.get(sys.argv[3], 60)
while not results or (time.time() < deadline and session.statistics().plans_made < plans + 2):
    results.append(session.run(None, {"x": x})[0])
    np.testing.assert_allclose(results[-1], x @ weights, atol=0.1)
print(session.statistics().plans_made - plans, len({y.tobytes() for y in results}))
"""


@pytest.mark.parametrize(
    ("manner", "plans_and_results"), [("stays", "2 2"), ("deterministic", "1 1"), ("leaves", "1 1")]
)
def test_a_new_shape_runs_on_stand_bys_until_its_kernels_are_compiled(
    tmp_path, manner, plans_and_results
):
    weights = np.random.default_rng(0).standard_normal((512, 2048), "f")
    model = parse("(float[n, 512] x) => (float[n, 2048] y) { y = MatMul(x, w) }")
    model = onnx.load_from_string(model)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, tmp_path / "model.onnx")
    np.save(tmp_path / "w.npy", weights)
    command = [
        sys.executable,
        "-c",
        NEW_SHAPES,
        tmp_path / "model.onnx",
        tmp_path / "w.npy",
        manner,
    ]
    environment = os.environ | {"HEADRACE_CACHE_DIR": ""}
    printed = subprocess.check_output(command, env=environment, text=True, timeout=120)
    assert printed.strip() == plans_and_results
