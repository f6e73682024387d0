"""What calls.py times in a fresh process, which does not import PyTorch.

`fresh.py MODEL ANSWERS.npz` prints a line at the first answer, then times calls of random
lengths and prints the figures as JSON. The last few answers are saved, to be checked.
"""

import json
import statistics
import sys
import time

import numpy as np

import headrace

SHORTEST, LONGEST, WIDTH = 8, 512, 768


def seconds_for(session: headrace.InferenceSession, binding: headrace.IOBinding) -> float:
    start = time.perf_counter()
    session.run_with_iobinding(binding)
    return time.perf_counter() - start


def main(model: str, answers: str) -> None:
    random = np.random.default_rng(0)
    ids = random.integers(1000, 30000, (1, LONGEST))
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    session = headrace.InferenceSession(model, providers=["CUDAExecutionProvider"])
    session.run(None, {name: x[:, :128] for name, x in feed.items()})
    print("answered", flush=True)

    inputs = {name: headrace.OrtValue.ortvalue_from_numpy(x, "cuda") for name, x in feed.items()}
    output = headrace.OrtValue.ortvalue_from_shape_and_type([LONGEST, WIDTH], np.float16, "cuda")

    def binding_for(length: int) -> headrace.IOBinding:
        binding = session.io_binding()
        for name, x in inputs.items():
            binding.bind_input(name, "cuda", 0, np.int64, (1, length), x.data_ptr())
        name, shape = session.get_outputs()[0].name, (1, length, WIDTH)
        binding.bind_output(name, "cuda", 0, np.float16, shape, output.data_ptr())
        return binding

    lengths = random.integers(SHORTEST, LONGEST + 1, 1000).tolist()
    bindings = {length: binding_for(length) for length in lengths}
    times = [seconds_for(session, bindings[length]) for length in lengths]

    saved = {}
    for length in lengths[:5]:
        session.run_with_iobinding(bindings[length])
        saved[f"ids{length}"], saved[f"answer{length}"] = ids[:, :length], output.numpy()[:length]
    np.savez(answers, allow_pickle=False, **saved)

    steady = {
        length: statistics.median([seconds_for(session, binding) for _ in range(17)][-5:])
        for length, binding in bindings.items()
    }
    figures = {"total": sum(times), "slowest": max(times), "median": statistics.median(times)}
    print(json.dumps(figures | {"steady": sum(steady[length] for length in lengths)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
