"""Operators cost what the textbook says, in memory and in time.

Times are the least CPU time of several calls on one thread, and are only compared with one another.
"""

import io
import time

import numpy as np
import pytest
from graphs import CPU, F32, build, i64, load, noise, op, value
from numpy.lib.stride_tricks import sliding_window_view
from onnx import ValueInfoProto

MEGABYTE = 1 << 20


def session_of(kind, feed, *constants, provider=CPU, outputs=1, **attributes):
    """The node takes the feed's arrays, and then the constants; None is one that is left out."""
    weights = {f"c{i}": c for i, c in enumerate(constants) if c is not None}
    names = [*feed, *("_" if c is None else f"c{i}" for i, c in enumerate(constants))]
    results = [f"y{i}" for i in range(outputs)]
    node = op(kind, " ".join(names), " ".join(results), **attributes)
    inputs = [value(name, x.shape, x.dtype) for name, x in feed.items()]
    model = build([node], inputs, [ValueInfoProto(name=y) for y in results], weights, opset=19)
    return load(model, provider, intra_op_num_threads=1)


def least_time(call):
    times = []
    for _ in range(7):
        start = time.thread_time()
        call()
        times.append(time.thread_time() - start)
    return min(times)


def call_time(session, feed):
    return least_time(lambda: session.run(None, feed))


def run_in_little_memory(kind, feed, *constants, **how):
    session = session_of(kind, feed, *constants, **how)
    outputs = session.run(None, feed)
    data = sum(x.nbytes for x in [*feed.values(), *outputs])
    memory = session.memory()
    assert memory.weights + memory.arenas + memory.workspaces < 2 * data + 16 * MEGABYTE
    return outputs[0]


@pytest.mark.parametrize("length", [8000, 65536, 10007, 2 * 17 * 257])
def test_fourier_transform_of_a_long_signal(provider, length):
    x = noise(0, 2, length, 1)
    y = run_in_little_memory("DFT", {"x": x}, provider=provider, onesided=1)
    np.testing.assert_allclose(y @ [1, 1j], np.fft.rfft(x[..., 0]), atol=1e-5 * length**0.5)


def test_fourier_transforms_of_varying_length_share_programs(provider):
    node = op("DFT", "x", "y", inverse=1)
    session = load(build([node], [value("x", [1, "n", 2])], [value("y")]), provider)
    for lengths in (range(2, 33), range(1100, 2000, 150)):
        programs = set()
        for length in lengths:
            x = noise(length, 1, length, 2)
            (y,) = session.run(None, {"x": x})
            np.testing.assert_allclose(y @ [1, 1j], np.fft.ifft(x @ [1, 1j]), atol=1e-5)
            programs.add(session.statistics().programs_compiled)
        assert len(programs) == 1


def test_short_time_transform_of_long_frames(provider):
    x, hop, length = noise(0, 1, 16384, 1), np.int64(4096), np.int64(8192)
    y = run_in_little_memory("STFT", {"x": x}, hop, None, length, provider=provider)
    frames = sliding_window_view(x.ravel(), length)[::hop]
    np.testing.assert_allclose(y[0] @ [1, 1j], np.fft.rfft(frames), atol=1e-3)


def regions_of_a_ramp(channels, boxes):
    x = np.tile(np.arange(200, dtype=F32), (1, channels, 200, 1))
    return {"x": x, "boxes": F32(boxes), "images": np.zeros(len(boxes), np.int64)}


def small_boxes(count):
    corners = np.random.default_rng(0).uniform(2, 180, (count, 2))
    return np.c_[corners, corners + 14]


BINS = {"output_height": 7, "output_width": 7}
WHOLE_IMAGE = [[2, 2, 198, 198]]


@pytest.mark.parametrize("ratio", [0, 4])
def test_regions_store_no_samples(provider, ratio):
    boxes = np.r_[WHOLE_IMAGE, small_boxes(300)]
    feed = regions_of_a_ramp(64, boxes)
    y = run_in_little_memory("RoiAlign", feed, provider=provider, sampling_ratio=ratio, **BINS)
    centres = boxes[:, :1] + (boxes[:, 2:3] - boxes[:, :1]) * (np.arange(7) + 0.5) / 7 - 0.5
    np.testing.assert_allclose(y[:, 0, 0], centres, atol=1e-2)


def test_one_large_region_does_not_slow_the_others():
    alike = regions_of_a_ramp(8, small_boxes(200))
    uneven = regions_of_a_ramp(8, np.r_[WHOLE_IMAGE, small_boxes(199)])
    session = session_of("RoiAlign", alike, **BINS)
    assert call_time(session, uneven) < 8 * call_time(session, alike)


