"""Writes the fuzz targets' first inputs: make_seeds.py FOLDER."""

import contextlib
import gzip
import hashlib
import io
import json
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
from PIL import Image

import headrace

LARGEST_MODEL = 6000
MOST_ALIKE = 3
OPERATOR_TESTS = Path(__file__).parents[1] / "python/operators"
# These make a great many models of the same few operators.
REPETITIVE = "spoiled or changed_bytes or truncation or random_graph or compile or limits or cuda"


def save(folder, seed):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / hashlib.sha1(seed).hexdigest()).write_bytes(seed)


def forms_of(model, feeds):
    """The model as it is, with its feeds as defaults, and with those of integers as constants."""
    yield model
    arrays = {name: x for name, x in feeds.items() if isinstance(x, np.ndarray) and x.size < 500}
    for is_constant in (lambda x: False, lambda x: x.dtype.kind != "f" or x.size < 9):
        form = copy_of(model)
        for declared in list(form.graph.input):
            if (x := arrays.get(declared.name)) is not None and is_constant(x):
                form.graph.initializer.append(onnx.numpy_helper.from_array(x, declared.name))
                form.graph.input.remove(declared)
            elif x is not None and (x.dtype.kind != "f" or x.size < 9):
                form.graph.initializer.append(onnx.numpy_helper.from_array(x, declared.name))
        yield form


def copy_of(model):
    return onnx.load_from_string(model.SerializeToString())


def other_shapes(shape):
    """Of other ranks, and with an axis of no elements."""
    shapes = {(), shape[:1], shape[1:], (*shape, 1)}
    shapes |= {(*shape[:axis], 0, *shape[axis + 1 :]) for axis in range(len(shape))}
    return shapes - {shape}


def spoiled_forms(model, feeds):
    """Each operand in turn of another shape or type, or left out. Chance would be slow to do it."""
    weights = {w.name: onnx.numpy_helper.to_array(w) for w in model.graph.initializer}
    operands = {name: x for name, x in (weights | feeds).items() if isinstance(x, np.ndarray)}
    for name, x in list(operands.items())[:10]:
        kinds = [(x.dtype, shape) for shape in other_shapes(x.shape)]
        kinds += [(np.dtype(dtype), x.shape) for dtype in ("f4", "i8", "O") if dtype != x.dtype]
        for dtype, shape in kinds:
            form = copy_of(model)
            for named in (form.graph.input, form.graph.initializer):
                for old in [old for old in named if old.name == name]:
                    named.remove(old)
            element = onnx.helper.np_dtype_to_tensor_dtype(dtype)
            form.graph.input.append(onnx.helper.make_tensor_value_info(name, element, shape))
            yield form
        form = copy_of(model)
        for node in form.graph.node:
            node.input[:] = ["" if given == name else given for given in node.input]
        yield form


def write_models(folder):
    """Every model that the operators' tests run, which are stopped at that point."""
    seen, spoiled = Counter(), set()

    def kind_of(model):
        nodes = [(n.op_type, *sorted(a.name for a in n.attribute)) for n in model.graph.node]
        return tuple(nodes)

    class Recorder:
        def __init__(self, source, *arguments, **options):
            if not isinstance(source, bytes) or len(source) > LARGEST_MODEL:
                pytest.skip()
            self.model = onnx.load_from_string(source)

        def run(self, names, feeds):
            seen[kind := kind_of(self.model)] += 1
            if seen[kind] <= MOST_ALIKE and len(self.model.graph.node) < 30:
                forms = list(forms_of(self.model, feeds))
                node, *others = self.model.graph.node or [onnx.NodeProto()]
                if not others and (use := (node.op_type, *map(bool, node.input))) not in spoiled:
                    spoiled.add(use)
                    forms += spoiled_forms(forms[-1], feeds)
                for form in forms:
                    if form.ByteSize() <= LARGEST_MODEL:
                        save(folder, form.SerializeToString())
            pytest.skip()

    headrace.InferenceSession = Recorder
    with contextlib.redirect_stdout(io.StringIO()):
        pytest.main(["--tb=no", "-pno:cacheprovider", f"-knot ({REPETITIVE})", str(OPERATOR_TESTS)])
    assert len(seen) > 500, f"the tests gave only {len(seen)} kinds of model"

    external = parse("(float[4] x) => (float[4] y) <float[4] w = {1, 2, 3, 4}> { y = Add(x, w) }")
    weight = external.graph.initializer[0]
    weight.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": "weights", "offset": "8", "length": "16"}.items():
        weight.external_data.add(key=key, value=value)
    save(folder, external.SerializeToString())


