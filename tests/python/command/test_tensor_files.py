import re
import struct
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

from tiny_models import ELEMENT_TYPES, LFS_POINTER, assert_same, identity, operands, parse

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


@pytest.mark.parametrize("dtype", ["<U3", ">U3", "S4"])
def test_strings_in_fortran_order(command, dtype):
    Path("model.onnx").write_bytes(identity("string", "[m, n]"))
    words = np.array([["a", "bc", ""], ["thé", "d", "ef"]])
    stored = np.char.encode(words) if dtype == "S4" else words.astype(dtype)
    np.save("x", np.asfortranarray(stored))
    assert command.json("run model.onnx x.npy")["outputs"][0]["data"] == words.ravel().tolist()


def test_any_byte_but_zero_is_true(command):
    Path("model.onnx").write_bytes(parse("(bool[3] x) => (bool[3] y) { y = Not(x) }"))
    np.save("x", np.uint8([0, 1, 2]).view(bool))
    command.text("run model.onnx x.npy -o y.npy")
    assert np.load("y.npy").tobytes() == b"\1\0\0"


def test_paths_with_spaces_and_accents(command):
    folder = Path("données d'été")
    folder.mkdir()
    model = Path("model.onnx").rename(folder / "mon modèle.onnx")
    np.save(folder / "entrée a", A)
    np.savez(folder / "entrée b", b=B)
    files = [f"a={folder}/entrée a.npy", folder / "entrée b.npz", "-o", folder / "résultat 1.npz"]
    subprocess.run([command.executable, "run", model, *files], check=True, env={"LC_ALL": "C"})
    with np.load(files[-1]) as saved:
        assert_same(saved["difference"], A - B)


def test_npz_keeps_an_odd_output_name(command):
    model = onnx.load_from_string(parse("(float[n, 3] a) => (float[n, 3] y) { y = Neg(a) }"))
    model.graph.node[0].output[0] = model.graph.output[0].name = name = '/..tête/"y":0'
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
        ("hollow.npy", r"'hollow.npy' cannot be read: .*\[0, 5000000000, 5000000000\]"),
        ("long.npy", "its header claims 4294967295 bytes"),
        ("undecided.npy", "no valid 'fortran_order'"),
        ("pointer.npy", "is a Git LFS pointer"),
        ("boasting.npz", "claims 4000000000 bytes, more than the archive can hold"),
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
    with Path("hollow.npy").open("wb") as hollow:
        header = {"descr": "<f4", "fortran_order": False, "shape": (0, 5 * 10**9, 5 * 10**9)}
        np.lib.format.write_array_header_1_0(hollow, header)
    Path("long.npy").write_bytes(good[:6] + b"\2\0\xff\xff\xff\xff")
    Path("undecided.npy").write_bytes(good.replace(b"False", b"1    "))
    Path("pointer.npy").write_text(LFS_POINTER)
    with zipfile.ZipFile("boasting.npz", "w") as boasting:
        boasting.writestr("b.npy", good)
    size, boast = (struct.pack("<IH", count, len("b.npy")) for count in (len(good), 4 * 10**9))
    Path("boasting.npz").write_bytes(Path("boasting.npz").read_bytes().replace(size, boast))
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


def save_with_output_named(name):
    stand_in = "N" * len(name)
    model = parse(f"(float[1] x) => (float[1] {stand_in}) {{ {stand_in} = Neg(x) }}")
    Path("model.onnx").write_bytes(model.replace(stand_in.encode(), name))


@pytest.mark.parametrize(
    "name", [b"../../up", b"a/../../up", b"cut\0short", b"caf\xe9 noir", b"y" * 70_000], ids=len
)
def test_a_name_that_npz_would_change_or_follow_is_refused(command, name):
    save_with_output_named(name)
    assert "cannot hold the name of output" in command.error("run model.onnx -o y.npz")
    assert not list(Path().glob("y.npz*"))


def test_a_name_is_printed_as_plain_text(command):
    save_with_output_named(b"\x1b[2J \xc2\x9b \xff \xc2\xa3")
    assert "\\u001b[2J \\u009b \ufffd £" in command.text("run model.onnx")
    assert command.json("run model.onnx")["outputs"][0]["name"] == "\x1b[2J \x9b \ufffd £"
