"""Answers with the value of a Python expression, so that a test can look at the whole interface."""

import json
import os
import time

import numpy as np

import triton_python_backend_utils as pb_utils

CONFIG = """
input { name: "code" data_type: TYPE_STRING dims: 1 }
input { name: "x" data_type: TYPE_FP32 dims: [-1, -1] optional: true }
output { name: "value" data_type: TYPE_STRING dims: 1 }
output { name: "unused" data_type: TYPE_STRING dims: 1 }
"""


def call(model, outputs=("y",), decoupled=False, options=None, **arrays):
    inputs = [pb_utils.Tensor(name, array) for name, array in arrays.items()]
    request = pb_utils.InferenceRequest(
        model_name=model, inputs=inputs, requested_output_names=list(outputs), **options or {}
    )
    return request.exec(decoupled=decoupled)


def values(response):
    if response.has_error():
        raise pb_utils.TritonModelException(response.error().message())
    return {tensor.name(): tensor.as_numpy().tolist() for tensor in response.output_tensors()}


class TritonPythonModel:
    def initialize(self, args):
        self.names = {"args": args, "kept": {}, "call": call, "values": values}
        self.names.update(json=json, np=np, os=os, pb_utils=pb_utils, time=time)

    def execute(self, requests):
        return [self.answer(request) for request in requests]

    def answer(self, request):
        code = pb_utils.get_input_tensor_by_name(request, "code").as_numpy()[0]
        value = eval(code, {**self.names, "request": request})
        if value is None or isinstance(value, (bool, int, float, str, list, tuple, dict)):
            encoded = np.array([json.dumps(value)], np.object_)
            return pb_utils.InferenceResponse([pb_utils.Tensor("value", encoded)])
        if isinstance(value, pb_utils.TritonError):
            return pb_utils.InferenceResponse(error=value)
        return value
