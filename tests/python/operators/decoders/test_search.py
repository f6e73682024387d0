"""BeamSearch, GreedySearch and WhisperBeamSearch against ONNX Runtime, around tiny decoders."""

import numpy as np
import pytest
from graphs import F32, assert_same, load, noise, op, value
from onnx import helper, numpy_helper
from peer import Fed, integers, one_node, plain_peer

import headrace

I32 = np.int32
WORDS, HEADS, SIZE = 80, 2, 8
WIDTH = HEADS * SIZE
PAD, START, END = 0, 1, 2
TOKENS = {"pad_token_id": PAD, "eos_token_id": END}
TIMESTAMPS = {
    "translate_token_id": 3,
    "transcribe_token_id": 4,
    "start_of_lm_token_id": 5,
    "no_timestamps_token_id": 6,
    "beginning_timestamp_token_id": 20,
}


def fused(kind, inputs, outputs, **attributes):
    return op(kind, inputs, outputs, domain="com.microsoft", num_heads=HEADS, **attributes)


def cache(name, length="past"):
    return value(name, ["batch", HEADS, length, SIZE])


def ids(name, length="length"):
    return value(name, ["batch", length], I32)


def subgraph(nodes, inputs, outputs, **weights):
    """With weights that make the end token likely, and logits from the value `hidden`."""
    weights |= {"words": noise(0, WORDS, WIDTH), "head": noise(1, WIDTH, WORDS)}
    weights["leaning"] = F32(np.arange(WORDS) == END) * 4
    if outputs[0].name == "logits":
        nodes += [op("MatMul", "hidden head", "raw"), op("Add", "raw leaning", "logits")]
    tensors = [numpy_helper.from_array(x, name) for name, x in weights.items()]
    return helper.make_graph(nodes, "subgraph", inputs, outputs, tensors)


LOGITS = value("logits", ["batch", "length", WORDS])


def gpt(shares_buffer=False):
    inputs = [ids("input_ids"), ids("position_ids"), ids("attention_mask", "total")]
    inputs.append(value("past_0", [2, "batch", HEADS, "past", SIZE]))
    operands, how = "x qkv bias attention_mask past_0", {"unidirectional": 1}
    if shares_buffer:
        inputs.append(value("past_sequence_length", [1], I32))
        operands += " _ past_sequence_length"
        how["past_present_share_buffer"] = 1
    nodes = [
        op("Gather", "words input_ids", "meanings"),
        op("Gather", "places position_ids", "offsets"),
        op("Add", "meanings offsets", "x"),
        fused("Attention", operands, "attended present_0", **how),
        op("Add", "x attended", "hidden"),
    ]
    outputs = [LOGITS, value("present_0", [2, "batch", HEADS, "total", SIZE])]
    weights = {"qkv": noise(3, WIDTH, 3 * WIDTH) / 4, "bias": noise(4, 3 * WIDTH)}
    return subgraph(nodes, inputs, outputs, places=noise(2, 32, WIDTH), **weights)


def decoder_layer(tokens, past, cross, mask):
    presents = "present_key_self_0 present_value_self_0"
    return [
        op("Gather", f"words {tokens}", "x"),
        fused("MultiHeadAttention", f"x x x {past}", f"own {presents}", unidirectional=1),
        op("Add", "x own", "query"),
        fused("MultiHeadAttention", f"query {cross} _ {mask}", "read"),
        op("Add", "query read", "hidden"),
    ]


def encoder_and_decoder(is_whisper):
    mask = "_" if is_whisper else "encoder_attention_mask"
    masks = [] if is_whisper else [ids(mask, "source")]
    selves = [cache(f"present_{kind}_self_0", "total") for kind in ("key", "value")]
    crosses = [cache(f"present_{kind}_cross_0", "source") for kind in ("key", "value")]
    if is_whisper:
        source = value("encoder_input_ids", ["batch", "source", WIDTH])
        nodes = [op("Tanh", "encoder_input_ids", "encoder_hidden_states")]
    else:
        source = ids("encoder_input_ids", "source")
        nodes = [op("Gather", "words encoder_input_ids", "encoder_hidden_states")]
    nodes += [
        op("Reshape", "encoder_hidden_states by_head", "split"),
        op("Transpose", "split", "present_key_cross_0", perm=[0, 2, 1, 3]),
        op("Neg", "present_key_cross_0", "present_value_cross_0"),
        *decoder_layer("decoder_input_ids", "", "present_key_cross_0 present_value_cross_0", mask),
    ]
    outputs = [
        LOGITS,
        value("encoder_hidden_states", ["batch", "source", WIDTH]),
        *selves,
        *crosses,
    ]
    inputs = [source, *masks, ids("decoder_input_ids")]
    encoder = subgraph(nodes, inputs, outputs, by_head=np.int64([0, 0, HEADS, SIZE]))
    pasts = [f"past_{kind}_{part}_0" for part in ("self", "cross") for kind in ("key", "value")]
    nodes = decoder_layer("input_ids", "_ _ _ " + " ".join(pasts[:2]), " ".join(pasts[2:]), mask)
    inputs = [ids("input_ids", 1), *masks, *(cache(p, p.split("_")[2]) for p in pasts)]
    decoder = subgraph(nodes, inputs, [LOGITS, *selves])
    return {"encoder": encoder, "decoder": decoder, "decoder_start_token_id": START}


