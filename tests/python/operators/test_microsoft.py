"""The com.microsoft operators on floats: against ONNX Runtime, or their formulas where it has no
kernel for the CPU. test_against_onnxruntime.py has more of them."""

import math

import numpy as np
import pytest
from graphs import F32, assert_same, load, noise
from peer import Fed, check_node, integers, one_node, plain_peer, run_node, saved_by_onnxruntime

import headrace

MS = "com.microsoft."
HEADS, SHARED, DEPTH = 4, 2, 16
ANGLES = np.outer(np.arange(40), 0.7 ** np.arange(DEPTH // 2))
COS, SIN = np.cos(ANGLES).astype(F32), np.sin(ANGLES).astype(F32)


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def gelu(x):
    return (x / 2 * (1 + np.vectorize(math.erf)(x / 2**0.5))).astype(F32)


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [("Relu", None), ("Clip", [-0.5, 2.0]), ("LeakyRelu", [0.2]), ("HardSigmoid", [0.3, 0.4])],
)
def test_fused_conv(provider, activation, parameters):
    given = [
        Fed(noise(0, 2, 4, 6, 5)),
        noise(1, 3, 4, 3, 3),
        noise(2, 3),
        Fed(noise(3, 2, 3, 6, 5)),
    ]
    how = {"activation": activation, "activation_params": parameters, "pads": [1] * 4}
    check_node(provider, MS + "FusedConv", given, **how)


@pytest.mark.parametrize(
    "how",
    [
        {"activation": "Tanh"},
        {"activation": "LeakyRelu", "activation_alpha": 0.3},
        {"activation": "Selu", "activation_alpha": 1.5, "activation_gamma": 1.2},
    ],
    ids=lambda how: how["activation"],
)
def test_fused_gemm(provider, how):
    given = [Fed(noise(0, 5, 9)), noise(1, 7, 9), noise(2, 7)]
    check_node(provider, MS + "FusedGemm", given, transB=1, alpha=0.5, **how)


@pytest.mark.parametrize(("inner", "bias_shape"), [(1, (2, 1, 4, 5)), (0, (1, 3, 4, 5))])
def test_bias_softmax(provider, inner, bias_shape):
    x, bias = noise(0, 2, 3, 4, 5), noise(1, *bias_shape)
    got = run_node(
        provider, MS + "BiasSoftmax", [Fed(x), Fed(bias)], axis=2, is_inner_broadcast=inner
    )
    assert_same(got, [softmax((x + bias).reshape(6, 20)).reshape(x.shape)])


def test_biases_of_diffusion_models(provider):
    x, bias, skip = noise(0, 2, 3, 8), noise(1, 8), noise(2, 2, 3, 8)
    assert_same(run_node(provider, MS + "BiasAdd", [Fed(x), bias, Fed(skip)]), [x + bias + skip])
    left, right = np.split(x + bias, 2, -1)
    assert_same(run_node(provider, MS + "BiasSplitGelu", [Fed(x), bias]), [left * gelu(right)])


def test_gemm_fast_gelu(provider):
    x, weights, bias = noise(0, 2, 3, 8), noise(1, 8, 5), noise(2, 5)
    y = x @ weights + bias
    want = y / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (y + 0.044715 * y**3)))
    assert_same(run_node(provider, MS + "GemmFastGelu", [Fed(x), weights, bias]), [want])


def test_channels_last_conv(provider):
    x, weights, bias = noise(0, 2, 4, 7, 6), noise(1, 5, 4, 3, 2), noise(2, 5)
    model, feed = one_node("Conv", [Fed(x), weights, bias], strides=[2, 1])
    given = [Fed(np.moveaxis(x, 1, 3)), np.moveaxis(weights, 1, 3), bias]
    got = run_node(provider, MS + "NhwcConv", given, strides=[2, 1])
    assert_same(got, [np.moveaxis(plain_peer(model).run(None, feed)[0], 1, 3)])


