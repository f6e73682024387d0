import gc
import sys

import numpy as np
import pytest

import headrace
from headrace import errors
from tiny_models import ELEMENT_TYPES, assert_same, identity


def misaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


def field_of_records(x):
    records = np.zeros(x.shape, [("tag", np.uint8), ("value", x.dtype)])
    records["value"] = x
    return records["value"]


LAYOUTS = {
    "dense": lambda x: x,
    "fortran": np.asfortranarray,
    "transposed": lambda x: x.transpose(1, 0, 2),
    "strided": lambda x: x[:, :, ::2],
    "reversed": lambda x: x[::-1, :, ::-1],
    "broadcast": lambda x: np.broadcast_to(x[:1], x.shape),
    "read-only": lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
    "big-endian": lambda x: x.astype(x.dtype.newbyteorder(">")),
    "misaligned": misaligned,
    "record field": field_of_records,
    "one element": lambda x: x[1:, 2:, 3:],
    "empty": lambda x: misaligned(x)[:, :0],
}


def echo(session, value):
    return session.run(None, {"x": value})[0]


@pytest.mark.parametrize("element", ELEMENT_TYPES)
def test_every_type_arrives_in_every_layout(provider, element):
    session = headrace.InferenceSession(identity(element), providers=[provider])
    dtype = np.dtype(ELEMENT_TYPES[element])
    x = (np.arange(24) % 7).reshape(2, 3, 4).astype(dtype)
    for layout, arrange in LAYOUTS.items():
        if (element, layout) == ("bfloat16", "big-endian"):
            continue  # ml_dtypes has no such arrays.
        got, want = echo(session, arrange(x)), arrange(x).astype(dtype)
        np.testing.assert_array_equal(got, want, strict=True, err_msg=layout)


@pytest.mark.parametrize("value", [2.5, np.float32(2.5), np.array(2.5, np.float32)], ids=type)
def test_scalars_keep_rank_zero(value):
    got = echo(headrace.InferenceSession(identity(shape="")), value)
    assert_same(got, np.array(2.5, np.float32))


def test_lists_take_the_declared_type_if_they_fit():
    session = headrace.InferenceSession(identity("uint8", "[n]"))
    assert_same(echo(session, [1, 255]), np.uint8([1, 255]))
    for unfit in ([256], [-1], [1.5], [float("nan")]):
        with pytest.raises(errors.InvalidArgument, match="input 'x' .* uint8 cannot represent"):
            echo(session, unfit)


def test_outputs_are_writable_and_outlive_everything_else(provider):
    session = headrace.InferenceSession(identity(shape="[n]"), providers=[provider])
    x = np.float32([1, 2, 3])
    first = echo(session, x)
    first[0] = 7
    assert x[0] == 1
    echo(session, x + 10)
    del session, x
    gc.collect()
    assert_same(first, np.float32([7, 2, 3]))
    assert not first.flags.owndata, "the library's memory is handed over, not copied"


def test_a_call_keeps_no_reference_to_its_input():
    session = headrace.InferenceSession(identity(shape="[n]"))
    good, bad = np.float32([1]), np.float64([1])
    before = sys.getrefcount(good), sys.getrefcount(bad)
    echo(session, good)
    with pytest.raises(errors.InvalidArgument):
        echo(session, bad)
    gc.collect()
    after = sys.getrefcount(good), sys.getrefcount(bad)
    assert after == before
