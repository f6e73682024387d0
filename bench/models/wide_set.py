"""Architectures beyond the six workloads, at full size with seeded weights.

Each builds a module and its inputs. The first axis of every input is exported as dynamic.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers as hf
from torch import Tensor, nn

Inputs = tuple[Tensor, ...]


@dataclass(frozen=True)
class Architecture:
    build: Callable[[], nn.Module]
    inputs: Callable[[], Inputs]
    is_convolutional: bool = False


class Net(nn.Module):
    """A module that is `function(body, *inputs)`."""

    def __init__(self, body: nn.Module, function: Callable[..., Tensor]) -> None:
        super().__init__()
        self.body, self.function = body, function

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.function(self.body, *inputs)


def first_output(body: nn.Module, **options: Any) -> Net:
    return Net(body, lambda model, *inputs: model(*inputs, **options)[0])


def vision(name: str, **options: Any) -> Callable[[], nn.Module]:
    def build() -> nn.Module:
        import torchvision

        return torchvision.models.get_model(name, **options)

    return build


def normal(*shapes: tuple[int, ...]) -> Callable[[], Inputs]:
    return lambda: tuple(torch.randn(shape) for shape in shapes)


def text(batch: int, length: int) -> Callable[[], Inputs]:
    def make() -> Inputs:
        mask = torch.ones(batch, length, dtype=torch.int64)
        mask[1::2, length - length // 8 :] = 0
        return torch.randint(1000, 30000, (batch, length)), mask

    return make


def segmenter() -> Net:
    body = vision("deeplabv3_resnet50", weights_backbone=None)()
    return Net(body, lambda model, x: model(x)["out"])


def detector() -> Net:
    body = hf.RTDetrForObjectDetection(hf.RTDetrConfig(disable_custom_kernels=True))
    # Which boxes win depends on rounding, so the result does not depend on their order.
    return Net(body, lambda model, x: model(x).logits.mean(1))


def unet() -> Net:
    from diffusers import UNet2DConditionModel

    body = UNet2DConditionModel(sample_size=64, cross_attention_dim=768, attention_head_dim=8)
    return first_output(body, return_dict=False)


def image_decoder() -> nn.Module:
    from diffusers import AutoencoderKL

    return AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * 4,
        up_block_types=["UpDecoderBlock2D"] * 4,
        block_out_channels=[128, 256, 512, 512],
        layers_per_block=2,
    ).decoder


def whisper_encoder() -> Net:
    config = hf.WhisperConfig(
        d_model=768,
        encoder_layers=12,
        encoder_attention_heads=12,
        encoder_ffn_dim=3072,
        decoder_layers=1,
        decoder_attention_heads=12,
    )
    return first_output(hf.WhisperModel(config).encoder)


def vocoder() -> nn.Module:
    config = hf.SpeechT5HifiGanConfig(normalize_before=False, initializer_range=0.03)
    return hf.SpeechT5HifiGan(config)


def deberta() -> Net:
    config = hf.DebertaV2Config(
        hidden_size=768,
        num_hidden_layers=12,
        num_attention_heads=12,
        intermediate_size=3072,
        relative_attention=True,
        pos_att_type=["p2c", "c2p"],
        position_buckets=256,
        position_biased_input=False,
        norm_rel_ebd="layer_norm",
        share_att_key=True,
    )
    return first_output(hf.DebertaV2Model(config))


def qwen3() -> Net:
    config = hf.Qwen3Config(
        hidden_size=1024,
        intermediate_size=3072,
        num_hidden_layers=14,
        num_attention_heads=16,
        num_key_value_heads=8,
        head_dim=128,
        vocab_size=32000,
    )
    return first_output(hf.Qwen3Model(config), use_cache=False)


class DenseBlock(nn.Module):
    """ESRGAN's: each convolution reads the input and all earlier results."""

    def __init__(self, width: int = 64, growth: int = 32, layers: int = 5) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            nn.Conv2d(width + i * growth, width if i == layers - 1 else growth, 3, padding=1)
            for i in range(layers)
        )

    def forward(self, x: Tensor) -> Tensor:
        parts = [x]
        for layer in self.layers[:-1]:
            parts.append(nn.functional.leaky_relu(layer(torch.cat(parts, 1)), 0.2))
        return x + 0.2 * self.layers[-1](torch.cat(parts, 1))


def upscaler() -> nn.Module:
    def doubling() -> list[nn.Module]:
        return [nn.Upsample(scale_factor=2), nn.Conv2d(64, 64, 3, padding=1), nn.LeakyReLU(0.2)]

    blocks = [DenseBlock() for _ in range(12)]
    first, last = nn.Conv2d(3, 64, 3, padding=1), nn.Conv2d(64, 3, 3, padding=1)
    return nn.Sequential(first, *blocks, *doubling(), *doubling(), last)


