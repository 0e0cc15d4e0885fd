"""Write labels as a binary DICOM Segmentation object (SEG) of a still, a series or a cine loop.

pydicom writes the header. The frames' functional groups and pixels, which come last in the file,
are encoded here and streamed: highdicom cannot refer to the frames of a cine loop, and as pydicom
data sets they would take most of the time.
"""

import hashlib
import re
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pydicom
from pydicom import config, datadict, uid, valuerep

from vqseg.core.errors import InputError
from vqseg.core.frames import Stack, map_frames
from vqseg.core.grid import Grid
from vqseg.core.image import Image, Labels
from vqseg.core.version import __version__
from vqseg.io import display
from vqseg.io.dicom.file import DicomFile
from vqseg.io.dicom.geometry import Slice, calibrate_grid
from vqseg.io.dicom.seg_reader import VALUE_NOTE, is_segmentation
from vqseg.io.dicom.series import arrange_slices, find_files
from vqseg.io.formats import DICOM, Kind, explain_errors, find_format, split_series
from vqseg.io.label_values import distinct
from vqseg.io.placement import find_placement

# What an archive files a segmentation under. The standard requires them, if only empty.
_STUDY = (
    "PatientID", "PatientName", "PatientBirthDate", "PatientSex", "StudyID", "StudyDate",
    "StudyTime", "AccessionNumber",
)  # fmt: skip
_FIXED_ELEMENTS = {
    "SpecificCharacterSet": "ISO_IR 192", "SOPClassUID": uid.SegmentationStorage, "Modality": "SEG",
    "ImageType": ["DERIVED", "PRIMARY"], "SeriesNumber": 1000, "InstanceNumber": 1,
    "SeriesDescription": "vqseg labels (research use only)", "ReferringPhysicianName": None,
    "Manufacturer": "vqseg", "ManufacturerModelName": "vqseg", "DeviceSerialNumber": "0",
    "SoftwareVersions": __version__, "ContentLabel": "LABELS", "ContentDescription": None,
    "ContentCreatorName": None, "SegmentationType": "BINARY", "SegmentsOverlap": "NO",
    "SamplesPerPixel": 1, "PhotometricInterpretation": "MONOCHROME2", "PixelRepresentation": 0,
    "BitsAllocated": 1, "BitsStored": 1, "HighBit": 0, "PresentationLUTShape": "IDENTITY",
}  # fmt: skip
_TISSUE = ("85756007", "SCT", "Tissue")
_ALGORITHM_FAMILY = ("123110", "DCM", "Artificial Intelligence")
_PURPOSE = ("121322", "DCM", "Source image for image processing operation")
_DERIVATION = ("113076", "DCM", "Segmentation")
_FEW_SEGMENTS = 16  # up to this value, segments are numbered by value and empty frames are kept
_MAX_TEXT_BYTES = 64


class _Source(NamedTuple):
    """One frame of a segmented image."""

    file: DicomFile
    frame: int
    plane: Slice | None  # None for an image without a position


class _Frame(NamedTuple):
    """One frame of the SEG: a segment's number, and the indices of its time point and slice."""

    time: int
    segment: int
    depth: int


def check(path: Path, item: Image | Labels, kind: Kind) -> None:
    source = item.sources[0] if item.sources else None
    if kind != "labels":
        raise InputError(
            f"{path} would be a DICOM SEG, which holds labels, not intensities. "
            "Use .nii.gz or .tif."
        )
    if not (source and split_series(source)[0].exists() and find_format(source) is DICOM):
        raise InputError(
            f"{path} would be a DICOM SEG, which refers to the DICOM images that were segmented, "
            "and there are none. Use .seg.nrrd or .nii.gz."
        )


def write(labels: Labels, path: Path) -> None:
    with explain_errors(labels.sources[0], "a DICOM image that a SEG can refer to"):
        sources, grid, stack = _match_sources(labels)
        contents, digest = [], hashlib.sha256()
        for volume in stack:
            contents.append([set(distinct(plane)) for plane in volume])
            digest.update(volume.tobytes())
        present = {value for planes in contents for plane in planes for value in plane}
        values = sorted({*present, *labels.names} - {0}) or [1]
        if values[-1] <= _FEW_SEGMENTS:
            values = list(range(1, values[-1] + 1))
        frames = _list_frames(contents, values)
        digest.update(repr((values, labels.names, labels.colours, labels.grid.spacing)).encode())
        header = _make_header(labels, values, sources, grid, digest.hexdigest())
        header.NumberOfFrames = len(frames)
        groups = _encode("PerFrameFunctionalGroupsSequence", *_encode_groups(frames, sources))
    with path.open("wb") as file:
        pydicom.dcmwrite(file, header, enforce_file_format=True)
        file.write(groups)
        size = len(frames) * header.Rows * header.Columns
        _write_pixels(file, _cut_masks(stack, frames, values), size)


