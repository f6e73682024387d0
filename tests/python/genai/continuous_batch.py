"""Prints what GenAI's engine generates for three prompts together, and then its generator for each
alone: continuous_batch.py PAGED_MODEL PLAIN_MODEL"""

import json
import sys

import numpy as np
import onnxruntime_genai as genai

PROMPTS = [np.arange(n, 2 * n, dtype=np.int32) for n in (3, 37, 14)]
NEW_TOKENS = 8


def together(model):
    engine = genai.Engine(model)
    requests = [engine.create_request() for _ in PROMPTS]
    for request, prompt in zip(requests, PROMPTS):
        options = genai.TurnOptions(request)
        options.set_max_generated_tokens(NEW_TOKENS)
        request.begin_turn(prompt, options)
    texts = [[] for _ in PROMPTS]
    events = engine.create_event_buffer(len(PROMPTS))
    while engine.has_pending_requests():
        for event in engine.run(events):
            if event.flags & genai.EngineEventFlags.TOKEN:
                texts[requests.index(event.request)].append(event.token)
    return texts


def alone(model, prompt):
    generator = genai.Generator(model, genai.GeneratorParams(model))
    generator.append_tokens(prompt)
    for _ in range(NEW_TOKENS):
        generator.generate_next_token()
    return generator.get_sequence(0)[len(prompt) :].tolist()


if __name__ == "__main__":
    paged, plain = map(genai.Model, sys.argv[1:])
    print(json.dumps([together(paged), [alone(plain, prompt) for prompt in PROMPTS]]))
