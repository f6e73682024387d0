"""The repositories in examples/serving."""

import io
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from serving import text
from tiny_models import parse

EXAMPLES = Path(__file__).parents[3] / "examples"
WORDS = ["[PAD]", "[UNK]", "water", "turns", "the", "wheel"]


def test_a_classifier_from_jpeg_bytes(serve, tmp_path, on_gpu):
    server = serve(EXAMPLES / "serving/classify_jpeg", gpu=on_gpu)
    with np.load(EXAMPLES / "digits/held_out.npz") as held_out:
        images, digits = held_out["pixels"][:50], held_out["labels"][:50]
    files = [tmp_path / f"{i}.jpg" for i in range(len(images))]
    for file, ink in zip(files, images):
        paper = np.uint8(255 - ink / 16 * 255).repeat(12, axis=0).repeat(12, axis=1)
        Image.fromarray(paper).convert("RGB").save(file)
    command = [sys.executable, EXAMPLES / "serving/classify_jpeg/client.py", server.http, *files]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    names = (EXAMPLES / "serving/classify_jpeg/classify/labels.txt").read_text().split()
    assert sum(f": {names[digit]} (" in line for line, digit in zip(lines, digits)) >= 47

    Image.fromarray(paper).save(png := io.BytesIO(), "PNG")
    for wrong in (png.getvalue(), files[0].read_bytes()[:-200], b""):
        with (client := server.client()).refuses("not a usable JPEG"):
            client.run("classify", {"jpeg": np.array([[wrong]], np.object_)})


@pytest.fixture
def embed_text(tmp_path):
    pytest.importorskip("tokenizers")
    ignored = shutil.ignore_patterns("*.onnx", "*.json")
    return shutil.copytree(EXAMPLES / "serving/embed_text", tmp_path / "models", ignore=ignored)


def test_embeddings_from_text_with_a_tiny_encoder(serve, embed_text, on_gpu):
    from tokenizers import Tokenizer, models, pre_tokenizers

    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(embed_text / "tokenizer/1/tokenizer.json"))
    encoder = onnx.load_from_string(
        parse("""(int64[n, t] input_ids, int64[n, t] attention_mask, int64[n, t] token_type_ids)
            => (float[n, t, 4] last_hidden_state) {
            last_hidden_state = Gather(table, input_ids)
        }""")
    )
    table = np.random.default_rng(0).standard_normal((len(WORDS), 4), np.float32)
    encoder.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))
    (embed_text / "encoder/1").mkdir(exist_ok=True)
    onnx.save(encoder, embed_text / "encoder/1/model.onnx")

    server = serve(embed_text, gpu=on_gpu)
    got = server.client().run("embed", {"text": text("water turns the wheel", "the café")[:, None]})
    sums = np.stack([table[[2, 3, 4, 5]].sum(axis=0), table[[4, 1]].sum(axis=0)])
    want = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    np.testing.assert_allclose(got["embedding"], want, atol=1e-6)
    answer = server.json("/v2/models/embed/generate", {"text": "the café"})
    np.testing.assert_allclose(answer["embedding"], want[1], atol=1e-6)


@pytest.mark.full
def test_embeddings_from_text_with_minilm(serve, embed_text, on_gpu):
    subprocess.run([sys.executable, embed_text / "download.py"], check=True)
    texts = text(
        "Let the dough rise overnight, then bake it.",
        "Take an umbrella: showers are expected this afternoon.",
        "Is it going to rain?",
        "How do I make bread?",
    )
    client = serve(embed_text, gpu=on_gpu).client()
    vectors = client.run("embed", {"text": texts[:, None]})["embedding"]
    assert vectors.shape == (4, 384)
    assert (vectors[2:] @ vectors[:2].T).argmax(axis=1).tolist() == [1, 0]
    alone = client.run("embed", {"text": texts[2:3, None]})["embedding"]
    np.testing.assert_allclose(alone[0], vectors[2], atol=2e-3 if on_gpu else 1e-5)
