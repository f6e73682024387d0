"""Finds sentences by meaning with all-MiniLM-L6-v2 (a 90 MB download, once).

Questions of your own may be given as arguments.
"""

import sys
import time

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

import headrace

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "A headrace is the channel that carries water to a mill wheel.",
    "Let the dough rise overnight, then bake it in a very hot oven.",
    "The last train to the airport leaves shortly before midnight.",
    "Graphics processors multiply large matrices in parallel.",
    "Kittens sleep for most of the day.",
    "The central bank raised interest rates by half a point.",
    "Take an umbrella: showers are expected this afternoon.",
]
QUESTIONS = ["How do I make bread?", "Is it going to rain?", "Why are GPUs fast?"]


def embed(
    session: headrace.InferenceSession, tokenizer: Tokenizer, texts: list[str]
) -> NDArray[np.float32]:
    """A unit vector for each text: the direction of the sum of its tokens' states."""
    encodings = tokenizer.encode_batch(texts)
    mask = np.array([encoding.attention_mask for encoding in encodings], np.int64)
    ids = np.array([encoding.ids for encoding in encodings], np.int64)
    feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    (states,) = session.run(["last_hidden_state"], feed)
    sums = np.sum(states, axis=1, where=mask[:, :, None] == 1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def main() -> None:
    try:
        tokenizer_path = hf_hub_download(REPOSITORY, "tokenizer.json")
        model_path = hf_hub_download(REPOSITORY, "onnx/model.onnx")
    except Exception as error:  # The hub's client raises those of whichever HTTP library it uses.
        print(f"Skipping the sentence search, as {REPOSITORY} cannot be downloaded: {error}")
        return
    tokenizer = Tokenizer.from_file(tokenizer_path)
    tokenizer.enable_padding()  # To the longest of a batch, where the file asks for 128.
    session = headrace.InferenceSession(model_path)
    index = embed(session, tokenizer, SENTENCES)

    print(f"Sentence search with {REPOSITORY}, on {session.get_providers()[0]}")
    for question in sys.argv[1:] or QUESTIONS:
        start = time.perf_counter()
        similarities = index @ embed(session, tokenizer, [question])[0]
        milliseconds = 1e3 * (time.perf_counter() - start)
        print(f"\n{question}\n  {SENTENCES[similarities.argmax()]}")
        print(f"  (similarity {similarities.max():.2f}, {milliseconds:.1f} ms)")


if __name__ == "__main__":
    main()
