"""Streams x, x + 1 and so on from a thread. x[0] says how many, and x[1] the pause between."""

import threading
import time

import numpy as np

import triton_python_backend_utils as pb_utils

CONFIG = """
max_batch_size: 4
model_transaction_policy { decoupled: true }
input { name: "x" data_type: TYPE_FP32 dims: 2 }
output { name: "y" data_type: TYPE_FP32 dims: 2 }
"""


def stream(sender, x):
    count, pause = x[0].tolist()
    for step in range(int(count)):
        if sender.is_cancelled():
            pb_utils.Logger.log_info(f"a count to {int(count)} was cancelled")
            break
        sender.send(pb_utils.InferenceResponse([pb_utils.Tensor("y", x + np.float32(step))]))
        time.sleep(pause)
    sender.send(flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)


class TritonPythonModel:
    def execute(self, requests):
        for request in requests:
            arguments = request.get_response_sender(), request.inputs()[0].as_numpy().copy()
            threading.Thread(target=stream, args=arguments).start()
