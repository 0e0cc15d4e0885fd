"""DICOM Segmentation objects, for MR series and ultrasound stills."""

import hashlib
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import uid

from vqseg.errors import InputError
from vqseg.grid import Grid
from vqseg.image import Image, Labels
from vqseg.io import limits, palette
from vqseg.io.dicom.calibration import picture_grid
from vqseg.io.dicom.file import DicomFile
from vqseg.io.dicom.pixels import Decoder
from vqseg.io.dicom.scan import layout
from vqseg.io.dicom.series import files_of
from vqseg.io.dicom.slices import by_position, grid_of, slices_of
from vqseg.io.formats import DICOM, Kind, find_format, reading, split_series
from vqseg.io.label_values import merge_segments, values_in
from vqseg.io.placement import find_placement
from vqseg.version import __version__

# What an archive files a segmentation under. The standard requires them, if only empty.
_STUDY = (
    "PatientID", "PatientName", "PatientBirthDate", "PatientSex", "StudyID", "StudyDate",
    "StudyTime", "AccessionNumber",
)  # fmt: skip
_IDENTITY = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "SOPClassUID")
_IMAGE = (
    "Modality", "Rows", "Columns", "NumberOfFrames", "LossyImageCompression", "PatientOrientation",
)  # fmt: skip
_GEOMETRY = (
    "FrameOfReferenceUID", "PositionReferenceIndicator", "ImagePositionPatient", "PixelSpacing",
    "ImageOrientationPatient", "SliceThickness", "SpacingBetweenSlices",
    "SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence",
)  # fmt: skip
_FEW_SEGMENTS = 16
_VALUE_NOTE = "Label value "  # segments are numbered from 1 without gaps; this keeps the value


def is_segmentation(file: DicomFile) -> bool:
    return "SegmentSequence" in file.header


def labels_of(files: list[DicomFile], path: Path) -> Labels:
    file = files[0]
    if len(files) > 1 or file.header.SegmentationType == "FRACTIONAL":
        raise InputError(
            f"{path} holds fractions or several segmentations; expected one file of whole labels."
        )
    file.check()
    values, names = {}, {}
    for segment in file.header.SegmentSequence:
        noted = re.fullmatch(rf"{_VALUE_NOTE}(\d+)", segment.get("SegmentDescription") or "")
        value = values[segment.SegmentNumber] = int(noted[1]) if noted else segment.SegmentNumber
        if value and segment.SegmentLabel != f"Class {value}":
            names[value] = str(segment.SegmentLabel)
    grid, frames_by_depth = _seg_grid(file)
    decoder = Decoder(file)

    def masks(frames: list[int]) -> Iterator[tuple[int, np.ndarray]]:
        for index in frames:
            stored = decoder.stored(index)
            if file.header.SegmentationType == "LABELMAP":
                yield from ((value, stored == number) for number, value in values.items() if value)
            else:
                number = file.group(index, "SegmentIdentificationSequence").ReferencedSegmentNumber
                yield values[number], stored != 0

    highest = max(values.values())
    planes = [merge_segments(masks(at), file.shape, highest, str(path)) for at in frames_by_depth]
    stack = np.reshape(planes, (1, *grid.shape))
    return Labels(stack, grid, names, sources=(path, file.path), cropped=grid.oriented)


def _seg_grid(file: DicomFile) -> tuple[Grid, list[list[int]]]:
    """Its grid, and its frames at each depth. Writers may leave out empty slices."""
    if not (slices := slices_of(file)):
        return picture_grid(file)[0], [list(range(file.frames))]
    places = by_position(slices, file.path)
    first = places[0][0]
    distances = np.linalg.norm([place[0].position - first.position for place in places], axis=1)
    steps = [first.measure("SpacingBetweenSlices"), np.diff(distances).min(initial=1e9)]
    depths = next(
        (
            np.rint(distances / step).astype(int)
            for step in steps
            if step and np.abs(distances / step - np.rint(distances / step)).max() < 0.1
        ),
        None,
    )
    if depths is None or len(set(depths)) < len(depths):
        raise InputError(f"{file.path} has slices on no regular grid. Export it as NIfTI or NRRD.")
    limits.check_size(file.path, (depths[-1] + 1, *file.shape))
    frames: list[list[int]] = [[] for _ in range(depths[-1] + 1)]
    for depth, place in zip(depths, places, strict=True):
        frames[depth] = [each.index for each in place]
    return grid_of(first, places[-1][0], len(frames)), frames


def check(path: Path, item: Image | Labels, kind: Kind) -> None:
    source = item.sources[0] if item.sources else None
    if kind != "labels" or item.frames > 1:
        found = "intensities" if kind != "labels" else f"{item.frames} frames"
        raise InputError(
            f"{path} would be a DICOM SEG, which holds one frame of labels, not {found}. "
            "Use .nii.gz or .tif."
        )
    if not (source and split_series(source)[0].exists() and find_format(source) is DICOM):
        raise InputError(
            f"{path} would be a DICOM SEG, which refers to the DICOM images that were segmented, "
            "and there are none. Use .seg.nrrd or .nii.gz."
        )
    if item.grid.ndim == 3 and not item.grid.oriented:
        raise InputError(
            f"{path} would be a DICOM SEG, which needs the slices' positions, and {source} gives "
            "none. Use .seg.nrrd or .nii.gz."
        )


