"""Keeps each sequence's sum itself, by its place in the batch, as the direct strategy allows."""

import os

import numpy as np

import triton_python_backend_utils as pb_utils

CONFIG = """
max_batch_size: 2
instance_group { kind: KIND_CPU count: 2 }
input { name: "x" data_type: TYPE_FP32 dims: 1 }
output { name: "y" data_type: TYPE_FP32 dims: 1 }
output { name: "process" data_type: TYPE_INT64 dims: 1 }
sequence_batching {
  max_sequence_idle_microseconds: 20000000
  control_input { name: "start" control { kind: CONTROL_SEQUENCE_START fp32_false_true: [0, 1] } }
  control_input { name: "ready" control { kind: CONTROL_SEQUENCE_READY int32_false_true: [0, 1] } }
}
"""


class TritonPythonModel:
    def initialize(self, args):
        self.sums = np.zeros((2, 1, 1), np.float32)

    def execute(self, requests):
        responses = []
        for total, request in zip(self.sums, requests):
            given = {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}
            if given["ready"].all():
                total[...] = given["x"] + (0 if given["start"].all() else total)
            process = pb_utils.Tensor("process", np.int64([[os.getpid()]]))
            responses.append(
                pb_utils.InferenceResponse([pb_utils.Tensor("y", total.copy()), process])
            )
        return responses
