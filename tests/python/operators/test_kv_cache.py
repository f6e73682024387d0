"""A decoder's KV cache: in place, sliding, borrowed, and with lengths that are data."""

import itertools
import time

import numpy as np
import pytest
from graphs import F32, assert_same, build, load, noise, op, value
from peer import Fed, check_node, one_node, plain_peer, run_node

import headrace
from tiny_models import device_type

GQA = "com.microsoft.GroupQueryAttention"
HEADS, KV_HEADS, HEAD_SIZE = 4, 2, 16
ANGLES = np.outer(np.arange(400), 0.7 ** np.arange(HEAD_SIZE // 2))
ROPE = np.cos(ANGLES).astype(F32), np.sin(ANGLES).astype(F32)


def gqa(lengths, fresh, cache, extras=(), kv_fresh=None, seed=0, **attributes):
    """The model and feed for sequences that have `lengths` once `fresh` tokens are added."""
    batch, dtype = len(lengths), cache[0].dtype
    rows = [fresh, *[fresh if kv_fresh is None else kv_fresh] * 2]
    operands = [
        *(
            Fed(noise(seed + i, batch, rows[i], heads * HEAD_SIZE).astype(dtype), 0, 1)
            for i, heads in enumerate([HEADS, KV_HEADS, KV_HEADS])
        ),
        *(Fed(x, 0, 2) for x in cache),
        Fed(np.int32(lengths) - 1, 0),
        Fed(np.int32(max(lengths))),
        *extras,
    ]
    return one_node(GQA, operands, outputs=3, num_heads=HEADS, kv_num_heads=KV_HEADS, **attributes)


def random_cache(batch, capacity, dtype=F32):
    return [noise(seed, batch, KV_HEADS, capacity, HEAD_SIZE).astype(dtype) for seed in (7, 8)]


def shared_binding(session, provider, feed, shared):
    """Binds one buffer to each pair of `shared`, which maps an input to an output."""
    binding, buffers = session.io_binding(), []
    for name, array in feed.items():
        if name not in shared:
            binding.bind_cpu_input(name, array)
            continue
        device = device_type(provider)
        buffers.append(headrace.OrtValue.ortvalue_from_numpy(array.copy(), device, 0))
        binding.bind_ortvalue_input(name, buffers[-1])
    for output in session.get_outputs():
        if output.name not in shared.values():
            binding.bind_output(output.name)
    for name, buffer in zip(shared.values(), buffers):
        binding.bind_ortvalue_output(name, buffer)
    return binding, buffers


@pytest.mark.parametrize("dtype", [F32, np.float16])
@pytest.mark.parametrize("how", [{}, {"local_window_size": 5, "softcap": 2.0}], ids=str)
def test_a_shared_buffer_gives_what_a_copied_one_does(provider, dtype, how):
    extras = [table.astype(dtype) for table in ROPE]
    session = load(gqa([1], 1, random_cache(1, 1, dtype), extras, do_rotary=1, **how)[0], provider)
    for lengths, fresh in [([70, 70], 70), ([300, 2, 77], 1), ([290], 3), ([330], 130)]:
        cache = random_cache(len(lengths), 340, dtype)
        for x, (row, length) in itertools.product(cache, enumerate(lengths)):
            x[row, :, length - fresh :] = np.nan
        feed = gqa(lengths, fresh, cache, extras)[1]
        want, *present = session.run(None, feed)
        assert np.isfinite(want).all()

        binding, buffers = shared_binding(session, provider, feed, {"x3": "y1", "x4": "y2"})
        session.run_with_iobinding(binding)
        np.testing.assert_array_equal(binding.copy_outputs_to_cpu()[0], want)
        for buffer, copied in zip(buffers, present):
            for row, length in enumerate(lengths):
                copied[row, :, length:] = np.nan
            np.testing.assert_array_equal(buffer.numpy(), copied)


def tensor_scatter(capacity):
    cache, update = random_cache(1, capacity)[0], noise(0, 1, KV_HEADS, 1, HEAD_SIZE)
    operands = [Fed(cache), Fed(update), Fed(np.int64([4]))]
    return *one_node("TensorScatter", operands, opset=24), {"x0": "y0"}


def scatter_nd(capacity):
    indices = np.int64([[0, head, 4] for head in range(KV_HEADS)])
    operands = [Fed(random_cache(1, capacity)[0]), Fed(indices), Fed(noise(0, KV_HEADS, HEAD_SIZE))]
    return *one_node("ScatterND", operands), {"x0": "y0"}


def group_query_attention(capacity):
    return *gqa([5], 1, random_cache(1, capacity)), {"x3": "y1", "x4": "y2"}


def static_cache_attention(capacity):
    nodes = [
        op("TensorScatter", "past_k k start", "keys"),
        op("TensorScatter", "past_v v start", "values"),
        op("Attention", "q keys values _ _ _ length", "y", is_causal=1),
    ]
    feed = dict(zip(["past_k", "past_v"], random_cache(1, capacity)))
    feed |= {name: noise(i, 1, KV_HEADS, 1, HEAD_SIZE) for i, name in enumerate("qkv")}
    feed |= {"start": np.int64([4]), "length": np.int64([5])}
    inputs = [value(name, x.shape, x.dtype) for name, x in feed.items()]
    model = build(nodes, inputs, [value(name) for name in ("y", "keys", "values")], opset=24)
    return model, feed, {"past_k": "keys", "past_v": "values"}


@pytest.mark.parametrize(
    "make", [group_query_attention, tensor_scatter, scatter_nd, static_cache_attention]
)
def test_a_step_on_a_shared_buffer_does_not_cost_its_capacity(provider, make):
    def least_seconds(capacity):
        model, feed, shared = make(capacity)
        session = load(model, provider)
        want = dict(zip([x.name for x in session.get_outputs()], load(model).run(None, feed)))
        binding, buffers = shared_binding(session, provider, feed, shared)
        times = []
        for _ in range(30):
            start = time.perf_counter()
            session.run_with_iobinding(binding)
            times.append(time.perf_counter() - start)
        for (past, present), buffer in zip(shared.items(), buffers):
            np.testing.assert_array_equal(buffer.numpy()[:, :, :5], want[present][:, :, :5])
            np.testing.assert_array_equal(buffer.numpy()[:, :, 5:], feed[past][:, :, 5:])
        assert session.memory().arenas < 1 << 20
        return min(times)

    assert least_seconds(1 << 18) < 10 * least_seconds(64)


def test_a_past_that_is_also_returned_is_not_overwritten_first(provider):
    nodes = [op("ScatterND", "past rows fresh", "present"), op("Identity", "past", "before")]
    feed = {"past": noise(0, 4, 3), "fresh": noise(1, 1, 3)}
    inputs = [value(name, x.shape) for name, x in feed.items()]
    model = build(nodes, inputs, [value("before"), value("present")], {"rows": np.int64([[2]])})
    session = load(model, provider)
    binding, (buffer,) = shared_binding(session, provider, feed, {"past": "present"})
    session.run_with_iobinding(binding)
    assert_same([binding.copy_outputs_to_cpu()[0], buffer.numpy()], session.run(None, feed))


@pytest.mark.parametrize(("window", "capacity"), [(3, 3), (4, 9)])
@pytest.mark.parametrize("has_bias", [False, True])
def test_a_sliding_cache(provider, window, capacity, has_bias):
    how = {"local_window_size": window, "sliding_window_cache": 1, "do_rotary": 1}
    ours = theirs = [np.zeros((1, KV_HEADS, capacity, HEAD_SIZE), F32)] * 2
    steps = [2, 1, 1, 1, 12, 1, 1, 1, 1, 5, 1]
    for fresh, total in zip(steps, itertools.accumulate(steps)):
        extras = [*ROPE, None, Fed(noise(9, 1, HEADS, fresh, total))] if has_bias else ROPE
        model, feed = gqa([total], fresh, ours, extras, seed=total, **how)
        got, *ours = load(model, provider).run(None, feed)
        want, *theirs = plain_peer(model).run(None, feed | {"x3": theirs[0], "x4": theirs[1]})
        evicted = capacity - window + 1
        held = total - max(-((capacity - total) // evicted), 0) * evicted
        assert_same(
            [got, *(x[:, :, :held] for x in ours)], [want, *(x[:, :, :held] for x in theirs)]
        )


def test_a_sliding_cache_must_hold_its_window(provider):
    model, feed = gqa([1], 1, random_cache(1, 2), local_window_size=3, sliding_window_cache=1)
    with pytest.raises(headrace.errors.InvalidArgument, match="2 tokens cannot hold a window of 3"):
        load(model, provider).run(None, feed)


@pytest.mark.parametrize("fresh", [1, 4])
def test_a_layer_that_borrows_its_keys(provider, fresh):
    model, feed = gqa([9], fresh, random_cache(1, 9), ROPE, kv_fresh=0, do_rotary=1)
    assert_same(load(model, provider).run(None, feed)[:1], plain_peer(model).run(None, feed)[:1])


def test_chunks_that_are_padded_on_their_right(provider):
    lengths, counts = [9, 3, 6], np.int32([4, 1, 0])
    extras = [*ROPE, *[None] * 7, Fed(counts)]
    cache = random_cache(3, 16)
    model, feed = gqa(lengths, 4, cache, extras, do_rotary=1)
    got = load(model, provider).run(None, feed)
    for row, (length, count) in enumerate(zip(lengths, counts)):
        own = [x[row : row + 1] for x in cache]
        want = [got[0][:1, :0], *own]
        if count > 0:
            unpadded, alone = gqa([length], count, own, ROPE, do_rotary=1)
            alone |= {name: feed[name][row : row + 1, :count] for name in ("x0", "x1", "x2")}
            want = plain_peer(unpadded).run(None, alone)
        assert_same([got[0][row, :count]], [want[0][0]])
        assert_same([x[row, :, :length] for x in got[1:]], [x[0, :, :length] for x in want[1:]])


@pytest.mark.parametrize("dtype", [F32, np.float64])
@pytest.mark.parametrize("queries", [1, 3])
def test_attention_never_reads_keys_past_their_stated_length(provider, dtype, queries):
    q, cache = noise(0, 3, HEADS, queries, HEAD_SIZE), random_cache(3, 40)
    lengths = np.int64([40, 7, 3])
    model, feed = one_node(
        "Attention", [*map(Fed, [q, *cache]), None, None, None, Fed(lengths)], opset=24
    )
    want = plain_peer(model).run(None, feed)[0]
    for x, (row, length) in itertools.product(cache, enumerate(lengths)):
        x[row, :, length:] = np.nan
    operands = [*(Fed(x.astype(dtype)) for x in [q, *cache]), None, None, None, Fed(lengths)]
    assert_same(run_node(provider, "Attention", operands, opset=24), [want.astype(dtype)])


@pytest.mark.parametrize("length", [-1, 6])
def test_attention_refuses_a_length_outside_its_keys(provider, length):
    given = [noise(0, 1, HEADS, 1, HEAD_SIZE), *random_cache(1, 5)]
    operands = [*map(Fed, given), None, None, None, Fed(np.int64([length]))]
    with pytest.raises(headrace.errors.InvalidArgument, match="out of range"):
        run_node(provider, "Attention", operands, opset=24)


def test_a_negative_position_is_refused_and_not_counted_from_the_end(provider):
    for (model, feed, _), name in (tensor_scatter(6), "x2"), (group_query_attention(6), "x5"):
        with pytest.raises(headrace.errors.InvalidArgument, match="out of range"):
            load(model, provider).run(None, feed | {name: np.full_like(feed[name], -1)})


@pytest.mark.parametrize("kind", ["Attention", "com.microsoft.MultiHeadAttention", GQA])
def test_attention_is_fused_when_every_size_is_free(provider, kind):
    shape = (1, 2, 300, HEAD_SIZE) if kind == "Attention" else (1, 300, 2 * HEAD_SIZE)
    operands = [Fed(noise(seed, *shape), *range(len(shape))) for seed in range(3)]
    how = {"opset": 23} if kind == "Attention" else {"num_heads": 2}
    if kind == GQA:
        operands += [None, None, Fed(np.int32([299])), Fed(np.int32(300))]
        how |= {"kv_num_heads": 2, "outputs": 3}
    model, feed = one_node(kind, operands, **how)
    session = load(model, provider)
    assert_same(session.run(None, feed), plain_peer(model).run(None, feed), 2e-3)
    assert session.memory().arenas < 2 * 300 * 300 * 4


def test_heads_too_wide_for_the_kernels(provider):
    operands = [
        *(Fed(noise(seed, 2, 1, heads * 512) / 4) for seed, heads in enumerate([2, 1, 1])),
        *(Fed(noise(seed, 2, 1, 6, 512) / 4) for seed in (3, 4)),
        Fed(np.int32([6, 6])),
        Fed(np.int32(7)),
        *[None] * 4,
        noise(5, 2),
    ]
    check_node(provider, GQA, operands, outputs=3, num_heads=2, kv_num_heads=1, local_window_size=4)


@pytest.mark.parametrize(
    "how", [{}, {"softcap": 30.0}, {"local_window_size": 512}, {"smooth_softmax": 1}], ids=str
)
def test_a_long_prompt_stores_neither_mask_nor_scores(provider, how):
    model, feed = gqa([4096], 4096, random_cache(1, 0), **how)
    session = load(model, provider)
    assert_same(session.run(None, feed)[:1], plain_peer(model).run(None, feed)[:1], 2e-3)
    assert session.memory().arenas < 8 * feed["x0"].nbytes


def test_soft_capped_attention_is_fused(provider):
    given = [Fed(noise(seed, 1, 2, 300, HEAD_SIZE)) for seed in range(3)]
    model, feed = one_node("Attention", given, opset=23, softcap=1.5, is_causal=1)
    session = load(model, provider)
    assert_same(session.run(None, feed), plain_peer(model).run(None, feed))
    plan = session.inspect({name: x.shape for name, x in feed.items()})
    assert {kernel.operation for kernel in plan.kernels} <= {"attention", "copy"}
