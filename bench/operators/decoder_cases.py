"""The cases that need packed weights, a packed batch or a decoder's state."""

from collections.abc import Iterator

import numpy as np

from operator_case import (
    F16,
    F32,
    I32,
    MS,
    U8,
    Array,
    Case,
    Derived,
    Operand,
    integers,
    normal,
    stored,
    uniform,
    weight,
)
from operator_case import Grows as N

HEADS, KEY_HEADS, HEAD_SIZE = 8, 2, 64
WIDTH = HEADS * HEAD_SIZE
SEQUENCES = 8  # Of a packed batch. Their length grows.


def filled(number: int, *shape: int, dtype: type = I32) -> Operand:
    return Operand(shape, lambda _, sizes: np.full(sizes, number, dtype))


def counting(*shape: int) -> Operand:
    return Operand(shape, lambda _, sizes: np.arange(np.prod(sizes), dtype=I32).reshape(sizes))


def random_bytes(*shape: int) -> Operand:
    return stored(integers(256, *shape, dtype=U8))


def scales(*shape: int) -> Operand:
    return stored(uniform(0.005, 0.02, *shape))


def even_starts(tokens: Array) -> Array:
    return np.linspace(0, len(tokens), SEQUENCES + 1).astype(I32)


def packed_weights() -> Iterator[Case]:
    k = n = 1024
    sizes = {"K": k, "N": n, "block_size": 32}
    for label, x in (("of a token", normal(N(1), k)), ("of a prompt", normal(N(64), k))):
        values = random_bytes(n, k // 32, 16)
        yield Case(MS + "MatMulNBits", label, x, values, scales(n, k // 32), bits=4, **sizes)
    blocks = (random_bytes(n * k // 2), scales(n * k // 32))
    yield Case(MS + "MatMulBnb4", "", normal(N(8), k), *blocks, quant_type=1, **sizes)
    table = (random_bytes(8000, 384), integers(8000, N(2), 256), scales(8000, 24))
    yield Case(MS + "GatherBlockQuantized", "", *table, bits=4, block_size=32)
    routed = (normal(N(16), WIDTH), normal(N(16), 8))
    how = {"k": 2, "activation_type": "swiglu", "swiglu_fusion": 1, "normalize_routing_weights": 1}
    up, down = weight(8, 2 * WIDTH, WIDTH), weight(8, WIDTH, WIDTH)
    yield Case(MS + "MoE", "", *routed, up, None, down, **how)
    halves = [normal(*x.shape, dtype=F16) for x in routed]
    up, down = weight(*up.shape, dtype=F16), weight(*down.shape, dtype=F16)
    yield Case(MS + "MoE", "float16", *halves, up, None, down, has_cpu_peer=False, **how)
    up_values = (random_bytes(8, 2 * WIDTH, WIDTH // 2), scales(8, 2 * WIDTH))
    down_values = (random_bytes(8, WIDTH, WIDTH // 2), scales(8, WIDTH))
    yield Case(MS + "QMoE", "", *routed, *up_values, None, *down_values, **how)


def caches() -> Iterator[Case]:
    length = 255
    token, key = normal(N(2), 1, WIDTH), normal(N(2), 1, KEY_HEADS * HEAD_SIZE)
    past, heads = normal(N(2), KEY_HEADS, length, HEAD_SIZE), {"num_heads": HEADS}
    grouped = {"kv_num_heads": KEY_HEADS, **heads}
    operands = (token, key, key, past, past, filled(length, N(2)), I32(length + 1))
    yield Case(MS + "GroupQueryAttention", "of a token", *operands, outputs=3, **grouped)
    prompt, keys = normal(N(1), 256, WIDTH), normal(N(1), 256, KEY_HEADS * HEAD_SIZE)
    operands = (prompt, keys, keys, None, None, filled(255, N(1)), I32(256))
    yield Case(MS + "GroupQueryAttention", "of a prompt", *operands, outputs=3, **grouped)
    row = normal(N(2), KEY_HEADS, 1, HEAD_SIZE)
    yield Case("TensorScatter", "", past, row, integers(length, N(2)), opset=24)
    encoded = normal(N(2), HEADS, 256, HEAD_SIZE)
    alike = filled(
        1, *encoded.shape, dtype=F32
    )  # On a GPU, the peer takes keys in an order of its own.
    yield Case(MS + "DecoderMaskedMultiHeadAttention", "", token, alike, encoded, **heads)

    # The peer writes this cache in place and in an order of its own.
    history = normal(2, N(2), HEADS, length + 1, HEAD_SIZE)
    projection = (weight(WIDTH, 3 * WIDTH), weight(3 * WIDTH))
    state = (filled(1, N(2), length + 1), history, None, np.array([length], I32))
    how = {"past_present_share_buffer": 1, "tolerance": np.inf, "has_cpu_peer": False, **heads}
    yield Case(MS + "DecoderMaskedSelfAttention", "", token, *projection, *state, outputs=2, **how)
    fresh = normal(N(8), KEY_HEADS * HEAD_SIZE, dtype=F16)
    pages = normal(N(8), 256, KEY_HEADS, HEAD_SIZE, dtype=F16)
    starts = Derived(lambda queries: np.arange(len(queries) + 1, dtype=I32))
    lists = (starts, filled(length, N(8)), counting(N(8), 1))
    paged = (normal(N(8), WIDTH, dtype=F16), fresh, fresh, pages, pages, *lists)
    yield Case(MS + "PagedAttention", "", *paged, has_cpu_peer=False, **grouped)


def packed_batches() -> Iterator[Case]:
    tokens, places = normal(N(512), WIDTH), counting(SEQUENCES, N(64))
    batch = (places, Derived(even_starts))
    how = {"num_heads": HEADS, "has_cpu_peer": False}
    projection = (weight(WIDTH, 3 * WIDTH), weight(3 * WIDTH))
    yield Case(MS + "PackedAttention", "", tokens, *projection, *batch, **how)
    yield Case(MS + "PackedMultiHeadAttention", "", tokens, tokens, tokens, None, *batch, **how)
    padded, lengths = normal(N(8), 128, WIDTH), filled(100, N(8))
    yield Case(MS + "RemovePadding", "", padded, lengths, outputs=4, has_cpu_peer=False)
    yield Case(MS + "RestorePadding", "", tokens, places, has_cpu_peer=False)
    filters = (weight(WIDTH, 1, 4), Derived(even_starts), weight(WIDTH))
    states = normal(SEQUENCES, WIDTH, 3)
    yield Case(MS + "VarlenCausalConvWithState", "", tokens, *filters, states, outputs=2)


def state_spaces() -> Iterator[Case]:
    tokens, by_head = normal(N(1), 256, WIDTH), normal(N(16), 256, HEADS)
    filters = (weight(WIDTH, 1, 4), weight(WIDTH))
    signal = (normal(N(1), WIDTH, 256), *filters, normal(N(1), WIDTH, 3))
    yield Case(MS + "CausalConvWithState", "", *signal, outputs=2, activation="silu")
    yield Case(MS + "GatedAdd", "", tokens, tokens, normal(N(1), 256, 1))
    yield Case(MS + "GatedRMSNorm", "", tokens, weight(HEAD_SIZE), tokens)
    gates = (by_head, weight(HEADS), weight(HEADS), by_head)
    yield Case(MS + "LinearAttentionGate", "", *gates, outputs=2)
    keys, rates = uniform(-0.2, 0.2, N(1), 256, WIDTH), uniform(0, 1, N(1), 256, HEADS)
    operands = (tokens, keys, tokens, None, uniform(-1, 0, N(1), 256, HEADS), rates)
    yield Case(
        MS + "LinearAttention", "", *operands, outputs=2, q_num_heads=HEADS, kv_num_heads=HEADS
    )
    heads = normal(N(256), HEADS, HEAD_SIZE)
    packed = (heads, heads, heads, Derived(even_starts), uniform(-1, 0, N(256), HEADS))
    rates = uniform(0, 1, N(256), HEADS)
    yield Case(MS + "GatedDeltaNet", "", *packed, rates, outputs=2, qk_l2_norm=1)
    turned = (tokens, integers(256, 3, N(1), 256), weight(256, 32), weight(256, 32))
    yield Case(MS + "MRotaryEmbedding", "", *turned, num_heads=HEADS, mrope_section=[8, 12, 12])


def decoders() -> Iterator[Case]:
    for family in (packed_weights, caches, packed_batches, state_spaces):
        yield from family()
