"""The models and shapes that headrace's speed is judged on.

Public architectures at full size with seeded random weights, so that they can be built on a
machine with no network.  `workloads.py DIR [NAME...] [--half] [--dynamo]` exports them
with dynamic axes, as users do, to DIR/NAME.onnx.
"""

import argparse
import copy
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
import transformers
from torch import Tensor

Inputs = dict[str, Tensor]
GPT2_LAYERS = 12
CONVOLUTIONAL = ("resnet50", "mobilenetv2")


class Encoder(torch.nn.Module):
    def __init__(self, **config: int) -> None:
        super().__init__()
        self.model = transformers.BertModel(
            transformers.BertConfig(**config), add_pooling_layer=False
        )
        # transformers inspects a 2-D mask on the host, which no CUDA graph can hold.
        self.capturable = False

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        if self.capturable:
            attention_mask = attention_mask.bool()[:, None, None, :]
        return self.model(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state


class Gpt2(torch.nn.Module):
    """One call of GPT-2 with its key/value cache as inputs and outputs; the last token's logits."""

    def __init__(self) -> None:
        super().__init__()
        self.model = transformers.GPT2LMHeadModel(transformers.GPT2Config())

    def forward(self, input_ids: Tensor, *past: Tensor) -> tuple[Tensor, ...]:
        cache = transformers.DynamicCache()
        for layer in range(GPT2_LAYERS):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        seen, new = past[0].shape[2], input_ids.shape[1]
        keys = torch.arange(seen + new, device=input_ids.device)
        positions = keys[seen:]
        causal = (keys[None, :] <= positions[:, None])[None, None]
        hidden = self.model.transformer(
            input_ids=input_ids,
            past_key_values=cache,
            position_ids=positions[None],
            attention_mask=causal,
        ).last_hidden_state
        present = [t for layer in cache.layers for t in (layer.keys, layer.values)]
        return (self.model.lm_head(hidden[:, -1]), *present)


class Vit(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.model = transformers.ViTForImageClassification(transformers.ViTConfig(num_labels=1000))
        # While traced, transformers adds an all-true mask: exports hold it, the peers do not.
        self.capturable = False

    def forward(self, pixels: Tensor) -> Tensor:
        if not self.capturable:
            return self.model(pixel_values=pixels).logits
        hidden = self.model.vit.embeddings(pixels)
        for layer in self.model.vit.layers:
            hidden = layer(hidden, None)
        return self.model.classifier(self.model.vit.layernorm(hidden)[:, 0])


def convnet(name: str) -> torch.nn.Module:
    """A torchvision model with real batch-norm statistics: the defaults make activations vanish."""
    import torchvision  # Only these workloads need it.

    model = torchvision.models.get_model(name)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        model.train()(torch.randn(4, 3, 224, 224))
    return model


def tokens(batch: int, length: int) -> Inputs:
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[:, length - length // 8 :] = 0
    return {"input_ids": torch.randint(1000, 30000, (batch, length)), "attention_mask": mask}


def tokens_with_past(batch: int, length: int, seen: int) -> Inputs:
    past = {f"past_{i}": torch.randn(batch, 12, seen, 64) for i in range(2 * GPT2_LAYERS)}
    return {"input_ids": torch.randint(0, 50000, (batch, length)), **past}


def images(batch: int) -> Inputs:
    return {"pixels": torch.randn(batch, 3, 224, 224)}


@dataclass(frozen=True)
class Workload:
    build: Callable[[], torch.nn.Module]
    inputs: Callable[..., Inputs]
    shapes: tuple[tuple[int, ...], ...]
    export_shape: tuple[int, ...]


MINILM = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
WORKLOADS = {
    "bert": Workload(Encoder, tokens, ((1, 128), (8, 128), (32, 384)), (2, 16)),
    "minilm": Workload(lambda: Encoder(**MINILM), tokens, ((1, 32), (64, 128)), (2, 16)),
    "gpt2": Workload(Gpt2, tokens_with_past, ((1, 1, 255), (1, 128, 16)), (2, 3, 5)),
    "vit": Workload(Vit, images, ((1,), (32,)), (2,)),
    "resnet50": Workload(lambda: convnet("resnet50"), images, ((1,), (32,)), (2,)),
    "mobilenetv2": Workload(lambda: convnet("mobilenet_v2"), images, ((1,), (32,)), (2,)),
}


def build(name: str) -> torch.nn.Module:
    torch.manual_seed(0)
    model = WORKLOADS[name].build().eval()
    with torch.no_grad():
        # Fresh biases are 0 and norm scales 1, which would hide a dropped one.
        for parameter in model.parameters():
            if parameter.ndim == 1:
                parameter.add_(0.02 * torch.randn_like(parameter))
    return model


def dynamic_axes(input_name: str) -> dict[int, str]:
    if input_name.startswith("past_"):
        return {0: "batch", 2: "seen"}
    return {0: "batch"} if input_name == "pixels" else {0: "batch", 1: "length"}


def export(
    name: str,
    path: Path,
    half: bool = False,
    dynamo: bool = False,
    model: torch.nn.Module | None = None,
) -> None:
    """Exports the workload, or a copy of `model`, which takes the same inputs."""
    model = build(name) if model is None else copy.deepcopy(model)
    inputs = WORKLOADS[name].inputs(*WORKLOADS[name].export_shape)
    if half:
        model = model.half()
        inputs = {k: v.half() if v.is_floating_point() else v for k, v in inputs.items()}
    axes = {k: dynamic_axes(k) for k in inputs}
    if dynamo:
        shapes = [dict.fromkeys(axes[k], torch.export.Dim.DYNAMIC) for k in inputs]
        options = {
            "dynamic_shapes": (shapes[0], tuple(shapes[1:])) if name == "gpt2" else tuple(shapes)
        }
    else:
        options = {"dynamic_axes": axes, "opset_version": 17}
    with torch.no_grad():
        torch.onnx.export(
            model,
            tuple(inputs.values()),
            str(path),
            input_names=list(inputs),
            dynamo=dynamo,
            **options,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--half", action="store_true", help="float16 weights and inputs")
    parser.add_argument(
        "--dynamo", action="store_true", help="the torch.export exporter, not the tracing one"
    )
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    for workload in args.names:
        export(workload, args.folder / f"{workload}.onnx", args.half, args.dynamo)
