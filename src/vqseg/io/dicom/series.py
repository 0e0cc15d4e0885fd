"""Find the files of a DICOM series, and read them as one image."""

import tempfile
from collections import defaultdict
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
from vqseg.io.dicom.dimensions import Sorted, sort_repeats
from vqseg.io.dicom.file import Decoder, DicomFile
from vqseg.io.dicom.geometry import (
    Slice,
    by_position,
    grid_of,
    picture_grid,
    refuse_gaps,
    slices_of,
)
from vqseg.io.formats import DICOM, VIDEO, has_extension, looks_like_dicom, reading, split_series


def files_of(path: Path) -> list[DicomFile]:
    """The file itself, or the one series in a folder, or the series that ``folder@7`` chooses."""
    folder, wanted = split_series(path)
    if not folder.is_dir():
        file = DicomFile(path)
        if not _holds_pixels(file):
            raise InputError(
                f"{path} holds no DICOM image. Give an image, or the folder of a series."
            )
        return [file]
    series = _series_in(folder)
    if not series:
        raise InputError(f"{folder} holds no DICOM image. Give a file, or a folder of one series.")
    if wanted in series:
        return series[wanted]
    scans = [files for files in series.values() if not _is_by_product(files[0])]
    scans = scans or list(series.values())
    if wanted is None and len(scans) == 1:
        return scans[0]
    found = f"holds {len(series)} series" if wanted is None else f"has no series {wanted}"
    listing = "".join(f"\n  {folder}@{key}  {_describe(files)}" for key, files in series.items())
    raise InputError(f"{folder} {found}. Choose one by giving its path:{listing}")


def _series_in(folder: Path) -> dict[str, list[DicomFile]]:
    """Images by series number; where numbers repeat they become 7.1, 7.2."""
    by_uid = defaultdict(list)
    for path in sorted(folder.rglob("*")):
        if file := _image_in(path):
            by_uid[file.header.get("SeriesInstanceUID")].append(file)
    by_number = defaultdict(list)
    for files in by_uid.values():
        by_number[int(files[0].header.get("SeriesNumber") or 0)].append(files)
    return {
        f"{number}.{place}" if len(namesakes) > 1 else str(number): files
        for number, namesakes in sorted(by_number.items())
        for place, files in enumerate(namesakes, 1)
    }


def _image_in(path: Path) -> DicomFile | None:
    """None for a stray file. A cut-off image is refused, as the series would lack a slice."""
    if not path.is_file() or path.name.startswith("."):
        return None
    with reading(path, "DICOM"):
        if not looks_like_dicom(path):
            if has_extension(path, *DICOM.extensions) and path.stat().st_size == 0:
                raise EOFError("it is empty")
            return None
        file = DicomFile(path)
        return file if _holds_pixels(file) else None


def _holds_pixels(file: DicomFile) -> bool:
    """False for a report, a directory and the like. An image without pixels is cut off."""
    kind = file.header.file_meta.get("MediaStorageSOPClassUID")
    is_image = not kind or "Image Storage" in kind.name or not file.header
    if is_image and file.header.preamble and not file.pixel_keyword:
        raise EOFError("it ends before its pixels")
    return bool(file.pixel_keyword)


def _is_by_product(file: DicomFile) -> bool:
    """Screenshots and segmentations lie beside a scan without being a choice."""
    kind = file.header.get("SOPClassUID")
    return bool(kind) and ("Secondary Capture" in kind.name or "Segmentation" in kind.name)


def _describe(files: list[DicomFile]) -> str:
    """Descriptions are free text and may name the patient, so only a contrast is taken."""
    header = files[0].header
    parts = [
        header.get("Modality"),
        contrast_in(str(header.get("SeriesDescription"))),
        f"{sum(file.frames for file in files)} image(s) of {header.Rows}×{header.Columns}",
        *(
            f"{name} {float(header[keyword].value):g} ms"
            for name, keyword in (("TR", "RepetitionTime"), ("TE", "EchoTime"))
            if header.get(keyword)
        ),
    ]
    return ", ".join(filter(None, parts))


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
