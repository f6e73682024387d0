"""MoE and QMoE: against ONNX Runtime, or a formula where it has no kernel for the CPU."""

import ml_dtypes
import numpy as np
import pytest
from graphs import F32, assert_same, load, noise
from peer import Fed, check_node, integers, one_node, run_node

import headrace

MOE, QMOE = "com.microsoft.MoE", "com.microsoft.QMoE"
EXPERTS, HIDDEN, INNER = 6, 64, 128
GPT_OSS = {
    "k": 2,
    "activation_type": "swiglu",
    "swiglu_fusion": 1,
    "normalize_routing_weights": 1,
    "activation_alpha": 1.702,
    "activation_beta": 1.0,
    "swiglu_limit": 1.5,
}
SHAPES = [(EXPERTS, 2 * INNER, HIDDEN), (EXPERTS, HIDDEN, INNER)]
BIASES = [noise(7 + i, *shape[:2]) for i, shape in enumerate(SHAPES)]


def routed(tokens):
    return [Fed(noise(0, tokens, HIDDEN), 0), Fed(noise(1, tokens, EXPERTS), 0)]


def packed(values, bits):
    shifts = np.arange(0, 8, bits)
    groups = values.reshape(*values.shape[:-1], -1, len(shifts)).astype(int)
    return (groups << shifts).sum(-1).astype(np.uint8)


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def as_float_experts(provider, tokens, weights):
    operands = [*routed(tokens), F32(weights[0]), BIASES[0], F32(weights[1]), BIASES[1]]
    return run_node(provider, MOE, operands, **GPT_OSS)


def quantized_operands(tokens, values, scales):
    return [*routed(tokens), values[0], scales[0], BIASES[0], values[1], scales[1], BIASES[1]]


@pytest.mark.parametrize("tokens", [1, 5, 300])
@pytest.mark.parametrize(
    "how",
    [GPT_OSS, {"k": 1, "activation_type": "relu"}, {"k": 3, "activation_type": "gelu"}],
    ids=lambda how: how["activation_type"],
)
def test_moe(provider, tokens, how):
    width = 2 * INNER if "swiglu_fusion" in how else INNER
    first = [noise(2, EXPERTS, width, HIDDEN) / 8, noise(3, EXPERTS, width)]
    check_node(provider, MOE, [*routed(tokens), *first, noise(4, *SHAPES[1]) / 8, BIASES[1]], **how)


@pytest.mark.parametrize("weights_are_fed", [False, True])
@pytest.mark.parametrize("layout", ["separate", "halves"])
def test_a_gate_in_another_layout(provider, layout, weights_are_fed):
    gate, up, down = (noise(i, *s) / 8 for i, s in enumerate([(6, 24, 64)] * 2 + [(6, 64, 24)]))
    x, logits = given = routed(7)
    keep = Fed if weights_are_fed else np.asarray
    if layout == "separate":
        given += [keep(gate), None, keep(down), None, keep(up)]
        how = {"activation_type": "silu"}
    else:
        given += [keep(np.concatenate([gate, up], 1)), None, keep(down)]
        how = {"activation_type": "swiglu", "swiglu_fusion": 2}
    g, u = (np.einsum("th,enh->ten", x.array, w) for w in (gate, up))
    every = np.einsum("ten,ehn->teh", g / (1 + np.exp(-g)) * u, down)
    shares = softmax(logits.array) * (logits.array >= np.sort(logits.array)[:, -2:-1])
    want = np.einsum("te,teh->th", shares, every)
    assert_same(run_node(provider, MOE, given, k=2, **how), [want])


def test_the_sparse_mixer_shares_among_close_rivals(provider):
    logits = F32([[4, 3.96, 1], [1, 5, 3]])
    identity = np.tile(np.eye(8, dtype=F32), (3, 1, 1))
    gains = F32([1, 10, 100])[:, None, None]
    given = [Fed(np.ones((2, 8), F32)), Fed(logits), identity, None, identity * gains]
    (y,) = run_node(provider, MOE, given, k=2, activation_type="identity", use_sparse_mixer=1)
    np.testing.assert_allclose(y[:, 0], [softmax(logits[0, :2])[0] + 10, 110], rtol=1e-5)


def test_an_expert_that_is_not_chosen_is_not_read(provider):
    x, logits = routed(9)
    logits.array[:, 2] = -50
    weights = [noise(i, *shape) / 8 for i, shape in enumerate(SHAPES)]
    model, feed = one_node(MOE, [x, logits, weights[0], None, weights[1]], **GPT_OSS)
    want = load(model, provider).run(None, feed)
    weights[0][2] = weights[1][2] = np.nan
    model, feed = one_node(MOE, [x, logits, weights[0], None, weights[1]], **GPT_OSS)
    session = load(model, provider)
    assert_same(session.run(None, feed), want)
    kernels = session.inspect({name: x.shape for name, x in feed.items()}).kernels
    assert [k.operation for k in kernels].count("grouped_matmul") == 2


