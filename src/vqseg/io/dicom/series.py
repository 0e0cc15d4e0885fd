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
from vqseg.io.dicom.dimensions import SortedSlices, sort_repeats
from vqseg.io.dicom.file import Decoder, DicomFile
from vqseg.io.dicom.geometry import (
    Slice,
    calibrate_grid,
    group_by_position,
    list_slices,
    make_grid,
    refuse_gaps,
)
from vqseg.io.formats import (
    DICOM,
    VIDEO,
    explain_errors,
    has_extension,
    looks_like_dicom,
    split_series,
)

_COPY_BYTES = 1 << 20


def find_files(path: Path) -> list[DicomFile]:
    """Open the file, the one series in a folder, or the series that ``folder@7`` chooses."""
    folder, wanted = split_series(path)
    if not folder.is_dir():
        file = DicomFile(path)
        if not _holds_pixels(file):
            raise InputError(
                f"{path} holds no DICOM image. Give an image, or the folder of a series."
            )
        return [file]
    series = _group_series(folder)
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


def _group_series(folder: Path) -> dict[str, list[DicomFile]]:
    """Group a folder's images by series number. Repeated numbers become 7.1, 7.2."""
    by_uid = defaultdict(list)
    for path in sorted(folder.rglob("*")):
        if file := _open_image(path):
            by_uid[file.get("SeriesInstanceUID")].append(file)
    by_number = defaultdict(list)
    for files in by_uid.values():
        by_number[int(files[0].get("SeriesNumber") or 0)].append(files)
    return {
        f"{number}.{place}" if len(namesakes) > 1 else str(number): files
        for number, namesakes in sorted(by_number.items())
        for place, files in enumerate(namesakes, 1)
    }


def _open_image(path: Path) -> DicomFile | None:
    """Open an image; None for other files. A truncated one is refused, as a slice would be lost."""
    if not path.is_file() or path.name.startswith("."):
        return None
    with explain_errors(path, "DICOM"):
        if not looks_like_dicom(path):
            if has_extension(path, *DICOM.extensions) and path.stat().st_size == 0:
                raise EOFError("it is empty")
            return None
        file = DicomFile(path)
        return file if _holds_pixels(file) else None


def _holds_pixels(file: DicomFile) -> bool:
    """Tell images from reports and directories. An image without pixels is truncated."""
    if file.pixel_keyword:
        return True
    kind = file.header.file_meta.get("MediaStorageSOPClassUID")
    is_image = not kind or "Image Storage" in kind.name or not file.header
    if is_image and file.header.preamble:
        raise EOFError("it ends before its pixels")
    return False


def _is_by_product(file: DicomFile) -> bool:
    """Detect screenshots and segmentations, which are not offered as a folder's scan."""
    kind = file.get("SOPClassUID")
    return bool(kind) and ("Secondary Capture" in kind.name or "Segmentation" in kind.name)


def _describe(files: list[DicomFile]) -> str:
    """Describe a series. Its description may name the patient, so only a contrast is taken."""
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


def read_series(files: list[DicomFile], path: Path) -> Image:
    placed = arrange_slices(files, path)
    image = _read_volumes(*placed, path) if placed else _read_frames(files[0])
    modality = files[0].get("Modality")
    if modality == "MR" and any(file.get("BurnedInAnnotation") == "YES" for file in files):
        modality = None  # a screen with text on it, and no longer MR's own values
    return replace(
        image,
        modality=modality if modality in ("US", "MR") else None,
        sources=tuple(dict.fromkeys([path, *(file.path for file in files)])),
    )