def write_arrays(folder):
    def saved(write, *arguments, **named):
        file = io.BytesIO()
        write(file, *arguments, **named)
        return file.getvalue()

    numbers = np.arange(6).reshape(1, 2, 3)
    for dtype in ["?", "i1", ">i2", "<u4", ">i8", "f2", "<f4", ">f8", "S2", "<U2", ">U1", "c8"]:
        x = numbers.astype(dtype)
        for array in (x, np.asfortranarray(x), x[:0], np.asarray(x[0, 0, 1])):
            save(folder, saved(np.save, array))
        save(folder, saved(np.lib.format.write_array, x, (2, 0)))
        save(folder, saved(np.savez, x, é=x.T))
        save(folder, saved(np.savez_compressed, x=x))


def write_images(folder):
    picture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (18, 11, 3), np.uint8))
    forms = [("BMP", "1 L P RGB RGBA", {}), ("PPM", "1 L I;16 RGB", {})]
    forms += [("PNG", "1 L LA P I;16 RGB RGBA", {"compress_level": level}) for level in (0, 9)]
    forms += [("JPEG", "L RGB CMYK", {"progressive": flag}) for flag in (False, True)]
    codecs = ["raw", "packbits", "tiff_lzw", "tiff_adobe_deflate", "lzma", "zstd"]
    forms += [("TIFF", "1 L P I;16 RGBA CMYK", {"compression": codec}) for codec in codecs]
    forms += [("TIFF", "1", {"compression": "group4"}), ("TIFF", "RGB", {"compression": "jpeg"})]
    forms += [("WEBP", "RGB RGBA", {"lossless": flag}) for flag in (False, True)]
    forms += [("WEBP", "RGB", {"save_all": True, "append_images": [picture.rotate(180)]})]
    for kind, modes, options in forms:
        for mode in modes.split():
            file = io.BytesIO()
            picture.convert("L" if mode == "I;16" else "RGB").convert(mode).save(
                file, kind, **options
            )
            save(folder, file.getvalue())
    save(folder, b"P3 # a comment\n1 2 9\n1 2 3 4 5 6")


def parse(graph):
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> model {graph}')


WIRE_TYPES = {
    "FP32": ("float", np.float32),
    "FP64": ("double", np.float64),
    "FP16": ("float16", np.float16),
    "INT8": ("int8", np.int8),
    "UINT16": ("uint16", np.uint16),
    "INT64": ("int64", np.int64),
    "UINT64": ("uint64", np.uint64),
    "BOOL": ("bool", np.bool_),
    "BYTES": ("string", str),
}


def write_requests(folder, repository):
    def add_model(name, graph):
        (repository / name / "1").mkdir(parents=True, exist_ok=True)
        onnx.save(parse(graph), repository / name / "1/model.onnx")

    def add_request(model, body, header=""):
        save(folder, f"{model}\n{header}\n".encode() + body)

    def as_json(*inputs, **more):
        return json.dumps({"inputs": inputs, **more}).encode()

    for wire, (element, dtype) in WIRE_TYPES.items():
        add_model(wire, f"({element}[n, m] x) => ({element}[n, m] y) {{ y = Identity(x) }}")
        x = np.arange(4).reshape(2, 2).astype(dtype)
        raw = b"\1\0\0\0a" * 4 if dtype is str else x.tobytes()
        tensor = {"name": "x", "datatype": wire, "shape": x.shape}
        listed = {**tensor, "data": x.tolist()}
        binary = {**tensor, "parameters": {"binary_data_size": len(raw)}}
        add_request(wire, as_json(listed, id="é"))
        add_request(wire, as_json(binary, parameters={"binary_data_output": True}) + b"\0" + raw)
        add_request(wire, raw, "inference-header-content-length:0")
        for parameters in ({"classification": 2}, {"binary_data": True}):
            add_request(wire, as_json(listed, outputs=[{"name": "y", "parameters": parameters}]))

    add_model("take", "(float[n] x, int64[2] i) => (float[2] y) { y = Gather(x, i) }")
    x = {"name": "x", "datatype": "FP32", "shape": [2], "data": [-1.5e3, float("nan")]}
    i = {"name": "i", "datatype": "INT64", "shape": [2], "data": [1, -1]}
    shared = {"shared_memory_region": "r", "shared_memory_byte_size": 8, "shared_memory_offset": 0}
    scheduling = {"sequence_id": "a", "sequence_start": True, "priority": 1, "timeout": 9000000}
    add_request("take", as_json(x, i, parameters=scheduling))
    add_request("take", as_json(x, i, outputs=[{"name": "y", "parameters": shared}]))
    add_request("take", b"\xef\xbb\xbf/* a */ // b\r\n" + as_json(x, i))
    add_request("take", gzip.compress(as_json(x, i), mtime=0), "content-encoding:gzip")
    add_request("take", as_json(x, i), "accept-encoding:gzip;q=0.5, deflate")


def main(root):
    save(root / "cache_entry", b"0" * 32 + b"\n\x7fELF")
    write_arrays(root / "arrays")
    write_images(root / "image")
    write_requests(root / "http_body", root / "repository")
    write_models(root / "model")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
