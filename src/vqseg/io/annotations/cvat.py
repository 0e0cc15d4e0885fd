"""CVAT's XML, for images and for video, in version 1.1."""

from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from vqseg.core.errors import InputError
from vqseg.io import headers
from vqseg.io.annotations import shapes
from vqseg.io.annotations.shapes import Drawing, Shape, Size

# As in CVAT's own masks, points and lines have no area, and are left out.
_AREAS = ("polygon", "mask", "ellipse", "box")


def read(path: Path) -> dict[str, Drawing]:
    """Read each image's drawing, by its name. Classes are numbered as the task lists them."""
    root = ElementTree.parse(path).getroot()
    labels = root.findall("meta//labels/label")
    colours = {label.findtext("name", ""): label.findtext("color", "") for label in labels}
    used = sorted({element.attrib["label"] for element in root.iterfind(".//*[@label]")})
    values = shapes.number_classes([*colours, *used])
    drawings: dict[str, Drawing] = {}
    for image in root.iterfind("image"):
        if (name := image.attrib["name"]) in drawings:
            raise InputError(f"It lists the image {name!r} twice. Export each task on its own.")
        drawn = [_make_shape(shape, shape.attrib["label"]) for shape in image if _is_area(shape)]
        size = int(image.attrib["height"]), int(image.attrib["width"])
        drawings[name] = Drawing(size, drawn, values, colours)
    if not drawings and root.find("track") is not None:
        drawings = _read_tracks(root, path, values, colours)
    if used and not any(drawing.shapes for drawing in drawings.values()):
        raise InputError("It has only points, lines or tags. Draw polygons, masks or ellipses.")
    return drawings


def _read_tracks(
    root: ElementTree.Element, path: Path, values: dict[str, int], colours: dict[str, str]
) -> dict[str, Drawing]:
    """Read a video's shapes: as one cine loop, or by frame if CVAT exported the frames as well."""
    if len(root.findall("meta//original_size")) != 1:
        raise InputError("It has tracks, but not of one video. Export it as 'CVAT for images'.")
    size = tuple(
        int(root.findtext(f"meta//original_size/{side}", "")) for side in ("height", "width")
    )
    drawn = [
        _make_shape(shape, track.attrib["label"])._replace(frame=int(shape.attrib["frame"]))
        for track in root.iterfind("track")
        for shape in track
        if _is_area(shape)
    ]
    last = max([int(root.findtext("meta//stop_frame") or 0), *(shape.frame for shape in drawn)])
    headers.check_size(path, size, frames=last + 1)
    loop = Drawing(size, drawn, values, colours, last + 1)
    if not any(path.parent.glob("images/frame_*")):
        return {root.findtext("meta//source") or path.stem: loop}
    by_frame = defaultdict(list)
    for shape in drawn:
        by_frame[shape.frame].append(shape._replace(frame=0))
    return {
        f"frame_{frame:06}": replace(loop, shapes=own, frames=1) for frame, own in by_frame.items()
    }


def _is_area(element: ElementTree.Element) -> bool:
    return element.tag in _AREAS and element.get("outside") != "1"


def _make_shape(element: ElementTree.Element, name: str) -> Shape:
    return Shape(name, partial(_draw, element), int(element.get("z_order", 0)))


def _draw(element: ElementTree.Element, size: Size) -> np.ndarray:
    def numbers(*keys: str) -> list[float]:
        return [float(element.attrib[key]) for key in keys]

    if element.tag == "mask":
        top, left, height, width = map(int, numbers("top", "left", "height", "width"))
        headers.check_size("A mask", (height, width))
        patch = shapes.decode_runs(list(map(int, element.attrib["rle"].split(","))), height * width)
        return shapes.paste_mask(patch.reshape(height, width), top, left, size)
    if element.tag == "polygon":
        points = np.array(element.attrib["points"].replace(";", ",").split(","), float)
    elif element.tag == "ellipse":
        points = shapes.trace_ellipse(numbers("cx", "cy"), numbers("rx", "ry"))
    else:
        points = np.array(numbers("xtl", "ytl", "xbr", "ytl", "xbr", "ybr", "xtl", "ybr"))
    points = shapes.as_points(points)
    if angle := np.radians(float(element.get("rotation", 0))):  # clockwise, about the centre
        rotation = [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
        points = (points - points.mean(axis=0)) @ rotation + points.mean(axis=0)
    return shapes.fill_coco_polygon(points, size)
