"""Doubles x, says how many requests its batch had, and refuses a negative x."""

import numpy as np

import triton_python_backend_utils as pb_utils

CONFIG = """
max_batch_size: 4
input { name: "x" data_type: TYPE_FP32 dims: 2 }
output { name: "y" data_type: TYPE_FP32 dims: 2 }
output { name: "company" data_type: TYPE_INT32 dims: 1 }
"""


class TritonPythonModel:
    def execute(self, requests):
        responses = []
        for request in requests:
            x = pb_utils.get_input_tensor_by_name(request, "x").as_numpy()
            company = pb_utils.Tensor("company", np.full((len(x), 1), len(requests), np.int32))
            if (x < 0).any():
                error = pb_utils.TritonError("x is negative", pb_utils.TritonError.INVALID_ARG)
                responses.append(pb_utils.InferenceResponse(error=error))
            else:
                responses.append(pb_utils.InferenceResponse([pb_utils.Tensor("y", 2 * x), company]))
        return responses
