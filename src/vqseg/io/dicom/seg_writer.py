"""Write labels as a DICOM Segmentation object (SEG) of a series or a still."""

import hashlib
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import config, uid, valuerep

from vqseg.core.errors import InputError
from vqseg.core.image import Image, Labels
from vqseg.core.version import __version__
from vqseg.io import display
from vqseg.io.dicom.file import DicomFile
from vqseg.io.dicom.geometry import calibrate_grid
from vqseg.io.dicom.seg_reader import VALUE_NOTE, is_segmentation
from vqseg.io.dicom.series import arrange_slices, find_files
from vqseg.io.formats import DICOM, Kind, explain_errors, find_format, split_series
from vqseg.io.label_values import list_values
from vqseg.io.placement import find_placement

# What an archive files a segmentation under. The standard requires them, if only empty.
_STUDY = (
    "PatientID", "PatientName", "PatientBirthDate", "PatientSex", "StudyID", "StudyDate",
    "StudyTime", "AccessionNumber",
)  # fmt: skip
_IDENTITY = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "SOPClassUID")
_IMAGE = ("Modality", "Rows", "Columns", "NumberOfFrames", "LossyImageCompression")
_GEOMETRY = (
    "PositionReferenceIndicator", "ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing",
    "PerFrameFunctionalGroupsSequence",
)  # fmt: skip
_FEW_SEGMENTS = 16
_LONGEST_TEXT = 64  # bytes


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


def write(labels: Labels, path: Path) -> None:
    import highdicom

    with (
        explain_errors(labels.sources[0], "a DICOM image that a SEG can refer to"),
        warnings.catch_warnings(action="ignore"),  # highdicom's quote the patient's name
    ):
        sources, array, geometry = _on_sources(labels, highdicom)
        present = list_values(labels) or [1]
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
            content_label="LABELS",
            series_description="vqseg labels (research use only)",
            specific_character_set="ISO_IR 192",
            omit_empty_frames=len(values) > _FEW_SEGMENTS and bool(numbers.any()),
            **geometry,
        )
    if "FrameOfReferenceUID" not in seg:
        seg.PatientOrientation = None  # required where there is no plane, if only empty
    _make_repeatable(seg, uid.generate_uid(entropy_srcs=["dimensions", *content]))
    seg.save_as(path)


def _on_sources(labels: Labels, highdicom: Any) -> tuple[list[Any], np.ndarray, dict[str, Any]]:
    """The headers to refer to, the labels of each of their frames, and any geometry to state."""
    source = labels.sources[0]
    files = find_files(source)
    placed = arrange_slices(files, source)
    grid = placed[1] if placed else calibrate_grid(files[0])[0]
    if not grid.oriented and (placed or files[0].frames > 1):
        raise InputError(
            "A DICOM SEG is written of a still, or of slices with positions in the patient, and "
            f"{source} is a cine loop or a volume without them. Use .seg.nrrd or .nii.gz."
        )
    place = find_placement(labels.grid, grid, labels.name)
    if place is None or is_segmentation(files[0]):
        raise InputError(
            f"A DICOM SEG has to lie on the images that it refers to, but {source} gives no "
            f"images with a position on the grid {labels.grid}. Use .seg.nrrd or .nii.gz."
        )
    array = place(labels.stack[0]).reshape(-1, *files[0].shape)
    if not placed:
        measures = labels.grid.spacing and highdicom.PixelMeasuresSequence(
            _decimals(*labels.grid.squeezed().steps), slice_thickness=None
        )
        return [_stripped(files[0])], array, {"pixel_measures": measures}
    slices = placed[0].table[0, 0].tolist()
    # Headers' thicknesses and spacings are often missing or wrong; the positions are not.
    volume = abs(np.linalg.det(grid.world_affine))
    (depth,) = _decimals(volume / np.linalg.norm(np.cross(*slices[0].steps)))
    file = slices[0].file
    if "PerFrameFunctionalGroupsSequence" not in file.header:
        return [_with_geometry(plane.file, depth) for plane in slices], array, {}
    header, shared = _with_geometry(file, depth), pydicom.Dataset()
    # Scanners repeat these in every frame; highdicom looks only among the shared groups.
    spacing = file.value(0, "PixelMeasuresSequence/PixelSpacing")
    shared.PixelMeasuresSequence = highdicom.PixelMeasuresSequence(spacing, depth, depth)
    shared.PlaneOrientationSequence = [file.group(0, "PlaneOrientationSequence")]
    header.SharedFunctionalGroupsSequence = [shared]
    header.NumberOfFrames = file.frames
    if file.frames == len(slices) and all(plane.file is file for plane in slices):
        return [header], array[np.argsort([plane.index for plane in slices])], {}
    positions = [highdicom.PlanePositionSequence("PATIENT", plane.position) for plane in slices]
    return [header], array, {"plane_positions": positions}


