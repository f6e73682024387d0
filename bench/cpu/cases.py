"""What speed.py times: the six workloads, their quantized forms, and other kinds of model.

Files, inputs and expected outputs are made once, and kept in the cache of exports.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import torch
import transformers
from torch import Tensor

import exports
import workloads
from exports import Array

Feed = dict[str, Array]
Sample = tuple[Feed, list[Array]]


@dataclass(frozen=True)
class Case:
    name: str
    files: Callable[[], list[Path]]
    """headrace runs the first. A peer runs each, and is credited with the fastest."""
    draw: Callable[[], Sample]
    tolerance: float | None = 1e-4
    """None if the model rounds its activations, so that two runtimes agree only roughly."""
    suits_openvino: bool = True
    fused: Callable[[], Path] | None = None
    """One more file for ONNX Runtime, which its own offline optimiser has rewritten."""

    def sample(self) -> Sample:
        def write(path: Path) -> None:
            feed, want = self.draw()
            np.savez(path, *want, **{f"input {name}": x for name, x in feed.items()})

        stored = np.load(exports.cached(Path("samples", f"{self.name}.npz"), write))
        feed = {key[6:]: stored[key] for key in stored if key.startswith("input ")}
        return feed, [stored[f"arr_{i}"] for i in range(len(stored) - len(feed))]


def fused(name: str) -> Path:
    """The optimiser finds attention only in the eager form, and a session does not fuse it."""

    def write(path: Path) -> None:
        from onnxruntime.transformers import optimizer

        model: Any = workloads.build(name)
        # It finds none in GPT-2, whose eager form would also misread a mask of booleans.
        if name != "gpt2":
            model.model.set_attn_implementation("eager")
        workloads.export(name, path, model=model)
        config = model.model.config
        sizes = config.num_attention_heads, config.hidden_size
        rewritten = optimizer.optimize_model(str(path), config.model_type, *sizes, opt_level=0)
        rewritten.save_model_to_file(str(path))

    return exports.cached(Path("fused", f"{name}.onnx"), write)


def workload(name: str, *shape: int) -> Case:
    return Case(
        f"{name} {'x'.join(map(str, shape))}",
        lambda: [exports.exported(name, exporter) for exporter in exports.EXPORTERS],
        lambda: exports.sample(name, workloads.build(name), shape),
        exports.tolerance(name),
        fused=None if name in workloads.CONVOLUTIONAL else functools.partial(fused, name),
    )


def as_onnxruntime_gives(
    name: str, file: Callable[[], Path], feed: Callable[[], Feed], suits_openvino: bool = True
) -> Case:
    def draw() -> Sample:
        return feed(), onnxruntime.InferenceSession(file()).run(None, feed())

    return Case(name, lambda: [file()], draw, suits_openvino=suits_openvino)


def cached(write: Callable[[Path], None]) -> Callable[[], Path]:
    """Makes a function that writes a model into one that returns the file."""
    return functools.partial(exports.cached, Path("cpu", f"{write.__name__}.onnx"), write)


def normal(*shape: int) -> Array:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def trace(
    path: Path,
    model: torch.nn.Module,
    function: Callable[..., Any],
    feed: Feed,
    free_axes: Callable[[str], Sequence[int]],
) -> None:
    """Exports `function(model, *inputs)`."""

    class Call(torch.nn.Module):
        def forward(self, *inputs: Tensor) -> Any:
            return function(self.model, *inputs)

    call = Call()
    call.model = model.requires_grad_(False)
    torch.onnx.export(
        call.eval(),
        tuple(map(torch.from_numpy, feed.values())),
        path,
        input_names=list(feed),
        dynamic_axes={name: {a: f"{name}_{a}" for a in free_axes(name)} for name in feed},
        dynamo=False,
        opset_version=17,
    )


def cache_of(past: Sequence[Tensor]) -> transformers.DynamicCache:
    cache = transformers.DynamicCache()
    for layer in range(len(past) // 2):
        cache.update(past[2 * layer], past[2 * layer + 1], layer)
    return cache


def tensors_in(cache: transformers.DynamicCache) -> Iterator[Tensor]:
    return (part for layer in cache.layers for part in (layer.keys, layer.values))


def decoder_axes(name: str) -> Sequence[int]:
    return (0, 2) if name.startswith("past") else (0, 1)


# ---- Quantized


@cached
def minilm_int8(path: Path) -> None:
    from onnxruntime import quantization

    quantization.quantize_dynamic(exports.exported("minilm", "trace"), path)


@cached
def fused_minilm_int8(path: Path) -> None:
    from onnxruntime import quantization

    options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantization.quantize_dynamic(fused("minilm"), path, extra_options=options)


def picture(seed: int = 0) -> Feed:
    """Smooth waves under some noise, at the scale of a normalised photograph."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[:224, :224]
    across, down, phase = rng.uniform(-0.2, 0.2, (3, 1, 3, 1, 1))
    waves = 1.5 * np.sin(across * x + down * y + 15 * phase)
    return {"pixels": (waves + rng.normal(0, 0.3, waves.shape)).astype(np.float32)}


