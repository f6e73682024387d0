"""Has no config.pbtxt, and takes its types from the configuration that it completes."""

import json

import numpy as np

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    @staticmethod
    def auto_complete_config(config):
        for name in ("a", "b"):
            config.add_input({"name": name, "data_type": "TYPE_INT32", "dims": [-1]})
        config.add_output({"name": "sum", "data_type": "TYPE_FP64", "dims": [-1]})
        config.add_output({"name": "difference", "data_type": "TYPE_INT16", "dims": [-1]})
        config.set_max_batch_size(8)
        config.set_dynamic_batching()
        return config

    def initialize(self, args):
        self.config = json.loads(args["model_config"])

    def output(self, name, values):
        data_type = pb_utils.get_output_config_by_name(self.config, name)["data_type"]
        return pb_utils.Tensor(name, values.astype(pb_utils.triton_string_to_numpy(data_type)))

    def execute(self, requests):
        responses = []
        for request in requests:
            a, b = (pb_utils.get_input_tensor_by_name(request, name).as_numpy() for name in "ab")
            outputs = [self.output("sum", np.add(a, b)), self.output("difference", a - b)]
            responses.append(pb_utils.InferenceResponse(outputs))
        return responses
