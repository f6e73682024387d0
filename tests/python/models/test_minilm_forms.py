"""MiniLM after each of ONNX Runtime's offline tools, against ONNX Runtime."""

from pathlib import Path

import numpy as np
import onnx
import pytest

pytestmark = pytest.mark.full

PUBLISHED = "Xenova/all-MiniLM-L6-v2"
SHAPES = [(2, 9), (1, 1), (3, 70)]


def to_float16(source, target):
    from onnxruntime.transformers import float16, onnx_model

    model = onnx_model.OnnxModel(
        float16.convert_float_to_float16(onnx.load(source), keep_io_types=True)
    )
    model.topological_sort()
    onnx.save(model.model, target)


def to_int8(source, target):
    from onnxruntime import quantization

    quantization.quantize_dynamic(source, target, per_channel=True, reduce_range=True)


def to_4_bits(source, target):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32, is_symmetric=False)
    quantizer.process()
    quantizer.model.save_model_to_file(str(target))


def optimised(source, target):
    from onnxruntime.transformers import optimizer

    optimizer.optimize_model(str(source), "bert", opt_level=0).save_model_to_file(str(target))


def optimised_int8(source, target):
    from onnxruntime import quantization

    optimised(source, target)
    fused = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantization.quantize_dynamic(target, target, reduce_range=True, extra_options=fused)


# What writes each form, an operator that it must then have, and the error allowed. None means that
# the model rounds its activations: one that rounds the other way spreads, so two runtimes agree
# only to about what quantizing costs.
FORMS = {
    "float16": (to_float16, "Cast", 1e-2),
    "int8": (to_int8, "MatMulInteger", None),
    "4_bits": (to_4_bits, "MatMulNBits", 1e-4),
    "optimised": (optimised, "SkipLayerNormalization", 1e-4),
    "optimised_int8": (optimised_int8, "MatMulInteger", None),
}


def sample(architectures, shape):
    feed = architectures.tokens(*shape)
    return {**feed, "token_type_ids": np.zeros(shape, np.int64)}


def plain_model(architectures, weights):
    if weights == "real":
        from huggingface_hub import hf_hub_download

        return hf_hub_download(PUBLISHED, "onnx/model.onnx")
    feed = sample(architectures, SHAPES[0])
    call = architectures.Call(
        architectures.load("minilm", weights, attn_implementation="eager"),
        lambda model, *inputs: model(*inputs).to_tuple()[:1],
    )
    return call.export("seeded/minilm", "trace", feed, {n: {0: "batch", 1: "length"} for n in feed})


@pytest.fixture
def compare(architectures, exports, load_strictly, onnxruntime_session, run_on_device):
    def compare(path, plain_path, tolerance):
        session, peer, plain = load_strictly(path), *map(onnxruntime_session, (path, plain_path))
        for shape in SHAPES:
            feed = sample(architectures, shape)
            got, want = run_on_device(session, feed), peer.run(None, feed)
            if tolerance is None:
                exact = plain.run(None, feed)[0]
                loss = np.linalg.norm(want[0] - exact)
                assert np.linalg.norm(got[0] - want[0]) < loss, shape
                assert np.linalg.norm(got[0] - exact) < 1.25 * loss, shape
            else:
                assert exports.relative_error(got, want) < tolerance, shape
        assert session.statistics().programs_compiled == 1

    return compare


@pytest.mark.parametrize("weights", ["real", "seeded"])
@pytest.mark.parametrize("form", FORMS)
def test_form(architectures, exports, compare, form, weights):
    convert, operator, tolerance = FORMS[form]
    plain = plain_model(architectures, weights)
    path = exports.cached(Path("forms", weights, f"{form}.onnx"), lambda to: convert(plain, to))
    assert operator in {node.op_type for node in onnx.load(path).graph.node}
    compare(path, plain, tolerance)


def test_int8_as_published(architectures, compare):
    from huggingface_hub import hf_hub_download

    path = hf_hub_download(PUBLISHED, "onnx/model_quantized.onnx")
    compare(path, plain_model(architectures, "real"), None)