@cached
def trained_resnet50(path: Path) -> None:
    """Seeded weights would amplify the rounding until no check could fail."""
    model = transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    trace(path, model, lambda net, x: net(x).logits, picture(), lambda _: [0])


@cached
def resnet50_qdq(path: Path) -> None:
    from onnxruntime import quantization

    class Pictures(quantization.CalibrationDataReader):
        feeds = map(picture, range(4))

        def get_next(self) -> Feed | None:
            return next(self.feeds, None)

    quantization.quant_pre_process(trained_resnet50(), path, skip_symbolic_shape=True)
    quantization.quantize_static(
        path, path, Pictures(), per_channel=True, activation_type=quantization.QuantType.QUInt8
    )


def llama_feed(length: int, seen: int) -> Feed:
    past = {f"past_{i}": np.roll(normal(1, 3, seen, 64), i) for i in range(60)}
    return {"input_ids": np.arange(length)[None] + 1000, **past}


@cached
def llama(path: Path) -> None:
    """The size of SmolLM2-135M. It gives the last token's logits and the cache."""

    def step(model: Any, input_ids: Tensor, *past: Tensor) -> tuple[Tensor, ...]:
        cache, seen = cache_of(past), past[0].shape[2]
        keys = torch.arange(seen + input_ids.shape[1])
        causal = (keys[None, :] <= keys[seen:, None])[None, None]
        hidden = model.model(input_ids, causal, keys[None, seen:], cache).last_hidden_state
        return model.lm_head(hidden[:, -1]), *tensors_in(cache)

    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=30,
        num_attention_heads=9,
        num_key_value_heads=3,
    )
    model = transformers.LlamaForCausalLM(config)
    model.lm_head = torch.nn.Sequential(torch.nn.Unflatten(0, (-1, 1)), model.lm_head)
    trace(path, model, step, llama_feed(3, 5), decoder_axes)


def to_4_bits(path: Path, accuracy_level: int | None) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(
        onnx.load(llama()), block_size=32, is_symmetric=True, accuracy_level=accuracy_level
    )
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))


@cached
def llama_4_bits(path: Path) -> None:
    to_4_bits(path, None)


@cached
def llama_4_bits_level_4(path: Path) -> None:
    """This level lets a runtime round the activations to 8 bits."""
    to_4_bits(path, 4)


def rounding(
    name: str, file: Callable[[], Path], exact: Case, fused: Callable[[], Path] | None = None
) -> Case:
    return Case(name, lambda: [file()], exact.sample, None, suits_openvino=False, fused=fused)


def llama_cases(length: int, seen: int) -> list[Case]:
    name = f"llama 4-bit 1x{length}x{seen}"
    exact = as_onnxruntime_gives(
        name, llama_4_bits, lambda: llama_feed(length, seen), suits_openvino=False
    )
    return [exact, rounding(f"{name}, accuracy level 4", llama_4_bits_level_4, exact)]


# ---- Other kinds


def whisper() -> Any:
    torch.manual_seed(0)
    return transformers.WhisperForConditionalGeneration(transformers.WhisperConfig())


def spectrogram() -> Feed:
    return {"features": normal(1, 80, 3000)}


@cached
def whisper_encoder(path: Path) -> None:
    trace(path, whisper().get_encoder(), lambda net, x: net(x)[0], spectrogram(), lambda _: [0])


