"""Chats with a language model: ONNX Runtime GenAI generates the text, and headrace runs the model.

Usage: chat.py FOLDER, where FOLDER holds a model from GenAI's builder (see docs/generation.md).
"""

import json
import sys

import headrace

headrace.install_as_onnxruntime()

import onnxruntime_genai as genai  # noqa: E402 (it loads its runtime as it is imported)

LONGEST_ANSWER = 256


def main(folder: str) -> None:
    model = genai.Model(folder)
    tokenizer = genai.Tokenizer(model)
    messages = []
    print("> ", end="", flush=True)
    for question in sys.stdin:
        messages.append({"role": "user", "content": question.strip()})
        prompt = tokenizer.apply_chat_template(json.dumps(messages), add_generation_prompt=True)
        generator = genai.Generator(model, genai.GeneratorParams(model))
        generator.append_tokens(tokenizer.encode(prompt))
        decoder = tokenizer.create_stream()
        pieces = []
        for _ in range(LONGEST_ANSWER):
            generator.generate_next_token()
            if generator.is_done():
                break
            pieces.append(decoder.decode(generator.get_next_tokens()[0]))
            print(pieces[-1], end="", flush=True)
        messages.append({"role": "assistant", "content": "".join(pieces)})
        print("\n> ", end="", flush=True)
    print()


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) == 2 else sys.exit(__doc__))
