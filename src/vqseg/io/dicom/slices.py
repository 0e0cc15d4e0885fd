"""Sort the slices of a series, or of an enhanced file, into a volume."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vqseg.errors import InputError
from vqseg.grid import FLIP_LPS, Grid
from vqseg.io.dicom.file import DicomFile

_SAME_PLACE = 0.01  # mm
_ROUNDING = 0.05  # of the distance between slices
_COMPONENTS = {"P": "phase", "PHASE": "phase", "R": "real", "REAL": "real", "I": "imaginary"}
_COMPONENTS |= {"IMAGINARY": "imaginary", "WATER": "water", "FAT": "fat"}


@dataclass(frozen=True, eq=False)
class Slice:
    """One frame of one file, and its place in LPS millimetres."""

    file: DicomFile
    index: int
    position: np.ndarray
    steps: np.ndarray  # (2, 3): to the next row, and to the next column

    @property
    def contrast(self) -> tuple[str, float, float]:
        """What tells channels apart: the component, the echo time and the inversion time."""
        echo = self.file.group(self.index, "MREchoSequence")
        kind = self.file.group(self.index, "MRImageFrameTypeSequence")
        words = [*(kind.get("ImageType") or ()), kind.get("ComplexImageComponent")]
        return (
            next((_COMPONENTS[word] for word in words if word in _COMPONENTS), ""),
            float(echo.get("EffectiveEchoTime") or echo.get("EchoTime") or 0),
            float(self.file.header.get("InversionTime") or 0),
        )

    @property
    def moment(self) -> tuple[float, ...]:
        """What puts repeats of one slice in order."""
        content = self.file.group(self.index, "FrameContentSequence")
        time = content.get("TemporalPositionIndex") or content.get("TemporalPositionIdentifier")
        numbers = map(self.file.header.get, ("AcquisitionNumber", "InstanceNumber"))
        return (*(float(number or 0) for number in (time, *numbers)), self.index)

    def measure(self, keyword: str) -> float:
        return abs(float(self.file.group(self.index, "PixelMeasuresSequence").get(keyword) or 0))


def slices_of(file: DicomFile) -> list[Slice]:
    """Its frames, or none if they do not each have a position."""
    if file.frames > 1 and "PerFrameFunctionalGroupsSequence" not in file.header:
        return []
    slices = []
    for index in range(file.frames):
        position = _in_patient_or_volume(file, index, "Position")
        cosines = _in_patient_or_volume(file, index, "Orientation")
        spacing = file.group(index, "PixelMeasuresSequence").get("PixelSpacing")
        if not (position and cosines and spacing):
            return []
        steps = np.array(cosines, float).reshape(2, 3)[::-1] * np.array(spacing, float)[:, None]
        slices.append(Slice(file, index, np.array(position, float), steps))
    return slices


def _in_patient_or_volume(file: DicomFile, index: int, what: str) -> list[float] | None:
    """3-D ultrasound has its geometry in the probe's frame."""
    in_patient = file.group(index, f"Plane{what}Sequence").get(f"Image{what}Patient")
    return in_patient or file.group(index, f"Plane{what}VolumeSequence").get(f"Image{what}Volume")


def by_position(slices: list[Slice], path: Path) -> list[list[Slice]]:
    """The slices at each position, in order along their normal."""
    first = slices[0]
    steps = np.array([each.steps for each in slices])
    tolerance = 1e-3 * np.abs(first.steps).max()
    if len({each.file.shape for each in slices}) > 1 or np.ptp(steps, axis=0).max() > tolerance:
        raise InputError(
            f"{path} has slices of different sizes or orientations, as a localiser does; expected "
            "one parallel stack. Give one file, or a folder with one stack."
        )
    depths = np.array([each.position for each in slices]) @ _normal(first)
    order = np.argsort(depths, kind="stable")
    breaks = np.flatnonzero(np.diff(depths[order]) > _SAME_PLACE) + 1
    return [[slices[index] for index in run] for run in np.split(order, breaks)]


def arrange(slices: list[Slice], path: Path) -> tuple[np.ndarray, Grid]:
    """An array of slices with the axes frames, channels and depth, and their grid."""
    places = by_position(slices, path)
    _refuse_gaps([place[0] for place in places], path)
    if len(slices) > len(places):
        places = [sorted(place, key=lambda each: (each.contrast, each.moment)) for place in places]
    channels = [len({each.contrast for each in place}) if place[1:] else 1 for place in places]
    most = max(map(len, places))
    for number, place in enumerate(places):
        if len(place) < most or channels[number] < max(channels) or most % channels[number]:
            raise InputError(
                f"{path} has a gap: slice {number + 1} of {len(places)} has {len(place)} image(s), "
                "so an echo or a time point is missing there. Copy the whole series again."
            )
    table = np.array(places, object).reshape(len(places), channels[0], -1).T
    return table, grid_of(places[0][0], places[-1][0], len(places))


def grid_of(first: Slice, last: Slice, count: int) -> Grid:
    """The grid of ``count`` evenly spaced slices. One slice is a 2-D grid."""
    if count == 1:
        thickness = first.measure("SpacingBetweenSlices") or first.measure("SliceThickness") or 1
        columns = [*first.steps, _normal(first) * thickness]
    else:
        columns = [(last.position - first.position) / (count - 1), *first.steps]
    affine = np.eye(4)
    affine[:3] = np.column_stack([*columns, first.position])
    shape = (count, *first.file.shape)[count == 1 :]
    return Grid(shape, FLIP_LPS @ affine, order="zyx")


def _normal(one: Slice) -> np.ndarray:
    normal = np.cross(one.steps[1], one.steps[0])
    return normal / np.linalg.norm(normal)


def _refuse_gaps(stack: list[Slice], path: Path) -> None:
    if len(stack) < 2:
        return
    positions = np.array([each.position for each in stack])
    distances = np.linalg.norm(np.diff(positions, axis=0), axis=1)
    usual = float(np.quantile(distances, 0.5, method="lower"))
    # If every other file is missing the rest are evenly spaced, but not as the header says.
    numbers = sorted(int(each.file.header.get("InstanceNumber") or 0) for each in stack)
    stated = stack[0].measure("SpacingBetweenSlices")
    if numbers[-1] - numbers[0] >= len(stack) and stack[0].measure("SliceThickness") <= stated:
        usual = stated if 0 < 1.9 * stated < usual else usual
    worst = int(np.abs(distances - usual).argmax())
    if abs(distances[worst] - usual) > _ROUNDING * usual + _SAME_PLACE:
        before, after = stack[worst : worst + 2]
        files = (
            ""
            if before.file is after.file
            else f" ({before.file.path.name}, {after.file.path.name})"
        )
        raise InputError(
            f"{path} has a gap or uneven spacing: slices {worst + 1} and {worst + 2}{files} are "
            f"{distances[worst]:.4g} mm apart, where {usual:.4g} mm is expected. "
            "If a slice is missing, copy the whole series again."
        )
    evenly = np.linspace(positions[0], positions[-1], len(stack))
    if np.abs(positions - evenly).max() > 0.25 * usual:
        raise InputError(f"{path} has slices that lie on no regular grid. Resample it to NIfTI.")