def whisper_feed() -> Feed:
    lengths = [20] * 8 + [1500] * 8
    past = {f"past_{i}": np.roll(normal(1, 6, n, 64), i) for i, n in enumerate(lengths)}
    return {"input_ids": np.array([[1000]]), **past}


@cached
def whisper_decoder(path: Path) -> None:
    """One token, given the cache of earlier ones and the keys and values of the sound."""

    def step(model: Any, input_ids: Tensor, *past: Tensor) -> tuple[Tensor, ...]:
        cache = transformers.EncoderDecoderCache(cache_of(past[:8]), cache_of(past[8:]))
        sound = (torch.zeros(1, 1500, model.config.d_model),)
        result = model(decoder_input_ids=input_ids, encoder_outputs=sound, past_key_values=cache)
        return result.logits, *tensors_in(cache.self_attention_cache)

    trace(path, whisper(), step, whisper_feed(), decoder_axes)


def piper() -> Path:
    from huggingface_hub import hf_hub_download

    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    return Path(hf_hub_download("rhasspy/piper-voices", voice))


def phonemes() -> Feed:
    return {
        "input": np.random.default_rng(0).integers(14, 40, (1, 60)),
        "input_lengths": np.array([60]),
        "scales": np.float32([0, 1, 0]),  # No noise, so that two runtimes can agree.
    }


def sequence() -> Feed:
    return {"x": normal(200, 1, 128)}


@cached
def lstm(path: Path) -> None:
    torch.manual_seed(0)
    model = torch.nn.LSTM(128, 256, num_layers=2, bidirectional=True)
    trace(path, model, lambda net, x: net(x)[0], sequence(), lambda _: [0])


@cached
def forest(path: Path) -> None:
    import skl2onnx
    from sklearn.ensemble import RandomForestRegressor

    x = normal(2000, 30)
    trees = RandomForestRegressor(500, max_depth=10, max_features="sqrt", random_state=0)
    onnx.save(skl2onnx.to_onnx(trees.fit(x, np.sin(x).sum(1)), x), path)


@cached
def loop(path: Path) -> None:
    text = """<ir_version: 9, opset_import: ["": 18]>
    steps (float[1, 16] x, float[16, 16] w) => (float[1, 16] y) {
      count = Constant <value_int = 10000> ()
      y = Loop (count, , x) <body = step (int64 i, bool go, float[1, 16] h)
          => (bool on, float[1, 16] next) {
        on = Identity (go)
        product = MatMul (h, w)
        sum = Add (product, x)
        next = Tanh (sum)
      }>
    }"""
    onnx.save(onnx.parser.parse_model(text), path)


SEVEN = [
    workload(name, *shape)
    for name, known in workloads.WORKLOADS.items()
    for shape in known.shapes
    if shape[0] == 1
]
BATCHED = [workload("bert", 8, 128), workload("resnet50", 32)]
QUANTIZED = [
    rounding("minilm int8 1x32", minilm_int8, workload("minilm", 1, 32), fused_minilm_int8),
    rounding(
        "resnet50 int8 QDQ 1",
        resnet50_qdq,
        as_onnxruntime_gives("trained resnet50", trained_resnet50, picture),
    ),
    *llama_cases(1, 127),
    *llama_cases(64, 16),
]
OTHERS = [
    as_onnxruntime_gives("whisper-tiny encoder", whisper_encoder, spectrogram),
    as_onnxruntime_gives("whisper-tiny decoder", whisper_decoder, whisper_feed),
    as_onnxruntime_gives("piper 60 phonemes", piper, phonemes),
    as_onnxruntime_gives("lstm 200 steps", lstm, sequence),
    as_onnxruntime_gives(
        "forest 1 row", forest, lambda: {"X": normal(1, 30)}, suits_openvino=False
    ),
    as_onnxruntime_gives(
        "forest 1000 rows", forest, lambda: {"X": normal(1000, 30)}, suits_openvino=False
    ),
    as_onnxruntime_gives(
        "loop 10,000 steps", loop, lambda: {"x": normal(1, 16), "w": normal(16, 16) / 8}
    ),
]
