"""Libraries that depend on onnxruntime give the same answers on headrace, unmodified."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

# They need older releases of PyTorch's libraries than the other tests, and so their own Python.
PYTHON = os.environ.get("DEPENDENTS_PYTHON")
SCRIPT = Path(__file__).with_name("dependents.py")


@pytest.mark.skipif(not PYTHON, reason="runs in make test-dependents")
@pytest.mark.parametrize(
    "name",
    [
        "optimum_features",
        "optimum_generation",
        "sentence_transformers",
        "fastembed",
        "rapidocr",
        "silero_vad",
        "piper",
    ],
)
def test_the_answers_are_the_same(name, tmp_path):
    def answers(*start):
        file = tmp_path / "answers.npz"
        subprocess.run([PYTHON, *start, SCRIPT, name, file], check=True, stdout=sys.stderr)
        return dict(np.load(file))

    theirs, ours = answers(), answers("-m", "headrace.as_onnxruntime")
    assert (theirs.pop("runtime"), ours.pop("runtime")) == ("onnxruntime", "headrace")
    assert theirs and theirs.keys() == ours.keys()
    for key, expected in theirs.items():
        if expected.dtype.kind == "f":
            assert ours[key].shape == expected.shape
            assert np.linalg.norm(ours[key] - expected) <= 1e-3 * np.linalg.norm(expected)
        else:
            np.testing.assert_array_equal(ours[key], expected, strict=True)