def group_norm(x, gain, shift, activation):
    groups = x.reshape(len(x), -1, 3, x.shape[-1] // 3)
    normal = (groups - groups.mean((1, 3), keepdims=True)) / np.sqrt(
        groups.var((1, 3), keepdims=True) + 1e-5
    )
    y = normal.reshape(x.shape) * gain + shift
    return y / (1 + np.exp(-y)) if activation else y


@pytest.mark.parametrize("activation", [0, 1])
def test_group_norm(provider, activation):
    x, gain, shift = 3 + noise(0, 2, 5, 4, 12), noise(1, 12), noise(2, 12)
    want, how = group_norm(x, gain, shift, activation), {"groups": 3, "activation": activation}
    assert_same(run_node(provider, MS + "GroupNorm", [Fed(x), gain, shift], **how), [want])
    given = [Fed(np.moveaxis(x, 3, 1)), gain, shift]
    got = run_node(provider, MS + "GroupNorm", given, channels_last=0, **how)
    assert_same(got, [np.moveaxis(want, 3, 1)])


@pytest.mark.parametrize("skip_shape", [(2, 5, 4, 12), (2, 1, 1, 12), (2, 12)])
def test_skip_group_norm(provider, skip_shape):
    x, skip, (gain, shift, bias) = noise(0, 2, 5, 4, 12), noise(1, *skip_shape), noise(2, 3, 12)
    given = [Fed(x), gain, shift, Fed(skip), bias]
    got = run_node(provider, MS + "SkipGroupNorm", given, outputs=2, groups=3, activation=1)
    total = x + (skip if skip.ndim == 4 else skip[:, None, None]) + bias
    assert_same(got, [group_norm(total, gain, shift, 1), total])


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize(
    ("shape", "positions", "how"),
    [
        ((2, 5, 3 * DEPTH), integers(0, 0, 40, (2, 5), np.int64), {}),
        ((2, 3, 5, DEPTH), np.array([7]), {}),
        ((2, 5, 48), np.array([0]), {"num_heads": 2, "rotary_embedding_dim": DEPTH}),
    ],
    ids=["each", "offset", "partial"],
)
def test_rotary_embedding(provider, shape, positions, how, interleaved):
    given = [Fed(noise(0, *shape)), Fed(positions), COS, SIN]
    check_node(provider, MS + "RotaryEmbedding", given, interleaved=interleaved, **how)


def group_query(lengths, fresh, capacity, packed=False, extras=()):
    """The operands for sequences that have `lengths` once their `fresh` tokens are added."""
    batch = len(lengths)
    q, k, v = (noise(i, batch, fresh, n * DEPTH) for i, n in enumerate([HEADS, SHARED, SHARED]))
    projections = [np.concatenate([q, k, v], 2), None, None] if packed else [q, k, v]
    return [
        *(None if x is None else Fed(x, 0, 1) for x in projections),
        *(Fed(noise(seed, batch, SHARED, capacity, DEPTH), 0, 2) for seed in (3, 4)),
        Fed(np.int32(lengths) - 1, 0),
        Fed(np.int32(max(lengths))),
        *extras,
    ]


def group_query_node(given, **how):
    heads = {"num_heads": HEADS, "kv_num_heads": SHARED}
    return one_node(MS + "GroupQueryAttention", given, outputs=3, **heads, **how)


@pytest.mark.parametrize(
    ("how", "packed", "extras"),
    [
        ({}, False, ()),
        ({"do_rotary": 1}, True, (COS, SIN)),
        ({"do_rotary": 1, "rotary_interleaved": 1, "scale": 0.4}, False, (COS, SIN)),
        ({"local_window_size": 3}, False, ()),
        ({"softcap": 1.5}, False, ()),
        ({"smooth_softmax": 1}, False, ()),
        ({}, False, (None, None, None, None, noise(5, HEADS))),
    ],
    ids=["plain", "packed", "interleaved", "window", "softcap", "smooth", "sink"],
)
def test_group_query_attention(provider, how, packed, extras):
    model = group_query_node(group_query([1], 1, 1, packed, extras), **how)[0]
    session, peer = load(model, provider), plain_peer(model)
    # A prompt, a growing cache, a further prompt, and caches with room to spare.
    calls = [([6, 6], 6, 0), ([7, 7], 1, 6), ([11], 4, 7), ([5], 5, 16), ([9, 3, 12], 1, 16)]
    for lengths, fresh, capacity in calls:
        feed = group_query_node(group_query(lengths, fresh, capacity, packed, extras))[1]
        (y, *cache), (want, *want_cache) = session.run(None, feed), peer.run(None, feed)
        assert_same([y], [want])
        for ours, theirs in zip(cache, want_cache):
            assert ours.shape == theirs.shape
            for row, length in enumerate(lengths):
                assert_same([ours[row, :, :length]], [theirs[row, :, :length]])


def test_group_query_attention_with_positions_and_a_bias(provider):
    extras = COS, SIN, Fed(integers(0, 0, 40, (2, 1), np.int64)), Fed(noise(6, 2, 1, 1, 8))
    model, feed = group_query_node(group_query([8, 8], 1, 7, extras=extras), do_rotary=1)
    assert_same(load(model, provider).run(None, feed), plain_peer(model).run(None, feed))


def test_group_query_attention_normalizes_its_heads(provider):
    gains = 1 + noise(6, 2, DEPTH) / 4
    given = group_query([5, 5], 1, 4, extras=(COS, SIN))
    model, feed = group_query_node([*given, *[None] * 5, *gains], do_rotary=1)
    for i, gain in enumerate(gains):
        heads = given[i].array.reshape(2, 1, -1, DEPTH)
        normal = heads / np.sqrt(np.mean(heads**2, 3, keepdims=True) + 1e-6) * gain
        given[i] = Fed(normal.reshape(2, 1, -1))
    plain, normal_feed = group_query_node(given, do_rotary=1)
    assert_same(load(model, provider).run(None, feed), plain_peer(plain).run(None, normal_feed))


def test_group_query_attention_as_onnxruntime_saves_it(provider, tmp_path):
    model, feed = group_query_node(group_query([5], 1, 4))
    saved = saved_by_onnxruntime(model, tmp_path)
    assert_same(load(saved, provider).run(None, feed), plain_peer(model).run(None, feed))


def test_group_query_attention_refuses_a_length_beyond_its_cache(provider):
    model, feed = group_query_node(group_query([9], 1, 4))
    with pytest.raises(headrace.errors.InvalidArgument, match="total_sequence_length is 9"):
        load(model, provider).run(None, feed)


def test_attention_masked_by_ends_and_starts(provider):
    given = [
        Fed(noise(0, 2, 6, 16)),
        noise(1, 16, 48) / 4,
        noise(2, 48),
        Fed(np.int32([6, 4, 2, 1])),
    ]
    check_node(provider, MS + "Attention", given, num_heads=2)


def test_multi_head_attention_of_packed_inputs(provider):
    kind, parts = MS + "MultiHeadAttention", noise(0, 3, 2, 5, 2, 8)
    apart = [Fed(x.reshape(2, 5, 16)) for x in parts]
    model, feed = one_node(kind, apart, num_heads=2)
    want = plain_peer(model).run(None, feed)
    assert_same(run_node(provider, kind, [Fed(np.stack(parts, 3))], num_heads=2), want)
    given = [apart[0], Fed(np.stack(parts[1:], 3))]
    assert_same(run_node(provider, kind, given, num_heads=2), want)


LENGTHS = np.int32([2, 5, 1])
KEPT = np.arange(5) < LENGTHS[:, None]
OFFSETS = np.int32([*np.flatnonzero(KEPT), *np.flatnonzero(~KEPT)]).reshape(3, 5)
STARTS = np.int32([0, 2, 7, 8])


def test_padding_is_removed_and_restored(provider):
    x = noise(0, 3, 5, 4)
    got = run_node(provider, MS + "RemovePadding", [Fed(x, 0, 1), Fed(LENGTHS, 0)], outputs=4)
    assert_same(got, [x[KEPT], OFFSETS, STARTS, np.int32([5])])
    got = run_node(provider, MS + "RestorePadding", [Fed(x[KEPT], 0), Fed(OFFSETS, 0, 1)])
    assert_same(got, [x * KEPT[..., None]])


def test_packed_attention_is_attention_without_the_padding(provider):
    x, weights, bias = noise(0, 3, 5, 16), noise(1, 16, 48) / 4, noise(2, 48)
    relative = Fed(noise(3, 1, 2, 5, 5))
    padded = [Fed(x), weights, bias, Fed(LENGTHS), None, relative]
    model, feed = one_node(MS + "Attention", padded, num_heads=2)
    want = [plain_peer(model).run(None, feed)[0][KEPT]]
    places = [Fed(OFFSETS), Fed(STARTS), relative]
    given = [Fed(x[KEPT], 0), weights, bias, *places]
    assert_same(run_node(provider, MS + "PackedAttention", given, num_heads=2), want)
    given = [*map(Fed, np.split(x[KEPT] @ weights, 3, 1)), bias, *places]
    assert_same(run_node(provider, MS + "PackedMultiHeadAttention", given, num_heads=2), want)
