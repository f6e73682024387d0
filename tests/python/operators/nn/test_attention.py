"""Fused attention means what its graph means, for any data."""

import numpy as np
import pytest
from graphs import F32, assert_same, build, check, i64, load, noise, op, value

LOWEST = np.finfo(F32).min
SCORES = [op("Transpose", "k", "kt", perm=[0, 1, 3, 2]), op("MatMul", "q kt", "s")]
WEIGH = [op("Softmax", "logits", "p"), op("MatMul", "p v", "y")]


def heads(length, size=8):
    return {name: noise(seed, 1, 2, length, size) for seed, name in enumerate("qkv")}


def attended(logits, v):
    weights = np.exp(logits.astype(float) - logits.max(-1, keepdims=True))
    return (weights / weights.sum(-1, keepdims=True) @ v).astype(v.dtype)


def model_of(nodes, feeds, weights=None, opset=23):
    """The length is left open, so that masks made from it are not constants."""
    length = feeds["k"].shape[-2]
    inputs = [
        value(name, ["length" if n == length else n for n in a.shape], a.dtype)
        for name, a in feeds.items()
    ]
    return build(nodes, inputs, [value("y", None, feeds["v"].dtype)], weights, opset)


def run_fused(provider, nodes, feeds, weights=None):
    session = load(model_of(nodes, feeds, weights), provider)
    assert is_fused(session, feeds)
    return session.run(None, feeds)[0]


def is_fused(session, feeds):
    plan = session.inspect({name: a.shape for name, a in feeds.items()})
    return "attention" in [kernel.operation for kernel in plan.kernels]


def test_where_hides_a_nan_key(provider):
    feeds = heads(3) | {"keep": np.array([True, False, False])}
    feeds["k"][:, :, 1:] = np.nan
    nodes = [*SCORES, op("Where", "keep s fill", "logits"), *WEIGH]
    y = run_fused(provider, nodes, feeds, {"fill": F32(-np.inf)})
    assert_same([y], [np.repeat(feeds["v"][:, :, :1], 3, axis=2)])


def test_where_hides_the_cosines_of_keys_padded_with_zeros(provider):
    feeds = heads(4) | {"keep": np.array([True, True, True, False])}
    q, k, v = (feeds[name] for name in "qkv")
    k[:, :, 3] = v[:, :, 3] = 0
    nodes = [
        op("ReduceL2", "k last", "norm"),
        op("Div", "k norm", "unit"),
        op("Transpose", "unit", "kt", perm=[0, 1, 3, 2]),
        op("MatMul", "q kt", "s"),
        op("Where", "keep s fill", "logits"),
        *WEIGH,
    ]
    y = run_fused(provider, nodes, feeds, {"last": i64(-1), "fill": F32(-1e9)})
    unit = k[:, :, :3] / np.linalg.norm(k[:, :, :3], axis=-1, keepdims=True)
    assert_same([y], [attended(q @ unit.swapaxes(2, 3), v[:, :, :3])])


def test_causal_fill_ties_with_padding_fill(provider):
    """With left padding, the first query sees -1e9 everywhere, and so averages all the values."""
    feeds = heads(3) | {"padding": F32([-1e9, 0, -1e9]), "past": np.tri(3, dtype=bool)}
    nodes = [*SCORES, op("Add", "s padding", "a"), op("Where", "past a fill", "logits"), *WEIGH]
    y = run_fused(provider, nodes, feeds, {"fill": F32(-1e9)})
    v = feeds["v"]
    assert_same([y], [np.stack([v.mean(2), v[:, :, 1], v[:, :, 1]], axis=2)])


def test_attention_passes_nan_on(provider):
    feeds = heads(4)
    feeds["k"][0, 0, 2, 1] = np.nan
    nodes = [op("Attention", "q k v mask", "y")]
    for y in (
        run_fused(provider, nodes, feeds, {"mask": np.ones((4, 4), bool)}),
        run_fused(provider, nodes, feeds | {"mask": np.ones((4, 4), bool)}),
    ):
        assert np.isnan(y[0, 0]).all()
        assert np.isfinite(y[0, 1]).all()


@pytest.mark.parametrize("is_constant", [False, True])
def test_attention_zeroes_only_the_rows_that_its_mask_hides(provider, is_constant):
    feeds = heads(4)
    feeds["q"][:, :, 1:3] = np.nan
    mask = {"mask": np.repeat([[False], [False], [True], [True]], 4, axis=1)}
    nodes = [op("Attention", "q k v mask", "y")]
    y = run_fused(provider, nodes, *((feeds, mask) if is_constant else (feeds | mask,)))
    assert (y[:, :, :2] == 0).all()
    assert np.isnan(y[:, :, 2]).all()
    assert np.isfinite(y[:, :, 3]).all()


def test_large_values_are_averaged_without_overflow(provider):
    feeds = heads(300)
    feeds["v"][:] = 3e38
    assert_same([run_fused(provider, [op("Attention", "q k v", "y")], feeds)], [feeds["v"]])


