"""A DICOM file or series as an image."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np
from pydicom import uid

from vqseg.core.errors import InputError
from vqseg.core.frames import LazyStack
from vqseg.core.grid import Grid
from vqseg.core.image import Image
from vqseg.io import headers
from vqseg.io.channels import contrast_in
from vqseg.io.dicom.calibration import picture_grid
from vqseg.io.dicom.dimensions import Sorted, sort_repeats
from vqseg.io.dicom.file import DicomFile
from vqseg.io.dicom.pixels import Decoder
from vqseg.io.dicom.slices import Slice, by_position, grid_of, refuse_gaps, slices_of
from vqseg.io.formats import VIDEO, reading

_COPY_BYTES = 1 << 20


def image_of(files: list[DicomFile], path: Path) -> Image:
    placed = layout(files, path)
    image = _volume(*placed, path) if placed else _pictures(files[0])
    modality = files[0].header.get("Modality")
    if modality == "MR" and any(file.header.get("BurnedInAnnotation") == "YES" for file in files):
        modality = None  # a screen with text on it, and no longer MR's own values
    return replace(
        image,
        modality=modality if modality in ("US", "MR") else None,
        sources=tuple(dict.fromkeys([path, *(file.path for file in files)])),
    )


def layout(files: list[DicomFile], path: Path) -> tuple[Sorted, Grid] | None:
    """The slices in order and their grid, or None for one file of pictures without a position."""
    slices: list[Slice] = []
    stack = [file for file in files if "LOCALIZER" not in _kinds(file)] or files
    for file in stack:
        with reading(file.path, "DICOM"):
            file.check()
            if "MOSAIC" in _kinds(file):
                raise InputError(
                    f"{file.path} is a Siemens mosaic, a volume tiled into one picture, which "
                    "vqseg does not unpack. Convert it to NIfTI, for example with dcm2niix."
                )
            own = slices_of(file)
        if len(files) == 1 and (not own or _has_regions(file)):
            return None
        if not own:
            raise InputError(
                f"{path} holds {len(files)} images, and {file.path.name} has no position in a "
                "volume. Give one file."
            )
        slices += own
    places = by_position(slices, path)
    refuse_gaps([place[0] for place in places], path)
    return sort_repeats(places, path), grid_of(places[0][0], places[-1][0], len(places))


def _kinds(file: DicomFile) -> list[str]:
    return file.header.get("ImageType") or []


def _has_regions(file: DicomFile) -> bool:
    return bool(file.header.get("SequenceOfUltrasoundRegions"))


def _volume(volumes: Sorted, grid: Grid, path: Path) -> Image:
    table, names, interval = volumes
    frames, channels = table.shape[:2]
    headers.check_size(path, grid.shape, channels, frames)
    decoders = {file: Decoder(file) for file in {each.file for each in table.flat}}

    def decode(each: Slice) -> np.ndarray:
        with reading(each.file.path, "DICOM"):
            return decoders[each.file].frame(each.index)

    def frame_at(index: int) -> np.ndarray:
        planes = np.array([decode(each) for each in table[index].flat])
        return planes.swapaxes(0, 1).reshape(-1, *grid.shape)

    first = table.flat[0].file
    contrast = contrast_in(str(first.header.get("SeriesDescription")))
    colour = decoders[first].colour and channels == 1
    names = names or ((contrast,) if contrast and not colour else ())
    return Image(LazyStack(frames, frame_at), grid, names, frame_interval=interval, colour=colour)


def _pictures(file: DicomFile) -> Image:
    """A still or a loop; or the slices of an MR or CT file that gives no positions."""
    header = file.header
    grid, notes = picture_grid(file)
    interval = _frame_interval(file)
    if file.syntax in uid.MPEGTransferSyntaxes:
        video = VIDEO.load(file.path).read_stream(file.path, lambda: _video_in(file))
        if video.frames < file.frames or video.grid.shape != grid.shape:
            raise EOFError(f"its video has {video.frames} frames of {video.grid}")
        return replace(video, grid=grid, frame_interval=interval, notes=notes)
    decoder = Decoder(file)
    stack = LazyStack(file.frames, decoder.frame)
    if file.frames == 1 or interval or header.get("Modality") not in ("MR", "CT"):
        return Image(stack, grid, frame_interval=interval, colour=decoder.colour, notes=notes)
    volume = Grid((file.frames, *file.shape), order="zyx")
    headers.check_size(file.path, volume.shape)
    if grid.spacing and (depth := abs(float(header.get("SpacingBetweenSlices") or 0))):
        volume = volume.with_spacing([depth, *grid.spacing])
    note = "The header gives no slice positions, so its frames were stacked in the order stored."
    array = np.stack(list(stack), axis=1)[np.newaxis]
    return Image(array, volume, colour=decoder.colour, notes=(note, *notes))


def _frame_interval(file: DicomFile) -> float | None:
    header = file.header
    times = np.atleast_1d(np.array(header.get("FrameTimeVector") or 0, float))[1:]
    rate = float(header.get("CineRate") or 0)
    milliseconds = header.get("FrameTime") or (times.mean() if len(times) else rate and 1000 / rate)
    return float(milliseconds) / 1000 if file.frames > 1 and milliseconds > 0 else None


@contextmanager
def _video_in(file: DicomFile) -> Iterator[IO[bytes]]:
    """The fragments of the pixel data, joined into the video file that they are."""
    with tempfile.TemporaryFile() as video:
        with file.open_pixels() as source:
            for offset, length in file.fragments:
                source.seek(offset)
                for done in range(0, length, _COPY_BYTES):
                    video.write(source.read(min(_COPY_BYTES, length - done)))
        video.seek(0)
        yield video
