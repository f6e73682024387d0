import re
from pathlib import Path

import numpy as np
import onnx
import pytest

from tiny_models import ELEMENT_TYPES, assert_same, identity, operands, parse

A, B = operands().values()


@pytest.mark.parametrize("element", ELEMENT_TYPES)
@pytest.mark.parametrize("order", ["C", "F"])
def test_npy_round_trip(command, element, order):
    Path("model.onnx").write_bytes(identity(element))
    x = (np.arange(24) % 7).reshape(2, 3, 4).astype(ELEMENT_TYPES[element], order=order)
    np.save("x", x)
    command.text("run model.onnx x.npy -o y.npy")
    y = np.load("y.npy")
    assert_same(y.view(x.dtype) if element == "bfloat16" else y, x)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize(("declared", "shape"), [("", ()), ("[n]", (5,)), ("[m, n]", (0, 4))])
def test_big_endian_npy_of_any_version(command, version, declared, shape):
    Path("model.onnx").write_bytes(identity("double", declared))
    x = np.array(np.random.default_rng(0).random(shape))
    with Path("x.npy").open("wb") as file:
        np.lib.format.write_array(file, x.astype(">f8"), version)
    command.text("run model.onnx x.npy -o y.npy")
    assert_same(np.load("y.npy"), x)


@pytest.mark.parametrize(
    "files",
    [
        "b.npy a.npy",
        "first.pb second.pb",
        "b=second.pb first.pb",
        "second.pb a=first.pb",
        "named.npz",
        "compressed.npz",
        "numbered.npz",
    ],
)
def test_files_find_their_inputs(command, files):
    onnx.save_tensor(onnx.numpy_helper.from_array(A), "first.pb")
    onnx.save_tensor(onnx.numpy_helper.from_array(B), "second.pb")
    np.savez("named", b=B, a=A)
    np.savez_compressed("compressed", b=np.asfortranarray(B.astype(">f4")), a=A)
    np.savez("numbered", A, B)
    command.text(f"run model.onnx {files} --output out.npz")
    with np.load("out.npz") as saved:
        assert list(saved) == ["sum", "difference"]
        assert_same(saved["difference"], A - B)


def test_npz_keeps_any_output_name(command):
    model = onnx.load_from_string(parse("(float[n, 3] a) => (float[n, 3] y) { y = Neg(a) }"))
    model.graph.node[0].output[0] = model.graph.output[0].name = name = '/tête/"y":0'
    onnx.save(model, "model.onnx")
    assert command.json("run model.onnx a.npy -o out.npz")["outputs"][0]["name"] == name
    with np.load("out.npz") as saved:
        assert_same(saved[name], -A)


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("absent.npy", "cannot read 'absent.npy': No such file"),
        ("model.onnx", "inputs are .npy, .npz or .pb"),
        ("text.npy", "not in NumPy's .npy format"),
        ("text.npz", "not an .npz archive"),
        ("text.pb", "text.pb"),
        ("short.npy", "has 20 bytes of elements, but its header announces 24"),
        ("huge.npy", "its header announces"),
        ("headless.npy", "cut short within its header"),
        ("complex.npy", "type '<c8'"),
        ("objects.npy", r"type '\|O'"),
        ("records.npy", "holds records"),
        ("flipped.npz", "'b' in 'flipped.npz' is damaged: its checksum is wrong"),
        ("b=pair.npz", "holds 2 arrays"),
        ("pair.npz", "no input is left for 'pair.npz'"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(command, file, message):
    for name in ("text.npy", "text.npz", "text.pb"):
        Path(name).write_text("1,2,3\n4,5,6\n")
    good = Path("b.npy").read_bytes()
    Path("short.npy").write_bytes(good[:-4])
    Path("headless.npy").write_bytes(good[:30])
    Path("huge.npy").write_bytes(good.replace(b"3), }" + b" " * 17, b"9" * 18 + b"), }"))
    np.save("complex", B.astype(np.complex64))
    np.save("objects", B.astype(object))
    np.save("records", np.zeros(2, "f4,i4"))
    np.savez("pair", A, B)
    np.savez("flipped", b=B)
    archive = Path("flipped.npz")
    archive.write_bytes(archive.read_bytes().replace(B.tobytes(), A.tobytes()))
    assert re.search(message, command.error(f"run model.onnx a.npy {file}"))


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("a.npy", "2 outputs, but a .npy file holds one"),
        ("out.csv", "name a .npz or .npy file"),
        ("absent/out.npz", "cannot write 'absent/out.npz': No such file"),
        ("folder.npz", "cannot write 'folder.npz': Is a directory"),
    ],
)
def test_a_failure_to_save_changes_nothing(command, target, message):
    Path("folder.npz").mkdir()
    before = sorted(Path().iterdir())
    assert message in command.error(f"run model.onnx -o {target}")
    assert sorted(Path().iterdir()) == before
    assert_same(np.load("a.npy"), A)
