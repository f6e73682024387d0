"""Calls another model for each row at once, from an async execute."""

import asyncio

import numpy as np

import triton_python_backend_utils as pb_utils

CONFIG = """
input { name: "x" data_type: TYPE_FP32 dims: [-1, 2] }
output { name: "y" data_type: TYPE_FP32 dims: [-1, 2] }
"""


def call(row):
    inputs = [pb_utils.Tensor("x", row[None])]
    request = pb_utils.InferenceRequest(
        model_name="double", inputs=inputs, requested_output_names=["y"]
    )
    return request.async_exec()


class TritonPythonModel:
    async def execute(self, requests):
        responses = []
        for request in requests:
            answers = await asyncio.gather(*map(call, request.inputs()[0].as_numpy()))
            rows = [pb_utils.get_output_tensor_by_name(each, "y").as_numpy() for each in answers]
            y = pb_utils.Tensor("y", np.concatenate(rows))
            responses.append(pb_utils.InferenceResponse([y]))
        return responses