def arrange_slices(files: list[DicomFile], path: Path) -> tuple[SortedSlices, Grid] | None:
    """Sort the slices and find their grid; None for a single file without positions."""
    slices: list[Slice] = []
    stack = [file for file in files if "LOCALIZER" not in _image_types(file)] or files
    for file in stack:
        with explain_errors(file.path, "DICOM"):
            file.check()
            if "MOSAIC" in _image_types(file):
                raise InputError(
                    f"{file.path} is a Siemens mosaic, a volume tiled into one 2-D image, which "
                    "vqseg does not unpack. Convert it to NIfTI, for example with dcm2niix."
                )
            own = list_slices(file)
        if len(files) == 1 and (not own or file.get("SequenceOfUltrasoundRegions")):
            return None
        if not own:
            raise InputError(
                f"{path} holds {len(files)} images, and {file.path.name} has no position in a "
                "volume. Give one file."
            )
        slices += own
    places = group_by_position(slices, path)
    refuse_gaps([place[0] for place in places], path)
    return sort_repeats(places, path), make_grid(places[0][0], places[-1][0], len(places))


def _image_types(file: DicomFile) -> list[str]:
    return file.get("ImageType") or []


def _read_volumes(volumes: SortedSlices, grid: Grid, path: Path) -> Image:
    table, names, timing = volumes
    frames, channels = table.shape[:2]
    headers.check_size(path, grid.shape, channels, frames)
    decoders = {file: Decoder(file) for file in {plane.file for plane in table.flat}}

    def decode(plane: Slice) -> np.ndarray:
        with explain_errors(plane.file.path, "DICOM"):
            return decoders[plane.file].frame(plane.index)

    def frame_at(index: int) -> np.ndarray:
        planes = np.array([decode(plane) for plane in table[index].flat])
        return planes.swapaxes(0, 1).reshape(-1, *grid.shape)

    first = table.flat[0].file
    contrast = contrast_in(str(first.header.get("SeriesDescription")))
    colour = decoders[first].colour and channels == 1
    names = names or ((contrast,) if contrast and not colour else ())
    image = Image(LazyStack(frames, frame_at), grid, names, colour=colour)
    return headers.with_timing(image, timing)


def _read_frames(file: DicomFile) -> Image:
    """Read a still, a cine loop, or the slices of an MR or CT file that gives no positions."""
    header = file.header
    grid, notes = calibrate_grid(file)
    timing = _read_timing(file)
    if file.syntax in uid.MPEGTransferSyntaxes:
        video = VIDEO.load(file.path).read_stream(file.path, lambda: _extract_video(file))
        if video.frames < file.frames or video.grid.shape != grid.shape:
            raise EOFError(f"its video has {video.frames} frames of {video.grid}")
        return headers.with_timing(replace(video, grid=grid, notes=notes), timing)
    decoder = Decoder(file)
    stack = LazyStack(file.frames, decoder.frame)
    if file.frames == 1 or timing or header.get("Modality") not in ("MR", "CT"):
        return headers.with_timing(Image(stack, grid, colour=decoder.colour, notes=notes), timing)
    volume = Grid((file.frames, *file.shape), order="zyx")
    headers.check_size(file.path, volume.shape)
    if grid.spacing and (depth := abs(float(header.get("SpacingBetweenSlices") or 0))):
        volume = volume.with_spacing([depth, *grid.spacing])
    note = "The header gives no slice positions, so its frames were stacked in the order stored."
    array = np.stack(list(stack), axis=1)[np.newaxis]
    return Image(array, volume, colour=decoder.colour, notes=(note, *notes))


def _read_timing(file: DicomFile) -> headers.Timing | None:
    """Prefer each frame's own time to the nominal frame time, and that to the frame rate."""
    header = file.header
    steps = np.atleast_1d(np.array(header.get("FrameTimeVector") or 0, float))
    rate = float(header.get("CineRate") or 0)
    nominal = float(header.get("FrameTime") or (rate and 1000 / rate))
    return headers.find_timing(steps.cumsum(), "ms") or headers.find_timing([0, nominal], "ms")


@contextmanager
def _extract_video(file: DicomFile) -> Iterator[IO[bytes]]:
    """Join the fragments of the pixel data into a temporary video file."""
    with tempfile.TemporaryFile() as video:
        with file.open_pixels() as source:
            for offset, length in file.fragments:
                source.seek(offset)
                for done in range(0, length, _COPY_BYTES):
                    video.write(source.read(min(_COPY_BYTES, length - done)))
        video.seek(0)
        yield video
