"""ONNX Runtime's own bindings print the same with our C library as with its own."""

import filecmp
import os
import re
import shutil
import subprocess
from pathlib import Path

import onnx.parser
import pytest

from headrace._options import C_LIBRARY

pytestmark = pytest.mark.skipif("BINDINGS" not in os.environ, reason="runs in make test-bindings")
TOOLS = Path(__file__).parents[3] / ".venv"
MODEL = """<ir_version: 9, opset_import: ["": 18, "ai.onnx.ml": 3], metadata_props: ["mill": "old"]>
g (float[n, 2] x, string[n] words) => (float[n, 2] y, string[n] echo, seq(map(int64, float)) rows) {
    y = Neg(x)
    echo = Identity(words)
    rows = ai.onnx.ml.ZipMap<classlabels_int64s = [7, 9]>(y)
}"""
# Each command, and where that binding's package keeps the library.
PROGRAMS = {
    "java": (
        [TOOLS / "languages/bin/java", "-Donnxruntime.native.path=.", "Check"],
        "libonnxruntime.so",
    ),
    "csharp": ([TOOLS / "languages/lib/dotnet/dotnet", "check.dll"], "libonnxruntime.so"),
    "node": (
        [TOOLS / "languages/bin/node", "check.js"],
        "node_modules/onnxruntime-node/bin/napi-v3/linux/x64/libonnxruntime.so.1",
    ),
}


@pytest.mark.parametrize("language", PROGRAMS)
def test_a_binding_runs_on_a_copy_of_the_library_and_under_exec(language, tmp_path):
    command, place = PROGRAMS[language]
    folder = shutil.copytree(Path(os.environ["BINDINGS"], language), tmp_path / language)
    (folder / "model.onnx").write_bytes(onnx.parser.parse_model(MODEL).SerializeToString())

    def run(*start):
        """What it printed, and whether the loader started headrace's library."""
        for log in folder.glob("loader.*"):
            log.unlink()
        watched = {"LD_DEBUG": "libs", "LD_DEBUG_OUTPUT": "loader", "ORT_DISABLE_TELEMETRY": "1"}
        printed = subprocess.check_output(
            [*start, *command, "model.onnx"], cwd=folder, env=os.environ | watched, text=True
        )
        logs = "".join(log.read_text() for log in folder.glob("loader.*"))
        (library,) = set(re.findall(r"calling init: (.*/libonnxruntime\.so.*)", logs))
        return printed, filecmp.cmp(folder / library, C_LIBRARY, shallow=False)

    (folder / place).symlink_to(TOOLS / "onnxruntime-cpp/lib/libonnxruntime.so")
    theirs, is_headrace = run()
    assert "weir" in theirs and not is_headrace
    assert run(C_LIBRARY.parents[1] / "headrace", "exec", "--") == (theirs, True)
    (folder / place).unlink()
    shutil.copy(C_LIBRARY, folder / place)
    assert run() == (theirs, True)