@pytest.mark.parametrize(("dtype", "size"), [(F32, 2.0**62), (np.float16, 64)])
@pytest.mark.parametrize("outputs", ["y", "y _ _ scores"])
def test_attention_scales_before_its_scores_overflow(provider, dtype, size, outputs):
    q, v = np.full((1, 1, 3, 16), size, dtype), noise(0, 1, 1, 3, 16).astype(dtype)
    want = {"y": v.mean(2, keepdims=True).repeat(3, axis=2)}
    if "scores" in outputs:
        want["scores"] = np.full((1, 1, 3, 3), 4 * size * size, dtype)
    nodes = [op("Attention", "q k v", outputs)]
    check(provider, nodes, {"q": q, "k": q, "v": v}, want, opset=23, tolerance=2e-3)


@pytest.mark.parametrize("kind", ["MultiHeadAttention", "GroupQueryAttention"])
def test_microsofts_causal_attention_does_not_see_later_keys(provider, kind):
    feeds = {name: noise(seed, 1, 5, 16) for seed, name in enumerate("qkv")}
    if kind == "MultiHeadAttention":
        node, weights = op(kind, "q k v", "y", num_heads=2, unidirectional=1), {}
    else:
        node = op(kind, "q k v _ _ last total", "y", num_heads=2, kv_num_heads=2)
        weights = {"last": np.int32([4]), "total": np.int32(5)}
    node.domain = "com.microsoft"
    want = run_fused(provider, [node], feeds, weights)
    feeds["k"][:, 3] = want[:, 3:] = np.nan
    assert_same([run_fused(provider, [node], feeds, weights)], [want])


class Spelling:
    """Attention with a random series of scales and masks, as an exporter might write it."""

    def __init__(self, random, length):
        self.random = random
        self.feeds = heads(length) | {
            "bias": noise(3, 1, 2, length, length),
            "keep": random.random((1, 1, 1, length)) < random.choice([0, 0.7, 0.7]),
            "pairs": random.random((length, length)) < 0.6,
        }
        self.feeds["pairs"][0] = False
        self.weights = {"zero": F32(0), "first": np.int64(0), "step": np.int64(1)}
        self.nodes = []
        if random.random() < 0.25:
            self.add_operator()
        else:
            self.add_spelled_out()

    def add(self, kind, *inputs, **attributes):
        name = f"t{len(self.nodes)}"
        self.nodes.append(op(kind, " ".join(inputs), name, **attributes))
        return name

    def constant(self, array):
        name = f"c{len(self.weights)}"
        self.weights[name] = array
        return name

    def causal(self):
        length = self.add("Squeeze", self.add("Shape", "k", start=2, end=3))
        keys = self.add("Range", "first", length, "step")
        return self.add("LessOrEqual", keys, self.add("Unsqueeze", keys, self.constant(i64(1))))

    def changed(self, x):
        how = self.random.choice(["scale", "bias", "add", "add", "keep", "keep", "hide"])
        if how == "scale":
            return self.add("Mul", x, self.constant(F32(0.5)))
        if how == "bias":
            return self.add("Add", "bias", x)
        mask = self.random.choice(["keep", "pairs", "causal", "causal"])
        mask = self.causal() if mask == "causal" else mask
        fill = self.constant(F32(self.random.choice([-np.inf, LOWEST, -1e12, -1e12, -3])))
        if how == "add":
            return self.add("Add", x, self.add("Where", mask, "zero", fill))
        if how == "keep":
            return self.add("Where", mask, x, fill)
        return self.add("Where", self.add("Not", mask), fill, x)

    def add_spelled_out(self):
        q = self.add("Mul", "q", self.constant(F32(0.6))) if self.random.random() < 0.5 else "q"
        x = self.add("MatMul", q, self.add("Transpose", "k", perm=[0, 1, 3, 2]))
        for _ in range(self.random.choice([1, 1, 2, 3, 4])):
            x = self.changed(x)
        weights = self.add("Softmax", x)
        if self.random.random() < 0.3:
            weights = self.add("Where", self.add("IsNaN", weights), "zero", weights)
        self.nodes.append(op("MatMul", f"{weights} v", "y"))

    def add_operator(self):
        mask = self.random.choice(["", "bias", "keep", "pairs"])
        is_causal = int(self.random.random() < 0.5)
        self.nodes.append(op("Attention", f"q k v {mask}", "y", is_causal=is_causal))


@pytest.mark.parametrize("seed", range(48))
def test_a_special_element_reaches_what_it_reaches_unfused(provider, seed):
    random = np.random.default_rng(seed)
    spelling = Spelling(random, length=int(random.choice([3, 33, 97])))
    model = model_of(spelling.nodes, spelling.feeds, spelling.weights)
    session, reference = load(model, provider), load(model, reference=True)
    assert is_fused(session, spelling.feeds)
    for name in ["q", "k", "v", "bias"]:
        for special in [0, np.nan, np.inf, -np.inf, 1e30]:
            feeds = spelling.feeds | {name: spelling.feeds[name].copy()}
            feeds[name].flat[random.integers(feeds[name].size)] = special
            [got], [want] = session.run(None, feeds), reference.run(None, feeds)
            np.testing.assert_allclose(got, want, 1e-4, 1e-4, err_msg=f"{special} in {name}")
