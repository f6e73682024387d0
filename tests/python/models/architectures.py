"""Published architectures as users export them: with real weights, or small and seeded."""

from pathlib import Path

import numpy as np
import torch
import transformers

import exports

ENCODER = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
BLOCKS = {**ENCODER, "intermediate_size": 128}
TWO_STACKS = {
    "d_model": 64,
    **{f"{side}_layers": 2 for side in ("encoder", "decoder")},
    **{f"{side}_attention_heads": 2 for side in ("encoder", "decoder")},
    **{f"{side}_ffn_dim": 128 for side in ("encoder", "decoder")},
}
RESNET = {"embedding_size": 16, "hidden_sizes": [32, 64, 96, 128], "depths": [1, 2, 1, 1]}
LLAMA = {**BLOCKS, "num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": 1000}
VITS = {**ENCODER, "ffn_dim": 128, "flow_size": 64, "upsample_initial_channel": 64}

# The repository, the class, and what makes its configuration small.
MODELS = {
    "bert": ("google-bert/bert-base-uncased", "BertModel", BLOCKS),
    "minilm": ("sentence-transformers/all-MiniLM-L6-v2", "BertModel", BLOCKS),
    "roberta": ("FacebookAI/roberta-base", "RobertaModel", BLOCKS),
    "distilbert": (
        "distilbert/distilbert-base-uncased",
        "DistilBertModel",
        {"dim": 64, "n_layers": 2, "n_heads": 2, "hidden_dim": 128},
    ),
    "gpt2": ("openai-community/gpt2", "GPT2LMHeadModel", {"n_embd": 64, "n_layer": 2, "n_head": 2}),
    "smollm2": ("HuggingFaceTB/SmolLM2-135M-Instruct", "LlamaForCausalLM", LLAMA),
    "t5": (
        "google-t5/t5-small",
        "T5ForConditionalGeneration",
        {"d_model": 64, "d_kv": 32, "d_ff": 128, "num_layers": 2, "num_heads": 2},
    ),
    "whisper": ("openai/whisper-tiny", "WhisperForConditionalGeneration", TWO_STACKS),
    "wav2vec2": (
        "facebook/wav2vec2-base-960h",
        "Wav2Vec2ForCTC",
        {**BLOCKS, "conv_dim": [32] * 7},
    ),
    "vit": ("google/vit-base-patch16-224", "ViTForImageClassification", BLOCKS),
    "dinov2": ("facebook/dinov2-small", "Dinov2Model", ENCODER),
    "detr": ("facebook/detr-resnet-50", "DetrForObjectDetection", TWO_STACKS),
    "resnet": ("microsoft/resnet-50", "ResNetForImageClassification", RESNET),
    "vits": (None, "VitsModel", {**VITS, "noise_scale": 0.0, "noise_scale_duration": 0.0}),
}


def seeded(build):
    torch.manual_seed(0)
    model = build().eval().requires_grad_(False)
    # Fresh biases are 0 and norm scales 1, which would hide a dropped one.
    for parameter in model.parameters():
        parameter.add_(0.03 * torch.randn_like(parameter))
    return model


def load(name, weights, **options):
    repository, class_name, small = MODELS[name]
    model_class = getattr(transformers, class_name)
    if weights == "real":
        return model_class.from_pretrained(repository, dtype=torch.float32, **options).eval()
    if name == "detr":
        backbone = transformers.ResNetConfig(**RESNET, out_features=["stage4"])
        small = {**small, "backbone_config": backbone}
    return seeded(lambda: model_class(model_class.config_class(**small, **options)))


class Call(torch.nn.Module):
    """`function(model, *inputs)` as a module, which is what the exporters take."""

    def __init__(self, model, function):
        super().__init__()
        self.model, self.function = model.requires_grad_(False), function
        self.eval()

    def forward(self, *inputs):
        return self.function(self.model, *inputs)

    def run(self, feed):
        return [y.numpy() for y in self(*map(torch.from_numpy, feed.values()))]

    def export(self, label, exporter, feed, free_axes):
        """The cached file. `free_axes` names the free axes of each input."""
        if exporter == "dynamo":
            free = (dict.fromkeys(free_axes[name], torch.export.Dim.DYNAMIC) for name in feed)
            options = {"dynamo": True, "dynamic_shapes": (tuple(free),)}
        else:
            options = {"dynamo": False, "dynamic_axes": free_axes, "opset_version": 17}

        def write(path):
            inputs = tuple(map(torch.from_numpy, feed.values()))
            torch.onnx.export(self, inputs, path, input_names=list(feed), **options)

        return exports.cached(Path(exporter, f"{label}.onnx"), write)


def tokens(batch, length, vocabulary=1000):
    """Each row after the first is shorter, and padded."""
    ids = np.random.default_rng(length).integers(5, vocabulary, (batch, length))
    mask = np.arange(length) < length - length // 4 * np.arange(batch)[:, None]
    return {"input_ids": ids, "attention_mask": mask.astype(np.int64)}


