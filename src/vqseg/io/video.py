"""Video, through PyAV. Frames are time, and are decoded as they are asked for."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO, Any

import av
import numpy as np
from av.video.reformatter import ColorRange, VideoReformatter

from vqseg.core.errors import InputError
from vqseg.core.grid import Grid
from vqseg.core.image import Image, Labels
from vqseg.io import headers
from vqseg.io.label_values import labels_from_bitmap
from vqseg.io.streams import ForwardStack

Opener = Callable[[], AbstractContextManager[IO[bytes]]]

# Playlists, which would have FFmpeg open other files or addresses, are not among them.
_CONTAINERS = "mov,avi,matroska,asf,mpeg,mpegts,mpegvideo,h264,hevc"


def read(path: Path) -> Image:
    return read_stream(path, lambda: path.open("rb"), square_pixels=True)


def read_labels(path: Path) -> Labels:
    return labels_from_bitmap(read(path))


def read_stream(path: Path, opener: Opener, square_pixels: bool = False) -> Image:
    """The video that ``opener()`` gives, which is ``path`` or a part of it.

    With ``square_pixels``, frames are stretched in width to the proportions that a player shows.
    """
    with _container(opener) as container:
        if not container.streams.video:
            raise InputError(f"{path} holds no images. Give a file with a video track.")
        stream = container.streams.video[0]
        width, height = stream.codec_context.width, stream.codec_context.height
        headers.check_size(path, (height, width), 3)
        if square_pixels:
            width = round(width * (stream.sample_aspect_ratio or 1))
            headers.check_size(path, (height, width), 3)
        stamps = _read_time_stamps(container, stream)
        rate = stream.average_rate or stream.guessed_rate
    headers.check_size(path, (1,), frames=len(stamps))
    stack = ForwardStack(len(stamps), lambda: _decode(opener, width, height))
    first = stack[0]
    image = Image(
        stack, Grid(first.shape[1:], order="zyx"), colour=len(first) == 3, sources=(path,)
    )
    timing = headers.find_timing(stamps)
    if rate and not (timing and (timing.times or abs(timing.interval * rate - 1) > 0.02)):
        timing = headers.Timing(float(1 / rate))  # exact, where the stamps are rounded or missing
    return headers.with_timing(image, timing)


@contextmanager
def _container(opener: Opener) -> Iterator[Any]:
    options = {"format_whitelist": _CONTAINERS}
    with opener() as file, av.open(file, "r", container_options=options) as container:
        yield container


def _read_time_stamps(container: Any, stream: Any) -> list[float]:
    """List the frames' times, NaN where unknown, without decoding. Refuse a truncated file."""
    stamps, stored, tick = [], 0, float(stream.time_base)
    last = 0.0  # when the last frame starts, in seconds
    for packet in container.demux(stream):
        if packet.is_corrupt:
            raise EOFError(f"frame {stored + 1} is incomplete")
        if packet.size:
            stored += 1
            last = max(last, (packet.pts or 0) * tick)
            if not packet.is_discard:
                stamps.append(np.nan if packet.pts is None else packet.pts * tick)
    # AVI counts repeated frames that it does not store, and Matroska has only a duration.
    rate = float(stream.average_rate or stream.guessed_rate or 0)
    promised = stream.frames
    if not promised and len(container.streams) == 1 and "matroska" in container.format.name:
        promised = round((container.duration or 0) / av.time_base * rate)
    if max(stored, round(last * rate) + 1) < promised:
        raise EOFError(f"it ends after {stored} of {promised} frames")
    return sorted(stamps)


def _decode(opener: Opener, width: int, height: int) -> Iterator[np.ndarray]:
    """Frames as a player shows them, channels first."""
    with _container(opener) as container:
        converter = VideoReformatter()
        matrix = None
        for frame in container.decode(video=0):
            matrix = matrix or _display_matrix(frame)
            is_grey = frame.format.name.startswith("gray")
            deep = is_grey and frame.format.components[0].bits > 8
            # Planar RGB would be quicker, but FFmpeg leaves its last columns unset at some widths.
            layout = "gray16le" if deep else "gray" if is_grey else "rgb24"
            converted = converter.reformat(frame, width, height, layout, **_colours(frame))
            yield _upright(
                np.moveaxis(np.atleast_3d(converted.to_ndarray()), -1, 0), *matrix
            ).copy()


def _colours(frame: Any) -> dict[str, Any]:
    """Its range of levels, which older versions of PyAV do not take from the frame."""
    is_full = frame.format.name.startswith("yuv") and frame.color_range == ColorRange.JPEG
    return {"src_color_range": ColorRange.JPEG} if is_full else {}


def _display_matrix(frame: Any) -> list[int]:
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return [1, 0, 0, 1]
    return np.frombuffer(bytes(matrix), np.int32)[[0, 1, 3, 4]].tolist()


def _upright(channels: np.ndarray, a: int, b: int, c: int, d: int) -> np.ndarray:
    """Turned and mirrored by a display matrix, which takes (x, y) to (ax + cy, bx + dy)."""
    if not (a or d):
        channels, a, b, c, d = channels.swapaxes(1, 2), c, a, d, b
    if b or c:
        raise InputError("It is to be shown at a slant. Export it upright.")
    return channels[:, :: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
