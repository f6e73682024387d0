"""Decodes a 12-megapixel JPEG, shrinks it to 224 and normalises it: in a graph, and with Pillow."""

import io

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

import headrace
from sweep import best_times, load

SIZE = 224
MEAN, DEVIATION = np.float32([[124, 116, 104], [58, 57, 57]])[:, :, None, None]


def jpeg_file() -> bytes:
    blobs = np.random.default_rng(0).integers(0, 256, (300, 400, 3), np.uint8)
    file = io.BytesIO()
    Image.fromarray(blobs).resize((4000, 3000), Image.BICUBIC).save(file, "JPEG", quality=90)
    return file.getvalue()


def model() -> bytes:
    node, as_pillow = helper.make_node, {"mode": "linear", "antialias": 1, "exclude_outside": 1}
    nodes = [
        node("ImageDecoder", ["file"], ["pixels"]),
        node("Cast", ["pixels"], ["floats"], to=TensorProto.FLOAT),
        node("Transpose", ["floats"], ["planes"], perm=[2, 0, 1]),
        node("Resize", ["planes", "", "", "size"], ["small"], **as_pillow),
        node("Sub", ["small", "mean"], ["centred"]),
        node("Div", ["centred", "deviation"], ["y"]),
    ]
    weights = {"size": np.int64([3, SIZE, SIZE]), "mean": MEAN, "deviation": DEVIATION}
    graph = helper.make_graph(
        nodes,
        "photograph",
        [helper.make_tensor_value_info("file", TensorProto.UINT8, ["bytes"])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [3, SIZE, SIZE])],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)]).SerializeToString()


def main() -> None:
    file, session = jpeg_file(), load(headrace, model(), "cpu", threads=1)

    def in_graph() -> np.ndarray:
        return session.run(None, {"file": np.frombuffer(file, np.uint8)})[0]

    def with_pillow() -> np.ndarray:
        small = Image.open(io.BytesIO(file)).resize((SIZE, SIZE), Image.BILINEAR)
        return (np.asarray(small).transpose(2, 0, 1) - MEAN) / DEVIATION

    # Pillow rounds to uint8 after each axis.
    np.testing.assert_allclose(in_graph(), with_pillow(), atol=1.5 / DEVIATION.min())
    ours, theirs = best_times([in_graph, with_pillow], budget_seconds=2)
    print(f"headrace {1e3 * ours:.1f} ms, Pillow {1e3 * theirs:.1f} ms")


if __name__ == "__main__":
    main()
