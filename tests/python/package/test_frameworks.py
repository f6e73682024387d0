"""Tensors, streams and graphs of PyTorch and CuPy."""

import gc
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import headrace
from headrace import errors
from tiny_models import assert_same, parse

CUDA = "CUDAExecutionProvider"
GRAM = parse("""(float[n, m] x) => (float[n, m] y) {
    turned = Transpose(x)
    gram = MatMul(x, turned)
    signs = Sign(gram)
    mixed = MatMul(signs, x)
    y = Add(mixed, x)
}""")
A_WHILE = 400_000_000  # Cycles of the GPU's clock.


@pytest.fixture
def torch_on_cpu():
    return pytest.importorskip("torch", reason="needs PyTorch")


@pytest.fixture
def torch(gpu, torch_on_cpu):
    if not torch_on_cpu.cuda.is_available():
        pytest.skip("needs a PyTorch that can use the GPU")
    return torch_on_cpu


@pytest.fixture
def cupy(gpu):
    return pytest.importorskip("cupy", reason="needs CuPy")


def draw(rows=20, columns=24, seed=0):
    # Small integers, whose products are exact at any precision.
    return np.random.default_rng(seed).integers(-3, 4, (rows, columns)).astype(np.float32)


def expected(x):
    return np.sign(x @ x.T) @ x + x


def on_gpu(x):
    return headrace.OrtValue.ortvalue_from_numpy(x, "cuda")


def load(**options):
    session = headrace.InferenceSession(GRAM, providers=[(CUDA, options)])
    for _ in range(12):
        session.enqueue(None, {"x": on_gpu(draw())})[0].wait()
    return session


@pytest.mark.parametrize(
    ("library", "convert"),
    [
        ("torch_on_cpu", lambda torch, x: torch.tensor(x)),
        ("torch", lambda torch, x: torch.tensor(x, device="cuda", requires_grad=True)),
        ("torch", lambda torch, x: torch.tensor(x.T.copy()).cuda().T),
        ("cupy", lambda cupy, x: cupy.asarray(x)),
        ("cupy", lambda cupy, x: cupy.asfortranarray(cupy.asarray(x))),
    ],
)
def test_their_arrays_are_inputs(request, provider, library, convert):
    x = convert(request.getfixturevalue(library), draw())
    session = headrace.InferenceSession(GRAM, providers=[provider])
    assert_same(session.run(None, {"x": x})[0], expected(draw()))


def test_memory_is_shared_with_pytorch_both_ways_and_kept_alive(torch):
    x = torch.tensor(draw()).cuda()
    value = headrace.OrtValue.from_dlpack(x)
    assert (value.data_ptr(), value.device_name()) == (x.data_ptr(), "cuda")
    (y,) = load().enqueue(None, {"x": value})
    views = [torch.from_dlpack(y), torch.as_tensor(y, device="cuda")]
    assert {view.data_ptr() for view in views} == {y.data_ptr()}
    del x, value, y
    gc.collect()
    load()
    assert_same(views[0].cpu().numpy(), expected(draw()))
    half = torch.ones(3, dtype=torch.bfloat16, device="cuda")
    assert torch.equal(torch.from_dlpack(headrace.OrtValue.from_dlpack(half)), half)


def test_cupy_shares_an_output(cupy):
    (y,) = load().enqueue(None, {"x": on_gpu(draw())})
    arrays = [cupy.from_dlpack(y), cupy.asarray(y)]
    assert {array.data.ptr for array in arrays} == {y.data_ptr()}
    assert_same(arrays[0].get(), expected(draw()))


@pytest.mark.usefixtures("gpu")
def test_the_cuda_array_interface_is_enough():
    class Bare:
        def __init__(self, value, **changes):
            self.value = value
            self.__cuda_array_interface__ = value.__cuda_array_interface__ | changes

    x = on_gpu(draw(20, 24))
    assert_same(load().run(None, {"x": Bare(x)})[0], expected(draw(20, 24)))
    assert headrace.OrtValue.from_dlpack(Bare(x)).data_ptr() == x.data_ptr()
    transposed = Bare(x, shape=(24, 20), strides=(4, 4 * 24))
    with pytest.raises(errors.InvalidArgument, match="'x' must be a dense"):
        load().run(None, {"x": transposed})


