"""Keeps each sequence's sum by its ID, and answers through a response sender."""

import numpy as np

import triton_python_backend_utils as pb_utils

CONFIG = """
max_batch_size: 4
input { name: "x" data_type: TYPE_FP32 dims: 1 }
output { name: "y" data_type: TYPE_FP32 dims: 1 }
sequence_batching {
  max_sequence_idle_microseconds: 20000000
  oldest { max_candidate_sequences: 8 }
}
"""


class TritonPythonModel:
    def initialize(self, args):
        self.sums = {}

    def execute(self, requests):
        for request in requests:
            sequence = request.correlation_id()
            if request.flags() & pb_utils.TRITONSERVER_REQUEST_FLAG_SEQUENCE_START:
                self.sums[sequence] = np.float32(0)
            self.sums[sequence] += request.inputs()[0].as_numpy()
            outputs = [pb_utils.Tensor("y", self.sums[sequence])]
            request.get_response_sender().send(
                pb_utils.InferenceResponse(outputs), pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL
            )
