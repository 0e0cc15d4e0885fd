import struct

import numpy as np
import pytest
from numpy.testing import assert_allclose

from vqseg import read_image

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


def test_a_phone_video_is_upright(tmp_path, save_video):
    frames = np.zeros((2, 18, 34), np.uint8)
    frames[:, :8, :8] = 200
    content = save_video(tmp_path / "a.mp4", frames).read_bytes()
    matrix = content.index(b"tkhd") + 44
    clockwise = struct.pack(">9i", 0, 1 << 16, 0, -1 << 16, 0, 0, 0, 0, 1 << 30)
    (tmp_path / "a.mp4").write_bytes(content[:matrix] + clockwise + content[matrix + 36 :])
    assert_allclose(read_image(tmp_path / "a.mp4").grey(1), np.rot90(frames[1], -1), atol=20)
