"""Video, through PyAV. Frames are time, and are decoded as they are asked for."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import IO, Any

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange, VideoReformatter

from vqseg.core.errors import InputError
from vqseg.core.grid import Grid
from vqseg.core.image import Image, Labels, to_grey
from vqseg.io import headers
from vqseg.io.label_values import labels_from_bitmap
from vqseg.io.streams import ForwardStack

Opener = Callable[[], AbstractContextManager[IO[bytes]]]

# Playlists, which would have FFmpeg open other files or addresses, are not among them.
_CONTAINERS = "mov,avi,matroska,asf,mpeg,mpegts,mpegvideo,h264,hevc"
_PLANAR_YUV = re.compile(r"yuvj?4\d\dp")
_MAX_KEPT_BYTES = 8 << 20
_NEUTRAL = 128  # U and V of grey


def read(path: Path) -> Image:
    return read_stream(path, lambda: path.open("rb"), square_pixels=True)


def read_labels(path: Path) -> Labels:
    return labels_from_bitmap(read(path))


def read_stream(path: Path, opener: Opener, square_pixels: bool = False) -> Image:
    """Read the video that ``opener()`` gives, which is ``path`` or a part of it.

    With ``square_pixels``, frames are stretched in width to the proportions that a player shows.
    """
    with ExitStack() as cleanup:
        container = cleanup.enter_context(_open_container(opener))
        if not container.streams.video:
            raise InputError(f"{path} holds no images. Give a file with a video track.")
        stream = container.streams.video[0]
        width, height = stream.codec_context.width, stream.codec_context.height
        headers.check_size(path, (height, width), 3)
        if square_pixels:
            width = round(width * (stream.sample_aspect_ratio or 1))
            headers.check_size(path, (height, width), 3)
        stamps, packets = _scan_packets(container, stream)
        headers.check_size(path, (1,), frames=len(stamps))
        rate = stream.average_rate or stream.guessed_rate
        # Opening a video costs as much as several frames, so a short one is opened only once.
        unused = [(cleanup.pop_all(), packets)] if packets else []

    def decode() -> Iterator[np.ndarray]:
        cleanup, packets = unused.pop() if unused else (ExitStack(), None)
        with cleanup:
            packets = packets or cleanup.enter_context(_open_container(opener)).demux(video=0)
            frames = (frame for packet in packets for frame in packet.decode())
            yield from _convert_frames(frames, width, height)

    stack = ForwardStack(len(stamps), decode)
    first = stack[0]
    grid = Grid(first.shape[1:], order="zyx")
    image = Image(stack, grid, colour=len(first) == 3, sources=(path,))
    timing = headers.find_timing(stamps)
    if rate and not (timing and (timing.times or abs(timing.interval * rate - 1) > 0.02)):
        timing = headers.Timing(float(1 / rate))  # exact, where the stamps are rounded or missing
    return headers.with_timing(image, timing)


@contextmanager
def _open_container(opener: Opener) -> Iterator[Any]:
    options = {"format_whitelist": _CONTAINERS}
    with opener() as file, av.open(file, "r", container_options=options) as container:
        yield container


def _scan_packets(container: Any, stream: Any) -> tuple[list[float], list[Any] | None]:
    """List the frames' times (NaN where unknown) without decoding, and refuse a truncated file.

    The packets are returned too, if they are few enough to keep in memory.
    """
    stamps, stored, tick = [], 0, float(stream.time_base)
    packets, size = [], 0
    last = 0.0  # when the last frame starts, in seconds
    for packet in container.demux(stream):
        if packet.is_corrupt:
            raise EOFError(f"frame {stored + 1} is incomplete")
        size += packet.size
        if size <= _MAX_KEPT_BYTES:
            packets.append(packet)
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
    return sorted(stamps), packets if size <= _MAX_KEPT_BYTES else None


def _convert_frames(frames: Iterable[Any], width: int, height: int) -> Iterator[np.ndarray]:
    """Yield frames as a player shows them, channels first."""
    converter = VideoReformatter()
    matrix = grey_levels = None
    for frame in frames:
        may_be_grey = matrix is None or grey_levels is not None
        luminance = _get_neutral_luminance(frame, width, height) if may_be_grey else None
        if matrix is None:  # the first frame decides, unless it is blank
            matrix = _read_display_matrix(frame)
            if luminance is not None and luminance.min() < luminance.max():
                grey_levels = _tabulate_grey_levels(frame.format.name, frame.color_range)
        if grey_levels is None:
            channels = _convert(converter, frame, width, height)
        elif luminance is not None:
            channels = cv2.LUT(luminance, grey_levels)[np.newaxis]
        else:
            channels = to_grey(_convert(converter, frame, width, height))
        yield np.ascontiguousarray(_apply_display_matrix(channels, *matrix))


def _convert(converter: VideoReformatter, frame: Any, width: int, height: int) -> np.ndarray:
    """Convert a frame to grey or RGB, channels first."""
    if frame.format.name.startswith("gray"):
        layout = "gray16le" if frame.format.components[0].bits > 8 else "gray"
        return converter.reformat(frame, width, height, layout).to_ndarray()[np.newaxis].copy()
    # Planar RGB would be quicker, but FFmpeg leaves its last columns unset at some widths.
    packed = converter.reformat(frame, width, height, "rgb24", **_range_options(frame)).to_ndarray()
    channels = np.empty((3, height, width), np.uint8)
    cv2.split(packed, list(channels))
    return channels


def _get_neutral_luminance(frame: Any, width: int, height: int) -> np.ndarray | None:
    """Return the Y plane of an 8-bit YUV frame that has no colour, and needs no resizing."""
    is_resized = (frame.width, frame.height) != (width, height)
    if is_resized or not _PLANAR_YUV.fullmatch(frame.format.name):
        return None
    luminance, *chroma = map(_view_plane, frame.planes)
    is_neutral = all(cv2.minMaxLoc(plane)[:2] == (_NEUTRAL, _NEUTRAL) for plane in chroma)
    return luminance if is_neutral else None


@cache
def _tabulate_grey_levels(layout: str, colour_range: int) -> np.ndarray:
    """Map each Y to the grey that it shows, by having FFmpeg convert a ramp."""
    ramp = av.VideoFrame(256, 4, layout)
    ramp.color_range = colour_range
    for plane, values in zip(ramp.planes, (np.arange(256), _NEUTRAL, _NEUTRAL), strict=True):
        _view_plane(plane)[:] = values
    return _convert(VideoReformatter(), ramp, 256, 4)[0, 0].copy()


def _view_plane(plane: Any) -> np.ndarray:
    return np.ndarray((plane.height, plane.width), np.uint8, plane, strides=(plane.line_size, 1))


def _range_options(frame: Any) -> dict[str, Any]:
    """State the range of levels, which older versions of PyAV do not take from the frame."""
    is_full = frame.format.name.startswith("yuv") and frame.color_range == ColorRange.JPEG
    return {"src_color_range": ColorRange.JPEG} if is_full else {}


def _read_display_matrix(frame: Any) -> list[int]:
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return [1, 0, 0, 1]
    return np.frombuffer(bytes(matrix), np.int32)[[0, 1, 3, 4]].tolist()


def _apply_display_matrix(channels: np.ndarray, a: int, b: int, c: int, d: int) -> np.ndarray:
    """Rotate and mirror by a display matrix, which takes (x, y) to (ax + cy, bx + dy)."""
    if not (a or d):
        channels, a, b, c, d = channels.swapaxes(1, 2), c, a, d, b
    if b or c:
        raise InputError("It is to be shown at a slant. Export it upright.")
    return channels[:, :: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
