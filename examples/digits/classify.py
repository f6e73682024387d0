"""Reads handwritten digits with the small network that train.py made."""

import statistics
import timeit
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import headrace

FOLDER = Path(__file__).parent
SHOWN = 4
SHADES = " .:+#"


def draw(images: NDArray[np.float32], captions: list[str]) -> None:
    for row in range(8):
        lines = ("".join(2 * SHADES[round(ink / 4)] for ink in image[row]) for image in images)
        print("  ".join(lines))
    print("  ".join(caption.center(16) for caption in captions))


def median_microseconds(session: headrace.InferenceSession, pixels: NDArray[np.float32]) -> float:
    times = timeit.repeat(lambda: session.run(None, {"pixels": pixels}), number=1, repeat=500)
    return 1e6 * statistics.median(times)


def main() -> None:
    with np.load(FOLDER / "held_out.npz") as held_out:
        pixels, labels = held_out["pixels"].astype(np.float32), held_out["labels"]

    session = headrace.InferenceSession(FOLDER / "digits.onnx")
    (probabilities,) = session.run(None, {"pixels": pixels})

    print(f"Handwritten digits, on {session.get_providers()[0]}\n")
    draw(pixels[:SHOWN], [f"{p.argmax()} ({p.max():.1%})" for p in probabilities[:SHOWN]])
    correct = np.sum(probabilities.argmax(axis=1) == labels)
    print(f"\n{correct} of {len(labels)} held-out images correct")
    one, all_ = median_microseconds(session, pixels[:1]), median_microseconds(session, pixels)
    print(f"Median latency: {one:.0f} µs for one image, {all_:.0f} µs for all {len(labels)}")


if __name__ == "__main__":
    main()
