"""com.microsoft's causal convolutions, linear attention and gates."""

import numpy as np
import pytest
from graphs import F32, assert_same, noise
from new_operators import check_node
from peer import Fed, run_node

MS = "com.microsoft."
OFFSETS = np.int32([0, 4, 5, 11])


def fed(seed, *shape):
    return Fed(noise(seed, *shape) / 3)


@pytest.mark.parametrize("tokens", [1, 7])
@pytest.mark.parametrize("how", [{}, {"activation": "silu", "dilation": 2}, {"channels_last": 1}])
def test_causal_conv(provider, tokens, how):
    history = 3 * how.get("dilation", 1)
    shapes = [(2, n, 3, 4) if "channels_last" in how else (2, 12, n) for n in (tokens, history)]
    given = [fed(0, *shapes[0]), noise(1, 12, 1, 4), noise(2, 12), fed(3, *shapes[1])]
    check_node(provider, MS + "CausalConvWithState", given, outputs=2, **how)


def test_a_window_holds_the_states_after_the_last_tokens(provider):
    x, weights, past = noise(0, 2, 5, 3), noise(1, 5, 1, 3), noise(2, 4, 2, 5, 2)
    given = [Fed(x), weights, None, Fed(past)]
    _, states = run_node(provider, MS + "CausalConvWithState", given, outputs=2, state_window=4)
    samples = np.concatenate([past[-1], x], -1)
    want = [np.zeros_like(past[0]), *(samples[..., t : t + 2] for t in (1, 2, 3))]
    assert_same([states], [np.stack(want)])

    def attend(tokens, past, **how):
        given = [Fed(noise(i, 2, 3, 8)[:, :tokens]) for i in range(3)] + [Fed(past)]
        how |= {"q_num_heads": 2, "kv_num_heads": 2, "update_rule": "linear"}
        return run_node(provider, MS + "LinearAttention", given, outputs=2, **how)[1]

    past = noise(3, 2, 2, 2, 4, 4)
    assert_same(attend(3, past, state_window=2), [attend(2, past[1]), attend(3, past[1])])


def test_a_ragged_convolution_is_one_for_each_sequence(provider):
    x, weights, bias, past = noise(0, 11, 6), noise(1, 6, 1, 4), noise(2, 6), noise(3, 3, 6, 3)
    how = {"outputs": 2, "activation": "silu"}
    given = [Fed(x), weights, Fed(OFFSETS), bias, Fed(past)]
    y, states = run_node(provider, MS + "VarlenCausalConvWithState", given, **how)
    for i, (own_x, own_y) in enumerate(zip(*(np.split(a, OFFSETS[1:-1]) for a in (x, y)))):
        given = [Fed(own_x.T[None]), weights, bias, Fed(past[i : i + 1])]
        want = run_node(provider, MS + "CausalConvWithState", given, **how)
        assert_same([own_y.T[None], states[i : i + 1]], want)


@pytest.mark.parametrize("rule", ["linear", "gated", "delta", "gated_delta"])
@pytest.mark.parametrize(("queries", "keys", "heads"), [(2, 2, 2), (4, 2, 2), (2, 2, 4)])
def test_linear_attention(provider, rule, queries, keys, heads):
    given = [fed(0, 2, 5, queries * 8), fed(1, 2, 5, keys * 8), fed(2, 2, 5, heads * 6)]
    given.append(fed(3, 2, heads, 8, 6))
    given.append(Fed(-abs(noise(4, 2, 5, heads))) if "gated" in rule else None)
    given.append(fed(5, 2, 5, heads) if "delta" in rule else None)
    how = {"q_num_heads": queries, "kv_num_heads": heads, "update_rule": rule}
    check_node(provider, MS + "LinearAttention", given, outputs=2, **how)


@pytest.mark.parametrize("gate", ["none", "softplus", "sigmoid"])
@pytest.mark.parametrize("layout", ["batched", "uniform", "ragged", "packed"])
def test_gated_delta_net(provider, layout, gate):
    tokens = {"batched": (3, 4), "uniform": (12,)}.get(layout, (11,))
    given = [fed(0, *tokens, 2, 8), fed(1, *tokens, 2, 8), fed(2, *tokens, 4, 6)]
    if layout == "packed":
        given = [fed(0, *tokens, 2 * 2 * 8 + 4 * 6), None, None]
    given.append(Fed(OFFSETS) if tokens == (11,) else None)
    given += [Fed(-abs(noise(3, *tokens, 4))), fed(4, *tokens, 4), fed(5, 3, 4, 6, 8)]
    how = {}
    if gate != "none":
        given += [noise(6, 4), noise(7, 4)]
        how = {"gate_activation": gate, "beta_activation": "sigmoid", "qk_l2_norm": 1}
    check_node(provider, MS + "GatedDeltaNet", given, outputs=2, **how)


def test_linear_attention_gate(provider):
    given = [Fed(30 * noise(0, 2, 3, 4)), noise(1, 4), noise(2, 4), fed(3, 2, 3, 4)]
    check_node(provider, MS + "LinearAttentionGate", given, outputs=2)


@pytest.mark.parametrize("how", [{}, {"activation": "sigmoid", "epsilon": 0.1}])
def test_gated_rms_norm(provider, how):
    given = [Fed(noise(0, 2, 3, 24) * F32(0.01)), noise(1, 8), fed(2, 2, 3, 24)]
    check_node(provider, MS + "GatedRMSNorm", given, **how)


def test_gated_add(provider):
    check_node(provider, MS + "GatedAdd", [fed(0, 2, 3, 5), fed(1, 2, 3, 5), fed(2, 2, 3, 1)])
