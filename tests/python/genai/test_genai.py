"""ONNX Runtime GenAI, unmodified, gives the same logits on headrace for what its builder writes."""

import importlib.metadata
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from build_models import RECIPES

import headrace

pytestmark = pytest.mark.full
HERE = Path(__file__).parent
LAUNCHER = [sys.executable, "-m", "headrace.as_onnxruntime"]
EXEC = [Path(headrace.__file__).with_name("headrace"), "exec", "--", sys.executable]


def run(*command, **details):
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
    return subprocess.run(command, check=True, env=environment, **details)


def built_for(device, factory):
    folder = factory.mktemp(device)
    run(sys.executable, HERE / "build_models.py", folder, device)
    return folder


def generated(python, folder, names=RECIPES):
    run(*python, HERE / "generate.py", folder / "logits.npz", *(folder / name for name in names))
    return dict(np.load(folder / "logits.npz"))


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return built_for("cpu", tmp_path_factory)


@pytest.fixture(scope="module")
def theirs(models):
    return generated([sys.executable], models)


@pytest.fixture(scope="module")
def ours(provider, models, tmp_path_factory):
    if provider == "CPUExecutionProvider":
        return generated(LAUNCHER, models)
    if not any(importlib.metadata.distributions(name="onnxruntime-genai-cuda")):
        pytest.skip("needs onnxruntime-genai-cuda")
    return generated(LAUNCHER, built_for("cuda", tmp_path_factory))


def test_only_one_runtime_is_in_the_process(ours, theirs, models):
    assert list(theirs["runtimes"]) == ["onnxruntime"]
    assert list(ours["runtimes"]) == ["headrace"]
    assert list(generated(EXEC, models, ["llama"])["runtimes"]) == ["headrace"]


@pytest.mark.parametrize("name", RECIPES)
def test_the_logits_are_the_same(name, provider, ours, theirs):
    assert ours[name].dtype == theirs[name].dtype == np.float32, (ours[name], theirs[name])
    # Where activations or the cache are quantized, a value near a tie may round either way.
    is_quantized = RECIPES[name].precision == "int4" or name.endswith("_cache")
    tolerance = 0.05 if is_quantized else 1e-4 if provider == "CPUExecutionProvider" else 0.01
    assert np.linalg.norm(ours[name] - theirs[name]) <= tolerance * np.linalg.norm(theirs[name])


@pytest.mark.parametrize("name", ["gpt_oss_int4"])
def test_experts_built_for_cuda_run_on_the_cpu(name, theirs, tmp_path):
    """Their weights are in the layout of CUTLASS's kernels."""
    run(sys.executable, HERE / "build_models.py", tmp_path, "cuda", name)
    config = json.loads((tmp_path / name / "genai_config.json").read_text())
    config["model"]["decoder"]["session_options"]["provider_options"] = []
    (tmp_path / name / "genai_config.json").write_text(json.dumps(config))
    logits = generated(LAUNCHER, tmp_path, [name])[name]
    assert np.linalg.norm(logits - theirs[name]) <= 0.05 * np.linalg.norm(theirs[name])


def test_the_chat_example(tmp_path):
    builder = [
        "-m",
        "onnxruntime_genai.models.builder",
        "-m",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
    ]
    settings = ["-p", "int4", "-e", "cpu", "--extra_options", "hf_token=false"]
    run(sys.executable, *builder, "-o", tmp_path, "-c", tmp_path / "cache", *settings)
    questions = "What is the capital of France?\nAnd of Italy?\n"
    chat = [sys.executable, HERE.parents[2] / "examples/chat.py", tmp_path]
    answers = run(*chat, input=questions, capture_output=True, text=True).stdout
    assert 0 <= answers.index("Paris") < answers.index("Rome")
