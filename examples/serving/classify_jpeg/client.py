"""Names the handwritten digit in each JPEG file, dark on light and filling the picture.

pip install pillow 'tritonclient[http]'
headrace serve examples/serving/classify_jpeg &
python examples/serving/classify_jpeg/client.py localhost:8000 FILE...
"""

import sys
from pathlib import Path

import numpy as np
import tritonclient.http as triton

address, *files = sys.argv[1:]
client = triton.InferenceServerClient(address)
best = triton.InferRequestedOutput("probabilities", class_count=1)
for file in files:
    jpeg = triton.InferInput("jpeg", [1, 1], "BYTES")
    jpeg.set_data_from_numpy(np.array([[Path(file).read_bytes()]], np.object_))
    answer = client.infer("classify", [jpeg], outputs=[best]).as_numpy("probabilities")
    probability, _, label = answer.item().decode().split(":")
    print(f"{file}: {label} ({float(probability):.0%})")
