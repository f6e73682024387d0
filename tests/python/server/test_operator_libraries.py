import sysconfig
from pathlib import Path

import numpy as np
import pytest

import headrace
from serving import failed_start
from tiny_models import parse

LIBRARY = Path(headrace.__file__).parents[2] / "lib/ort_operators.so"
SCALE = parse("(float[2] x) => (float[2] y) { y = com.example.Scale<factor = 3.5>(x) }")

pytestmark = pytest.mark.skipif(
    not LIBRARY.exists(),
    reason="needs conda-forge's onnxruntime-cpp, which tools/setup.sh installs",
)


def naming(library):
    return f'model_operations {{ op_library_filename: "{library}" }}'


def answer_of(server):
    return server.client().run("m", {"x": np.float32([2, 4])})["y"].tolist()


def test_a_flag_names_a_library(serve, repository):
    assert answer_of(serve(repository.add("m", SCALE), f"--op-library={LIBRARY}")) == [7, 14]


@pytest.mark.parametrize("name", [LIBRARY, "beside.so"], ids=["absolute", "relative"])
def test_a_configuration_names_a_library(serve, repository, name):
    repository.add("m", SCALE, naming(name)).write("m/beside.so", LIBRARY.read_bytes())
    assert answer_of(serve(repository)) == [7, 14]


def test_a_missing_library_is_named(repository):
    assert "absent.so" in failed_start(repository.add("m", SCALE, naming("absent.so")))


def test_a_load_call_cannot_name_a_library(serve, repository, protocol):
    client = serve(repository.add("m", SCALE), "--model-control-mode=explicit").client(protocol)
    config = f'{{"model_operations": {{"op_library_filename": ["{LIBRARY}"]}}}}'
    with client.refuses("a load call cannot name an op_library_filename"):
        client.load_model("m", config=config)


def test_a_tokenizer_of_onnxruntime_extensions_serves_raw_text(serve, repository, protocol):
    """Its wheel has one library, which is a Python extension too."""
    library = pytest.importorskip("onnxruntime_extensions").get_library_path()
    python = Path(*sysconfig.get_config_vars("LIBDIR", "INSTSONAME"))
    vocabulary = "\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "head", "##race", "runs"])
    model = parse(f"""(string[n] text) => (int64[m] ids, int64[m] types, int64[m] mask) {{
        ids, types, mask = ai.onnx.contrib.BertTokenizer<vocab_file = "{vocabulary}">(text) }}""")
    repository.add("m", model, 'input { name: "text" dims: -1 } ' + naming(library))
    client = serve(repository, environment={"LD_PRELOAD": str(python)}).client(protocol)
    sentence = np.array([b"Headrace runs anything"], np.object_)
    assert client.run("m", {"text": sentence})["ids"].tolist() == [2, 5, 6, 7, 1, 3]
