"""The sizes that the command guesses for dynamic axes, and what it says when they are wrong."""

from pathlib import Path

import onnx.parser
import pytest


def save(graph, **axes):
    """`axes` renames dimensions, since the text format cannot spell a sum."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g {graph}')
    for declared in model.graph.input:
        for axis in declared.type.tensor_type.shape.dim:
            if axis.dim_param in axes:
                axis.dim_param = axes[axis.dim_param]
    Path("model.onnx").write_bytes(model.SerializeToString())


@pytest.mark.parametrize(
    ("total", "options", "length"),
    [
        ("past_sequence_length + 1", "", 2),
        ("total_sequence_length", "", 2),
        ("total_sequence_length", "--shape new=1x3x5x4", 6),
        ("past_sequence_length + sequence_length", "--shape past=1x3x7x4", 8),
    ],
)
def test_a_decoders_mask_spans_the_past_and_the_new_tokens(command, total, options, length):
    save(
        """(float[b, total] mask, float[b, 3, sequence_length, 4] new,
            float[b, 3, past_sequence_length, 4] past) => (float[?, ?, ?, ?] y) {
            keys = Concat<axis = 2>(past, new)
            across = Transpose<perm = [0, 1, 3, 2]>(keys)
            y = Add(across, mask)
        }""",
        total=total,
    )
    inputs = command.json(f"run model.onnx {options}")["inputs"]
    assert {x["name"]: x["shape"] for x in inputs}["mask"] == [1, length]


@pytest.mark.parametrize("shape", ["b, 3, h, w", "?, 3, ?, ?", "b, num_channels, height, width"])
def test_an_image_is_large_enough_for_a_feature_pyramid(command, shape):
    save(f"(float[{shape}] x) => (float[?, ?, ?, ?] y) {{ y = SpaceToDepth<blocksize = 32>(x) }}")
    assert command.json("run model.onnx")["outputs"][0]["shape"] == [1, 3072, 8, 8]


@pytest.mark.parametrize("verb", ["run", "bench", "profile", "check"])
def test_a_wrong_guess_suggests_the_option(command, verb):
    save("""(float[b, n] x) => (float[?, 5] y) {
        to = Constant<value_ints = [-1, 5]>()  y = Reshape(x, to)
    }""")
    assert command.error(f"{verb} model.onnx").endswith("change these: --shape x=1x1\n")
    assert "guessed" not in command.error(f"{verb} model.onnx --shape x=1x3")
