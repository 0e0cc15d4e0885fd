import struct
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose

from vqseg import read_image, read_labels

SHADES = np.arange(10, 250, 8, dtype=np.uint8)
FRAMES = SHADES.reshape(-1, 1, 1) * np.ones((32, 48), np.uint8)


@pytest.mark.parametrize(
    ("name", "codec", "layout"),
    [
        ("é a.MP4", "libx264", "yuv420p"), ("a.mov", "mpeg4", "yuv420p"),
        ("a.avi", "mjpeg", "yuvj420p"), ("a.avi", "libx264", "yuv420p"), ("a.mkv", "ffv1", "gray"),
        ("a.mkv", "libx264", "yuv420p"), ("a.wmv", "wmv2", "yuv420p"),
        ("a.mpg", "mpeg2video", "yuv420p"),
    ],
)  # fmt: skip
def test_frames_come_in_any_order(tmp_path, save_video, rng, name, codec, layout):
    loop = read_image(save_video(tmp_path / name, FRAMES, codec, layout))
    assert (loop.frames, loop.grid.shape, loop.frame_interval) == (30, (32, 48), 0.04)
    order = rng.permutation(30)
    assert_allclose([loop.grey(index).mean() for index in order], SHADES[order], atol=3)


def test_a_blank_first_frame_does_not_make_a_loop_grey(tmp_path, save_video):
    frames = np.zeros((2, 16, 16, 3), np.uint8)
    frames[1, ..., 0] = 200
    loop = read_image(save_video(tmp_path / "a.mkv", frames, "ffv1", "bgr0"))
    assert loop.stack[1][:, 0, 0].tolist() == [200, 0, 0]


@pytest.mark.parametrize(
    ("matrix", "shown"),
    [
        ((0, 1, -1, 0), lambda frame: np.rot90(frame, -1)),
        ((0, -1, 1, 0), np.rot90),
        ((-1, 0, 0, -1), np.flip),
        ((-1, 0, 0, 1), np.fliplr),
        ((1, 0, 0, -1), np.flipud),
        ((0, 1, 1, 0), np.transpose),
        ((0, -1, -1, 0), lambda frame: np.flip(frame.T)),
    ],
)
def test_frames_are_turned_and_mirrored_as_a_player_shows_them(tmp_path, save_video, matrix, shown):
    frames = np.zeros((2, 18, 34), np.uint8)
    frames[:, :8, :8] = 200
    content = save_video(tmp_path / "a.mp4", frames).read_bytes()
    start, (a, b, c, d) = content.index(b"tkhd") + 44, np.multiply(matrix, 1 << 16)
    packed = struct.pack(">9i", a, b, 0, c, d, 0, 0, 0, 1 << 30)
    (tmp_path / "a.mp4").write_bytes(content[:start] + packed + content[start + 36 :])
    assert_allclose(read_image(tmp_path / "a.mp4").grey(1), shown(frames[1]), atol=20)


def save_planes(path, luma, codec, **settings):
    """Two frames of this brightness, stored as it is."""
    av = pytest.importorskip("av")
    planes = np.vstack([luma, np.full_like(luma, 128)[: len(luma) // 2]])
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 25)
        stream.height, stream.width = luma.shape
        stream.pix_fmt = "yuv420p"
        for key, value in settings.items():
            setattr(stream.codec_context, key, value)
        for _ in range(2):
            frame = av.VideoFrame.from_ndarray(planes, "yuv420p")
            frame.color_range = settings.get("color_range", 0)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize(("full", "stored"), [(True, (10, 240)), (False, (25, 222))])
def test_both_ranges_of_levels(tmp_path, full, stored):
    luma = np.repeat(np.uint8(stored), 16 * 48).reshape(32, 48)
    loop = read_image(save_planes(tmp_path / "a.mkv", luma, "ffv1", color_range=1 + full))
    assert_allclose(loop.grey()[[5, 25], 5], (10, 240), atol=2)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_circle_in_pixels_that_are_not_square_is_round(tmp_path, name):
    rows, columns = np.ogrid[-32:32, -24:24]
    luma = np.where(np.hypot(rows, 1.5 * columns) < 20.5, 235, 16).astype(np.uint8)
    path = save_planes(tmp_path / name, luma, "libx264", sample_aspect_ratio=Fraction(3, 2))
    inside = read_image(path).grey() > 127
    assert inside.shape == (64, 72)
    assert inside.any(axis=0).sum() == pytest.approx(inside.any(axis=1).sum(), abs=1)


def test_a_mask_saved_as_video(tmp_path, save_video):
    frames = np.zeros((3, 48, 64), np.uint8)
    frames[:, 11:30, 13:41] = 255
    labels = read_labels(save_video(tmp_path / "a.mp4", frames, "mpeg4"))
    np.testing.assert_array_equal(labels.array, frames)


@pytest.mark.parametrize("is_long", [False, True])
@pytest.mark.parametrize("colours", ["grey", "colour", "colour later"])
@pytest.mark.parametrize(("codec", "layout"), [("libx264", "yuv420p"), ("mjpeg", "yuvj422p")])
def test_frames_are_ffmpegs(
    tmp_path, save_video, rng, monkeypatch, codec, layout, colours, is_long
):
    av = pytest.importorskip("av")
    if is_long:
        monkeypatch.setattr("vqseg.io.video._MAX_KEPT_BYTES", 100)
    frames = rng.integers(0, 256, (8, 34, 50, 3), np.uint8)
    grey = {"grey": 8, "colour": 0, "colour later": 4}[colours]
    frames[:grey] = frames[:grey, ..., :1]
    path = save_video(tmp_path / "a.mkv", frames, codec, layout)
    with av.open(str(path)) as container:
        expected = np.array(
            [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
        )
    expected = expected @ [0.299, 0.587, 0.114] if grey else np.moveaxis(expected, -1, 1)
    loop = read_image(path)
    for _ in range(2):  # the second pass opens the file again
        assert np.abs(loop.array - expected.astype(float)).max() <= (0.51 if grey else 0)
