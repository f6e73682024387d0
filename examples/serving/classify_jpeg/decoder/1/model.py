import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image

import triton_python_backend_utils as pb_utils


def decode(jpeg: bytes) -> NDArray[np.float32]:
    """The network takes 8x8 pixels, from 0 for white paper to 16 for black ink."""
    image = Image.open(io.BytesIO(jpeg), formats=["JPEG"])
    grey = image.convert("L").resize((8, 8), Image.Resampling.BOX)
    return 16 * (1 - np.asarray(grey, np.float32) / 255)


class TritonPythonModel:
    def execute(self, requests: list) -> list:
        return [self.answer(request) for request in requests]

    def answer(self, request: pb_utils.InferenceRequest) -> pb_utils.InferenceResponse:
        files = pb_utils.get_input_tensor_by_name(request, "jpeg").as_numpy().ravel()
        try:
            pixels = np.stack([decode(file) for file in files])
        except (OSError, Image.DecompressionBombError):
            code = pb_utils.TritonError.INVALID_ARG
            return pb_utils.InferenceResponse(error=pb_utils.TritonError("not a usable JPEG", code))
        return pb_utils.InferenceResponse([pb_utils.Tensor("pixels", pixels)])
