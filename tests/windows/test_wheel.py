"""The wheel, installed by a Windows pip into a folder whose name is not ASCII."""

import json
import zipfile

import numpy as np
import onnx
import pytest
from under_wine import ROOT, dos, wine

from tiny_models import ARITHMETIC


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel") / "パッケージ é"
    [wheel] = ROOT.glob("dist/headrace-*-win_amd64.whl")
    wine("python", "-m", "pip", "install", "--no-index", "--no-deps", "--target", folder, wheel)
    return folder


@pytest.fixture
def python(site, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments, **options: wine("python", *arguments, PYTHONPATH=dos(site), **options)


def save_with_data(path, factor, location="weights.data"):
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> g (float[n] x) => (float[n] y) { y = Mul(x, w) }'
    )
    weights = onnx.numpy_helper.from_array(np.float32([factor]), "w")
    path.parent.mkdir(parents=True, exist_ok=True)
    (path.parent / "weights.data").write_bytes(weights.raw_data)
    onnx.external_data_helper.set_external_data(weights, location)
    weights.ClearField("raw_data")
    model.graph.initializer.append(weights)
    path.write_bytes(model.SerializeToString())


def test_the_command_takes_any_characters_and_long_paths(site, tmp_path):
    folder = tmp_path.joinpath(*["模型 é 🙂 " + "x" * 60] * 5)
    folder.mkdir(parents=True)
    (folder / "m.onnx").write_bytes(ARITHMETIC)
    np.savez(folder / "in.npz", a=np.float32([[1, 2, 3]]), b=np.float32([[4, 5, 6]]))
    files = [dos(folder / name) for name in ("m.onnx", "in.npz", "出力.npz")]
    for _ in ("new", "replaced"):
        wine(site / "bin/headrace.exe", "run", *files[:2], "-o", files[2], PYTHONPATH=dos(site))
    assert np.load(folder / "出力.npz")["sum"].tolist() == [[5, 7, 9]]


def test_files_may_be_replaced_while_a_model_runs(python, tmp_path):
    save_with_data(tmp_path / "模型/m.onnx", 2)
    save_with_data(tmp_path / "new/m.onnx", 3)
    program = """import headrace, numpy as np, os, shutil
load = lambda: headrace.InferenceSession("模型/m.onnx")
old = load()
for name in ("m.onnx", "weights.data"): os.replace(f"new/{name}", f"模型/{name}")
new = load()
shutil.rmtree("模型")
print([session.run(None, {"x": np.float32([1])})[0].item() for session in (old, new)])"""
    assert python("-c", program) == "[2.0, 3.0]\n"


@pytest.mark.parametrize(
    "location", [r"..\weights.data", r"\weights.data", "C:weights.data", r"Z:\weights.data"]
)
def test_data_outside_the_models_folder_is_refused(python, tmp_path, location):
    save_with_data(tmp_path / "model/m.onnx", 2, location)
    printed = python("-c", "import headrace; headrace.InferenceSession('model/m.onnx')", status=1)
    assert "outside the model's folder" in printed


def test_exec_redirects_python_and_passes_on_arguments_and_status(python):
    words = ["", "a b", 'say "x"', "C:\\folder name\\", '\\"', "模型"]
    program = """import json, onnxruntime, sys
print(json.dumps([onnxruntime.InferenceSession.__module__[:8], *sys.argv[1:]]))
sys.exit(7)"""
    printed = python("-m", "headrace.as_onnxruntime", "-c", program, *words, status=7)
    assert json.loads(printed) == ["headrace", *words]


def test_exec_says_that_other_programs_need_the_dll(python):
    printed = python("-m", "headrace", "exec", "no-such-program", status=127)
    assert "ort\\onnxruntime.dll" in printed and "cannot run 'no-such-program'" in printed


def test_compare_measures_both_runtimes(python, tmp_path):
    (tmp_path / "m.onnx").write_bytes(ARITHMETIC)
    printed = python("-m", "headrace", "compare", "m.onnx", "--seconds=0.05", "--json")
    report = json.loads(printed[printed.index("{") :])
    assert min(report[name]["peak_host_bytes"] for name in ("headrace", "onnxruntime")) > 0


def test_the_companion_wheel_holds_the_dll(python, tmp_path):
    python("-m", "headrace.companion", "--wheel-dir=.")
    [wheel] = tmp_path.glob("onnxruntime-*-win_amd64.whl")
    assert "onnxruntime/capi/onnxruntime.dll" in zipfile.ZipFile(wheel).namelist()
