"""Model files: external data, functions, old opsets, and damage."""

import contextlib
import os
import random
import resource

import numpy as np
import onnx
import pytest
from graphs import CPU, F32, assert_same, build, check, i64, load, noise, op, value
from onnx import AttributeProto, TensorProto, helper, numpy_helper

from headrace import errors
from tiny_models import LFS_POINTER

WEIGHT = noise(1, 40, 40)


def dense_model():
    nodes = [op("MatMul", "x w", "m"), op("Relu", "m", "y")]
    return build(nodes, [value("x", ["n", 40])], [value("y")], {"w": WEIGHT})


def external_tensor(name, shape, **entries):
    tensor = TensorProto(name=name, data_type=TensorProto.FLOAT, dims=shape)
    tensor.data_location = TensorProto.EXTERNAL
    for key, entry in entries.items():
        tensor.external_data.add(key=key, value=str(entry))
    return tensor


def save_with_external_weight(folder, **entries):
    model = dense_model()
    model.graph.initializer[0].CopyFrom(external_tensor("w", WEIGHT.shape, **entries))
    folder.mkdir(exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_external_data_is_read_once_from_any_offset(tmp_path):
    (tmp_path / "weights.bin").write_bytes(b"odd" + WEIGHT.tobytes())
    session = load(save_with_external_weight(tmp_path, location="weights.bin", offset=3))
    (tmp_path / "weights.bin").write_bytes(b"")
    x = noise(2, 3, 40)
    assert_same(session.run(None, {"x": x}), [np.maximum(x @ WEIGHT, 0)])


@pytest.mark.parametrize("place", ["inside", "one file", "a file each"])
def test_many_large_tensors_arrive_whole_through_few_descriptors(tmp_path, place):
    sizes = [70_001] * 70 + [1_300_003]
    weights = {f"w{i}": noise(i, size) for i, size in enumerate(sizes)}
    nodes = [op("Mul", f"x {name}", f"y{name}") for name in weights]
    model = build(nodes, [value("x", [])], [value(f"y{name}") for name in weights], weights)
    onnx.save(
        model,
        tmp_path / "model.onnx",
        save_as_external_data=place != "inside",
        all_tensors_to_one_file=place == "one file",
    )
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    free = [os.open(tmp_path, os.O_RDONLY) for _ in range(6)]
    for descriptor in free:
        os.close(descriptor)
    resource.setrlimit(resource.RLIMIT_NOFILE, (free[-1], limits[1]))
    try:
        session = load(tmp_path / "model.onnx")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    got = session.run(None, {"x": np.array(1, np.float32)})
    for y, weight in zip(got, weights.values(), strict=True):
        np.testing.assert_array_equal(y, weight)


@pytest.mark.parametrize(
    ("entries", "error", "message"),
    [
        ({"location": "missing.bin"}, errors.NoSuchFile, "missing.bin"),
        ({"location": "../weights.bin"}, errors.InvalidGraph, "outside the model's folder"),
        ({"location": "a/../../weights.bin"}, errors.InvalidGraph, "outside the model's folder"),
        ({"location": "{root}/weights.bin"}, errors.InvalidGraph, "outside the model's folder"),
        ({"location": "weights.bin\0"}, errors.InvalidGraph, "has its data at 'weights.bin"),
        ({"location": "link"}, errors.InvalidGraph, "a link leads outside the model's folder"),
        ({"location": "up/weights.bin"}, errors.InvalidGraph, "a link leads outside"),
        ({"location": "pointer"}, errors.InvalidGraph, "'pointer', which is a Git LFS pointer"),
        ({"location": "weights.bin", "offset": 8}, errors.InvalidGraph, "holds 6392 bytes"),
        ({"location": "weights.bin", "length": 16}, errors.InvalidGraph, "holds 16 bytes"),
        ({"location": "weights.bin", "offset": -1}, errors.InvalidGraph, "'-1' as the offset"),
        ({}, errors.InvalidGraph, "no location"),
    ],
)
def test_bad_external_data_is_named(tmp_path, entries, error, message):
    entries = {key: str(entry).format(root=tmp_path) for key, entry in entries.items()}
    path = save_with_external_weight(tmp_path / "model", **entries)
    path.with_name("link").symlink_to("../weights.bin")
    path.with_name("up").symlink_to("..")
    path.with_name("pointer").write_text(LFS_POINTER)
    for folder in (tmp_path, path.parent):
        (folder / "weights.bin").write_bytes(WEIGHT.tobytes())
    with pytest.raises(error, match=message):
        load(path)


DIGEST = "0123456789abcdef" * 4


@pytest.mark.parametrize(
    ("model", "data", "is_admitted"),
    [
        (None, "mon modèle/..data/weights.bin", True),
        ("store/model.onnx", "store/weights.bin", True),
        (f"blobs/aa/{DIGEST}", f"blobs/bb/{DIGEST}", True),
        (f"models--a--b/blobs/{DIGEST}", f"blobs/bb/{DIGEST}", True),
        (None, f"blobs/bb/{DIGEST}", False),
        ("mon modèle/real/model.onnx", f"blobs/bb/{DIGEST}", False),
        (f"mon modèle/blobs/{DIGEST}", f"blobs/bb/{DIGEST}", False),
        (f"mon modèle/blobs/aa/{DIGEST}", f"blobs/bb/{DIGEST}", False),
        (None, "mon modèle 2/weights.bin", False),
        ("model.onnx", ".private/weights.bin", False),
    ],
)
def test_where_a_model_and_its_data_may_be_linked_to(tmp_path, model, data, is_admitted):
    path = save_with_external_weight(tmp_path / "mon modèle", location="poids à lire")
    path.with_name("poids à lire").write_bytes(WEIGHT.tobytes())
    for file, target in [(path, model), (path.with_name("poids à lire"), data)]:
        if target is not None:
            (tmp_path / target).parent.mkdir(parents=True, exist_ok=True)
            file.symlink_to(file.rename(tmp_path / target))
    (tmp_path / "latest").symlink_to(path.parent)
    for spelling in (path, tmp_path / "latest/model.onnx"):
        if is_admitted:
            assert_same(load(spelling).run(None, {"x": np.eye(40, dtype=F32)}), [WEIGHT.clip(0)])
        else:
            with pytest.raises(errors.InvalidGraph, match="a link leads outside"):
                load(spelling)


def test_a_git_lfs_pointer_is_named(tmp_path):
    (tmp_path / "model.onnx").write_text(LFS_POINTER)
    with pytest.raises(errors.InvalidProtobuf, match="Git LFS pointer; run `git lfs pull`"):
        load(tmp_path / "model.onnx")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"dims": [2**62, 4], "raw_data": b""}, "has the impossible shape"),
        ({"dims": [0, 2**62, 2**62]}, "has the impossible shape"),
        ({"dims": [-1]}, r"has the impossible shape \[-1\]"),
        ({"dims": [2**40], "raw_data": b"four"}, "holds 4 bytes, but float32 .* needs"),
        ({"dims": [3], "float_data": [1, 2]}, "holds 2 values, but float32 .* needs 3"),
    ],
)
def test_sizes_that_overflow_or_disagree_with_their_data(fields, message):
    model = dense_model()
    model.graph.initializer[0].CopyFrom(TensorProto(name="w", data_type=1, **fields))
    with pytest.raises(errors.InvalidGraph, match=f"tensor 'w' {message}"):
        load(model)


