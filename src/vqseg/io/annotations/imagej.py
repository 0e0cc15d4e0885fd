"""ImageJ's regions of interest: one .roi file, or the .zip that the ROI Manager saves."""

import re
import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
from roifile import ROI_OPTIONS, ROI_SUBTYPE, ROI_TYPE, ImagejRoi

from vqseg.core.errors import InputError
from vqseg.core.frames import Stack
from vqseg.io import display
from vqseg.io.annotations import shapes
from vqseg.io.annotations.shapes import Drawing, Shape, Size

# Names that ImageJ and roifile make up: coordinates, or a UUID.
_AUTOMATIC_NAME = re.compile(r"\d+([-_]\d+)+|[0-9a-f]{8}(-[0-9a-f]+){4}|F\d+-C\d+")
_LINES = (ROI_TYPE.LINE, ROI_TYPE.POLYLINE, ROI_TYPE.FREELINE, ROI_TYPE.ANGLE)
_MOVE, _LINE, _QUADRATIC, _CUBIC, _CLOSE = range(5)  # a composite's path commands
_CURVE_STEPS = np.linspace(0, 1, 33)[1:, np.newaxis]
_MAX_BYTES = 256 << 20
# Properties in which vqseg keeps what the format has no field for.
_VALUE, _SIZE = "vqseg.value", "vqseg.size"


def read(path: Path) -> dict[str, Drawing]:
    """Read the ROIs as one drawing, under the name that its image is expected to have."""
    rois = [roi for roi in _load(path) if roi.subtype not in (ROI_SUBTYPE.TEXT, ROI_SUBTYPE.IMAGE)]
    if not rois:
        raise InputError("It holds no ImageJ ROI.")
    given = {roi.name for roi in rois}
    drawn, values, colours, planes = [], {}, {}, []
    corner = np.ones(2)
    for roi in rois:
        name, outlines = _find_class(roi, given, path), _list_outlines(roi)
        if _VALUE in roi.properties:
            values[name] = int(roi.properties[_VALUE])
        colours[name] = roi.hexcolor(roi.stroke_color) or ""
        for points in outlines:
            corner = np.maximum(corner, points.max(axis=0) + roi.stroke_width)
        depth, frame = _find_position(roi)
        planes.append((depth, frame))
        draw = partial(_draw, roi, outlines)
        drawn.append(Shape(name, draw, frame=max(frame - 1, 0), depth=max(depth - 1, 0)))
    if any(0 in numbers and max(numbers) > 1 for numbers in zip(*planes, strict=True)):
        raise InputError("Only some of its ROIs name a slice or frame. Give each its position.")
    depth, frames = map(int, np.max(planes, axis=0))
    slices = [depth] if depth else []
    size = [max(frames, 1), *slices, int(corner[1]) + 2, int(corner[0]) + 2]
    stated = next((roi.properties[_SIZE] for roi in rois if _SIZE in roi.properties), None)
    frames, *shape = map(int, stated.split("x")) if stated else size
    image = re.sub(r"[-_. ]?(roiset|rois?)$|^roiset[-_. ]", "", path.stem, flags=re.IGNORECASE)
    return {image: Drawing(tuple(shape), drawn, values, colours, frames, has_size=bool(stated))}


def _load(path: Path) -> Iterator[ImagejRoi]:
    if not zipfile.is_zipfile(path):
        yield ImagejRoi.frombytes(path.read_bytes())
        return
    with zipfile.ZipFile(path) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > _MAX_BYTES:
            raise InputError(
                f"It unpacks to more than {_MAX_BYTES >> 20} MB; expected ImageJ ROIs."
            )
        for entry in archive.namelist():
            if entry.lower().endswith(".roi") and not Path(entry).name.startswith("."):
                roi = ImagejRoi.frombytes(archive.read(entry))
                roi.name = roi.name or Path(entry).stem
                yield roi


def _find_class(roi: ImagejRoi, given: set[str], path: Path) -> str:
    """Return the ROI's name; or, if that was generated, its group's number or ""."""
    if _VALUE not in roi.properties and (
        _AUTOMATIC_NAME.fullmatch(roi.name) or roi.name in ("", path.stem, path.name)
    ):
        return str(roi.group or "")
    first = re.sub(r"-\d+$", "", roi.name)  # the ROI Manager numbers repeats of a name
    return first if first in given else roi.name


def _find_position(roi: ImagejRoi) -> tuple[int, int]:
    """Return the slice and the frame, counted from 1; 0 where the ROI names none."""
    if roi.c_position or roi.z_position or roi.t_position:
        return roi.z_position, roi.t_position
    in_name = re.fullmatch(r"(\d{4,5})-\d{4,5}-\d{4,5}(-\d+)?", roi.name)
    return roi.position or (int(in_name[1]) if in_name else 0), 0


