"""Text to speech, whose length depends on the values that the model computes."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

import headrace

pytestmark = pytest.mark.full

LENGTHS = [23, 7, 40]


def without_noise(path):
    """The model with each random number a constant, so that two runtimes can agree."""
    model = onnx.load(path)
    nodes = []
    for node in model.graph.node:
        if node.op_type.startswith("Random"):
            shape = f"{node.output[0]}_shape"
            value = onnx.numpy_helper.from_array(np.float32([0.25]))
            nodes.append(helper.make_node("Shape", node.input, [shape]))
            nodes.append(helper.make_node("ConstantOfShape", [shape], node.output, value=value))
        else:
            nodes.append(node)
    graph = model.graph
    model.graph.CopyFrom(
        helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer)
    )
    return model


def phonemes(length):
    return np.random.default_rng(length).integers(14, 40, (1, length))


@pytest.fixture
def assert_on_device(provider, tmp_path):
    """These models read their length back, so no one plan shows where they run; a profile does."""

    def check(path, feed):
        options = headrace.SessionOptions(
            enable_profiling=True, profile_file_prefix=str(tmp_path / "profile")
        )
        precision = {"use_tf32": 0} if provider == "CUDAExecutionProvider" else {}
        session = headrace.InferenceSession(path, options, providers=[(provider, precision)])
        session.run(None, feed)
        events = [event["args"] for event in json.loads(Path(session.end_profiling()).read_text())]
        (device,) = {event["device"] for event in events if "device" in event}
        assert device.startswith("cuda" if precision else "cpu")
        in_kernels = " ".join(event.get("nodes", "") for event in events)
        for node in onnx.load(path).graph.node:
            if node.op_type in ("ConvTranspose", "CumSum", "LSTM", "InstanceNormalization"):
                assert f"'{node.name}'" in in_kernels

    return check


def test_piper_voice(exports, load_strictly, onnxruntime_session):
    from huggingface_hub import hf_hub_download

    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    path = hf_hub_download("rhasspy/piper-voices", voice)
    session, peer = load_strictly(path), onnxruntime_session(path)
    for length in LENGTHS:
        feed = {
            "input": phonemes(length),
            "input_lengths": np.array([length]),
            "scales": np.float32([0, 1, 0]),  # The noise, the pace, and the noise of the pace.
        }
        assert exports.relative_error(session.run(None, feed), peer.run(None, feed)) < 1e-3
    feed["scales"] = np.float32([0.667, 1, 0])
    first, second = (session.run(None, feed)[0] for _ in range(2))
    assert np.isfinite(first).all() and not np.array_equal(first, second)


def test_kokoro(exports, load_strictly, onnxruntime_session):
    """Kokoro reads the phases of a spectrum in which most bins are only rounding error, so ONNX
    Runtime differs from itself by 60% once it optimises. So the spectra are compared, and then
    the speech from the same phases."""
    from huggingface_hub import hf_hub_download

    model = without_noise(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"))
    join = next(node for node in model.graph.node if node.name.endswith("generator/Concat_3"))
    sizes, phases = (
        helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, None) for n in join.input
    )
    model.graph.output.extend([sizes, phases])
    peer = onnxruntime_session(model.SerializeToString())
    join.input[1] = "phases"
    model.graph.input.append(
        helper.make_tensor_value_info("phases", onnx.TensorProto.FLOAT, [1, 11, None])
    )
    session = load_strictly(model.SerializeToString())
    for length in LENGTHS[:2]:
        style = np.random.default_rng(length).normal(0, 0.1, (1, 256)).astype(np.float32)
        feed = {"input_ids": phonemes(length), "style": style, "speed": np.float32([1])}
        want = peer.run(None, feed)
        got = session.run(None, {**feed, "phases": want[2]})
        # The source is the sine of a running sum in the thousands, which float32 holds to 1e-3.
        got, want = ([y, size * np.cos(at), size * np.sin(at)] for y, size, at in (got, want))
        assert exports.relative_error(got, want) < 1e-2


def test_seeded_vits(architectures, exports, load_strictly, assert_on_device):
    """Piper's voices are this architecture."""
    call = architectures.Call(
        architectures.load("vits", "seeded"), lambda m, x: m(x).to_tuple()[:1]
    )
    feeds = [{"input_ids": phonemes(length) - 5} for length in LENGTHS]
    path = call.export("seeded/vits", "trace", feeds[0], {"input_ids": {1: "n"}})
    assert_on_device(path, feeds[0])
    session = load_strictly(path)
    for feed in feeds:
        assert exports.relative_error(session.run(None, feed), call.run(feed)) < 1e-4


def test_seeded_kokoro_design(architectures, exports, load_strictly, assert_on_device):
    call = architectures.Call(architectures.seeded(architectures.StyledSpeech), lambda m, *x: m(*x))
    style = np.random.default_rng(0).normal(0, 1, (1, 64)).astype(np.float32)
    feeds = [{"input_ids": phonemes(length), "style": style} for length in LENGTHS]
    path = call.export("seeded/speech", "trace", feeds[0], {"input_ids": {1: "n"}})
    assert_on_device(path, feeds[0])
    session = load_strictly(path)
    for feed in feeds:
        assert exports.relative_error(session.run(None, feed), call.run(feed)) < 1e-4
