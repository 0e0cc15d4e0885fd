"""What each column of a table of cases is for."""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from vqseg.core.errors import InputError
from vqseg.io.channels import contrast_in
from vqseg.io.formats import FORMATS, has_extension, looks_like_dicom, split_series
from vqseg.io.tables import path_in

# Word -> the field of Case that it fills.
ROLES = {
    word: role
    for role, words in {
        "mask": "mask masks brainmask",
        "scribbles": "scribbles scribble strokes click clicks ring lasso prompt",
        "labels": "labels label labelmap truth groundtruth gt seg segmentation segmentations",
    }.items()
    for word in words.split()
}
# Words for what was drawn or computed on a scan. The others in ROLES may also name a scan.
DRAWN = ROLES.keys() - {"strokes", "click", "clicks", "ring", "lasso", "prompt"}
# Words that may name something drawn, but do not say whether it is a region, strokes or a truth.
DOUBTFUL = {
    "annotation", "annotations", "aseg", "contour", "contours", "csf", "dseg", "gm", "lesion",
    "lesions", "manual", "outline", "outlines", "pred", "prediction", "probseg", "pve", "roi",
    "stroke", "structures", "tumor", "tumour", "wm", "wmh",
}  # fmt: skip
SUSPECT = ROLES.keys() | DOUBTFUL


def words_in(name: str) -> list[str]:
    """The runs of letters in ``name``, in lower case."""
    return re.findall(r"[^\W\d_]+", name.casefold())


LAYOUT = (
    "the columns 'case' and 'image' (or 'image_t1', 'image_t2', ...), and optionally 'mask', "
    "'scribbles', 'labels', 'spacing', 'box' and 'click'"
)
SIDES = ("top", "left", "bottom", "right")

_FILLERS = {
    "path", "paths", "file", "files", "filename", "filepath", "name", "image", "images", "img",
    "brain", "ground", "true",
}  # fmt: skip
_NOTES = re.compile(r"(notes?|comments?|remarks?)(_.*)?")
_NUMBERS = {
    "spacing": re.compile(r"spacing(_in)?(_mm)?"),
    "pixel_size": re.compile(r"pixel_?(size|spacing)(_in)?(_mm)?|mm(_per)?_(pixel|px)"),
    "box": re.compile(r"box"),
}
_UNCLEAR_NUMBERS = re.compile(
    r"(pixel_?size|(pixel_?)?spacing)_([xyz]|rows?|col(umn)?s?|[cuμ]m)(_mm)?|[xyz]_spacing(_mm)?"
    r"|(b|bounding_?)box|click_([xyz]|row|col(umn)?)"
)
_LOOKS_LIKE_PATH = re.compile(r"\w\.[a-z]\w{1,5}$|[a-z]\w+[/\\]\w", re.IGNORECASE)
_INPUT_EXTENSIONS = (".vqseg", *(extension for each in FORMATS for extension in each.extensions))


def is_header(names: list[str]) -> bool:
    return "case" in names and any(map(is_image_column, names))


def is_image_column(name: str) -> bool:
    is_image = re.fullmatch(r"images?(_.+|\d+|path|file)?", name) is not None
    return is_image and not SUSPECT.intersection(words_in(name))


def assign_columns(
    table: Path, names: Sequence[str], columns: Sequence[Sequence[str]]
) -> dict[str, int]:
    """The place of each column that is used, by its meaning. The rest are metadata, or refused."""
    folder = table.absolute().parent
    images = [place for place, name in enumerate(names) if is_image_column(name)]
    images = [place for place in images if _names_files(columns[place], folder)] or images
    used: dict[str, int] = {}
    for place, name in enumerate(names):
        meaning = name if place in images else _meaning(name, columns[place], folder)
        if name in SIDES and set(SIDES) <= set(names):
            meaning = name
        if meaning and (first := used.setdefault(meaning, place)) != place:
            raise InputError(
                f"{table} has the column '{meaning}' twice, as '{names[first]}' and '{name}'. "
                "Rename or remove one."
            )
    if "box" in used and "top" in used:
        raise InputError(f"{table} has the column 'box', and one for each side too. Keep either.")
    places = [place for key, place in used.items() if place in images or key in ROLES.values()]
    inputs = [path_in(cell, folder) for place in places for cell in columns[place] if cell]
    known = {split_series(path)[0] for path in inputs if exists(path)}
    known |= {parent for path in known for parent in path.parents}
    for place, name in enumerate(names):
        if place not in used.values() and _looks_like_input(name, columns[place], folder, known):
            raise InputError(
                f"{table} has the column '{name}', which looks like an input, but vqseg cannot "
                f"tell of what. Expected {LAYOUT}. Rename it to one of those, or to "
                f"'note_{name}' if it is not to be used."
            )
    return used


def _meaning(name: str, cells: Sequence[str], folder: Path) -> str | None:
    if name in ("case", *ROLES.values()):
        return name
    if name == "click" and not _names_files(cells, folder):
        return name
    for meaning, pattern in _NUMBERS.items():
        if pattern.fullmatch(name):
            return meaning
    parts = re.sub("(?<=[a-z])(path|file|filename)$", r"_\1", name).split("_")  # MaskPath
    words = [word for word in parts if word not in _FILLERS and not contrast_in(word)]
    roles = {ROLES.get(word) for word in words}
    # 'label' may be a diagnosis, and 'strokes' a count.
    return roles.pop() if len(roles) == 1 and _names_files(cells, folder) else None


def _names_files(cells: Sequence[str], folder: Path) -> bool:
    return any(
        _LOOKS_LIKE_PATH.search(cell) or exists(path_in(cell, folder)) for cell in cells if cell
    )


def _looks_like_input(name: str, cells: Sequence[str], folder: Path, known: set[Path]) -> bool:
    """Whether a column that has no meaning names scans or labels, or gives a spacing or a box."""
    if _NOTES.fullmatch(name):
        return False
    if _UNCLEAR_NUMBERS.fullmatch(name):
        return any(cells)
    is_suspect = contrast_in(name) or SUSPECT.intersection(words_in(name))
    for path in {path_in(cell, folder) for cell in cells if cell}:
        is_input = has_extension(path, *_INPUT_EXTENSIONS)
        if not exists(path):
            if is_input and is_suspect:
                return True
        elif (stored := split_series(path)[0]) not in known and (is_input or _is_dicom(stored)):
            return True
    return False


def _is_dicom(path: Path) -> bool:
    with suppress(OSError):
        files = islice(path.iterdir(), 8) if path.is_dir() else [path]
        return any(file.is_file() and looks_like_dicom(file) for file in files)
    return False


def exists(path: Path) -> bool:
    """Whether a file, a folder, or the folder of a chosen series is there."""
    try:
        return split_series(path)[0].exists()
    except OSError:  # a name that is too long, or a folder that may not be entered
        return False
