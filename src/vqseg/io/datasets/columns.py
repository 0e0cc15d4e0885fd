"""What each column of a table of cases is for. One that looks like an input is used or refused."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from vqseg.core.errors import InputError
from vqseg.io.channels import contrast_in
from vqseg.io.datasets.names import ROLES, SUSPECT, find_role, words_in
from vqseg.io.formats import FORMATS, has_extension, looks_like_dicom, split_series
from vqseg.io.tables import is_blank, path_in

LAYOUT = (
    "the columns 'case' and 'image' (or 'image_t1', 'image_t2', ...), and optionally 'mask', "
    "'scribbles', 'labels', 'spacing' (mm), 'click' (row,column), 'box' (top,left,bottom,right) "
    "and 'polygon'"
)
SIDES = ("top", "left", "bottom", "right")

_IN_PIXELS = r"(_coord(inate)?s?|_positions?)?((_in)?_(px|pixels?|voxels?))?"
_MM_PER_PIXEL = r"mm(_per)?_(pixel|px|voxel)"
_IN_MM = rf"((_in)?_(mm|{_MM_PER_PIXEL}))?"
# The columns of numbers that are used, with the units and orders that their names may state.
_NUMBERS = {
    "spacing": rf"spacing{_IN_MM}",
    "pixel_size": rf"(pixel|px|voxel)_?(size|spacing){_IN_MM}|{_MM_PER_PIXEL}",
    "click": rf"click(_?s)?(_row_col(umn)?|_r_?c|_y_?x)?{_IN_PIXELS}",
    "box": rf"box(_?es)?(_top_left_bottom_right|_t_?l_?b_?r)?{_IN_PIXELS}",
    "polygon": rf"polygons?{_IN_PIXELS}",
}
_SIDE = re.compile(rf"(?:box_)?({'|'.join(SIDES)}){_IN_PIXELS}")
_NOTES = re.compile(r"(notes?|comments?|remarks?)(_.*)?")

# Signs that a column of numbers is meant as an input, although its name is none of the above.
_SCALE = re.compile(
    r"(pixel|px|voxel)s?_?(size|width|height|dim)|(?<!slice_)(?<!slice)spacing(?!_?between)|pixdim"
    r"|(^|_)([mcuμ]m(_per)?_(pixel|px|voxel)|(pixels?|px)(_per)?_[mc]m)"
    r"|(resolution|scale|calibration)_(in_)?[mcuμ]m"
)
_PROMPT = re.compile(r"click|(^|_|b|bounding)box|polygon|lasso|prompt")
_PLACE = re.compile(r"(^|_)(point|seed|roi|rect|cent(er|re)|coord|landmark)")
_PAIRS = [("x", "y"), ("i", "j"), ("row", "col"), ("row", "column"), ("top", "left")]
_AXES = {"xmin", "xmax", "ymin", "ymax", *SIDES, *(axis for pair in _PAIRS for axis in pair)}
_SETTINGS = ("preset", "classes")  # which are the whole run's
_LOOKS_LIKE_PATH = re.compile(r"\w\.[a-z]\w{1,5}$|[a-z]\w+[/\\]\w", re.IGNORECASE)
_INPUT_EXTENSIONS = (
    ".vqseg",
    ".roi",
    *(ending for known in FORMATS for ending in known.extensions),
)


def is_header(names: list[str]) -> bool:
    return "case" in names and any(map(is_image_column, names))


def is_image_column(name: str) -> bool:
    is_image = re.fullmatch(r"images?(_.+|\d+|path|file)?", name) is not None
    return is_image and not SUSPECT.intersection(words_in(name))


def assign_columns(
    table: Path, names: Sequence[str], columns: Sequence[Sequence[str]]
) -> dict[str, int]:
    """Find the place of each column that is used, by its meaning. The rest must be metadata."""
    folder = table.absolute().parent
    columns = [[cell for cell in cells if not is_blank(cell)] for cells in columns]
    images = [place for place, name in enumerate(names) if is_image_column(name)]
    images = [place for place in images if _names_files(columns[place], folder)] or images
    sides = {name: found[1] for name in names if (found := _SIDE.fullmatch(name))}
    used: dict[str, int] = {}
    for place, name in enumerate(names):
        meaning = name if place in images else _find_meaning(name, columns[place], folder)
        if name in sides and set(sides.values()) == set(SIDES):
            meaning = sides[name]
        if meaning and (first := used.setdefault(meaning, place)) != place:
            raise InputError(
                f"{table} has the column '{meaning}' twice, as '{names[first]}' and '{name}'. "
                "Rename or remove one."
            )
    if "box" in used and "top" in used:
        raise InputError(f"{table} has the column 'box', and one for each side too. Keep either.")

    places = [place for key, place in used.items() if place in images or key in ROLES.values()]
    inputs = [path_in(cell, folder) for place in places for cell in columns[place]]
    known = {split_series(path)[0] for path in inputs if exists(path)}
    known |= {parent for path in known for parent in path.parents}
    for place, (name, cells) in enumerate(zip(names, columns, strict=True)):
        if place in used.values() or _NOTES.fullmatch(name) or not cells:
            continue
        if _holds_settings(name, cells, names, used) or _holds_inputs(name, cells, folder, known):
            raise InputError(
                f"{table} has the column '{name}', which looks like an input, but is none that "
                f"vqseg can use. Expected {LAYOUT}. Rename it to one of those, or to "
                f"'note_{name}' if it is not to be used."
            )
    return used


def _find_meaning(name: str, cells: Sequence[str], folder: Path) -> str | None:
    if name in ("case", *ROLES.values()):
        return name
    # 'label' may be a diagnosis, 'strokes' a count, and 'click' a pair of numbers.
    role = find_role("_".join(word for word in name.split("_") if not contrast_in(word)))
    if role and _names_files(cells, folder):
        return role
    return next((key for key, pattern in _NUMBERS.items() if re.fullmatch(pattern, name)), None)


def _names_files(cells: Sequence[str], folder: Path) -> bool:
    return any(_LOOKS_LIKE_PATH.search(cell) or exists(path_in(cell, folder)) for cell in cells)


def _holds_settings(
    name: str, cells: Sequence[str], names: Sequence[str], used: Collection[str]
) -> bool:
    """Whether an unused column seems to give a spacing, a prompt's place or a run's setting."""
    numbers = max(len(re.findall(r"\d+(?:\.\d+)?", cell)) for cell in cells)
    has_shapes = any(key in used for key in ("click", "box", "top", "polygon"))
    if name in _SETTINGS:
        return name == "preset" or bool(numbers)
    if not numbers:
        return False
    if re.fullmatch(r"((click|box|key)_?)?frame(_(index|number|no))?", name):
        return has_shapes and set(cells) != {"0"}  # shapes go on the first frame
    is_position = numbers > 1 or bool(_AXES.intersection(words_in(name)))
    if _SCALE.search(name) or (_PROMPT.search(name) and is_position):
        return True
    if has_shapes or "scribbles" in used:
        return False
    bare = {re.sub(r"[\d_]|min|max|px", "", other): other for other in reversed(names)}
    is_one_of_a_pair = any(bare.get(a) == name and b in bare for a, b in _PAIRS)
    return is_one_of_a_pair or bool(_PLACE.search(name) and is_position)


def _holds_inputs(name: str, cells: Sequence[str], folder: Path, known: set[Path]) -> bool:
    """Whether an unused column names scans, labels or models."""
    is_suspect = contrast_in(name) or SUSPECT.intersection(words_in(name))
    for path in {path_in(cell, folder) for cell in cells}:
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
