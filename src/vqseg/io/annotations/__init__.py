"""Labels as annotation tools save them: COCO, LabelMe, CVAT and ImageJ's ROIs.

Each format has a module with ``read(path)``, which gives a ``Drawing`` for each image's name.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from importlib import import_module
from pathlib import Path, PurePosixPath

from vqseg.core.errors import InputError
from vqseg.core.files import list_visible
from vqseg.core.grid import Grid
from vqseg.core.image import Labels
from vqseg.io import headers
from vqseg.io.annotations import shapes
from vqseg.io.annotations.shapes import Drawing
from vqseg.io.formats import explain_errors, has_extension, split_series, strip_extension

COLLECTIONS = ("coco", "cvat")  # formats that hold many images' labels in one file
_TITLES = {
    "coco": "COCO",
    "cvat": "CVAT's XML",
    "labelme": "LabelMe's JSON",
    "imagej": "ImageJ ROIs",
}
_CLASS_LISTS = ("labels.txt", "classes.txt", "class_names.txt")


def find_annotation_format(path: Path) -> str | None:
    """Name the module that reads a file, judging by its content. A truncated file still counts."""
    with explain_errors(path, "an annotation file"):
        return _detect_format(path, _stamp(path))


def _stamp(path: Path) -> tuple[int, ...]:
    """Identify a file's version. The caches below take it only so that they miss after an edit."""
    status = path.stat()
    return status.st_ino, status.st_mtime_ns, status.st_size


@lru_cache(maxsize=8)
def _detect_format(path: Path, stamp: tuple[int, ...]) -> str | None:
    if has_extension(path, ".json"):
        content = path.read_bytes().replace(b"\0", b"")  # UTF-16 too
        if re.search(rb'"shapes"\s*:', content):
            return "labelme"
        is_coco = re.search(rb'"(file_name|category_id)"\s*:', content) and b'"images"' in content
        return "coco" if is_coco else None
    if has_extension(path, ".xml"):
        with path.open("rb") as file:
            return "cvat" if re.search(rb"<annotations[ >]", file.read(4096)) else None
    if has_extension(path, ".zip"):
        import zipfile  # here, as every command imports this module

        with path.open("rb") as file:
            is_truncated = not zipfile.is_zipfile(path) and b".roi" in file.read(512)
        if is_truncated:
            return "imagej"
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            if any(entry.lower().endswith(".roi") for entry in archive.namelist()):
                return "imagej"
    return "imagej" if has_extension(path, ".roi") else None


def read_drawings(path: Path) -> Mapping[str, Drawing]:
    """Read a file's drawings by their images' names, in which folders are separated by "/"."""
    if not (kind := find_annotation_format(path)):
        raise InputError(
            f"{path} holds none of {', '.join(_TITLES.values())}. If it is an archive, unpack it."
        )
    with explain_errors(path, _TITLES[kind]):
        return _parse(path, kind, _stamp(path))


@lru_cache(maxsize=2)  # every case of a study may name the same large file
def _parse(path: Path, kind: str, stamp: tuple[int, ...]) -> Mapping[str, Drawing]:
    drawings = import_module(f"{__name__}.{kind}").read(path)
    return {name and _normalise(name).as_posix(): drawing for name, drawing in drawings.items()}


def _normalise(name: str) -> PurePosixPath:
    return PurePosixPath(name.replace("\\", "/"))


def choose_image(path: Path, wanted: str | None) -> str:
    """Find the name under which a file lists an image, by as much of its path as both give."""
    drawings = read_drawings(path)
    if wanted is None and len(drawings) == 1:
        return next(iter(drawings))
    if wanted is None:
        raise InputError(
            f"{path} holds the labels of {len(drawings)} images. Choose one, as in "
            f"{path}@{next(iter(drawings), 'a.png')}"
        )
    given = _normalise(wanted)
    for start in range(len(given.parts)):
        if (tail := PurePosixPath(*given.parts[start:]).as_posix()) in drawings:
            return tail
    for simplify in str, strip_extension:
        found = [n for n in drawings if simplify(n.rpartition("/")[2]) == simplify(given.name)]
        if len(found) == 1:
            return found[0]
    raise InputError(
        f"{path} lists {len(found) or 'no'} images named {given.name}; its first is "
        f"{next(iter(drawings), 'missing')}. Check that the labels belong to these images."
    )


def read_labels(path: Path) -> Labels:
    """Read one image's labels. ``file@image`` chooses among several."""
    file, wanted = split_series(path)
    drawing = read_drawings(file)[choose_image(file, wanted)]
    headers.check_size(file, drawing.shape, frames=drawing.frames)
    used = {shape.name for shape in drawing.shapes}
    values = drawing.values if used <= drawing.values.keys() else _number_by_folder(file, used)
    if not all(0 <= value <= shapes.MAX_VALUE for value in values.values()):
        raise InputError(f"{file} numbers its classes beyond 0 to {shapes.MAX_VALUE}.")
    names = {n: name for name, n in values.items() if name and shapes.find_stated_value(name) != n}
    colours = {
        values[name]: colour.lower()
        for name, colour in drawing.colours.items()
        if values.get(name) and re.fullmatch("#[0-9a-fA-F]{6}", colour)
    }
    return Labels(
        drawing.rasterise(values),
        Grid(drawing.shape, order="zyx"),
        {value: name for value, name in names.items() if value},
        colours,
        sources=tuple(dict.fromkeys([path, file])),
        cropped=not drawing.has_size,
        open_ended=not drawing.has_size or drawing.frames > 1,
    )


def read_class_list(folder: Path) -> dict[str, int]:
    """Number the classes that a text file lists, one a line; none if there is no such file."""
    for path in (folder / name for name in _CLASS_LISTS):
        if path.is_file():
            with explain_errors(path, "a list of classes in UTF-8"):
                lines = path.read_text(encoding="utf-8-sig").splitlines()
            return shapes.number_classes([line.strip() for line in lines if line.strip()])
    return {}


def _number_by_folder(path: Path, used: set[str]) -> Mapping[str, int]:
    """Give classes that have only a name the same values in all the files of a folder."""
    folder = path.absolute().parent
    if listed := read_class_list(folder) or read_class_list(folder.parent):
        values = {name: 0 for name in used if shapes.is_background(name)} | listed
        if used <= values.keys():
            return values
        if read_class_list(folder):
            raise InputError(
                f"{path} has the class {min(used - values.keys())!r}, which the list of classes "
                "in its folder lacks. Add it there, or correct its name."
            )
    key = (folder, find_annotation_format(path), _stamp(folder))
    if not used <= _collect_names(*key):  # the file was edited in place
        _collect_names.cache_clear()
    return shapes.number_classes(sorted(used | _collect_names(*key)))


@lru_cache(maxsize=8)
def _collect_names(folder: Path, kind: str, stamp: tuple[int, ...]) -> set[str]:
    names: set[str] = set()
    for path in list_visible(folder):
        with suppress(InputError):  # a damaged file is reported when its own case is read
            if find_annotation_format(path) == kind:
                drawings = read_drawings(path).values()
                names.update(shape.name for drawing in drawings for shape in drawing.shapes)
    return names
