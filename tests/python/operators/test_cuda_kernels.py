"""The CUDA kernels of the conformance cases compile, which needs no GPU."""

import subprocess

import numpy as np
import onnx
import pytest
from built_tools import find_tool
from graphs import build, i64, noise, op, value
from test_node_cases import CASES, FAILING

SHARES = 48
NAMES = sorted(CASES.keys() - FAILING)


# Neighbouring cases share kernels, so each test of them all takes a run of cases.
def run_of(share):
    return NAMES[share * len(NAMES) // SHARES : (share + 1) * len(NAMES) // SHARES]


def save_cases(names, root):
    """Returns a folder for each. Those that take a sequence or None are left out."""
    folders = []
    for name in names:
        case = CASES[name]
        if not all(x.type.HasField("tensor_type") for x in case.model.graph.input):
            continue
        folders.append(root / name)
        folders[-1].mkdir(parents=True)
        onnx.save(case.model, folders[-1] / "model.onnx")
        for index, array in enumerate(case.feeds(case.data_sets[0][0]).values()):
            onnx.save_tensor(
                onnx.numpy_helper.from_array(np.asarray(array)), folders[-1] / f"{index}.pb"
            )
    return folders


def compile_cases(names, root):
    """Returns how many kernels they have."""
    return compile_folders(save_cases(names, root))


def compile_folders(folders):
    done = subprocess.run([find_tool("compile_kernels"), *folders], capture_output=True, text=True)
    if "NVRTC" in done.stderr and "not found" in done.stderr:
        pytest.skip("needs NVRTC")
    assert done.returncode == 0, done.stderr
    return int(done.stdout.split()[0])


@pytest.mark.parametrize("first", [0, 40])
def test_a_sample_compiles(first, tmp_path):
    assert compile_cases(NAMES[first::80], tmp_path) > 20


def save_with_names_ending(folder, ending):
    """The gather's kernel is one that reports its node's name in an error."""
    nodes = [op("Gather", "table i", "rows"), op("Softmax", "rows", "y")]
    model = build(nodes, [value("i", ["n"], np.int64)], [value("y")], {"table": noise(1, 40, 40)})
    graph = model.graph
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [name + ending for name in names]
    for named in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        named.name += ending
    graph.input[0].type.tensor_type.shape.dim[0].dim_param += ending
    folder.mkdir()
    onnx.save(model, folder / "model.onnx")
    onnx.save_tensor(onnx.numpy_helper.from_array(i64(1, 2)), folder / "0.pb")
    return folder


def test_no_name_reaches_a_kernel_or_its_file(tmp_path):
    """Kernels are counted, and their files named, by a digest of their whole source."""
    plain = save_with_names_ending(tmp_path / "plain", "")
    hostile = save_with_names_ending(tmp_path / "hostile", '/../*/ "\n#error {0} %n')
    assert compile_folders([plain, hostile]) == compile_folders([plain]) > 0


@pytest.mark.full
@pytest.mark.parametrize("share", range(SHARES))
def test_all_compile(share, tmp_path):
    assert compile_cases(run_of(share), tmp_path) > 0


@pytest.mark.full
def test_the_pytorch_suites_compile(tmp_path):
    names = [name for name in NAMES if name.startswith("pytorch-")]
    if not names:
        pytest.skip("onnx ships the PyTorch suites only up to 1.23")
    assert compile_cases(names, tmp_path) > 20