def _decimals(*numbers: float) -> list[float]:
    """Short enough for DICOM's 16 characters."""
    return [float(f"{number:.9g}") for number in numbers]


def _stripped(file: DicomFile) -> Any:
    """Only what a SEG needs of its source, because highdicom copies what else it finds."""
    header: Any = pydicom.Dataset()
    header.file_meta = file.header.file_meta
    for keyword in _STUDY + _IDENTITY:
        setattr(header, keyword, _if_valid(keyword, file.header.get(keyword)))
    if missing := [keyword for keyword in _IDENTITY if not header.get(keyword)]:
        raise InputError(
            f"{file.path} has no valid {missing[0]}, which a DICOM SEG needs to refer to it. "
            "Use .seg.nrrd or .nii.gz."
        )
    header.update({key: file.header[key].value for key in _IMAGE if key in file.header})
    return header


def _with_geometry(file: DicomFile, depth: float) -> Any:
    header = _stripped(file)
    header.update({key: file.header[key].value for key in _GEOMETRY if key in file.header})
    header.SliceThickness = header.SpacingBetweenSlices = depth
    # Anonymisers drop it, and the slices of a series share one.
    made_up = uid.generate_uid(entropy_srcs=["frame", header.SeriesInstanceUID])
    stated = _if_valid("FrameOfReferenceUID", file.header.get("FrameOfReferenceUID"))
    header.FrameOfReferenceUID = stated or made_up
    return header


def _if_valid(keyword: str, value: Any) -> str:
    """A source's value as the standard writes it; empty if it breaks the standard."""
    kind, text = pydicom.datadict.dictionary_VR(keyword), str(value or "")
    if kind in ("DA", "TM"):  # old files write 1997.04.24 and 14:04:38
        text = re.sub(r"\D" if kind == "DA" else ":", "", text)
    try:
        valuerep.validate_value(kind, text, config.RAISE)
        {"DA": valuerep.DA, "TM": valuerep.TM}.get(kind, str)(text)
    except ValueError:
        return ""
    is_allowed = keyword != "PatientSex" or text in ("M", "F", "O")
    is_one = not isinstance(value, pydicom.multival.MultiValue)
    return text if is_allowed and is_one and text.isprintable() else ""


def _describe(number: int, value: int, labels: Labels, highdicom: Any) -> Any:
    tissue = highdicom.sr.CodedConcept("85756007", "SCT", "Tissue")
    family = highdicom.sr.CodedConcept("123110", "DCM", "Artificial Intelligence")
    colour = display.to_rgb(display.colour_of(value, labels.colours))
    name = "".join(c if c.isprintable() else " " for c in labels.names.get(value, ""))
    name = " ".join(name.replace("\\", "/").split())
    name = name.encode()[:_LONGEST_TEXT].decode(errors="ignore")
    description = highdicom.seg.SegmentDescription(
        number,
        name or f"Class {value}",
        tissue,
        tissue,
        "SEMIAUTOMATIC",
        highdicom.AlgorithmIdentificationSequence("vqseg", family, __version__),
        display_color=highdicom.color.CIELabColor.from_rgb(*colour),
    )
    description.SegmentDescription = f"{VALUE_NOTE}{value}"
    return description


def _make_repeatable(seg: Any, dimensions: uid.UID) -> None:
    """Replace the clock and the random number that highdicom puts in."""
    for keyword in "InstanceCreationDate", "InstanceCreationTime", "ContributingEquipmentSequence":
        seg.pop(keyword, None)
    seg.ContentDate, seg.ContentTime = seg.StudyDate or "19000101", seg.StudyTime or "000000"
    for keyword in "DimensionOrganizationSequence", "DimensionIndexSequence":
        for item in seg.get(keyword, ()):
            item.DimensionOrganizationUID = dimensions