def pictures(count, height=224, width=224):
    """Smooth waves under some noise, at the scale of normalised photographs."""
    rng = np.random.default_rng(count)
    y, x = np.mgrid[:height, :width]
    across, down, phase = rng.uniform(-0.2, 0.2, (3, count, 3, 1, 1))
    pixels = 1.5 * np.sin(across * x + down * y + 15 * phase)
    return {"pixel_values": (pixels + rng.normal(0, 0.3, pixels.shape)).astype(np.float32)}


def sounds(count, length):
    rng = np.random.default_rng(length)
    tones = np.sin(rng.uniform(0.02, 0.2, (count, 1)) * np.arange(length) ** 1.02)
    return {"input_values": (tones + rng.normal(0, 0.1, tones.shape)).astype(np.float32)}


def spectrograms(count):
    return {"input_features": pictures(count, 80, 3000)["pixel_values"][:, 0] / 2}


def decoder_step(model, input_ids, attention_mask, *rest):
    """The logits and the new cache, from the cache and, if it has one, the encoder's result."""
    has_encoder = model.config.is_encoder_decoder
    past = rest[has_encoder:]
    cache = transformers.DynamicCache()
    for layer in range(len(past) // 2):
        cache.update(past[2 * layer], past[2 * layer + 1], layer)
    if has_encoder:
        logits = model(
            decoder_input_ids=input_ids,
            decoder_attention_mask=attention_mask,
            encoder_outputs=(rest[0],),
            past_key_values=transformers.EncoderDecoderCache(cache, transformers.DynamicCache()),
        ).logits
    else:
        logits = model(input_ids, attention_mask=attention_mask, past_key_values=cache).logits
    return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


def blank_cache(model, batch, length):
    config = model.config
    layers = getattr(config, "num_decoder_layers", None) or config.num_hidden_layers
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    shape = (batch, heads, length, config.hidden_size // config.num_attention_heads)
    return {f"past_{i}": np.zeros(shape, np.float32) for i in range(2 * layers)}


class StyledSpeech(torch.nn.Module):
    """Kokoro's design in miniature, since no library here builds it: ALBERT, bidirectional LSTMs,
    frames repeated by predicted durations, adaptive instance norms with snake activations, a sine
    source seen through a Fourier transform, and the inverse transform."""

    def __init__(self, width=64):
        super().__init__()
        nn = torch.nn
        self.text = transformers.AlbertModel(transformers.AlbertConfig(vocab_size=1000, **BLOCKS))
        self.prosody = nn.LSTM(2 * width, width // 2, batch_first=True, bidirectional=True)
        self.frames = nn.LSTM(width, width // 2, batch_first=True, bidirectional=True)
        self.duration, self.pitch = nn.Linear(width, 8), nn.Linear(width, 1)
        self.style, self.norm = nn.Linear(width, 2 * width), nn.InstanceNorm1d(width, affine=True)
        self.up = nn.ConvTranspose1d(width, width, 12, 6, 3)
        self.spectrum = nn.Conv1d(20, width, 1)
        self.post = nn.Conv1d(width, 22, 7, padding=9, dilation=3)
        angles = torch.outer(torch.arange(11.0), torch.arange(20.0)) * torch.pi / 10
        basis = torch.cat([angles.cos(), angles.sin()]) * torch.hann_window(20) / 10
        self.register_buffer("basis", basis[:, None])

    def forward(self, input_ids, style):
        functional = torch.nn.functional
        text = self.text(input_ids).last_hidden_state
        prosody = self.prosody(torch.cat([text, style[:, None].expand_as(text)], 2))[0]
        durations = (3 * self.duration(prosody)).sigmoid().sum(2).round().clamp(min=1).long()[0]
        ends = durations.cumsum(0)
        frame = torch.arange(ends[-1])[:, None]
        x = self.frames(((frame >= ends - durations) & (frame < ends)).float() @ prosody)[0]
        pitch = functional.interpolate(
            self.pitch(x).transpose(1, 2), scale_factor=30.0, mode="linear"
        )
        source = functional.pad((0.1 * pitch).cumsum(2).sin(), (10, 5), mode="reflect")
        gain, shift = self.style(style)[..., None].chunk(2, 1)
        x = (1 + gain) * self.norm(x.transpose(1, 2)) + shift
        x = self.up(x + x.sin() ** 2) + self.spectrum(
            functional.conv1d(source, self.basis[:20], stride=5)
        )
        size, phase = self.post(functional.leaky_relu(x)).chunk(2, 1)
        parts = torch.cat([size.exp() * phase.sin().cos(), size.exp() * phase.sin().sin()], 1)
        return functional.conv_transpose1d(parts, self.basis, stride=5)[:, 0], durations