def test_external_data_needs_a_path(tmp_path):
    with pytest.raises(errors.InvalidGraph, match="load the model by its path"):
        load(save_with_external_weight(tmp_path, location="weights.bin").read_bytes())


def field_header(number, length):
    """The start of a protobuf field of `length` bytes."""
    header = bytearray([number << 3 | 2])
    while length >= 128:
        header.append(length & 127 | 128)
        length >>= 7
    return bytes([*header, length])


@pytest.mark.full
@pytest.mark.parametrize("external", [False, True])
def test_a_model_over_two_gigabytes(tmp_path, external):
    rows, last_row = 2**19 + 8, noise(1, 1024)
    size = rows * last_row.nbytes
    model = build([op("Gather", "table i", "y")], [value("i", [2], np.int64)], [value("y")])
    path = data_path = tmp_path / "model.onnx"
    if external:
        model.graph.initializer.append(external_tensor("table", [rows, 1024], location="data"))
        path.write_bytes(model.SerializeToString())
        head, data_path = b"", tmp_path / "data"
    else:
        # The protobuf library refuses this size, so the nested fields are written by hand.
        head = TensorProto(name="table", data_type=1, dims=[rows, 1024]).SerializeToString()
        head += field_header(9, size)
        head = model.graph.SerializeToString() + field_header(5, len(head) + size) + head
        model.ClearField("graph")
        head = model.SerializeToString() + field_header(7, len(head) + size) + head
    with data_path.open("wb") as file:
        file.write(head)
        file.seek(len(head) + size - last_row.nbytes)
        file.write(last_row.tobytes())
    assert_same(load(path).run(None, {"i": i64(0, rows - 1)}), [np.stack([0 * last_row, last_row])])


