"""RNN, GRU and LSTM, against ONNX Runtime."""

import numpy as np
import pytest
from graphs import F32, assert_same, load, noise
from peer import Fed, check_node, integers, one_node, plain_peer, run_node

import headrace

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
WIDTH = 7


def operands(kind, steps, batch, size=20, directions=1, lengths=None):
    rows, state = GATES[kind] * size, (directions, batch, size)
    common = [
        Fed(noise(0, steps, batch, WIDTH), 0, 1),
        noise(1, directions, rows, WIDTH) / 3,
        noise(2, directions, rows, size) / size**0.5,
        noise(3, directions, 2 * rows) / 3,
        None if lengths is None else Fed(np.int32(lengths), 0),
        Fed(noise(4, *state), 1),
    ]
    if kind != "LSTM":
        return common
    return [*common, Fed(noise(5, *state), 1), noise(6, directions, 3 * size) / 3]


def details(kind, size=20, **attributes):
    return {"outputs": 3 if kind == "LSTM" else 2, "hidden_size": size, **attributes}


@pytest.mark.parametrize("has_lengths", [False, True], ids=["whole", "lengths"])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("kind", GATES)
def test_one_program_serves_every_length_and_batch(provider, kind, direction, has_lengths):
    def sample(steps, batch):
        lengths = integers(steps, 1, steps + 1, batch) if has_lengths else None
        given = operands(kind, steps, batch, 48, 1 + (direction == "bidirectional"), lengths)
        return one_node(kind, given, **details(kind, 48, direction=direction))

    model = sample(2, 2)[0]
    session, peer = load(model, provider, compile_ahead=False), plain_peer(model)
    for steps, batch in [(5, 3), (1, 1), (12, 1), (3, 40)]:
        feed = sample(steps, batch)[1]
        assert_same(session.run(None, feed), peer.run(None, feed))
    assert session.statistics().programs_compiled == 1


@pytest.mark.parametrize(
    ("kind", "attributes"),
    [
        ("GRU", {"linear_before_reset": 1}),
        ("GRU", {"clip": 0.6}),
        ("RNN", {"clip": 0.6}),
        ("LSTM", {"clip": 0.6}),
        ("LSTM", {"input_forget": 1}),
        ("RNN", {"activations": ["Relu", "Softsign"]}),
        ("GRU", {"activations": ["Sigmoid", "Softsign", "Sigmoid", "Relu"]}),
        (
            "LSTM",
            {
                "activations": [
                    "HardSigmoid",
                    "LeakyRelu",
                    "Affine",
                    "Sigmoid",
                    "Elu",
                    "ScaledTanh",
                ],
                "activation_alpha": [0.3, 0.1, 0.5, 0.8, 1.2],
                "activation_beta": [0.4, 0.1, 0.7],
            },
        ),
    ],
    ids=str,
)
def test_attributes(provider, kind, attributes):
    given = operands(kind, 4, 3, directions=2)
    check_node(provider, kind, given, **details(kind, direction="bidirectional", **attributes))


@pytest.mark.parametrize("kind", GATES)
def test_optional_inputs_are_zeros(provider, kind):
    check_node(provider, kind, operands(kind, 4, 2)[:3], **details(kind))


@pytest.mark.parametrize("kind", ["GRU", "LSTM"])
def test_an_empty_sequence_ends_in_zeros(provider, kind):
    check_node(provider, kind, operands(kind, 4, 3, lengths=[2, 0, 4]), **details(kind))


@pytest.mark.parametrize("kind", GATES)
def test_batch_first_is_the_transpose(provider, kind):
    given = operands(kind, 5, 3, directions=2, lengths=[5, 2, 4])
    settings = details(kind, direction="bidirectional")
    y, *states = run_node(provider, kind, given, **settings)
    swapped = [
        Fed(x.array.swapaxes(0, 1)) if isinstance(x, Fed) and x.array.ndim == 3 else x
        for x in given
    ]
    want = [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)]
    assert_same(run_node(provider, kind, swapped, layout=1, **settings), want)


@pytest.mark.parametrize("length", [-1, 5])
def test_a_length_out_of_range_is_an_error(provider, length):
    with pytest.raises(headrace.errors.InvalidArgument, match="GRU.*out of range"):
        run_node(provider, "GRU", operands("GRU", 4, 2, lengths=[1, length]), **details("GRU"))


def test_weights_of_another_size_are_named():
    with pytest.raises(Exception, match=r"W has shape \[1, 80, 7\], but must have \[1, 76, 7\]"):
        run_node("CPUExecutionProvider", "LSTM", operands("LSTM", 2, 2), **details("LSTM", 19))


@pytest.mark.parametrize("per_channel", [False, True])
def test_quantized_lstm_is_the_lstm_of_its_weights(provider, per_channel):
    given = operands("LSTM", 6, 2, directions=2)
    shape = (2, 80) if per_channel else (2,)
    scale, zero = (0.004 + 0.001 * noise(7, *shape) ** 2).astype(F32), np.zeros(shape, np.int8)
    w, r = (integers(depth, -64, 64, (2, depth, 80), np.int8) for depth in (WIDTH, 20))
    settings = details("LSTM", direction="bidirectional")
    quantized = [given[0], w, r, *given[3:], scale, zero, scale, zero]
    kind = "com.microsoft.DynamicQuantizeLSTM"
    model, feed = one_node(kind, quantized, **settings)
    got = load(model, provider).run(None, feed)
    # ONNX Runtime also rounds the input and the state to 8 bits.
    assert_same(got, plain_peer(model).run(None, feed), tolerance=0.05)
    given[1:3] = (x.swapaxes(1, 2) * scale.reshape(2, -1, 1) for x in (w, r))
    assert_same(got, plain_peer(one_node("LSTM", given, **settings)[0]).run(None, feed))
