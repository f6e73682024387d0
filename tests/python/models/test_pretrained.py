"""Published models with their real weights, against PyTorch."""

from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.full

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = [
    "Ada Lovelace wrote the first program in London.",
    "Rain.",
    "The Danube flows through Vienna, Bratislava, Budapest and Belgrade to the Black Sea.",
]


class Pretrained:
    """A model from the hub, reduced to its first output and called with positional inputs."""

    def __init__(self, auto_class, repository, input_names):
        import torch
        import transformers

        class FirstOutput(torch.nn.Module):
            def forward(self, *inputs):
                return self.model(**dict(zip(input_names, inputs)))[0]

        self.repository = repository
        self.module = FirstOutput()
        self.module.model = getattr(transformers, auto_class).from_pretrained(repository)
        self.module.eval().requires_grad_(False)

    def run(self, feed):
        import torch

        return [self.module(*map(torch.from_numpy, feed.values())).numpy()]

    def export(self, exports, exporter, feed, free_axes):
        import torch

        if exporter == "dynamo":
            free = dict.fromkeys(free_axes, torch.export.Dim.DYNAMIC)
            options = {"dynamo": True, "dynamic_shapes": ((free,) * len(feed),)}
        else:
            axes = dict.fromkeys(feed, free_axes)
            options = {"dynamo": False, "dynamic_axes": axes, "opset_version": 17}

        def write(path):
            inputs = tuple(map(torch.from_numpy, feed.values()))
            torch.onnx.export(self.module, inputs, path, input_names=list(feed), **options)

        return exports.cached(Path(exporter, f"{self.repository}.onnx"), write)


def tokenize(repository, sentences):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    encoded = tokenizer(sentences, padding=True, return_token_type_ids=True, return_tensors="np")
    return {name: encoded[name] for name in ("input_ids", "attention_mask", "token_type_ids")}


def pictures(count):
    """Smooth waves under some noise, at the scale of normalised photographs."""
    rng = np.random.default_rng(count)
    y, x = np.mgrid[:224, :224]
    across, down, phase = rng.uniform(-0.2, 0.2, (3, count, 3, 1, 1))
    pixels = 1.5 * np.sin(across * x + down * y + 15 * phase)
    return {"pixel_values": (pixels + rng.normal(0, 0.3, pixels.shape)).astype(np.float32)}


def assert_matches(exports, session, model, feeds):
    for feed in feeds:
        error = exports.relative_error(session.run(None, feed), model.run(feed))
        print(f"{model.repository}: {error:.1e}")
        assert error < 1e-4
    assert session.statistics().programs_compiled == 1


@pytest.mark.parametrize("exporter", ["trace", "dynamo"])
@pytest.mark.parametrize(
    ("auto_class", "repository"),
    [("AutoModel", MINILM), ("AutoModelForTokenClassification", "dslim/bert-base-NER")],
    ids=["minilm", "ner"],
)
def test_text_model(exports, load_strictly, auto_class, repository, exporter):
    feeds = [tokenize(repository, batch) for batch in (SENTENCES[:2], SENTENCES, SENTENCES[1:2])]
    model = Pretrained(auto_class, repository, list(feeds[0]))
    path = model.export(exports, exporter, feeds[0], {0: "batch", 1: "length"})
    assert_matches(exports, load_strictly(path), model, feeds)


def test_minilm_as_published_in_onnx(exports, load_strictly):
    from huggingface_hub import hf_hub_download

    feeds = [tokenize(MINILM, batch) for batch in (SENTENCES, SENTENCES[1:2])]
    session = load_strictly(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    assert_matches(exports, session, Pretrained("AutoModel", MINILM, list(feeds[0])), feeds)


@pytest.mark.parametrize("exporter", ["trace", "dynamo"])
def test_resnet50(exports, load_strictly, exporter):
    model = Pretrained("AutoModelForImageClassification", "microsoft/resnet-50", ["pixel_values"])
    path = model.export(exports, exporter, pictures(2), {0: "batch"})
    assert_matches(exports, load_strictly(path), model, [pictures(1), pictures(3)])
