"""Files that are written while they load."""

import mmap
import os
import shutil
import tempfile
import threading
import time

import numpy as np
import onnx
import pytest
from graphs import F32, build, load, op, value
from onnx import helper, numpy_helper

from headrace import errors

CHANGED = "changed while it was being read"
WEIGHTS = 24
ELEMENTS = 100_000


def save_version(folder, fill, place):
    """A model that gives the least and the greatest of its weights, which all hold `fill`."""
    weights = {f"w{i}": np.full(ELEMENTS, fill, F32) for i in range(WEIGHTS)}
    nodes = [
        op("Concat", " ".join(weights), "all", axis=0),
        op("Mul", "all x", "scaled"),
        op("ReduceMin", "scaled", "least"),
        op("ReduceMax", "scaled", "most"),
    ]
    model = build(nodes, [value("x", [])], [value("least"), value("most")], weights)
    folder.mkdir()
    onnx.save(
        model,
        folder / "model.onnx",
        save_as_external_data=place != "inside",
        all_tensors_to_one_file=place == "one file",
        location="weights",
    )


def overwrite(path, data):
    with path.open("r+b", buffering=0) as file:
        file.write(data)


def overwrite_keeping_the_date(path, data):
    before = path.stat()
    overwrite(path, data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def truncate_and_write(path, data):
    path.write_bytes(data)


def rename_over(path, data):
    path.with_name("new").write_bytes(data)
    path.with_name("new").replace(path)


def load_during_rewrites(tmp_path, place, write):
    """The errors of loads that raced with `write`. Those that succeed must hold one version."""
    name = "model.onnx" if place == "inside" else "weights"
    for fill in (1, 2):
        save_version(tmp_path / str(fill), fill, place)
    versions = [(tmp_path / str(fill) / name).read_bytes() for fill in (2, 1)]
    path, messages, pauses = tmp_path / "1/model.onnx", [], np.random.default_rng(0)

    def write_after(seconds, data):
        time.sleep(seconds)
        write(path.with_name(name), data)

    for turn in range(40):
        arguments = pauses.uniform(0, 0.008), versions[turn % 2]
        writer = threading.Thread(target=write_after, args=arguments)
        writer.start()
        try:
            least, most = load(path).run(None, {"x": np.array(1, F32)})
            assert least == most
        except (errors.NoSuchFile, errors.InvalidProtobuf, errors.InvalidGraph) as error:
            messages.append(str(error))
        finally:
            writer.join()
    assert load(path).run(None, {"x": np.array(1, F32)}) == [1, 1]
    return messages


@pytest.mark.parametrize("write", [overwrite, overwrite_keeping_the_date, truncate_and_write])
@pytest.mark.parametrize("place", ["inside", "one file"])
def test_a_rewritten_file_is_an_error_and_never_a_mixture(tmp_path, place, write):
    assert any(CHANGED in message for message in load_during_rewrites(tmp_path, place, write))


@pytest.mark.parametrize("place", ["inside", "one file"])
def test_stores_to_a_mapping_are_an_error_though_they_leave_the_times(tmp_path, place):
    save_version(tmp_path / "m", 1, place)
    path = tmp_path / "m" / ("model.onnx" if place == "inside" else "weights")
    is_done = threading.Event()

    def keep_counting(element):
        while not is_done.is_set():
            element += 1

    def load_often():
        for _ in range(200):
            load(tmp_path / "m/model.onnx")

    with path.open("r+b") as file:
        pages = mmap.mmap(file.fileno(), 0)
    element = np.frombuffer(pages, np.uint32, 1, pages.find(np.ones(64, F32).tobytes()))
    element += 1  # Only the first store to a page sets the file's times.
    writer = threading.Thread(target=keep_counting, args=[element])
    writer.start()
    try:
        for _ in range(3):
            with pytest.raises(errors.NoSuchFile, match=f"{path.name}': it {CHANGED}"):
                load_often()
    finally:
        is_done.set()
        writer.join()
    load(tmp_path / "m/model.onnx")


def test_a_file_that_is_merely_open_for_writing_loads(tmp_path):
    save_version(tmp_path / "m", 3, "inside")
    with tempfile.NamedTemporaryFile(dir=tmp_path) as file:
        file.write((tmp_path / "m/model.onnx").read_bytes())
        file.flush()
        assert load(file.name).run(None, {"x": np.array(1, F32)}) == [3, 3]


def test_renaming_another_model_into_place_fails_no_load(tmp_path):
    assert load_during_rewrites(tmp_path, "inside", rename_over) == []


def test_a_data_file_that_is_replaced_after_it_was_read_is_an_error(tmp_path):
    """The files that are read later might be newer."""
    save_version(tmp_path / "m", 1, "a file each")
    is_done = threading.Event()

    def keep_replacing():
        while not is_done.is_set():
            shutil.copy(tmp_path / "m/w0", tmp_path / "copy")
            (tmp_path / "copy").replace(tmp_path / "m/w0")

    def load_often():
        for _ in range(100):
            load(tmp_path / "m/model.onnx")

    writer = threading.Thread(target=keep_replacing)
    writer.start()
    try:
        with pytest.raises(errors.NoSuchFile, match=f"w0': it {CHANGED}"):
            load_often()
    finally:
        is_done.set()
        writer.join()


def test_large_tensors_are_read_from_every_place_in_a_file(tmp_path):
    def tensor(name, start):
        return numpy_helper.from_array(np.arange(start, start + 9000, dtype=F32), name)

    branch = helper.make_graph([op("Neg", "w", "n")], "branch", [], [value("n")], [tensor("w", 1)])
    body = [op("Constant", "", "k", value=tensor("", 2))]
    function = helper.make_function(
        "local", "Table", [], ["k"], body, [helper.make_opsetid("", 17)]
    )
    nodes = [
        op("If", "yes", "a", then_branch=branch, else_branch=branch, doc_string="long" * 9000),
        op("Table", "", "b", domain="local"),
        op("Sum", "a b listed sparse", "y"),
    ]
    model = build(nodes, [], [value("y")], {"yes": True}, functions=[function])
    model.graph.initializer.append(helper.make_tensor("listed", 1, [9000], [5.0] * 9000))
    places = numpy_helper.from_array(np.arange(9000))
    model.graph.sparse_initializer.append(
        helper.make_sparse_tensor(tensor("sparse", 3), places, [9000])
    )
    onnx.save(model, tmp_path / "model.onnx")
    (y,) = load(tmp_path / "model.onnx").run(None, {})
    np.testing.assert_array_equal(y, np.arange(9000) + 9)
