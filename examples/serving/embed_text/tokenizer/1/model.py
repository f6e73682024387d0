from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

import triton_python_backend_utils as pb_utils

FIELDS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        self.tokenizer = Tokenizer.from_file(str(Path(__file__).with_name("tokenizer.json")))
        self.tokenizer.enable_truncation(256)
        # Only requests of one length can share the encoder's batches.
        self.tokenizer.enable_padding(pad_to_multiple_of=16)

    def execute(self, requests: list) -> list:
        return [self.tokenize(request) for request in requests]

    def tokenize(self, request: pb_utils.InferenceRequest) -> pb_utils.InferenceResponse:
        encoded = pb_utils.get_input_tensor_by_name(request, "text").as_numpy().ravel()
        try:
            encodings = self.tokenizer.encode_batch([text.decode() for text in encoded])
        except UnicodeDecodeError:
            error = pb_utils.TritonError("the text is not UTF-8", pb_utils.TritonError.INVALID_ARG)
            return pb_utils.InferenceResponse(error=error)
        return pb_utils.InferenceResponse(
            [
                pb_utils.Tensor(name, np.int64([getattr(each, field) for each in encodings]))
                for name, field in FIELDS.items()
            ]
        )
