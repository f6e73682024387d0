"""ImageDecoder on files that are unusual or damaged."""

import io
import struct
import zlib

import numpy as np
import pytest
from graphs import assert_same, build, load, op, value
from PIL import Image

from headrace import errors

PIXELS = np.random.default_rng(0).integers(0, 256, (40, 43, 3), np.uint8)


@pytest.fixture
def decode():
    sides = [value("file", ["n"], np.uint8)], [value("image", None, np.uint8)]
    session = load(build([op("ImageDecoder", "file", "image")], *sides, opset=20))
    return lambda file: session.run(None, {"file": np.frombuffer(file, np.uint8)})[0]


def saved(kind, mode="RGB", **options):
    file = io.BytesIO()
    Image.fromarray(PIXELS).convert(mode).save(file, kind, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    "file",
    [
        *(saved("PPM", mode) for mode in ("1", "L", "RGB")),
        b"P1\n# a comment\n3 2\n011 1\n00",
        b"P2 2 1 15 7 15",
        b"P3\r\n1 2 255\r\n1 2 3\r\n4 5 6\r\n",
        b"P5 2 1 255 \n ",
        b"P6 43 40 65535\n" + (PIXELS.astype(np.uint16) * 251).astype(">u2").tobytes(),
    ],
    ids=lambda file: file[:2].decode(),
)
def test_every_form_of_pnm(decode, file):
    assert_same([decode(file)], [Image.open(io.BytesIO(file)).convert("RGB")])


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
@pytest.mark.parametrize("progressive", [False, True])
def test_every_form_of_jpeg(decode, mode, progressive):
    file = saved("JPEG", mode, progressive=progressive)
    assert_same([decode(file)], [Image.open(io.BytesIO(file)).convert("RGB")])


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB"])
@pytest.mark.parametrize("kind", ["BMP", "PNG"])
def test_lossless_formats(decode, kind, mode):
    assert_same([decode(saved(kind, mode))], [Image.fromarray(PIXELS).convert(mode).convert("RGB")])


def png(width, height, rows, bits=8, colour=2, interlaced=False):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = struct.pack(">IIBBBBB", width, height, bits, colour, 0, 0, interlaced)
    bodies = b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, bodies))


@pytest.mark.parametrize("width", [1, 512])
def test_the_png_that_takes_most_memory_for_its_pixels(decode, width):
    # Each of the seven passes' first column and row, and their steps.
    passes = zip(
        [0, 4, 0, 2, 0, 1, 0], [0, 0, 4, 0, 2, 0, 1], [8, 8, 4, 4, 2, 2, 1], [8, 8, 8, 4, 4, 2, 2]
    )
    rows = b"".join(
        (b"\0" + b"\x07" * 8 * len(range(x, width, across))) * len(range(y, 4000, down))
        for x, y, across, down in passes
        if x < width
    )
    file = png(width, 4000, rows, bits=16, colour=6, interlaced=True)
    assert_same([decode(file)], [np.full((4000, width, 3), 7, np.uint8)])


def test_a_png_is_not_inflated_far_past_its_pixels(decode):
    assert decode(png(1, 1, bytes(4))).shape == (1, 1, 3)
    assert decode(png(1, 1, bytes(50_000_000))).shape == (0, 0, 3)


def test_a_jpeg_with_too_many_huffman_codes_gives_no_pixels(decode):
    file = saved("JPEG")
    counts = file.index(b"\xff\xc4") + 5
    assert decode(file[:counts] + b"\xff" * 16 + file[counts + 16 :]).shape == (0, 0, 3)


def test_grey_samples_of_16_bits_are_scaled(decode):
    file = b"P5 512 512 65535\n" + b"\x80\x00" * 512**2
    assert_same([decode(file)], [np.full((512, 512, 3), 128, np.uint8)])


@pytest.mark.parametrize(
    "file",
    [b"", b"P6", b"P5 2000 2000 65535\n", saved("PPM")[:-1], b"P2 1 1 9 10", b"P5 1 1 0 \0"],
    ids=len,
)
def test_a_damaged_file_gives_no_pixels(decode, file):
    assert decode(file).shape == (0, 0, 3)


@pytest.mark.parametrize("kind", ["BMP", "JPEG", "PNG", "PPM"])
def test_a_file_cut_short_gives_no_pixels(decode, kind):
    whole = saved(kind)
    assert decode(whole).shape == PIXELS.shape
    for length in (20, 60, 700, len(whole) - 200):
        assert decode(whole[:length]).shape == (0, 0, 3)


def test_a_few_bytes_cannot_ask_for_gigabytes(decode):
    bitmap = saved("BMP")
    for file in (
        b"P6 20000 20000 255 ",
        bitmap[:18] + np.int32([20000] * 2).tobytes() + bitmap[26:],
    ):
        with pytest.raises(errors.InvalidArgument, match="20000 by 20000, which is more than"):
            decode(file)