@pytest.mark.parametrize(
    "dtype", ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?"]
)
def test_weights_stored_in_typed_fields(dtype):
    weight = np.array([0, 1, -2, 100]).astype(dtype)
    model = build([], [], [value("w", [4], dtype)])
    element_type = helper.np_dtype_to_tensor_dtype(weight.dtype)
    model.graph.initializer.append(helper.make_tensor("w", element_type, [4], weight, raw=False))
    assert_same(load(model).run(None, {}), [weight], tolerance=0)


def test_attributes_of_old_opsets(provider):
    x, bias = noise(1, 2, 3, 4), noise(2, 3)
    nodes = [
        op("Add", "x bias", "a", broadcast=1, axis=1),
        op("Clip", "a", "b", min=-0.5, max=0.75),
        op("Unsqueeze", "b", "c", axes=[0]),
        op("Slice", "c", "d", starts=[1], ends=[100], axes=[3]),
        op("Squeeze", "d", "e", axes=[0]),
        op("Dropout", "e", "f", ratio=0.5, is_test=1),
        op("Split", "f", "y z", axis=1, split=[1, 2]),
    ]
    f = np.clip(x + bias[:, None], -0.5, 0.75)[:, :, 1:]
    check(provider, nodes, {"x": x}, {"y": f[:, :1], "z": f[:, 1:]}, {"bias": bias}, opset=6)


def test_layer_norm_of_float32_takes_float16_parameters(provider):
    x, scale = np.array([[1, 3]], F32), np.array([2, 5], np.float16)
    nodes = [op("LayerNormalization", "x scale scale", "y", epsilon=0.0)]
    check(provider, nodes, {"x": x}, {"y": np.array([[0, 10]], F32)}, {"scale": scale})


def test_an_empty_vector_joins_any_rank(provider):
    nodes = [op("Concat", "none x x", "y", axis=1)]
    check(provider, nodes, {"x": WEIGHT}, {"y": np.tile(WEIGHT, 2)}, {"none": noise(1, 0)})


def test_outputs_without_a_type_get_one():
    model = dense_model()
    model.graph.node.append(op("ArgMax", "y", "best", axis=1))
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in ("m", "best"))
    session = load(model)
    assert [o.type for o in session.get_outputs()[1:]] == ["tensor(float)", "tensor(int64)"]
    x = noise(2, 3, 40)
    assert_same(session.run(["m"], {"x": x}), [x @ WEIGHT])


def function(name, inputs, outputs, nodes, opset=17, **extra):
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("local", 1)]
    return helper.make_function(
        "local", name, inputs.split(), outputs.split(), nodes, opsets, **extra
    )


def referring(node, name, parameter):
    node.attribute.append(
        AttributeProto(name=name, ref_attr_name=parameter, type=AttributeProto.FLOAT)
    )
    return node


def test_functions_take_attributes_defaults_and_optional_inputs():
    leaky = function(
        "Leaky",
        "x top",
        "y",
        [referring(op("LeakyRelu", "x", "t"), "alpha", "slope"), op("Clip", "t _ top", "y")],
        attribute_protos=[helper.make_attribute("slope", 0.5)],
    )
    twice = function(
        "Twice",
        "x",
        "y",
        [
            op("Leaky", "x", "t", domain="local"),
            referring(op("Leaky", "t", "y", domain="local"), "slope", "last"),
        ],
        attributes=["last"],
    )
    nodes = [
        op("Twice", "x", "t", domain="local", last=3.0),
        op("Twice", "x", "u", domain="local"),
        op("Leaky", "x top", "y", domain="local", slope=2.0),
    ]
    model = build(
        nodes,
        [value("x", [2])],
        [value(n) for n in "tuy"],
        {"top": F32(1)},
        functions=[twice, leaky],
    )
    want = np.array([[-6, 4], [-1, 4], [-8, 1]], F32)
    assert_same(load(model).run(None, {"x": np.array([-4, 4], F32)}), want)


def test_functions_may_hold_subgraphs():
    then_branch = helper.make_graph([op("Neg", "x", "a")], "then", [], [value("a")])
    else_branch = helper.make_graph([op("Add", "x x", "b")], "else", [], [value("b")])
    pick = function(
        "Pick", "c x", "y", [op("If", "c", "y", then_branch=then_branch, else_branch=else_branch)]
    )
    nodes = [op("Pick", "p v", "x", domain="local"), op("Pick", "q x", "y", domain="local")]
    weights = {"p": np.array(True), "q": np.array(False)}
    model = build(nodes, [value("v", [3])], [value("y")], weights, functions=[pick])
    assert_same(load(model).run(None, {"v": noise(1, 3)}), [-2 * noise(1, 3)])


