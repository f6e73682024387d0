"""Time headrace and its peers on the wide set of architectures, in float16, and print a table.

Each model is prepared in a process of its own, side by side; then they are timed one at a time, as
in speed.py. PyTorch is credited with the faster of eager and compiled, each replayed as a CUDA
graph where it can be. Against float32, our error must be within twice that of PyTorch.
"""

import argparse
import copy
import multiprocessing
import os
import statistics
import sys
import time
import traceback
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

os.environ.setdefault("TORCHINDUCTOR_FREEZING", "1")
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")

import torch
from torch import Tensor, nn

sys.path.append(str(Path(__file__).parents[1] / "models"))

import exports
import headrace
import wide_set
from common import ELEMENT_TYPES, Call, captured, median_milliseconds, waited
from wide_set import ARCHITECTURES, Inputs

PEERS = "eager", "compiled", "onnxruntime"
CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def bound(session: Any, inputs: Inputs, output: Tensor) -> Call:
    binding = session.io_binding()
    for i, x in enumerate(inputs):
        binding.bind_input(f"x{i}", "cuda", 0, ELEMENT_TYPES[x.dtype], x.shape, x.data_ptr())
    binding.bind_output(
        "y", "cuda", 0, ELEMENT_TYPES[output.dtype], output.shape, output.data_ptr()
    )
    torch.cuda.synchronize()
    for _ in range(10):
        session.run_with_iobinding(binding)
    return lambda: (session.run_with_iobinding(binding), inputs, output)


def replayed(call: Call) -> Call:
    call()
    torch.cuda.set_sync_debug_mode("error")
    try:
        call()
    except RuntimeError:  # It waits for the GPU, so it cannot be captured.
        return waited(call)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return captured(call)


def pytorch_call(model: nn.Module, inputs: Inputs, is_convolutional: bool, compiled: bool) -> Call:
    peer = copy.deepcopy(model)
    if is_convolutional:
        layout = CHANNELS_LAST[inputs[0].ndim]
        peer = peer.to(memory_format=layout)
        inputs = (inputs[0].contiguous(memory_format=layout), *inputs[1:])
    peer = torch.compile(peer, dynamic=False) if compiled else peer
    return replayed(lambda: peer(*inputs))


def onnxruntime_call(path: Path, inputs: Inputs, output: Tensor, prefers_nhwc: bool) -> Call:
    import onnxruntime
    from onnxruntime.capi.onnxruntime_pybind11_state import Fail

    def load(uses_graph: bool) -> Call:
        settings = onnxruntime.SessionOptions()
        settings.log_severity_level, settings.intra_op_num_threads = 4, 1
        options = {"enable_cuda_graph": int(uses_graph), "prefer_nhwc": int(prefers_nhwc)}
        options |= {"arena_extend_strategy": "kSameAsRequested"}
        session = onnxruntime.InferenceSession(path, settings, [("CUDAExecutionProvider", options)])
        if "CUDAExecutionProvider" not in session.get_providers():
            raise RuntimeError("ONNX Runtime's CUDA provider did not load")
        session.disable_fallback()
        return bound(session, inputs, output)

    try:
        return load(uses_graph=True)
    except Fail:  # Some nodes run on its CPU provider.
        return load(uses_graph=False)


def prepare(name: str, peers: list[str]) -> dict[str, Call]:
    architecture = ARCHITECTURES[name]
    torch.backends.cudnn.allow_tf32 = False
    model, inputs = wide_set.seeded(architecture, "cuda")
    exact = model(*inputs)
    torch.backends.cudnn.benchmark = True
    model, inputs = model.half(), tuple(x.half() if x.is_floating_point() else x for x in inputs)
    theirs = model(*inputs)
    torch.cuda.empty_cache()
    path = exports.cached(
        Path("wide", f"{name.split()[0]}.onnx"),
        lambda draft: wide_set.export(model, inputs, draft),
    )

    session = headrace.InferenceSession(path, providers=["CUDAExecutionProvider"])
    session.prepare({f"x{i}": x.shape for i, x in enumerate(inputs)})
    output = torch.full(theirs.shape, torch.nan, dtype=theirs.dtype, device="cuda")
    calls = {"headrace": bound(session, inputs, output)}
    error, their_error = ((y.float() - exact).norm() / exact.norm() for y in (output, theirs))
    if not error <= 2 * their_error:
        raise AssertionError(f"{name}: the error is {error:.1e}, and PyTorch's {their_error:.1e}")

    for peer in peers:
        if peer != "onnxruntime":
            is_compiled = peer == "compiled"
            calls[peer] = pytorch_call(model, inputs, architecture.is_convolutional, is_compiled)
            continue
        for prefers_nhwc in {False, architecture.is_convolutional}:
            try:
                calls[peer + " NHWC" * prefers_nhwc] = onnxruntime_call(
                    path, inputs, output, prefers_nhwc
                )
            except Exception as refusal:
                print(f"{name}: {peer} failed: {str(refusal)[:200]}", file=sys.stderr)
    torch.cuda.empty_cache()
    return calls


@torch.no_grad()
def work(name: str, peers: list[str], pipe: Connection) -> None:
    try:
        calls = prepare(name, peers)
    except Exception:
        traceback.print_exc()
        calls = {}
    pipe.send(bool(calls))
    pipe.recv()
    pipe.send(median_milliseconds(calls, rounds=3, burst=15))


def best(times: dict[str, float], *peers: str) -> float:
    return min((ms for name, ms in times.items() if name.startswith(peers)), default=float("nan"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""], help="parts of the cases' names")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=["eager", "compiled"])
    parser.add_argument("--seconds", type=float, default=3600, help="at most, for preparing")
    arguments = parser.parse_args()
    names = [name for name in ARCHITECTURES if any(word in name for word in arguments.words)]
    deadline = time.time() + arguments.seconds

    workers = {}
    for name in names:
        near, far = multiprocessing.Pipe()
        spawning = multiprocessing.get_context("spawn")
        process = spawning.Process(target=work, args=(name, arguments.peers, far))
        process.start()
        far.close()
        workers[name] = process, near
    for name, (process, pipe) in list(workers.items()):
        if not (pipe.poll(max(0, deadline - time.time())) and pipe.recv()):
            print(f"{name} was not prepared", file=sys.stderr)
            process.kill()
            del workers[name]

    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    print("| Model | headrace, ms | PyTorch, ms | Speed-up | ONNX Runtime, ms | Speed-up |")
    print("|---|--:|--:|--:|--:|--:|")
    ratios = []
    for name, (_, pipe) in workers.items():
        pipe.send("go")
        times = pipe.recv()
        ours, peers = times["headrace"], (best(times, "eager", "compiled"), best(times, "onnx"))
        cells = " | ".join(f"{ms:.2f} | {ms / ours:.2f}" for ms in peers)
        print(f"| {name} | {ours:.3f} | {cells} |", flush=True)
        ratios.append(peers[0] / ours)
    if arguments.peers:
        mean = statistics.geometric_mean(ratios)
        print(f"\nAgainst PyTorch: geometric mean {mean:.2f}, worst {min(ratios):.2f}")
    return 0 if len(workers) == len(names) else 1


if __name__ == "__main__":
    sys.exit(main())
