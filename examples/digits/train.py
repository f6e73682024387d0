"""Trains digits.onnx, and saves the images that it did not see as held_out.npz.

Needs onnx and scikit-learn. The data is scikit-learn's copy of "Optical Recognition of Handwritten
Digits" by E. Alpaydin and C. Kaynak (UCI Machine Learning Repository, 1998, CC BY 4.0).
"""

from pathlib import Path

import numpy as np
import onnx
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

FOLDER = Path(__file__).parent
DARKEST = 16

GRAPH = f"""
<ir_version: 8, opset_import: ["": 17]>
digits (float[batch, 8, 8] pixels) => (float[batch, 10] probabilities)
<float darkest = {{{DARKEST}}}>
{{
    [scale] scaled = Div(pixels, darkest)
    [flatten] features = Flatten(scaled)
    [layer0] sums0 = Gemm(features, weight0, bias0)
    [relu0] hidden0 = Relu(sums0)
    [layer1] sums1 = Gemm(hidden0, weight1, bias1)
    [relu1] hidden1 = Relu(sums1)
    [layer2] logits = Gemm(hidden1, weight2, bias2)
    [softmax] probabilities = Softmax(logits)
}}
"""


def main() -> None:
    digits = load_digits()
    seen, unseen, seen_labels, unseen_labels = train_test_split(
        digits.data, digits.target, test_size=0.2, stratify=digits.target, random_state=0
    )
    network = MLPClassifier((128, 64), max_iter=500, random_state=0)
    network.fit(seen / DARKEST, seen_labels)
    print(f"held-out accuracy: {network.score(unseen / DARKEST, unseen_labels):.1%}")

    model = onnx.parser.parse_model(GRAPH)
    for kind, arrays in (("weight", network.coefs_), ("bias", network.intercepts_)):
        for layer, array in enumerate(arrays):
            tensor = onnx.numpy_helper.from_array(array.astype(np.float32), f"{kind}{layer}")
            model.graph.initializer.append(tensor)
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, FOLDER / "digits.onnx")
    np.savez_compressed(
        FOLDER / "held_out.npz",
        pixels=unseen.reshape(-1, 8, 8).astype(np.uint8),
        labels=unseen_labels.astype(np.uint8),
    )


if __name__ == "__main__":
    main()
