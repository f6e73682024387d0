"""Gives back an input of any type, through NumPy or through DLPack."""

import numpy as np

import triton_python_backend_utils as pb_utils

TYPES = "BOOL UINT8 UINT16 UINT32 UINT64 INT8 INT16 INT32 INT64 FP16 FP32 FP64 STRING BF16"


def echo(tensor, way):
    name = f"{tensor.name()}_out"
    if way == "capsule":
        return pb_utils.Tensor.from_dlpack(name, tensor.to_dlpack())
    if way == "protocol":
        return pb_utils.Tensor(name, np.from_dlpack(tensor).copy())
    return pb_utils.Tensor(name, tensor.as_numpy().T if way == "transposed" else tensor.as_numpy())


class TritonPythonModel:
    @staticmethod
    def auto_complete_config(config):
        for name in TYPES.split():
            tensor = {"data_type": f"TYPE_{name}", "dims": [-1, -1]}
            config.add_input({"name": name, "optional": True, **tensor})
            config.add_output({"name": f"{name}_out", **tensor})
        return config

    def execute(self, requests):
        return [
            pb_utils.InferenceResponse([echo(x, request.request_id()) for x in request.inputs()])
            for request in requests
        ]
