"""The pixel size of a picture that has no position in the patient, such as an ultrasound one."""

from typing import Any

import numpy as np

from vqseg.core.grid import Grid
from vqseg.io.dicom.file import DicomFile

_TWO_DIMENSIONAL = 1  # a region's spatial format: not M-mode, a spectrum or a trace
_TISSUE_OR_FLOW = (1, 2)  # its data type
_CENTIMETRES = 3  # its unit


def picture_grid(file: DicomFile) -> tuple[Grid, tuple[str, ...]]:
    """The grid of one frame, and a note if it has to stay uncalibrated."""
    grid = Grid(file.shape, order="zyx")
    regions = file.header.get("SequenceOfUltrasoundRegions")
    spacing = _from_regions(regions, file.shape) if regions else _from_pixel_spacing(file)
    if isinstance(spacing, str):
        return grid, (f"{spacing}, so sizes are in pixels unless you give a spacing.",)
    return grid.with_spacing(spacing), ()


def _from_regions(regions: Any, shape: tuple[int, int]) -> list[float] | str:
    """Millimetres between rows and between columns, or why there are none."""
    tissue = [
        region
        for region in regions
        if region.get("RegionSpatialFormat") == _TWO_DIMENSIONAL
        and region.get("RegionDataType") in _TISSUE_OR_FLOW
        and region.get("PhysicalUnitsXDirection") == _CENTIMETRES
        and region.get("PhysicalUnitsYDirection") == _CENTIMETRES
    ]
    deltas = [[region.get(f"PhysicalDelta{axis}") or 0 for axis in "YX"] for region in tissue]
    spacings = 10 * np.abs(deltas)
    if not tissue or not (np.isfinite(spacings) & (spacings > 0)).all():
        return "The ultrasound header has no calibrated tissue region"
    if not np.allclose(spacings, spacings[0], rtol=1e-3):
        return "The picture has tissue regions at different scales"
    # Cutting off a margin keeps the scale; a picture too small both ways was shrunk.
    for region in tissue:
        corner = [region.get(f"RegionLocationMax{axis}1") or 0 for axis in "YX"]
        if (np.array(corner) > np.add(shape, 1)).all():
            return "The picture was shrunk after calibration (its tissue region exceeds it)"
    return spacings[0].tolist()


def _from_pixel_spacing(file: DicomFile) -> list[float] | str:
    stated = np.array(file.value(0, "PixelMeasuresSequence/PixelSpacing") or [0], float)
    # Converters fill in 1 mm where they know nothing.
    if stated.shape != (2,) or not (stated > 0).all() or (stated == 1).all():
        return "The header gives no pixel size"
    return stated.tolist()
