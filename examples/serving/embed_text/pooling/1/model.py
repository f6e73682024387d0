import numpy as np

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def execute(self, requests: list) -> list:
        return [self.pool(request) for request in requests]

    def pool(self, request: pb_utils.InferenceRequest) -> pb_utils.InferenceResponse:
        """A unit vector for each text: the direction of the sum of its tokens' states."""
        states = pb_utils.get_input_tensor_by_name(request, "states").as_numpy()
        mask = pb_utils.get_input_tensor_by_name(request, "attention_mask").as_numpy()
        sums = np.sum(states, axis=1, where=mask[:, :, None] == 1)
        embedding = sums / np.linalg.norm(sums, axis=1, keepdims=True)
        return pb_utils.InferenceResponse([pb_utils.Tensor("embedding", embedding)])