def _match_sources(labels: Labels) -> tuple[list[list[_Source]], Grid, Stack]:
    """Return the source frames by time and depth, their grid, and the labels in the same order."""
    source = labels.sources[0]
    files = find_files(source)
    if arranged := arrange_slices(files, source):
        grid, table = arranged[1], arranged[0].table[:, 0]
        sources = [[_Source(plane.file, plane.index, plane) for plane in row] for row in table]
        sources = sources[:1] if labels.frames == 1 else sources
    else:
        grid = calibrate_grid(files[0])[0]
        sources = [[_Source(files[0], frame, None)] for frame in range(files[0].frames)]
    if not grid.oriented and (arranged or labels.grid.squeezed().ndim == 3):
        raise InputError(
            f"A DICOM SEG of a volume needs its slices' positions in the patient, and {source} "
            "has none. Use .seg.nrrd or .nii.gz."
        )
    place = find_placement(labels.grid, grid, labels.name)
    if place is None or is_segmentation(files[0]):
        raise InputError(
            f"A DICOM SEG has to lie on the images that it refers to, but {source} gives no "
            f"images with a position on the grid {labels.grid}. Use .seg.nrrd or .nii.gz."
        )
    if labels.frames != len(sources):
        raise InputError(
            f"A DICOM SEG has to label each of the {len(sources)} frames of {source}, but the "
            f"labels have {labels.frames}. Use .nii.gz or .tif."
        )

    def to_planes(frame: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(place(frame)).reshape(-1, *files[0].shape)

    return sources, grid, map_frames(to_planes, labels.stack)


def _list_frames(contents: list[list[set[int]]], values: list[int]) -> list[_Frame]:
    """List the SEG's frames. Of many segments, only the first keeps its empty ones."""
    return [
        _Frame(time, segment, depth)
        for time, planes in enumerate(contents)
        for segment, value in enumerate(values, 1)
        for depth, present in enumerate(planes)
        if value in present or segment == 1 or len(values) <= _FEW_SEGMENTS
    ]


def _make_header(
    labels: Labels, values: list[int], sources: list[list[_Source]], grid: Grid, digest: str
) -> Any:
    """Make all that precedes the frames. UIDs follow from the content, so files are repeatable."""
    first, _, plane = sources[0][0]

    def make_uid(purpose: str) -> uid.UID:
        instance = _require_uid(first, "SOPInstanceUID")
        return uid.generate_uid(entropy_srcs=[purpose, digest, instance, __version__])

    study = {keyword: _clean_value(keyword, first.get(keyword)) for keyword in _STUDY}
    series, dimensions = _require_uid(first, "SeriesInstanceUID"), make_uid("dimensions")
    files = dict.fromkeys(source.file for row in sources for source in row)
    references = [_make_item(**_refer_to(file)) for file in files]
    header = _make_item(
        **_FIXED_ELEMENTS,
        **study,
        StudyInstanceUID=_require_uid(first, "StudyInstanceUID"),
        SeriesInstanceUID=make_uid("series"),
        SOPInstanceUID=make_uid("instance"),
        ContentDate=study["StudyDate"] or "19000101",
        ContentTime=study["StudyTime"] or "000000",
        Rows=first.shape[0],
        Columns=first.shape[1],
        LossyImageCompression="01" if first.get("LossyImageCompression") == "01" else "00",
        SourceImageSequence=references,
        ReferencedSeriesSequence=[
            _make_item(SeriesInstanceUID=series, ReferencedInstanceSequence=references)
        ],
        SegmentSequence=[_describe_segment(n, value, labels) for n, value in enumerate(values, 1)],
        SharedFunctionalGroupsSequence=[_make_shared_groups(labels.grid, grid, plane)],
        DimensionOrganizationSequence=[_make_item(DimensionOrganizationUID=dimensions)],
        DimensionIndexSequence=_describe_dimensions(dimensions, len(sources) > 1, bool(plane)),
    )
    if plane:
        # Anonymisers drop it, and the slices of a series share one.
        stated = _clean_value("FrameOfReferenceUID", first.get("FrameOfReferenceUID"))
        header.FrameOfReferenceUID = stated or uid.generate_uid(entropy_srcs=["frame", series])
        header.PositionReferenceIndicator = None
    else:
        header.PatientOrientation = None  # required where there is no plane, if only empty
    header.file_meta = pydicom.FileMetaDataset()
    header.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return header


def _make_shared_groups(labelled: Grid, grid: Grid, plane: Slice | None) -> Any:
    if plane is None:
        if (stated := labelled.squeezed().in_order("zyx").spacing) is None:
            return _make_item()
        # The thickness is nominal: highdicom requires one, and dciodvfy refuses an empty one.
        measures = _make_item(PixelSpacing=_format_decimals(stated), SliceThickness=1)
        return _make_item(PixelMeasuresSequence=[measures])
    spacing = np.linalg.norm(plane.steps, axis=1)
    # Headers' thicknesses and spacings are often missing or wrong; the positions are not.
    depth = _format_decimals([abs(np.linalg.det(grid.world_affine)) / np.prod(spacing)])
    measures = _make_item(
        PixelSpacing=_format_decimals(spacing), SliceThickness=depth, SpacingBetweenSlices=depth
    )
    cosines = plane.file.value(plane.index, "PlaneOrientationSequence/ImageOrientationPatient")
    orientation = _make_item(ImageOrientationPatient=_format_decimals(cosines))
    return _make_item(PixelMeasuresSequence=[measures], PlaneOrientationSequence=[orientation])


def _describe_dimensions(organisation: uid.UID, has_time: bool, has_position: bool) -> list[Any]:
    """Name the attributes that index the frames, each with its functional group."""
    indices = [("TemporalPositionIndex", "FrameContentSequence")] if has_time else []
    indices.append(("ReferencedSegmentNumber", "SegmentIdentificationSequence"))
    if has_position:
        indices.append(("ImagePositionPatient", "PlanePositionSequence"))
    return [
        _make_item(
            DimensionOrganizationUID=organisation,
            DimensionIndexPointer=datadict.tag_for_keyword(keyword),
            FunctionalGroupPointer=datadict.tag_for_keyword(group),
        )
        for keyword, group in indices
    ]


def _describe_segment(number: int, value: int, labels: Labels) -> Any:
    import cv2  # only here, so that reading DICOM does not wait for it

    name = "".join(c if c.isprintable() else " " for c in labels.names.get(value, ""))
    name = " ".join(name.replace("\\", "/").split())
    name = name.encode()[:_MAX_TEXT_BYTES].decode(errors="ignore")
    rgb = np.array([[display.to_rgb(display.colour_of(value, labels.colours))]], np.float32) / 255
    lab = (cv2.cvtColor(rgb, cv2.COLOR_RGB2Lab)[0, 0] + np.array([0, 128, 128])) / [100, 255, 255]
    algorithm = _make_item(
        AlgorithmFamilyCodeSequence=[_make_item(**_expand_code(_ALGORITHM_FAMILY))],
        AlgorithmName="vqseg",
        AlgorithmVersion=__version__,
    )
    return _make_item(
        SegmentNumber=number,
        SegmentLabel=name or f"Class {value}",
        SegmentDescription=f"{VALUE_NOTE}{value}",
        SegmentedPropertyCategoryCodeSequence=[_make_item(**_expand_code(_TISSUE))],
        SegmentedPropertyTypeCodeSequence=[_make_item(**_expand_code(_TISSUE))],
        SegmentAlgorithmType="SEMIAUTOMATIC",
        SegmentAlgorithmName="vqseg",
        SegmentationAlgorithmIdentificationSequence=[algorithm],
        RecommendedDisplayCIELabValue=[round(0xFFFF * part) for part in lab.clip(0, 1)],
    )


def _encode_groups(frames: list[_Frame], sources: list[list[_Source]]) -> Iterator[bytes]:
    """Encode each frame's functional groups, in the order of their tags."""
    derivations = [[_encode_derivation(source) for source in row] for row in sources]
    for time, segment, depth in frames:
        plane = sources[time][depth].plane
        times = [time + 1] if len(sources) > 1 else []
        depths = [depth + 1] if plane else []
        content = _encode("TemporalPositionIndex", *times) if times else b""
        content += _encode("DimensionIndexValues", *times, segment, *depths)
        groups = derivations[time][depth] + _encode("FrameContentSequence", content)
        if plane:
            position = _encode("ImagePositionPatient", *_format_decimals(plane.position))
            groups += _encode("PlanePositionSequence", position)
        number = _encode("ReferencedSegmentNumber", segment)
        yield groups + _encode("SegmentIdentificationSequence", number)


def _encode_derivation(source: _Source) -> bytes:
    def encode_all(elements: dict[str, str]) -> bytes:
        return b"".join(_encode(keyword, value) for keyword, value in elements.items())

    image = encode_all(_refer_to(source.file))
    if source.file.frames > 1:
        image += _encode("ReferencedFrameNumber", str(source.frame + 1))
    image += _encode("SpatialLocationsPreserved", "YES")
    image += _encode("PurposeOfReferenceCodeSequence", encode_all(_expand_code(_PURPOSE)))
    code = _encode("DerivationCodeSequence", encode_all(_expand_code(_DERIVATION)))
    return _encode("DerivationImageSequence", _encode("SourceImageSequence", image) + code)


def _encode(keyword: str, *values: Any) -> bytes:
    """Encode an element in explicit VR little endian. A sequence's values are encoded items."""
    tag = datadict.keyword_dict[keyword]
    kind = datadict.DicomDictionary[tag][0]
    start = struct.pack("<HH2s", tag >> 16, tag & 0xFFFF, kind.encode())
    if kind == "SQ":
        items = b"".join(struct.pack("<HHI", 0xFFFE, 0xE000, len(item)) + item for item in values)
        return start + struct.pack("<2xI", len(items)) + items
    if kind in ("US", "UL"):
        content = np.array(values, "<u2" if kind == "US" else "<u4").tobytes()
    else:
        content = "\\".join(values).encode("ascii")
        content += (b"\0" if kind == "UI" else b" ") * (len(content) % 2)
    return start + struct.pack("<H", len(content)) + content


def _cut_masks(stack: Stack, frames: list[_Frame], values: list[int]) -> Iterator[np.ndarray]:
    volume, loaded = stack[0], 0
    for time, segment, depth in frames:
        if time != loaded:
            volume, loaded = stack[time], time
        yield volume[depth] == values[segment - 1]


def _write_pixels(file: BinaryIO, masks: Iterable[np.ndarray], size: int) -> None:
    """Write ``size`` bits as Pixel Data. Frames follow each other without padding."""
    length = (size + 15) // 16 * 2  # bytes, of which DICOM requires an even number
    if length >= 2**32 - 1:
        raise InputError("These labels exceed the 4 GB that a DICOM SEG holds. Use .nii.gz.")
    file.write(struct.pack("<HH2s2xI", 0x7FE0, 0x0010, b"OB", length))
    bits = np.zeros(0, bool)
    for mask in masks:
        bits = np.concatenate([bits, mask.ravel()])
        whole = len(bits) // 16 * 16
        file.write(np.packbits(bits[:whole], bitorder="little").tobytes())
        bits = bits[whole:]
    file.write(np.packbits(np.pad(bits, (0, -len(bits) % 16)), bitorder="little").tobytes())


def _make_item(**elements: Any) -> Any:
    item: Any = pydicom.Dataset()
    item.update(elements)
    return item


def _expand_code(code: tuple[str, str, str]) -> dict[str, str]:
    return dict(zip(("CodeValue", "CodingSchemeDesignator", "CodeMeaning"), code, strict=True))


def _format_decimals(numbers: Iterable[float]) -> list[str]:
    """Format numbers within the 16 characters of a decimal string."""
    return [f"{float(number):.9g}" for number in numbers]


def _refer_to(file: DicomFile) -> dict[str, str]:
    return {
        f"Referenced{key}": _require_uid(file, key) for key in ("SOPClassUID", "SOPInstanceUID")
    }


def _require_uid(file: DicomFile, keyword: str) -> str:
    if not (value := _clean_value(keyword, file.get(keyword))):
        raise InputError(
            f"{file.path} has no valid {keyword}, which a DICOM SEG needs to refer to it. "
            "Use .seg.nrrd or .nii.gz."
        )
    return value


def _clean_value(keyword: str, value: Any) -> str:
    """Format a source's value as the standard requires; empty if it breaks the standard."""
    kind, text = datadict.dictionary_VR(keyword), str(value or "")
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
