"""The demo's trained model."""

import re
import runpy
from pathlib import Path

import numpy as np
from onnx.reference import ReferenceEvaluator

import headrace

FOLDER = Path(__file__).parents[3] / "examples/digits"


def test_agrees_with_the_onnx_reference(load_strictly):
    with np.load(FOLDER / "held_out.npz") as held_out:
        feed = {"pixels": held_out["pixels"].astype(np.float32)}
    peer = ReferenceEvaluator(str(FOLDER / "digits.onnx"))
    got = load_strictly(FOLDER / "digits.onnx").run(None, feed)
    np.testing.assert_allclose(got, peer.run(None, feed), atol=1e-5)


def test_the_demo_reads_most_digits_correctly(capsys):
    runpy.run_path(str(FOLDER / "classify.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert headrace.get_available_providers()[0] in printed
    assert int(re.search(r"(\d+) of 360 held-out images correct", printed)[1]) >= 345
