"""ONNX Runtime GenAI, unmodified, gives the same logits on headrace for what its builder writes."""

import importlib.metadata
import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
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


def built_for(device, factory, *names):
    folder = factory.mktemp(device)
    run(sys.executable, HERE / "build_models.py", folder, device, *names)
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
    errors = [np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(ours[name], theirs[name])]
    # For CUDA the builder quantizes rounded weights, so a router may send one token elsewhere.
    routes_differ = provider != "CPUExecutionProvider" and name in ("gpt_oss_int4", "lfm2_moe")
    assert (np.median if routes_differ else np.max)(errors) <= tolerance


@pytest.fixture(scope="module")
def moved_to_cpu(tmp_path_factory):
    """Models in the forms that the builder writes only for CUDA, set to run on the CPU."""
    folder = built_for(
        "cuda", tmp_path_factory, "gpt_oss_int4", "gpt_oss_plain", "llama", "llama_paged"
    )
    for file in folder.glob("*/genai_config.json"):
        config = json.loads(file.read_text())
        config["model"]["decoder"]["session_options"]["provider_options"] = []
        file.write_text(json.dumps(config))
    return folder


def test_experts_in_the_layout_of_cutlass(moved_to_cpu):
    logits = generated(LAUNCHER, moved_to_cpu, ["gpt_oss_int4", "gpt_oss_plain"])
    assert logits["gpt_oss_plain"].dtype == np.float32
    np.testing.assert_array_equal(logits["gpt_oss_int4"], logits["gpt_oss_plain"])


def logits_from_session(runtime, provider, folder):
    """Of a prompt and five more tokens, with one buffer as past and present."""
    session = runtime.InferenceSession(folder / "model.onnx", providers=[provider])
    decoder = json.loads((folder / "genai_config.json").read_text())["model"]["decoder"]
    device = "cpu" if provider == "CPUExecutionProvider" else "cuda"
    binding, caches, logits = session.io_binding(), [], []
    for name in (x.name for x in session.get_inputs() if x.name.startswith("past")):
        sliding = decoder["sliding_window"]
        capacity = sliding["window_size"] if int(name.split(".")[1]) in sliding["layers"] else 32
        zeros = np.zeros((1, decoder["num_key_value_heads"], capacity, decoder["head_size"]), "f2")
        caches.append((name, runtime.OrtValue.ortvalue_from_numpy(zeros, device, 0)))
    tokens = np.random.default_rng(0).integers(0, 250, (1, 12))
    for start, end in itertools.pairwise([0, *range(7, 13)]):
        binding.bind_cpu_input("input_ids", tokens[:, start:end])
        binding.bind_cpu_input("attention_mask", np.ones((1, end), np.int64))
        binding.bind_output("logits")
        for name, cache in caches:
            binding.bind_ortvalue_input(name, cache)
            binding.bind_ortvalue_output(name.replace("past_key_values", "present"), cache)
        session.run_with_iobinding(binding)
        logits.extend(binding.get_outputs()[0].numpy()[0].astype(np.float32))
    return np.array(logits)


# The peer's CPU provider reads only the plain layout.
def test_experts_for_cuda_match_the_peer_on_the_same_weights(provider, moved_to_cpu):
    want = logits_from_session(onnxruntime, "CPUExecutionProvider", moved_to_cpu / "gpt_oss_plain")
    got = logits_from_session(headrace, provider, moved_to_cpu / "gpt_oss_int4")
    assert np.max(np.linalg.norm(got - want, axis=1) / np.linalg.norm(want, axis=1)) < 0.01


def test_continuous_batching_gives_each_prompt_its_own_text(moved_to_cpu):
    models = [moved_to_cpu / "llama_paged", moved_to_cpu / "llama"]
    printed = run(*LAUNCHER, HERE / "continuous_batch.py", *models, stdout=subprocess.PIPE).stdout
    together, alone = json.loads(printed)
    assert together == alone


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