def write(labels: Labels, path: Path) -> None:
    import highdicom

    with (
        reading(labels.sources[0], "a DICOM image that a SEG can refer to"),
        warnings.catch_warnings(action="ignore"),  # highdicom's quote the patient's name
    ):
        sources, array, geometry = _on_sources(labels, highdicom)
        present = values_in(labels) or [1]
        values = list(range(1, present[-1] + 1)) if present[-1] <= _FEW_SEGMENTS else present
        numbers = np.searchsorted([0, *values], array).astype(np.min_scalar_type(len(values)))
        content = [hashlib.sha256(numbers.tobytes()).hexdigest(), sources[0].SOPInstanceUID]
        content += [repr((values, labels.names, labels.colours, labels.grid.spacing)), __version__]
        seg = highdicom.seg.Segmentation(
            sources,
            numbers,
            "BINARY",
            [_describe(number, value, labels, highdicom) for number, value in enumerate(values, 1)],
            series_instance_uid=uid.generate_uid(entropy_srcs=["series", *content]),
            series_number=1000,
            sop_instance_uid=uid.generate_uid(entropy_srcs=["instance", *content]),
            instance_number=1,
            manufacturer="vqseg",
            manufacturer_model_name="vqseg",
            software_versions=__version__,
            device_serial_number="0",
            series_description="vqseg labels (research use only)",
            specific_character_set="ISO_IR 192",
            omit_empty_frames=len(values) > _FEW_SEGMENTS,
            **geometry,
        )
    _make_repeatable(seg, uid.generate_uid(entropy_srcs=["dimensions", *content]))
    seg.save_as(path)


def _on_sources(labels: Labels, highdicom: Any) -> tuple[list[Any], np.ndarray, dict[str, Any]]:
    """The headers to refer to, the labels of each of their frames, and any geometry to state."""
    source = labels.sources[0]
    files = files_of(source)
    placed = layout(files, source)
    grid = placed[1] if placed else picture_grid(files[0])[0]
    place = find_placement(labels.grid, grid, labels.name)
    if place is None or is_segmentation(files[0]):
        raise InputError(
            f"A DICOM SEG has to lie on the images that it refers to, but {source} gives no "
            f"images with a position on the grid {labels.grid}. Use .seg.nrrd or .nii.gz."
        )
    array = place(labels.stack[0]).reshape(-1, *files[0].shape)
    if not placed:
        measures = labels.grid.spacing and highdicom.PixelMeasuresSequence(
            labels.grid.squeezed().steps, slice_thickness=None
        )
        return [_stripped(files[0], ())], array, {"pixel_measures": measures}
    slices = placed[0][0, 0].tolist()
    file = slices[0].file
    if file.frames == 1:
        return [_stripped(each.file, _GEOMETRY) for each in slices], array, {}
    header = _stripped(file, _GEOMETRY)
    for keyword in "PixelMeasuresSequence", "PlaneOrientationSequence":
        # Scanners repeat them in every frame; highdicom looks only among the shared groups.
        setattr(header.SharedFunctionalGroupsSequence[0], keyword, [file.group(0, keyword)])
    if file.frames == len(slices):
        return [header], array[np.argsort([each.index for each in slices])], {}
    positions = [highdicom.PlanePositionSequence("PATIENT", each.position) for each in slices]
    return [header], array, {"plane_positions": positions}


def _stripped(file: DicomFile, geometry: tuple[str, ...]) -> Any:
    """Only what a SEG needs of its source, because highdicom copies what else it finds."""
    header = pydicom.Dataset()
    header.file_meta = file.header.file_meta
    for keyword in _STUDY + _IDENTITY:
        setattr(header, keyword, file.header.get(keyword, ""))
    # Old files write 1997.04.24 and 14:04:38.
    header.StudyDate = re.sub(r"\D", "", header.StudyDate or "")
    header.StudyTime = (header.StudyTime or "").replace(":", "")
    for keyword in _IMAGE + geometry:
        if keyword in file.header:
            header[keyword] = file.header[keyword]
    return header


def _describe(number: int, value: int, labels: Labels, highdicom: Any) -> Any:
    tissue = highdicom.sr.CodedConcept("85756007", "SCT", "Tissue")
    family = highdicom.sr.CodedConcept("123110", "DCM", "Artificial Intelligence")
    colour = palette.to_rgb(palette.colour_of(value, labels.colours))
    name = " ".join(labels.names.get(value, "").replace("\\", "/").split())[:64]
    description = highdicom.seg.SegmentDescription(
        number,
        name or f"Class {value}",
        tissue,
        tissue,
        "SEMIAUTOMATIC",
        highdicom.AlgorithmIdentificationSequence("vqseg", family, __version__),
        display_color=highdicom.color.CIELabColor.from_rgb(*colour),
    )
    description.SegmentDescription = f"{_VALUE_NOTE}{value}"
    return description


def _make_repeatable(seg: Any, dimensions: uid.UID) -> None:
    """Replace the clock and the random number that highdicom puts in."""
    for keyword in "InstanceCreationDate", "InstanceCreationTime", "ContributingEquipmentSequence":
        seg.pop(keyword, None)
    seg.ContentDate, seg.ContentTime = seg.StudyDate or "19000101", seg.StudyTime or "000000"
    for keyword in "DimensionOrganizationSequence", "DimensionIndexSequence":
        for item in seg.get(keyword, ()):
            item.DimensionOrganizationUID = dimensions
