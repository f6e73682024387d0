"""Completes this repository with all-MiniLM-L6-v2 (90 MB).

pip install huggingface_hub tokenizers
python examples/serving/embed_text/download.py
headrace serve examples/serving/embed_text
curl localhost:8000/v2/models/embed/generate -d '{"text": "How do I make bread?"}'
"""

import shutil
from pathlib import Path

from huggingface_hub import hf_hub_download

FILES = {"tokenizer.json": "tokenizer/1/tokenizer.json", "onnx/model.onnx": "encoder/1/model.onnx"}

for published, name in FILES.items():
    target = Path(__file__).parent / name
    target.parent.mkdir(exist_ok=True)
    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", published), target)
