"""Streams a text's words from an async execute. The word 'wait' waits for the word 'go'."""

import asyncio
import json

import numpy as np

import triton_python_backend_utils as pb_utils

CONFIG = """
model_transaction_policy { decoupled: true }
input { name: "text_input" data_type: TYPE_STRING dims: 1 }
input { name: "repeats" data_type: TYPE_INT32 dims: -1 optional: true }
output { name: "text_output" data_type: TYPE_STRING dims: -1 }
"""


class TritonPythonModel:
    may_go = False

    async def execute(self, requests):
        (request,) = requests
        sender = request.get_response_sender()
        text = pb_utils.get_input_tensor_by_name(request, "text_input").as_numpy()[0].decode()
        repeats = pb_utils.get_input_tensor_by_name(request, "repeats")
        suffix = json.loads(request.parameters()).get("suffix", "")
        for word in text.split():
            self.may_go |= word == "go"
            while word == "wait" and not self.may_go:
                await asyncio.sleep(0.01)
            if word == "fail":
                sender.send(pb_utils.InferenceResponse(error=pb_utils.TritonError("as asked")))
                continue
            copies = [word + suffix] * (1 if repeats is None else repeats.as_numpy().sum())
            output = pb_utils.Tensor("text_output", np.array(copies, np.object_))
            sender.send(pb_utils.InferenceResponse([output]))
        sender.send(flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