@pytest.mark.parametrize("tokens", [1, 70])
@pytest.mark.parametrize(
    ("bits", "block", "has_zero_points"),
    [(4, 32, False), (4, 16, True), (4, 0, False), (8, 0, False)],
)
def test_qmoe(provider, tokens, bits, block, has_zero_points):
    values = [packed(integers(i, 0, 2**bits, shape), bits) for i, shape in enumerate(SHAPES)]
    grids = [(e, n, k // block) if block else (e, n) for e, n, k in SHAPES]
    scales = [noise(i, *grid) / 2**bits / 4 for i, grid in enumerate(grids)]
    given = quantized_operands(tokens, values, scales)
    if has_zero_points:
        given += [None] * 3 + [packed(integers(5, 0, 2**bits, grid), bits) for grid in grids]
    how = GPT_OSS | {"expert_weight_bits": bits} | ({"block_size": block} if block else {})
    check_node(provider, QMOE, given, **how)


def test_qmoe_of_2_bits(provider):
    values = [integers(i, 0, 4, shape) for i, shape in enumerate(SHAPES)]
    scales = [noise(i, e, n, k // 32) / 16 for i, (e, n, k) in enumerate(SHAPES)]
    given = quantized_operands(3, [packed(v, 2) for v in values], scales)
    got = run_node(provider, QMOE, given, expert_weight_bits=2, block_size=32, **GPT_OSS)
    weights = [(v - 2) * s.repeat(32, 2) for v, s in zip(values, scales)]
    assert_same(got, as_float_experts(provider, 3, weights))


def test_qmoe_with_shares_of_its_own(provider):
    values = [packed(integers(i, 0, 16, shape), 4) for i, shape in enumerate(SHAPES)]
    given = quantized_operands(5, values, [noise(i, *s[:2]) / 64 for i, s in enumerate(SHAPES)])
    check_node(provider, QMOE, [*given, *[None] * 6, Fed(abs(noise(9, 5, EXPERTS)))], **GPT_OSS)


@pytest.mark.parametrize(("kind", "block"), [("fp4", 32), ("nvfp4", 16)])
@pytest.mark.parametrize("tokens", [1, 40])
def test_qmoe_of_float4(provider, kind, block, tokens):
    codes = [integers(i, 0, 16, shape, np.uint8) for i, shape in enumerate(SHAPES)]
    scale_type = ml_dtypes.float8_e8m0fnu if kind == "fp4" else ml_dtypes.float8_e4m3fn
    scales = [
        (2.0 ** integers(2, -6, -3, (e, n, k // block))).astype(scale_type) for e, n, k in SHAPES
    ]
    overall = np.linspace(0.5, 1, EXPERTS, dtype=F32)
    given = quantized_operands(tokens, [packed(c.swapaxes(1, 2), 4) for c in codes], scales)
    weights = [
        F32(c.view(ml_dtypes.float4_e2m1fn)) * F32(s).repeat(block, 2) * overall[:, None, None]
        for c, s in zip(codes, scales)
    ]
    got = run_node(
        provider, QMOE, [*given, *[None] * 7, overall, overall], quant_type=kind, **GPT_OSS
    )
    assert_same(got, as_float_experts(provider, tokens, weights))
    with pytest.raises(headrace.errors.InvalidGraph, match="input 15"):
        run_node(provider, QMOE, given, quant_type=kind, **GPT_OSS)


def test_qmoe_of_float8(provider):
    values = [noise(i, *shape).astype(ml_dtypes.float8_e4m3fn) for i, shape in enumerate(SHAPES)]
    scales = [noise(3, e, n // 32, k // 32) / 8 for e, n, k in SHAPES]
    weights = [F32(v) * s.repeat(32, 1).repeat(32, 2) for v, s in zip(values, scales)]
    given = quantized_operands(3, values, scales)
    got = run_node(provider, QMOE, given, quant_type="fp8", block_size=32, **GPT_OSS)
    assert_same(got, as_float_experts(provider, 3, weights))


def test_weights_of_the_wrong_shape_are_refused(provider):
    given = [*routed(2), noise(0, EXPERTS, INNER, HIDDEN + 1), None, noise(1, *SHAPES[1])]
    with pytest.raises(headrace.errors.InvalidArgument, match=r"weights has shape \[6, 128, 65\]"):
        run_node(provider, MOE, given)