class Recommender(nn.Module):
    """DLRM: the pairwise products of embedded features, between two MLPs."""

    FEATURES, WORDS, WIDTH = 26, 20000, 128

    def __init__(self) -> None:
        super().__init__()

        def mlp(*sizes: int) -> nn.Module:
            pairs = itertools.pairwise(sizes)
            return nn.Sequential(*(x for pair in pairs for x in (nn.Linear(*pair), nn.ReLU())))

        self.tables = nn.ModuleList(
            nn.Embedding(self.WORDS, self.WIDTH) for _ in range(self.FEATURES)
        )
        self.register_buffer("pairs", torch.tril_indices(self.FEATURES + 1, self.FEATURES + 1, -1))
        self.bottom = mlp(13, 512, 256, self.WIDTH)
        self.top = mlp(self.WIDTH + self.pairs.shape[1], 1024, 1024, 512, 256)

    def forward(self, numbers: Tensor, words: Tensor) -> Tensor:
        dense = self.bottom(numbers)
        features = torch.stack([dense, *(t(words[:, i]) for i, t in enumerate(self.tables))], 1)
        products = features @ features.transpose(1, 2)
        return self.top(torch.cat([dense, products[:, self.pairs[0], self.pairs[1]]], 1))

    @classmethod
    def inputs(cls, batch: int) -> Callable[[], Inputs]:
        return lambda: (torch.randn(batch, 13), torch.randint(cls.WORDS, (batch, cls.FEATURES)))


def windowed_encoder() -> Net:
    return first_output(hf.ModernBertModel(hf.ModernBertConfig(num_hidden_layers=12)))


IMAGES = normal((32, 3, 224, 224))

ARCHITECTURES = {
    "convnext-tiny 32": Architecture(vision("convnext_tiny"), IMAGES, True),
    "efficientnet-b0 32": Architecture(vision("efficientnet_b0"), IMAGES, True),
    "resnext50 32": Architecture(vision("resnext50_32x4d"), IMAGES, True),
    "swin-tiny 32": Architecture(vision("swin_t"), IMAGES),
    "deeplabv3 2x512": Architecture(segmenter, normal((2, 3, 512, 512)), True),
    "rt-detr 2x640": Architecture(detector, normal((2, 3, 640, 640)), True),
    "sd-unet 2x64": Architecture(unet, normal((2, 4, 64, 64), (2,), (2, 77, 768)), True),
    "sd-vae 2x64": Architecture(image_decoder, normal((2, 4, 64, 64)), True),
    "whisper-small encoder 4": Architecture(whisper_encoder, normal((4, 80, 3000))),
    "hifigan 2x500": Architecture(vocoder, normal((2, 500, 80))),
    "deberta-v3 8x256": Architecture(deberta, text(8, 256)),
    "qwen3 2x2048": Architecture(qwen3, text(2, 2048)),
    "r3d-18 8": Architecture(vision("r3d_18"), normal((8, 3, 16, 112, 112)), True),
    "esrgan 2x256": Architecture(upscaler, normal((2, 3, 256, 256)), True),
    "wav2vec2 4x10s": Architecture(
        lambda: first_output(hf.Wav2Vec2Model(hf.Wav2Vec2Config())), normal((4, 160000))
    ),
    "modernbert 2x4096": Architecture(windowed_encoder, text(2, 4096)),
    "dlrm 8192": Architecture(Recommender, Recommender.inputs(8192)),
}


@torch.no_grad()
def seeded(architecture: Architecture, device: str) -> tuple[nn.Module, Inputs]:
    torch.manual_seed(0)
    with torch.device(device):
        model, inputs = architecture.build().to(device).eval(), architecture.inputs()
    # With their default statistics, activations vanish or overflow.
    norms = [m for m in model.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm)]
    for norm in norms:
        norm.train().momentum = 1.0
    if norms:
        model(*inputs)
    for parameter in model.eval().parameters():
        if parameter.ndim == 1:
            parameter.add_(0.02 * torch.randn_like(parameter))
    return model, inputs


def export(model: nn.Module, inputs: Inputs, path: Path) -> None:
    torch.onnx.export(
        Net(model, lambda body, *given: body(*given)).eval(),
        inputs,
        path,
        input_names=[f"x{i}" for i in range(len(inputs))],
        output_names=["y"],
        dynamic_shapes=(tuple({0: torch.export.Dim.AUTO} for _ in inputs),),
        verbose=False,
    )