def test_a_vast_region_costs_no_more_than_the_image(provider):
    feed = regions_of_a_ramp(1, [[-1e12, -1e12, 1e12, 1e12], [0, 0, np.inf, np.nan]])
    y = run_in_little_memory("RoiAlign", feed, provider=provider, **BINS)
    np.testing.assert_allclose(y, 0, atol=1e-6)


def test_sparse_selections_store_no_positions(provider):
    mask = np.zeros((4000, 4000), bool)
    mask[[3, 3000], [5, 11]] = True
    y = run_in_little_memory("NonZero", {"mask": mask}, provider=provider)
    np.testing.assert_array_equal(y, [[3, 3000], [5, 11]])
    feed = {"x": np.full(mask.size, 7, np.uint8), "mask": mask.ravel()}
    np.testing.assert_array_equal(run_in_little_memory("Compress", feed, provider=provider), [7, 7])


@pytest.mark.parametrize(("image", "window"), [((96, 96), (33, 33)), ((8000,), (511,))])
def test_a_filter_over_one_channel_is_no_slower_than_over_sixteen(image, window):
    def filter_time(channels):
        feed, weights = {"x": noise(0, 1, channels, *image)}, noise(1, channels, 1, *window) / 33
        session = session_of("Conv", feed, weights, group=channels)
        windows = sliding_window_view(feed["x"][0, 0], window)
        wanted = np.tensordot(windows, weights[0, 0], len(window))
        np.testing.assert_allclose(session.run(None, feed)[0][0, 0], wanted, atol=1e-4)
        return call_time(session, feed)

    assert filter_time(1) < filter_time(16)


def test_antialiased_shrinking_beats_dense_matrices():
    def weights(size):
        scale = size / 224
        distances = abs(np.arange(size) + 0.5 - (np.arange(224)[:, None] + 0.5) * scale) / scale
        tent = np.maximum(1 - distances, 0)
        return F32(tent / tent.sum(1, keepdims=True))

    feed, rows, columns = {"x": noise(0, 1, 3, 480, 640)}, weights(480), weights(640).T.copy()
    how = {"mode": "linear", "antialias": 1, "exclude_outside": 1}
    resize = session_of("Resize", feed, None, None, i64(1, 3, 224, 224), **how)
    np.testing.assert_allclose(resize.run(None, feed)[0], rows @ feed["x"] @ columns, atol=1e-3)
    assert call_time(resize, feed) < call_time(session_of("MatMul", feed, columns), feed)


def test_a_small_crop_does_not_cost_the_whole_image():
    x = np.broadcast_to(np.linspace(0, 1, 640, dtype=F32), (1, 32, 640, 640)).copy()
    feed = {"x": x, "box": F32([0, 0, 0.2, 0.1, 1, 1, 0.6, 0.7])}
    how = {"mode": "linear", "coordinate_transformation_mode": "tf_crop_and_resize"}
    crop = session_of("Resize", feed, None, i64(1, 32, 7, 7), **how)
    np.testing.assert_allclose(crop.run(None, feed)[0][0, 0, 0], np.linspace(0.1, 0.7, 7), 1e-5)
    assert call_time(crop, feed) < least_time(x.max) / 2


def test_unique_labels_keep_up_with_numpy():
    feed = {"x": np.random.default_rng(0).integers(0, 20, (512, 512))}
    session = session_of("Unique", feed, outputs=4)

    def reference():
        return np.unique(feed["x"].ravel(), True, True, True)

    for got, wanted in zip(session.run(None, feed), reference(), strict=True):
        np.testing.assert_array_equal(got, wanted)
    assert call_time(session, feed) < 3 * least_time(reference)


def test_a_photograph_is_not_stored_as_floats(provider):
    image = pytest.importorskip("PIL.Image")
    ramp = np.linspace(0, 255, 2000).astype(np.uint8)
    photograph, file = image.fromarray(np.tile(ramp[:, None], (1500, 1, 3))), io.BytesIO()
    photograph.save(file, "JPEG")
    nodes = [
        op("ImageDecoder", "file", "pixels"),
        op("Cast", "pixels", "floats", to=1),
        op("Transpose", "floats", "planes", perm=[2, 0, 1]),
        op("Unsqueeze", "planes first", "batch"),
        op("Resize", "batch _ _ size", "y", mode="linear", antialias=1),
    ]
    weights = {"first": i64(0), "size": i64(1, 3, 224, 224)}
    model = build(nodes, [value("file", ["n"], np.uint8)], [value("y")], weights, opset=20)
    session = load(model, provider)
    (y,) = session.run(None, {"file": np.frombuffer(file.getvalue(), np.uint8)})
    wanted = np.asarray(image.open(file).resize((224, 224), image.BILINEAR))
    np.testing.assert_allclose(y[0].transpose(1, 2, 0), wanted, atol=1.5)
    # A GPU's arena also holds the decoded bytes. As floats they would be four times as many.
    assert session.memory().arenas < (1 if provider == CPU else 2) * 3 * 1500 * 2000
