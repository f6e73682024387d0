"""KV caches that are quantized, paged, or shared by the multi-head operators; and M-RoPE."""

import ml_dtypes
import numpy as np
import pytest
from graphs import F32, assert_same, build, i64, load, noise, op, value
from new_operators import judge
from onnx import TensorProto
from peer import Fed, check_node, integers, one_node, plain_peer, run_node

import headrace
from tiny_models import device_type

MS = "com.microsoft."
HEADS, SHARED, SIZE = 4, 2, 16
GROUPED = {"num_heads": HEADS, "kv_num_heads": SHARED, "outputs": 3}
ANGLES = np.outer(np.arange(40), 0.7 ** np.arange(SIZE // 2))
COS, SIN = np.cos(ANGLES).astype(F32), np.sin(ANGLES).astype(F32)


def tokens_of(batch, count, heads=(HEADS, SHARED, SHARED)):
    return [Fed(noise(i, batch, count, n * SIZE)) for i, n in enumerate(heads)]


def lengths_of(batch, total):
    return [Fed(np.full(batch, total - 1, np.int32)), Fed(np.int32(total))]


def run_in_place(session, feed, pairs):
    """Binds each output of `pairs` to its input's buffer. Returns all the outputs."""
    device = device_type(session.get_providers()[0])
    binding = session.io_binding()
    values = {
        name: headrace.OrtValue.ortvalue_from_numpy(x.copy(), device) for name, x in feed.items()
    }
    for name, held in values.items():
        binding.bind_ortvalue_input(name, held)
    binding.bind_output("y0")
    for output, source in pairs.items():
        binding.bind_ortvalue_output(output, values[source])
    session.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()


@pytest.mark.parametrize(("past", "new"), [(0, 5), (9, 1), (4, 3)])
@pytest.mark.parametrize("granularity", ["PER_TENSOR", "PER_CHANNEL"])
@pytest.mark.parametrize("bits", [8, 4])
def test_a_quantized_cache(provider, bits, granularity, past, new):
    shape = (1, SHARED, past, SIZE * bits // 8)
    dtype = np.int8 if bits == 8 else np.uint8
    caches = [Fed(integers(i, 0, 256, shape, np.uint8).view(dtype)) for i in (3, 4)]
    grid = (1,) if granularity == "PER_TENSOR" else (1, SHARED, 1, SIZE)
    scales = [(2 + abs(noise(i, *grid))) / 2**bits for i in (5, 6)]
    given = [*tokens_of(1, new), *caches, *lengths_of(1, past + new), COS, SIN, None, None, None]
    how = {"k_quant_type": granularity, "v_quant_type": granularity, "kv_cache_bit_width": bits}
    check_node(provider, MS + "GroupQueryAttention", given + scales, do_rotary=1, **how, **GROUPED)


def test_a_cache_of_float8_holds_the_rounded_keys(provider):
    float8, scale = ml_dtypes.float8_e4m3fn, F32([0.25])
    q, k, v = tokens_of(2, 1)
    caches = [noise(i, 2, SHARED, 6, SIZE).astype(float8) for i in (3, 4)]
    given = [q, k, v, *map(Fed, caches), *lengths_of(2, 7), *[None] * 5, scale, scale]
    how = {"k_quant_type": "PER_TENSOR", "v_quant_type": "PER_TENSOR", "kv_cache_bit_width": 8}
    y, *presents = run_node(provider, MS + "GroupQueryAttention", given, **how, **GROUPED)
    rounded = [Fed(F32((x.array / scale).astype(float8)) * scale) for x in (k, v)]
    given = [q, *rounded, *(Fed(F32(c) * scale) for c in caches), *lengths_of(2, 7)]
    want = run_node(provider, MS + "GroupQueryAttention", given, **GROUPED)
    assert [x.dtype for x in presents] == [float8] * 2
    assert_same([y, *(F32(x) * scale for x in presents)], want)


@pytest.mark.parametrize("layout", [0, 1])
@pytest.mark.parametrize(
    ("shape", "how"),
    [
        ((2, 5, HEADS * SIZE), {"num_heads": HEADS, "mrope_section": [4, 2, 2], "scale": 0.5}),
        ((2, HEADS, 5, SIZE), {"interleaved": 1, "mrope_section": [1, 3, 4]}),
        ((2, 5, 2 * 24), {"num_heads": 2, "rotary_embedding_dim": 16, "mrope_section": [3, 3, 2]}),
    ],
)
def test_multimodal_rope(provider, layout, shape, how):
    given = [Fed(noise(0, *shape)), Fed(integers(1, 0, 40, (3, 2, 5), np.int64)), COS, SIN]
    check_node(provider, MS + "MRotaryEmbedding", given, mrope_layout=layout, **how)


def shared_operands(batch, new, past, beams=1):
    caches = [Fed(noise(i, batch, HEADS, 12, SIZE)) for i in (3, 4)]
    indirection = Fed(integers(5, 0, beams, (batch // beams, beams, 12)))
    return tokens_of(batch, new, [HEADS] * 3), caches, Fed(np.int32([past])), indirection


def assert_same_in_use(provider, kind, given, total, **how):
    """Rows of the caches after the `total` in use are unspecified."""
    model, feed = one_node(MS + kind, given, num_heads=HEADS, **how)
    got, want = (s.run(None, feed) for s in (load(model, provider), judge(model, provider)))
    assert_same(*([y, k[:, :, :total], v[:, :, :total], *rest] for y, k, v, *rest in (got, want)))


@pytest.mark.parametrize("beams", [1, 2])
@pytest.mark.parametrize("is_masked", [False, True])
def test_decoder_masked_attention(provider, beams, is_masked):
    fresh, caches, past, indirection = shared_operands(4, 1, 7, beams)
    terms = [Fed(integers(6, 0, 3, (4, 8)).clip(0, 1)), Fed(noise(7, 1, HEADS, 1, 8))]
    given = [*fresh, *(terms if is_masked else [None] * 2), *caches, past]
    given += [Fed(np.int32([beams])), indirection, noise(8, 3 * HEADS * SIZE)]
    how = {"outputs": 3, "past_present_share_buffer": 1}
    assert_same_in_use(provider, "DecoderMaskedMultiHeadAttention", given, 8, **how)


@pytest.mark.parametrize("kind", ["MultiHeadAttention", "DecoderMaskedMultiHeadAttention"])
def test_cross_attention_gives_its_logits(provider, kind):
    given = [Fed(noise(0, 2, 1, HEADS * SIZE)), *(Fed(noise(i, 2, HEADS, 9, SIZE)) for i in (1, 2))]
    how = {"output_qk": 1} if kind.startswith("Decoder") else {}
    model, feed = one_node(MS + kind, given, outputs=4, num_heads=HEADS, **how)
    model.graph.node[0].output[1:3] = ["", ""]
    del model.graph.output[1:]
    model.graph.output.append(value("y3"))
    assert_same(load(model, provider).run(None, feed), plain_peer(model).run(None, feed))


@pytest.mark.parametrize(("new", "past", "beams"), [(1, 7, 1), (1, 7, 2), (4, 0, 1)])
def test_multi_head_attention_with_a_shared_buffer(provider, new, past, beams):
    fresh, caches, length, indirection = shared_operands(4, new, past, beams)
    given = [*fresh, None, None, None, *caches, length, indirection]
    how = {"outputs": 3, "unidirectional": 1}
    assert_same_in_use(provider, "MultiHeadAttention", given, past + new, **how)


@pytest.mark.parametrize("kind", ["Attention", "DecoderMaskedSelfAttention"])
def test_a_shared_past_gives_what_a_growing_one_does(provider, kind):
    width, past = HEADS * SIZE, noise(3, 2, 3, HEADS, 12, SIZE)
    given = [Fed(noise(0, 3, 1, width)), noise(1, width, 3 * width) / 8, noise(2, 3 * width)]
    given.append(Fed(integers(4, 0, 3, (3, 8)).clip(0, 1)))
    how = {"outputs": 2, "num_heads": HEADS}
    model, feed = one_node(MS + "Attention", [*given, Fed(past[:, :, :, :7])], **how)
    y, present = plain_peer(model).run(None, feed)
    given += [Fed(past), None, Fed(np.int32([7]))]
    model, feed = one_node(MS + kind, given, past_present_share_buffer=1, **how)
    got = run_in_place(load(model, provider), feed, {"y1": "x4"})
    assert_same(got, [y, np.concatenate([present, past[:, :, :, 8:]], 3)])


def test_a_past_length_beyond_the_buffer_is_refused(provider):
    fresh, caches, past, indirection = shared_operands(2, 1, 12)
    given = [*fresh, None, None, None, *caches, past, indirection]
    with pytest.raises(headrace.errors.InvalidArgument, match="12 is out of range"):
        run_node(provider, MS + "MultiHeadAttention", given, outputs=3, num_heads=HEADS)


@pytest.mark.parametrize("how", [{}, {"local_window_size": 3, "softcap": 2.0}])
@pytest.mark.parametrize("bounds", [None, [0, 0], [6, 10, 0], [50, 99]])
def test_paged_attention_is_gqa_for_each_sequence(provider, how, bounds):
    offsets, seen = np.int32([0, 1, 7, 9]), np.int32([9, 0, 3])
    table = np.int32([[5, 0, 7, -1], [2, 6, -1, -1], [1, 4, -1, -1]])
    fresh = [x.array[0] for x in tokens_of(1, 9)]
    caches = [noise(i, 8, 4, SHARED, SIZE) for i in (3, 4)]
    given = [*map(Fed, [*fresh, *caches, offsets, seen, table]), COS, SIN]
    given += [*[None] * 6, Fed(np.int32(bounds))] if bounds else []
    model, feed = one_node(MS + "PagedAttention", given, do_rotary=1, **how, **GROUPED)
    y, *updated = run_in_place(load(model, provider), feed, {"y1": "x3", "y2": "x4"})

    def rows(cache, pages, count):
        return cache[pages].reshape(1, -1, SHARED, SIZE)[:, :count].swapaxes(1, 2)

    for first, end, past, pages in zip(offsets, offsets[1:], seen, table):
        total = past + end - first
        given = [Fed(x[None, first:end]) for x in fresh] + [
            Fed(rows(c, pages, past)) for c in caches
        ]
        given += [*lengths_of(1, total), COS, SIN]
        model, feed = one_node(MS + "GroupQueryAttention", given, do_rotary=1, **how, **GROUPED)
        got = [y[None, first:end], *(rows(c, pages, total) for c in updated)]
        assert_same(got, plain_peer(model).run(None, feed))
    assert_same([c[3] for c in updated], [c[3] for c in caches], 0)


def test_a_bound_that_is_too_low_is_refused(provider):
    cache = Fed(noise(3, 2, 4, SHARED, SIZE))
    given = [Fed(x.array[0]) for x in tokens_of(1, 3)] + [cache, cache]
    given += [Fed(np.int32(x)) for x in ([0, 3], [2], [[1, 0]])] + [None] * 8
    for bounds in ([2, 8], [3, 4]):
        with pytest.raises(headrace.errors.InvalidArgument, match="out of range"):
            run_node(provider, MS + "PagedAttention", [*given, Fed(np.int32(bounds))], **GROUPED)


def test_only_a_page_that_no_query_sees_may_be_unmapped(provider):
    cache = Fed(noise(3, 2, 4, SHARED, SIZE))

    def attend(table, window):
        given = [Fed(x.array[0]) for x in tokens_of(1, 2)] + [cache, cache]
        given += [Fed(np.int32(x)) for x in ([0, 2], [6], [table])]
        how = GROUPED | {"local_window_size": window}
        return run_node(provider, MS + "PagedAttention", given, **how)[0]

    np.testing.assert_array_equal(attend([-1, 1], window=3), attend([0, 1], window=3))
    for window in (4, -1):
        with pytest.raises(headrace.errors.InvalidArgument, match="out of range"):
            attend([-1, 1], window)


def test_a_slot_of_minus_one_is_not_written(provider):
    q, k, v = (Fed(x.array[0]) for x in tokens_of(1, 3))
    cache = noise(3, 2, 4, SHARED, SIZE)
    integer_inputs = [Fed(np.int32(x)) for x in ([0, 3], [0], [[1]])]
    given = [
        q,
        k,
        v,
        Fed(cache),
        Fed(cache),
        *integer_inputs,
        None,
        None,
        Fed(np.int32([4, -1, 6])),
    ]
    _, keys, _ = run_node(provider, MS + "PagedAttention", given, **GROUPED)
    cache[1, [0, 2]] = k.array[[0, 2]].reshape(2, SHARED, SIZE)
    assert_same([keys], [cache], 0)


def test_a_generation_with_a_growing_mask_makes_one_plan_on_the_cpu():
    nodes = [
        op("ReduceSum", "mask one", "count", keepdims=0),
        op("Sub", "count one", "wide_last"),
        op("Cast", "wide_last", "last", to=TensorProto.INT32),
        op("Shape", "mask", "wide_total", start=1),
        op("Cast", "wide_total", "total", to=TensorProto.INT32),
        op(
            "GroupQueryAttention",
            "x _ _ keys values last total",
            "y new_keys new_values",
            domain="com.microsoft",
            num_heads=HEADS,
            kv_num_heads=SHARED,
        ),
    ]
    cache = ["batch", SHARED, "capacity", SIZE]
    inputs = [value("x", ["batch", "new", 8 * SIZE]), value("keys", cache), value("values", cache)]
    inputs.append(value("mask", ["batch", "total"], np.int64))
    outputs = [value(name) for name in ("y", "new_keys", "new_values")]
    model = build(nodes, inputs, outputs, {"one": i64(1)})
    session, peer = load(model), plain_peer(model)
    feed = {"x": noise(0, 1, 1, 8 * SIZE)}
    feed |= {name: noise(i, 1, SHARED, 100, SIZE) for i, name in enumerate(["keys", "values"])}
    for total in [*range(2, 101), 7, 101]:
        feed["mask"] = np.ones((1, total), np.int64)
        assert_same(session.run(None, feed)[:1], peer.run(None, feed)[:1])
    assert session.statistics().plans_made == 2  # The 101st token outgrows the cache.