@pytest.mark.parametrize("way", ["current", "session", "run", "default"])
def test_work_is_ordered_on_pytorchs_stream_with_no_host_wait(torch, way):
    stream = torch.cuda.default_stream() if way == "default" else torch.cuda.Stream()
    session = load(user_compute_stream=str(stream.cuda_stream)) if way == "session" else load()
    options = headrace.RunOptions(stream=stream) if way == "run" else None
    source, x = torch.tensor(draw(seed=1)).cuda(), torch.zeros(20, 24).cuda()
    result = torch.zeros_like(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(A_WHILE)
        x.copy_(source)
        (y,) = session.enqueue(None, {"x": x}, options)
        result.copy_(torch.from_dlpack(y))
    assert not y.is_done()
    stream.synchronize()
    assert_same(result.cpu().numpy(), expected(draw(seed=1)))


def test_work_is_ordered_on_cupys_stream(cupy, torch):
    """PyTorch holds the stream up, and reads the result on another."""
    session, stream = load(), cupy.cuda.Stream(non_blocking=True)
    source, x = cupy.asarray(draw(seed=1)), cupy.zeros((20, 24), "f")
    x += x  # Loading the kernel waits for the GPU.
    torch.cuda._sleep(1)
    cupy.cuda.Device().synchronize()
    with stream, torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
        torch.cuda._sleep(A_WHILE)
        x += source
        for options in (None, headrace.RunOptions(stream=stream)):
            (y,) = session.enqueue(None, {"x": x}, options)
    assert not y.is_done()
    # On another stream, which DLPack puts behind the first.
    assert_same(torch.from_dlpack(y).cpu().numpy(), expected(draw(seed=1)))


def test_a_raw_pointer_waits_for_the_default_stream(torch):
    session, source = load(), torch.tensor(draw(seed=1)).cuda()
    x, binding = torch.zeros_like(source), session.io_binding()
    binding.bind_input("x", "cuda", 0, np.float32, x.shape, x.data_ptr())
    binding.bind_output("y")
    torch.cuda._sleep(A_WHILE)
    x.copy_(source)
    session.run_with_iobinding(binding)
    assert_same(binding.copy_outputs_to_cpu()[0], expected(draw(seed=1)))


def test_pytorch_captures_a_run_that_outlives_its_session(torch):
    session, x, graph = load(), torch.zeros(7, 9).cuda(), torch.cuda.CUDAGraph()
    session.prepare({"x": x.shape})
    with torch.cuda.graph(graph):
        with pytest.raises(errors.InvalidArgument, match=r"shapes are new \(input 'x' is \[3, 9\]"):
            session.enqueue(None, {"x": x[:3]})
        y = torch.from_dlpack(session.enqueue(None, {"x": x + 1})[0]) * 2
    del session
    gc.collect()
    for seed in range(3):
        x.copy_(torch.tensor(draw(7, 9, seed)))
        graph.replay()
        assert_same(y.cpu().numpy(), 2 * expected(draw(7, 9, seed) + 1))


def test_pytorch_captures_a_binding(torch):
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    session = load(user_compute_stream=stream)
    x, y = torch.zeros(20, 24).cuda(), torch.zeros(20, 24).cuda()
    binding = session.io_binding()
    binding.bind_input("x", "cuda", 0, np.float32, x.shape, x.data_ptr())
    binding.bind_output("y", "cuda", 0, np.float32, y.shape, y.data_ptr())
    with torch.cuda.graph(graph, stream=stream):
        session.run_with_iobinding(binding)
    x.copy_(torch.tensor(draw()))
    graph.replay()
    assert_same(y.cpu().numpy(), expected(draw()))


@pytest.mark.usefixtures("gpu")
def test_memory_is_read_limited_and_released():
    session = load(gpu_mem_limit=8 << 20)
    with pytest.raises(errors.Fail, match="gpu_mem_limit is 8388608"):
        session.run(None, {"x": draw(2000)})
    assert_same(session.run(None, {"x": draw(500)})[0], expected(draw(500)))
    assert 4 * 500**2 <= session.memory().arenas <= 8 << 20
    session.release_memory()
    assert session.memory().total == 0


@pytest.mark.usefixtures("torch")
def test_python_exits_with_graphs_and_runs_in_flight(run_python):
    printed = run_python("""
        import torch
        session = headrace.InferenceSession(SQUARE)
        x, graph = torch.ones(512, 512).cuda(), torch.cuda.CUDAGraph()
        session.prepare(dict(x=x.shape))
        with torch.cuda.graph(graph):
            captured = session.enqueue(None, dict(x=x))
        torch.cuda._sleep(400_000_000)
        graph.replay()
        kept = [torch.from_dlpack(session.enqueue(None, dict(x=x))[0]) for _ in range(20)]
        future = session.run_async(None, dict(x=x), lambda *answer: print("called back"))
    """)
    assert printed == "called back\n"


@pytest.mark.full
def test_ten_thousand_calls_from_eight_threads_beside_pytorch(torch):
    """Measures the whole GPU, so nothing else may be using it."""
    session, stop = load(), threading.Event()

    def disturb():
        while not stop.is_set():
            torch.ones(random.randint(1, 1 << 22), device="cuda").sum()
            torch.cuda.synchronize()
            torch.cuda.empty_cache()

    streams = [torch.cuda.Stream() for _ in range(4)]

    def call(seed):
        sizes = random.Random(seed)
        x = draw(sizes.randint(0, 300), sizes.randint(1, 300), seed)
        if seed % 2:
            (y,) = session.run(None, {"x": x})
        else:
            with torch.cuda.stream(sizes.choice(streams)):
                (value,) = session.enqueue(None, {"x": torch.tensor(x).cuda()})
                y = torch.from_dlpack(value).cpu().numpy()
        assert_same(y, expected(x))

    def held_after(seeds):
        disturber = threading.Thread(target=disturb)
        stop.clear()
        disturber.start()
        try:
            list(pool.map(call, seeds))
        finally:
            stop.set()
            disturber.join()
        torch.cuda.empty_cache()
        free, total = torch.cuda.mem_get_info()
        with open("/proc/self/statm") as pages:  # noqa: PTH123
            return (total - free) >> 20, int(pages.read().split()[1]) >> 8

    with ThreadPoolExecutor(8) as pool:
        held = [held_after(range(start, start + 2000)) for start in range(0, 10_000, 2000)]
    print("MiB on the GPU and on the host after each 2,000 calls:", held)
    assert held[-1][0] <= held[1][0] + 32 and held[-1][1] <= held[1][1] + 32
