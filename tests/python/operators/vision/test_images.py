"""ImageDecoder on files that are unusual or damaged."""

import contextlib
import io
import struct
import zlib

import numpy as np
import pytest
from graphs import assert_same, build, i64, load, op, value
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


@pytest.mark.parametrize("kind", ["BMP", "JPEG", "PNG", "PPM", "TIFF", "WEBP"])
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


def as_pillow_reads(file):
    return Image.open(io.BytesIO(file)).convert("RGB")


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA", "CMYK"])
@pytest.mark.parametrize("compression", ["raw", "packbits", "tiff_lzw", "tiff_adobe_deflate"])
def test_every_form_of_tiff(decode, mode, compression):
    file = saved("TIFF", mode, compression=compression)
    assert_same([decode(file)], [as_pillow_reads(file)])


@pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("1", {"compression": "group4"}),
        ("RGB", {"compression": "jpeg"}),
        ("RGB", {"compression": "lzma"}),
        ("RGB", {"compression": "zstd"}),
        ("RGB", {"big_tiff": True}),
        ("RGB", {"save_all": True, "append_images": [Image.new("RGB", (2, 2))]}),
    ],
)
def test_other_tiff_files(decode, mode, options):
    file = saved("TIFF", mode, **options)
    assert_same([decode(file)], [as_pillow_reads(file)])


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_tiff_is_turned_upright(decode, orientation):
    file = saved("TIFF", compression="tiff_lzw", tiffinfo={274: orientation})
    assert_same([decode(file)], [as_pillow_reads(file)])


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "WEBP"])
def test_alpha_is_dropped(decode, kind):
    file = io.BytesIO()
    Image.fromarray(np.dstack([PIXELS, PIXELS[..., 0] | 1])).save(file, kind, lossless=True)
    assert_same([decode(file.getvalue())], [PIXELS])


@pytest.mark.parametrize(
    "options",
    [{}, {"lossless": True}, {"save_all": True, "append_images": [Image.new("RGB", (43, 40))]}],
)
def test_every_form_of_webp(decode, options):
    file = saved("WEBP", **options)
    assert_same([decode(file)], [as_pillow_reads(file)])


def with_tags(file, changes):
    """A little-endian TIFF whose tags each hold one new number."""
    file = bytearray(file)
    (table,) = struct.unpack_from("<I", file, 4)
    for entry in range(table + 2, table + 2 + 12 * file[table], 12):
        (tag,) = struct.unpack_from("<H", file, entry)
        if tag in changes:
            struct.pack_into("<HII", file, entry + 2, 4, 1, changes[tag])
    return bytes(file)


def test_what_is_not_supported_is_named(decode):
    for file, cause in [
        (saved("TIFF", "F"), "32-bit samples"),
        (with_tags(saved("TIFF", "1"), {259: 34661}), "JBIG"),
        (b"\xff\x4f\xff\x51", "JPEG 2000"),
    ]:
        with pytest.raises(errors.NotImplemented, match=cause):
            decode(file)


def test_the_pixel_limit_holds_for_tiff_and_webp(decode):
    webp = saved("WEBP", lossless=True)
    for file in (
        with_tags(saved("TIFF"), {256: 16384, 257: 16384, 278: 16384}),
        webp[:21] + struct.pack("<I", 2**28 - 1) + webp[25:],
    ):
        with pytest.raises(errors.InvalidArgument, match="16384 by 16384, which is more than"):
            decode(file)


def test_damaged_tiff_and_webp_files_print_nothing(decode, capfd):
    random = np.random.default_rng(0)
    files = [saved("TIFF", compression=c) for c in ("raw", "jpeg", "tiff_lzw", "tiff_deflate")]
    for whole in [*files, saved("WEBP"), saved("WEBP", lossless=True)]:
        for _ in range(100):
            file = np.frombuffer(whole, np.uint8).copy()
            file[random.integers(-200, 200, 3)] = random.integers(0, 256, 3)
            with contextlib.suppress(errors.InvalidArgument, errors.NotImplemented):
                assert decode(file.tobytes()).shape[2] == 3
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("bits", [8, 16])
def test_a_big_endian_tiff_in_tiles(decode, bits):
    padded = np.pad(PIXELS, [(0, 8), (0, 5), (0, 0)]).astype(int) * (2**bits // 255)
    tiles = padded.reshape(3, 16, 3, 16, 3).swapaxes(1, 2).astype(f">u{bits // 8}").tobytes()
    size = len(tiles) // 9
    lists = struct.pack(">18I", *range(80, 80 + len(tiles), size), *[size] * 9)
    tags = {256: 43, 257: 40, 258: bits, 262: 2, 277: 3, 322: 16, 323: 16, 324: 8, 325: 44}
    table = b"".join(struct.pack(">HHII", t, 4, 9 if t > 323 else 1, n) for t, n in tags.items())
    header = b"MM\0*" + struct.pack(">I", 80 + len(tiles))
    file = header + lists + tiles + struct.pack(">H", len(tags)) + table + bytes(4)
    assert_same([decode(file)], [PIXELS])


@pytest.mark.parametrize(
    ("node", "operand"),
    [
        (op("Resize", "image _ _ operand", "y", mode="linear"), i64(8, 8, 3)),
        (op("Reshape", "image operand", "y"), i64(40 * 43, 3)),
        (op("Split", "image operand", "y"), i64(40)),
    ],
    ids=["Resize", "Reshape", "Split"],
)
def test_an_error_after_an_undecodable_image_says_so(provider, node, operand):
    sides = [value("file", ["n"], np.uint8)], [value("y", None, np.uint8)]
    nodes = [op("ImageDecoder", "file", "image", name="reader"), node]
    session = load(build(nodes, *sides, {"operand": operand}, opset=20), provider)
    whole = np.frombuffer(saved("PNG"), np.uint8)
    message = f"ImageDecoder 'reader': the image could not be decoded.*99 bytes.*{node.op_type}"
    for _ in range(2):  # The second time, the failure is a remembered one.
        with pytest.raises(errors.InvalidArgument, match=message):
            session.run(None, {"file": whole[:99]})
        assert session.run(None, {"file": whole})[0].size > 0