def one(number):
    return Fed(np.array([number], F32 if isinstance(number, float) else I32))


def prompts(seed):
    tokens = integers(seed, 3, WORDS, (3, 4))
    tokens[1, :2] = PAD
    return Fed(tokens)


def beam_settings(beams=3, returned=2, min_length=0, length_penalty=1.0, repetition_penalty=1.0):
    return list(map(one, [16, min_length, beams, returned, length_penalty, repetition_penalty]))


def search_model(kind, given, outputs, **how):
    return one_node("com.microsoft." + kind, given, outputs=outputs, opset=17, **TOKENS, **how)


def check(provider, kind, given, outputs=2, **how):
    model, feed = search_model(kind, given, outputs, **how)
    want = plain_peer(model).run(None, feed)
    assert_same(load(model, provider).run(None, feed), want, 1e-3)
    return want


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("settings", "how"),
    [
        ({}, {}),
        ({"beams": 1, "returned": 1}, {}),
        ({"beams": 4, "returned": 4, "length_penalty": 2.0}, {"early_stopping": 1}),
        ({"min_length": 9, "repetition_penalty": 1.7}, {"no_repeat_ngram_size": 2}),
    ],
)
def test_beam_search(provider, seed, settings, how):
    check(provider, "BeamSearch", [prompts(seed), *beam_settings(**settings)], decoder=gpt(), **how)


def test_beam_search_with_masks_and_all_its_scores(provider):
    masks = [
        Fed(integers(i, 0, 3, shape).clip(0, 1)) for i, shape in enumerate([WORDS, (3, WORDS)])
    ]
    attention_mask = Fed(I32([[1, 0, 1, 1], [0, 0, 1, 1], [1, 1, 1, 1]]))
    given = [prompts(0), *beam_settings(min_length=16), *masks, attention_mask]
    check(provider, "BeamSearch", given, outputs=3, decoder=gpt())


@pytest.mark.parametrize("seed", range(4))
def test_greedy_search(provider, seed):
    given = [prompts(seed), one(16), one(6), one(1.3)]
    check(provider, "GreedySearch", given, outputs=1, decoder=gpt())


def test_a_shared_buffer_changes_nothing(provider):
    given = [prompts(0), *beam_settings()]
    want = check(provider, "BeamSearch", given, decoder=gpt(), init_decoder=gpt())
    model, feed = search_model("BeamSearch", given, 2, decoder=gpt(shares_buffer=True))
    assert_same(load(model, provider).run(None, feed), want, 1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_beam_search_with_an_encoder(provider, seed):
    given = [prompts(seed), *beam_settings(min_length=4)]
    check(provider, "BeamSearch", given, model_type=1, **encoder_and_decoder(is_whisper=False))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("has_timestamps", [0, 1])
def test_whisper_beam_search(provider, seed, has_timestamps):
    """Each prompt alone: in ONNX Runtime, another's scores may keep a finished search going."""
    given = [Fed(noise(seed, 2, 7, WIDTH), 0), *beam_settings(min_length=8), None, None, None]
    given += [Fed(I32([[START, 7, 4]] * 2), 0), one(has_timestamps), None, None, one(0.8)]
    graphs = encoder_and_decoder(is_whisper=True)
    model, feed = search_model("WhisperBeamSearch", given, 2, model_type=2, **graphs, **TIMESTAMPS)
    peer = plain_peer(model)
    alone = [peer.run(None, feed | {x: feed[x][[i]] for x in ("x0", "x10")}) for i in range(2)]
    assert_same(load(model, provider).run(None, feed), map(np.concatenate, zip(*alone)), 1e-3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ([one(4), *beam_settings()[1:]], "not under max_length, 4"),
        (beam_settings(returned=4), "cannot return 4 sequences of 3 beams"),
        ([*beam_settings(), Fed(np.ones(5, I32))], r"mask of shape \[5\] does not fit 80 tokens"),
    ],
)
def test_bad_settings_are_refused(provider, settings, message):
    model, feed = search_model("BeamSearch", [prompts(0), *settings], 1, decoder=gpt())
    with pytest.raises(headrace.errors.InvalidArgument, match=message):
        load(model, provider).run(None, feed)
