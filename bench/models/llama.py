"""A Llama with seeded 4-bit weights, written with the operators that ONNX Runtime GenAI uses.

Its float16 twin has the same weights, unpacked, so one PyTorch reference checks both.
"""

from dataclasses import dataclass
from pathlib import Path

import onnx
import torch
from onnx import TensorProto, helper
from torch import Tensor
from torch.nn import functional

BLOCK = 32
EPSILON = 1e-5
MICROSOFT = "com.microsoft"


@dataclass(frozen=True)
class Config:
    """The defaults are TinyLlama's: 1.1 billion parameters."""

    layers: int = 22
    width: int = 2048
    inner: int = 5632
    heads: int = 32
    kv_heads: int = 4
    words: int = 32000
    positions: int = 2048

    @property
    def head_size(self) -> int:
        return self.width // self.heads


class Matrix:
    """`[N, K]` weights, block-quantized to 4 bits with a scale for each block along K."""

    def __init__(self, n: int, k: int, device: str) -> None:
        spread = 2.5
        levels = (torch.randn(n, k // BLOCK, BLOCK, device=device) * spread).round() + 8
        self.quantized = levels.clamp(0, 15).to(torch.uint8)
        scales = torch.rand(n, k // BLOCK, 1, device=device) + 0.5
        self.scales = (scales / spread / k**0.5).half()

    def unpacked(self) -> Tensor:
        return ((self.quantized.float() - 8) * self.scales.float()).flatten(1)


class Llama:
    def __init__(self, config: Config, device: str) -> None:
        torch.manual_seed(0)
        self.config = config
        width, kv_width = config.width, config.kv_heads * config.head_size
        shapes = {"q": (width, width), "k": (kv_width, width), "v": (kv_width, width)}
        shapes |= {"o": (width, width), "down": (width, config.inner)}
        shapes |= {"gate": (config.inner, width), "up": (config.inner, width)}
        self.matrices = {
            f"{name}{layer}": Matrix(*shape, device)
            for layer in range(config.layers)
            for name, shape in shapes.items()
        } | {"head": Matrix(config.words, width, device)}
        self.embedding = torch.randn(config.words, width, device=device).half()
        self.gains = (1 + 0.1 * torch.randn(2 * config.layers + 1, width, device=device)).half()
        rates = 1e4 ** -(torch.arange(0, config.head_size, 2, device=device) / config.head_size)
        angles = torch.arange(config.positions, device=device)[:, None] * rates
        self.cos, self.sin = angles.cos().half(), angles.sin().half()

    def cache_names(self) -> list[str]:
        return [f"{part}{layer}" for layer in range(self.config.layers) for part in "KV"]

    def logits(self, ids: Tensor) -> Tensor:
        """In float32, for `ids [1, length]` with no cache."""

        def linear(x: Tensor, name: str) -> Tensor:
            return functional.linear(x, self.matrices[name].unpacked())

        def norm(x: Tensor, index: int) -> Tensor:
            return functional.rms_norm(x, x.shape[-1:], self.gains[index].float(), EPSILON)

        def by_head(x: Tensor) -> Tensor:
            return x.unflatten(-1, (-1, self.config.head_size)).transpose(1, 2)

        def rotated(x: Tensor) -> Tensor:
            (a, b), cos, sin = x.chunk(2, -1), self.cos[: x.shape[2]], self.sin[: x.shape[2]]
            return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)

        x = self.embedding[ids].float()
        for layer in range(self.config.layers):
            q, k, v = (by_head(linear(norm(x, 2 * layer), f"{name}{layer}")) for name in "qkv")
            mixed = functional.scaled_dot_product_attention(
                rotated(q), rotated(k), v, is_causal=True, enable_gqa=True
            )
            x = x + linear(mixed.transpose(1, 2).flatten(2), f"o{layer}")
            gate, up = (linear(norm(x, 2 * layer + 1), f"{name}{layer}") for name in ("gate", "up"))
            x = x + linear(functional.silu(gate) * up, f"down{layer}")
        return linear(norm(x, -1), "head")


class Writer:
    """Saves a Llama, with its weights beside it."""

    def __init__(self, llama: Llama, path: Path, packed: bool) -> None:
        self.llama, self.config, self.path, self.packed = llama, llama.config, path, packed
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []
        self.data = path.with_suffix(".data")

    def save(self) -> None:
        self.data.write_bytes(b"")
        self.add_layers()
        cache = ["batch", self.config.kv_heads, "past", self.config.head_size]
        describe, half = helper.make_tensor_value_info, TensorProto.FLOAT16
        inputs = [
            describe("input_ids", TensorProto.INT64, ["batch", "length"]),
            describe("attention_mask", TensorProto.INT64, ["batch", "total"]),
            *(describe(f"past_{name}", half, cache) for name in self.llama.cache_names()),
        ]
        outputs = [describe(name, half, None) for name in ["logits", *self.llama.cache_names()]]
        graph = helper.make_graph(self.nodes, "llama", inputs, outputs, self.weights)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid(MICROSOFT, 1)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), self.path)

    def add_layers(self) -> None:
        llama, int32 = self.llama, TensorProto.INT32
        one, axis = self.weight(torch.tensor(1)), self.weight(torch.tensor([1]))
        last = self.node("Sub", [self.node("ReduceSum", ["attention_mask", axis]), one])
        total = self.node("Gather", [self.node("Shape", ["attention_mask"]), one])
        shared = [self.node("Cast", [x], to=int32) for x in (last, total)]
        shared += [self.weight(llama.cos), self.weight(llama.sin)]

        stream = self.node("Gather", [self.weight(llama.embedding), "input_ids"])
        gain = self.weight(llama.gains[0])
        x = self.node("SimplifiedLayerNormalization", [stream, gain], epsilon=EPSILON)
        for layer in range(self.config.layers):
            cache = [f"K{layer}", f"V{layer}"]
            projections = [self.linear(x, f"{name}{layer}") for name in "qkv"]
            x = self.node(
                "GroupQueryAttention",
                [*projections, *(f"past_{name}" for name in cache), *shared],
                cache,
                domain=MICROSOFT,
                num_heads=self.config.heads,
                kv_num_heads=self.config.kv_heads,
                do_rotary=1,
            )
            x, stream = self.add_and_norm(stream, self.linear(x, f"o{layer}"), 2 * layer + 1)
            gate, up = self.linear(x, f"gate{layer}"), self.linear(x, f"up{layer}")
            x = self.node("Mul", [self.node("Mul", [gate, self.node("Sigmoid", [gate])]), up])
            x, stream = self.add_and_norm(stream, self.linear(x, f"down{layer}"), 2 * layer + 2)
        self.nodes.append(helper.make_node("Identity", [self.linear(x, "head")], ["logits"]))

    def add_and_norm(self, stream: str, x: str, index: int) -> tuple[str, str]:
        inputs, total = [stream, x, self.weight(self.llama.gains[index])], f"stream{index}"
        kind = "SkipSimplifiedLayerNormalization"
        return self.node(kind, inputs, ["", "", total], domain=MICROSOFT, epsilon=EPSILON), total

    def linear(self, x: str, name: str) -> str:
        matrix = self.llama.matrices[name]
        if not self.packed:
            return self.node("MatMul", [x, self.weight(matrix.unpacked().half().T)])
        packed = matrix.quantized[..., ::2] | matrix.quantized[..., 1::2] << 4
        inputs = [x, self.weight(packed), self.weight(matrix.scales.flatten())]
        sizes = {"N": packed.shape[0], "K": packed.shape[1] * BLOCK, "block_size": BLOCK}
        return self.node("MatMulNBits", inputs, domain=MICROSOFT, bits=4, **sizes)

    def node(
        self, kind: str, inputs: list[str], more: list[str] | None = None, **attributes: object
    ) -> str:
        """Returns the name of the first output, which `more` follow."""
        name = f"{kind}{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name, *(more or [])], name, **attributes))
        return name

    def weight(self, values: Tensor) -> str:
        array = values.contiguous().cpu().numpy()
        tensor = TensorProto(name=f"weight{len(self.weights)}", dims=array.shape)
        tensor.data_type = helper.np_dtype_to_tensor_dtype(array.dtype)
        tensor.data_location = TensorProto.EXTERNAL
        with self.data.open("ab") as file:
            place = {"location": self.data.name, "offset": file.tell(), "length": array.nbytes}
            file.write(array.tobytes())
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
        self.weights.append(tensor)
        return str(tensor.name)
