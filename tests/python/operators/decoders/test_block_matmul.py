"""MatMulNBits at `accuracy_level=4`, which lets a kernel round its input, and MatMulBnb4."""

import numpy as np
import pytest
from graphs import CPU, F32, assert_same, load, noise
from ml_dtypes import bfloat16
from peer import Fed, check_node, integers, one_node, plain_peer

COLUMNS = 150


def nbits(x, bits=4, block=32, **how):
    depth = x.shape[-1]
    blocks = -(-depth // block)
    values = integers(1, 0, 256, (COLUMNS, blocks, block * bits // 8), np.uint8)
    given = [Fed(x, 0), values, noise(2, COLUMNS, blocks) / 2**bits]
    how |= {"K": depth, "N": COLUMNS, "bits": bits, "block_size": block}
    return one_node("com.microsoft.MatMulNBits", given, **how)


@pytest.mark.parametrize("rows", [1, 7, 200])
@pytest.mark.parametrize(("bits", "block"), [(4, 16), (4, 32), (4, 128), (8, 32)])
def test_rounding_loses_no_more_than_in_onnxruntime(rows, bits, block):
    x = noise(0, rows, 256) ** 3
    model, feed = nbits(x, bits, block)
    (exact,) = plain_peer(model).run(None, feed)
    model, feed = nbits(x, bits, block, accuracy_level=4)
    ours, theirs = (s.run(None, feed)[0] - exact for s in (load(model), plain_peer(model)))
    assert np.linalg.norm(ours) <= 1.1 * np.linalg.norm(theirs)


def test_scales_that_fit_bfloat16_are_stored_so_and_lose_nothing():
    values = integers(1, 0, 256, (512, 16, 16), np.uint8)
    scales = noise(2, 512, 16)
    held = []
    for given in (scales, F32(scales.astype(bfloat16))):
        operands = [Fed(noise(0, 3, 512)), values, given]
        model, feed = one_node("com.microsoft.MatMulNBits", operands, K=512, N=512, block_size=32)
        session = load(model, CPU)
        assert_same(session.run(None, feed), plain_peer(model).run(None, feed), 1e-3)
        held.append(session.memory().weights)
    assert held[0] - held[1] == scales.nbytes // 2


@pytest.mark.parametrize("bad", [np.inf, np.nan])
def test_a_row_that_is_not_finite_changes_no_other(bad):
    x = noise(0, 9, 96)
    model, feed = nbits(x, accuracy_level=4)
    session = load(model, CPU)
    (want,) = session.run(None, feed)
    x[[2, 3, 7], 40] = bad
    want[[2, 3, 7]] = load(nbits(x)[0], CPU).run(None, {"x0": x[[2, 3, 7]]})[0]
    assert_same(session.run(None, {"x0": x}), [want], 0)


@pytest.mark.parametrize("rows", [1, 3, 40])
@pytest.mark.parametrize("quant_type", [0, 1])
def test_bnb4(provider, rows, quant_type):
    given = [Fed(noise(0, rows, 128)), integers(1, 0, 256, 64 * 70, np.uint8), noise(2, 140)]
    how = {"K": 128, "N": 70, "block_size": 64, "quant_type": quant_type}
    check_node(provider, "com.microsoft.MatMulBnb4", given, **how)


def test_bnb4_weights_stay_small_on_the_cpu():
    values = integers(1, 0, 256, 2**17, np.uint8)
    given = [Fed(noise(0, 1, 512)), values, np.ones(2**12, F32)]
    how = {"K": 512, "N": 512, "block_size": 64, "quant_type": 1}
    model, feed = one_node("com.microsoft.MatMulBnb4", given, **how)
    session = load(model, CPU)
    session.run(None, feed)
    assert session.memory().weights < 1.2 * values.nbytes
