"""Published architectures at changing shapes, against PyTorch.

Each runs with its real weights, and again small and with seeded ones, which needs no network.
"""

import numpy as np
import pytest

pytestmark = pytest.mark.full

NEW_TOKENS = 32
BATCH, TEXT, IMAGE = {0: "batch"}, {0: "batch", 1: "length"}, {0: "batch", 2: "h", 3: "w"}
TEXT_SHAPES = [(2, 9), (1, 1), (3, 70)]

# What makes inputs, their free axes, the shapes to run (the first is exported), and the outputs.
ENCODERS = {
    "bert": ("tokens", TEXT, TEXT_SHAPES, 2),
    "roberta": ("tokens", TEXT, TEXT_SHAPES, 1),
    "distilbert": ("tokens", TEXT, TEXT_SHAPES, 1),
    "wav2vec2": ("sounds", TEXT, [(2, 4000), (1, 16000), (1, 801)], 1),
    "vit": ("pictures", BATCH, [(2,), (1,)], 1),
    "dinov2": ("pictures", IMAGE, [(2, 112, 140), (1, 224, 224), (1, 70, 42)], 2),
    "detr": ("pictures", IMAGE, [(2, 160, 192), (1, 256, 200)], 2),
    "resnet": ("pictures", IMAGE, [(2, 96, 128), (1, 224, 224), (3, 65, 47)], 1),
}


@pytest.fixture(params=["real-trace", "seeded-trace", "seeded-dynamo"])
def source(request):
    """Where the weights come from, and which of PyTorch's exporters writes them."""
    return request.param.split("-")


@pytest.mark.parametrize("name", ENCODERS)
def test_one_pass(architectures, exports, load_strictly, run_on_device, name, source):
    weights, exporter = source
    maker, axes, shapes, output_count = ENCODERS[name]
    feeds = [getattr(architectures, maker)(*shape) for shape in shapes]
    call = architectures.Call(
        architectures.load(name, weights),
        lambda model, *inputs: model(**dict(zip(feeds[0], inputs))).to_tuple()[:output_count],
    )
    path = call.export(f"{weights}/{name}", exporter, feeds[0], dict.fromkeys(feeds[0], axes))
    session = load_strictly(path)
    for shape, feed in zip(shapes, feeds):
        error = exports.relative_error(run_on_device(session, feed), call.run(feed))
        assert error < 1e-4, shape
    assert session.statistics().programs_compiled == 1


def encode(architectures, name, batch):
    if name == "whisper":
        return architectures.spectrograms(batch), BATCH
    return {"input_ids": architectures.tokens(batch, 5 * batch + 6)["input_ids"]}, TEXT


@pytest.mark.parametrize("name", ["gpt2", "smollm2", "t5", "whisper"])
def test_generates_the_same_tokens_with_a_cache(
    architectures, exports, load_strictly, run_on_device, name, source
):
    import torch

    weights, exporter = source
    model = architectures.load(name, weights)
    has_encoder = model.config.is_encoder_decoder
    encoded = {}
    if has_encoder:
        encoder = architectures.Call(model.get_encoder(), lambda stack, x: (stack(x)[0],))
        feed, axes = encode(architectures, name, 2)
        path = encoder.export(
            f"{weights}/{name}_encoder", exporter, feed, dict.fromkeys(feed, axes)
        )
        encoder_session = load_strictly(path)
        encoded = {"encoded": encoder.run(feed)[0]}

    def step_feed(ids, cache):
        mask = np.ones((len(ids), cache["past_0"].shape[2] + ids.shape[1]), np.int64)
        return {"input_ids": ids, "attention_mask": mask, **encoded, **cache}

    cache = architectures.blank_cache(model, 2, 5)
    feed = step_feed(architectures.tokens(2, 3)["input_ids"], cache)
    axes = {key: {0: "batch", 2 if key in cache else 1: f"{key}_length"} for key in feed}
    decoder = architectures.Call(model, architectures.decoder_step)
    session = load_strictly(decoder.export(f"{weights}/{name}", exporter, feed, axes))

    for batch, prompt_length in [(1, 4), (2, 7)]:
        if has_encoder:
            feed = encode(architectures, name, batch)[0]
            encoded = {"encoded": run_on_device(encoder_session, feed)[0]}
        ids = fresh = architectures.tokens(batch, prompt_length)["input_ids"]
        cache, steps = architectures.blank_cache(model, batch, 0), []
        for _ in range(NEW_TOKENS):
            logits, *present = run_on_device(session, step_feed(fresh, cache))
            cache, fresh = dict(zip(cache, present)), logits[:, -1:].argmax(2)
            ids = np.concatenate([ids, fresh], 1)
            steps.append(logits)

        # PyTorch reads the whole text at once, with no cache.
        text = torch.from_numpy(ids[:, :-1])
        if has_encoder:
            want = model(*map(torch.from_numpy, feed.values()), decoder_input_ids=text).logits
        else:
            want = model(text).logits
        assert exports.relative_error([np.concatenate(steps, 1)], [want.numpy()]) < 1e-4
        np.testing.assert_array_equal(ids[:, prompt_length:], want[:, -NEW_TOKENS:].argmax(2))
    assert session.statistics().programs_compiled == 1