def test_a_recursive_function_is_refused():
    endless = function("Endless", "x", "y", [op("Endless", "x", "y", domain="local")])
    model = build(endless.node, [value("x", [1])], [value("y")], functions=[endless])
    with pytest.raises(errors.InvalidGraph, match="functions call themselves"):
        load(model)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([op("Add", "x b", "y"), op("Neg", "y", "b")], "has a cycle"),
        ([op("Add", "x ghost", "y")], "nothing defines the value 'ghost'"),
        ([op("Neg", "x", "y"), op("Abs", "x", "y")], "'y' is defined twice"),
        ([op("Neg", "x", "z")], "nothing defines the value 'y'"),
        ([op("IsNaN", "x", "y")], "declared as float32 but computed as bool"),
    ],
)
def test_broken_graphs_are_named(nodes, message):
    with pytest.raises(errors.InvalidGraph, match=message):
        load(build(nodes, [value("x", [2])], [value("y")]))


def test_everything_unsupported_is_listed_at_once():
    body = helper.make_graph([op("Imagine", "x", "drawn")], "body", [], [value("drawn")])
    nodes = [
        op("Frobnicate", "x", "a", domain="acme", name="first"),
        op("Frobnicate", "a", "b", domain="acme"),
        op("Relu", "b", "c", sharpness=2),
        op("Neg", "c x", "d"),
        op("If", "d", "y", then_branch=body, else_branch=body),
    ]
    inputs = [value("x", [1]), helper.make_tensor_value_info("words", 99, [1])]
    model = build(nodes, inputs, [value("y")])
    model.graph.initializer.add(name="table", data_type=98)
    with pytest.raises(errors.NotImplemented) as raised:
        load(model)
    for part in [
        "operator acme.Frobnicate (opset 1) in 2 nodes, such as Frobnicate 'first'",
        "operator Imagine (opset 17)",
        "attribute 'sharpness' of Relu",
        "input 1 of Neg",
        "input 'words', which has the unknown element type 99",
        "tensor 'table', which has the unknown element type 98",
    ]:
        assert part in str(raised.value)


def test_a_long_chain_of_nodes_loads():
    count = 20_000
    nodes = [op("Neg" if i % 2 else "Transpose", f"v{i}", f"v{i + 1}") for i in range(count)]
    model = build(nodes, [value("v0", ["h", "w"])], [value(f"v{count}")])
    assert_same(load(model, reference=True).run(None, {"v0": WEIGHT[:2]}), [WEIGHT[:2]])


def varied_model():
    nodes = [
        op("Conv", "x w", "c", pads=[1, 1, 1, 1], strides=[2, 2]),
        op("MaxPool", "c", "p", kernel_shape=[2, 2]),
        op("Constant", "", "k", value=numpy_helper.from_array(i64(0, -1))),
        op("Reshape", "p k", "r"),
        op("Slice", "r start end axis", "s"),
        op("Softmax", "s", "y", axis=1),
    ]
    weights = {"w": noise(1, 2, 1, 2, 2), "start": i64(1), "end": i64(9), "axis": i64(1)}
    return build(nodes, [value("x", ["n", 1, 6, 6])], [value("y")], weights).SerializeToString()


def test_every_truncation_is_refused():
    data = varied_model()
    for length in range(len(data)):
        with pytest.raises((errors.InvalidProtobuf, errors.NotImplemented)):
            load(data[:length])


def test_changed_bytes_give_an_answer_or_a_clear_error():
    data, generator, feeds = varied_model(), random.Random(1), {"x": noise(2, 1, 1, 6, 6)}
    clear = errors.InvalidProtobuf, errors.InvalidGraph, errors.InvalidArgument
    answered = 0
    for _ in range(3000):
        changed = bytearray(data)
        for _ in range(generator.randint(1, 2)):
            changed[generator.randrange(len(data))] = generator.choice(
                [0, 1, 2, 3, 7, 127, 128, 255]
            )
        with contextlib.suppress(*clear, errors.NotImplemented, errors.Fail):
            load(bytes(changed), CPU, intra_op_num_threads=1).run(None, feeds)
            answered += 1
    assert 0 < answered < 3000
