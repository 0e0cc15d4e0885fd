"""Read a DICOM Segmentation object (SEG) as labels."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from vqseg.core.errors import InputError
from vqseg.core.frames import LazyStack
from vqseg.core.grid import Grid
from vqseg.core.image import Labels
from vqseg.io import headers
from vqseg.io.dicom.file import Decoder, DicomFile
from vqseg.io.dicom.geometry import Slice, calibrate_grid, group_by_position, list_slices, make_grid
from vqseg.io.label_values import merge_segments

VALUE_NOTE = "Label value "  # segments are numbered from 1 without gaps; this keeps the value
_SEGMENT = "SegmentIdentificationSequence/ReferencedSegmentNumber"
_SOURCE = "DerivationImageSequence/SourceImageSequence/Referenced"
_ROUNDING = 0.05  # of the distance between slices


def is_segmentation(file: DicomFile) -> bool:
    return "SegmentSequence" in file.header


def read_segmentation(files: list[DicomFile], path: Path) -> Labels:
    file = files[0]
    if len(files) > 1 or file.header.SegmentationType == "FRACTIONAL":
        raise InputError(
            f"{path} holds fractions or several segmentations; expected one file of whole labels."
        )
    file.check()
    values, names = {}, {}
    for segment in file.header.SegmentSequence:
        noted = re.fullmatch(rf"{VALUE_NOTE}(\d+)", segment.get("SegmentDescription") or "")
        value = values[segment.SegmentNumber] = int(noted[1]) if noted else segment.SegmentNumber
        if value and segment.SegmentLabel != f"Class {value}":
            names[value] = str(segment.SegmentLabel)
    decoder = Decoder(file)
    grid, frames_by_depth = _read_grid(file, decoder)
    times = _number_time_points(file, grid.oriented)
    headers.check_size(path, grid.shape, frames=max(times) + 1)
    frames_at = defaultdict(list)
    for depth, frames in enumerate(frames_by_depth):
        for index in frames:
            frames_at[times[index], depth].append(index)
    if any(len({file.value(i, _SEGMENT) for i in at}) < len(at) for at in frames_at.values()):
        raise _unordered_error(file)

    def masks(frames: list[int]) -> Iterator[tuple[int, np.ndarray]]:
        for index in frames:
            stored = decoder.stored(index)
            if file.header.SegmentationType == "LABELMAP":
                yield from ((value, stored == number) for number, value in values.items() if value)
            else:
                yield values[file.value(index, _SEGMENT)], stored != 0

    def merge_volume(time: int) -> np.ndarray:
        highest = max(values.values())
        planes = [
            merge_segments(masks(frames_at[time, depth]), file.shape, highest, str(path))
            for depth in range(len(frames_by_depth))
        ]
        return np.reshape(planes, grid.shape)

    stack = LazyStack(max(times) + 1, merge_volume)
    sources, is_loop = (path, file.path), len(stack) > 1
    return Labels(stack, grid, names, sources=sources, cropped=grid.oriented, open_ended=is_loop)


def _number_time_points(file: DicomFile, has_positions: bool) -> list[int]:
    """Find each frame's index in time: as stated, or else the number of its source frame."""
    frames = range(file.frames)
    stated = [file.value(index, "FrameContentSequence/TemporalPositionIndex") for index in frames]
    if all(stated) and len(set(stated)) > 1:
        return [number - 1 for number in stated]
    if has_positions:
        return [0] * file.frames
    if len({file.value(index, f"{_SOURCE}SOPInstanceUID") for index in frames}) > 1:
        raise _unordered_error(file)
    return [max(int(file.value(index, f"{_SOURCE}FrameNumber") or 1), 1) - 1 for index in frames]


def _read_grid(file: DicomFile, decoder: Decoder) -> tuple[Grid, list[list[int]]]:
    """Return the grid, and the frames at each depth."""
    if not (slices := list_slices(file)):
        return calibrate_grid(file)[0], [list(range(file.frames))]
    places = group_by_position(slices, file.path)
    stack = [place[0] for place in places]
    depths = _number_slices(stack, decoder) if len(stack) > 1 else np.zeros(1, int)
    headers.check_size(file.path, (depths[-1] + 1, *file.shape))
    by_depth: list[list[int]] = [[] for _ in range(depths[-1] + 1)]
    for depth, place in zip(depths, places, strict=True):
        by_depth[depth] = [plane.index for plane in place]
    return make_grid(stack[0], stack[-1], len(by_depth)), by_depth


def _number_slices(stack: list[Slice], decoder: Decoder) -> np.ndarray:
    """Find each slice's index in the segmented series. Empty slices may have been left out."""
    first, file = stack[0], stack[0].file
    offsets = np.array([plane.position for plane in stack]) - first.position
    distances = np.linalg.norm(offsets, axis=1)
    nearest = float(np.diff(distances).min())
    sideways = np.abs(offsets - np.outer(distances / distances[-1], offsets[-1])).max()

    def fits(step: float) -> bool:
        return step > 0 and np.abs((distances / step + 0.5) % 1 - 0.5).max() < _ROUNDING

    def snapped(step: float) -> float:
        return distances[-1] / max(round(distances[-1] / step), 1)

    # Slices of a tilted stack lie further apart than their planes.
    slant = distances[-1] / abs(offsets[-1] @ first.normal)
    spacing, thickness = first.measure("SpacingBetweenSlices"), first.measure("SliceThickness")
    stated = [s for s in (spacing * slant, spacing, thickness * slant, thickness) if fits(s)]
    # Without a thickness, only the nearest slices can be taken for neighbours.
    parts = range(1, int(nearest / thickness + _ROUNDING) + 1) if thickness > 0.01 else ()
    widest = next(filter(fits, (snapped(nearest / part) for part in (1, *parts))), None)
    is_even = widest is not None and round(distances[-1] / widest) == len(stack) - 1
    if sideways > 0.25 * nearest or not (stated or widest):
        raise InputError(f"{file.path} has slices on no regular grid. Export it as NIfTI or NRRD.")
    if widest and is_even and _has_every_slice(file, len(stack), decoder):
        step = widest
    elif stated:
        step = stated[0]
    elif widest and (not thickness or widest < 2 * thickness):
        step = widest
    else:
        raise InputError(
            f"{file.path} leaves out empty slices, and neither its positions nor its header tell "
            "how far apart slices are. Export it with every slice, or as NIfTI or NRRD."
        )
    return np.rint(distances / step).astype(int)


def _has_every_slice(file: DicomFile, count: int, decoder: Decoder) -> bool:
    """Tell whether there is a slice for each referenced image, or empty frames were kept."""
    series = file.header.get("ReferencedSeriesSequence") or []
    images = sum(len(one.get("ReferencedInstanceSequence") or []) for one in series)
    return images == count > 2 or not all(decoder.stored(i).any() for i in range(file.frames))


def _unordered_error(file: DicomFile) -> InputError:
    return InputError(
        f"{file.path} segments several frames or several volumes, but does not give their order "
        "in time. Export it as NIfTI or TIFF."
    )