def _list_outlines(roi: ImagejRoi) -> list[np.ndarray]:
    corner, extent = np.array([[roi.left, roi.top], [roi.right - roi.left, roi.bottom - roi.top]])
    if roi.widthd:
        corner, extent = np.array([[roi.xd, roi.yd], [roi.widthd, roi.heightd]])
    if roi.multi_coordinates is not None:
        outlines = _follow_path(roi.multi_coordinates.astype(float))
    elif roi.roitype == ROI_TYPE.OVAL:
        outlines = [shapes.trace_ellipse(corner + extent / 2, extent / 2)]
    elif roi.roitype == ROI_TYPE.RECT:  # four quarters of an ellipse, which may be a point
        radii = np.minimum(roi.rounded_rect_arc_size, extent) / 2
        sides = np.repeat([[1, 1], [-1, 1], [-1, -1], [1, -1]], 90, axis=0)
        outlines = [shapes.trace_ellipse(corner + extent / 2, radii) + sides * (extent / 2 - radii)]
    elif roi.options & ROI_OPTIONS.SPLINE_FIT and roi.roitype == ROI_TYPE.POLYGON:
        outlines = [_fit_spline(np.asarray(roi.coordinates(), float))]
    else:
        outlines = list(roi.coordinates(multi=True))
    return [shapes.as_points(points) for points in outlines]


def _follow_path(path: np.ndarray) -> list[np.ndarray]:
    """Flatten a composite ROI to polygons. roifile refuses the curves that ovals leave in it."""
    polygons: list[list[np.ndarray]] = []
    at = 0
    while at < len(path):
        command = int(path[at])
        count = {_MOVE: 1, _LINE: 1, _QUADRATIC: 2, _CUBIC: 3, _CLOSE: 0}[command]
        points = list(path[at + 1 : at + 1 + 2 * count].reshape(-1, 2))
        at += 1 + 2 * count
        if command == _MOVE:
            polygons.append([])
        if count > 1:  # a Bézier curve, by De Casteljau's algorithm
            points = [polygons[-1][-1], *points]
            while len(points) > 1:
                points = [a + _CURVE_STEPS * (b - a) for a, b in pairwise(points)]
            points = list(points[0])
        polygons[-1] += points
    return list(map(np.array, polygons))


def _fit_spline(nodes: np.ndarray) -> np.ndarray:
    """Interpolate a closed cubic spline. The file holds only its nodes."""
    from scipy.interpolate import CubicSpline

    closed = np.vstack([nodes, nodes[:1]])
    steps = np.sqrt(np.linalg.norm(np.diff(closed, axis=0), axis=1)).clip(1e-3)  # centripetal
    knots = np.r_[0, steps.cumsum()]
    spline = CubicSpline(knots, closed, bc_type="periodic")
    return spline(np.linspace(0, knots[-1], 16 * len(nodes), endpoint=False))


def _draw(roi: ImagejRoi, outlines: list[np.ndarray], size: Size) -> np.ndarray:
    if roi.roitype not in (*_LINES, ROI_TYPE.POINT):
        return shapes.fill_polygons(outlines, size)
    mask, points = np.zeros(size, np.uint8), outlines[0].astype(np.int32)
    lines = points[:, np.newaxis].repeat(2, axis=1) if roi.roitype == ROI_TYPE.POINT else [points]
    return cv2.polylines(mask, list(lines), False, 1, max(roi.stroke_width, 1))


def write(stack: Stack, names: Mapping[int, str], colours: Mapping[int, str], path: Path) -> None:
    """Write a ROI for each class in each plane. One with holes or several parts is a composite."""
    shape, entries = stack[0].shape, Counter[str]()
    size = "x".join(map(str, (len(stack), *shape)))
    with zipfile.ZipFile(path, "w") as archive:
        for frame, volume in enumerate(stack, 1):
            for depth, plane in enumerate(volume.reshape(-1, *shape[-2:]), 1):
                for value in np.unique(plane[plane != 0]).tolist():
                    roi = _make_roi(shapes.trace_outlines(plane == value))
                    roi.name = shapes.name_class(value, names)
                    roi.props = f"{_VALUE}: {value}\n{_SIZE}: {size}\n"
                    rgb = display.to_rgb(display.colour_of(value, colours))
                    roi.stroke_color = bytes([255, *rgb])
                    roi.z_position = depth if len(shape) == 3 else 0
                    roi.t_position = frame if len(stack) > 1 else 0
                    if not (roi.z_position and roi.t_position):  # a plain stack has one index
                        roi.position = roi.z_position or roi.t_position
                    entry = re.sub(r"[/\\:]|^\.", "_", roi.name)
                    repeat = entries[entry]
                    entries[entry] += 1
                    entry += f"-{repeat}.roi" if repeat else ".roi"
                    archive.writestr(zipfile.ZipInfo(entry), roi.tobytes())


def _make_roi(outlines: list[np.ndarray]) -> ImagejRoi:
    if len(outlines) == 1 and len(outlines[0]) < 2**15:
        roi = ImagejRoi.frompoints(outlines[0])
        roi.roitype = ROI_TYPE.TRACED
    else:
        commands = []
        for outline in outlines:
            steps = np.column_stack([[_MOVE] + [_LINE] * (len(outline) - 1), outline])
            commands += [*steps.ravel(), _CLOSE]
        path = np.array(commands, np.float32)
        roi = ImagejRoi(roitype=ROI_TYPE.RECT, multi_coordinates=path, shape_roi_size=len(path))
    points = np.concatenate(outlines)
    roi.left, roi.top, roi.right, roi.bottom = map(int, [*points.min(axis=0), *points.max(axis=0)])
    return roi
