"""Give a codebook's prototypes their classes, through a table that a person fills in."""

import unicodedata
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from vqseg.core.errors import InputError
from vqseg.core.files import PathLike, atomic_write, protect_edits
from vqseg.core.image import lowest_unused
from vqseg.core.model import Model
from vqseg.io.tables import as_csv, column_name, is_blank, rows_from_header, unescape_cell
from vqseg.presets.models import kind_of
from vqseg.presets.multispectral.codebook import assign_classes

_FINGERPRINT = "per_million_voxels"  # whole numbers survive any spreadsheet


def write_codebook(model: Model, path: PathLike) -> None:
    """Write a codebook as a table, in which a person can assign prototypes to classes.

    A row has a prototype's number, its class, its share of the voxels, and its profile.

    Parameters
    ----------
    model
        From the preset "multispectral", without scribbles.
    path
        The CSV file. One that someone has filled in is never replaced: that raises ``InputError``.

    Examples
    --------
    >>> from pathlib import Path
    >>> image = vqseg.phantoms.lesion_phantom(shape=(64, 64)).image
    >>> write_codebook(vqseg.segment(image, "multispectral").model, "codebook.csv")
    >>> Path("codebook.csv").read_text("utf-8-sig").split(",")[:2]
    ['prototype', 'class']
    """
    shares = _count_per_million(model)
    is_assigned = len(model.classes) < len(shares) or bool(model.class_names)
    rows = [
        {
            "prototype": index + 1,
            "class": model.class_names.get(value, value) if is_assigned else None,
            _FINGERPRINT: shares[index],
        }
        | {
            name: float(f"{level:.5g}")
            for name, level in zip(model.features, model.prototypes[index], strict=True)
        }
        for index, value in enumerate(model.prototype_classes.tolist())
    ]
    with protect_edits(), atomic_write(path) as temporary:
        temporary.write_text(as_csv(rows), encoding="utf-8-sig")


def read_assignment(path: PathLike, model: Model) -> dict[int, int | str]:
    """Read each prototype's class, a number or a name, from the rows that have one."""
    shares = _count_per_million(model)
    (_, header), *rows = rows_from_header(
        Path(path), {"prototype", "class"}.issubset, "the columns 'prototype' and 'class'"
    )
    names = [column_name(cell) for cell in header]
    if twice := [name for name in ("prototype", "class") if names.count(name) > 1]:
        raise InputError(f"{path} has the column '{twice[0]}' twice. Rename or remove one.")
    classes: dict[int, int | str] = {}
    for number, cells in rows:
        row = dict(zip(names, cells, strict=False))
        if is_blank(row.get("class", "")) or cells == header:
            continue
        where = f"{path}, row {number}"
        prototype = _parse_whole(cell := row.get("prototype", ""))
        if not prototype or prototype > len(shares):
            raise InputError(f"{where} is for the prototype {cell!r}; expected 1 to {len(shares)}.")
        share = _parse_whole(row.get(_FINGERPRINT, ""))
        if share and abs(share - shares[prototype - 1]) > 1:
            raise InputError(
                f"{where} is from another codebook: its prototype has {share} voxels in a million, "
                f"and this one {shares[prototype - 1]}. Give the scan, mask and seed that the "
                "table was made with, or that run's model."
            )
        value = _parse_class(unescape_cell(row["class"]), where)
        if classes.setdefault(prototype, value) != value:
            raise InputError(f"{where} gives the prototype {prototype} a second class. Keep one.")
    if not classes:
        raise InputError(f"{path} assigns nothing. Put numbers or names in its class column.")
    return classes


def _count_per_million(model: Model) -> list[int]:
    if not kind_of(model).assignable:
        raise InputError(
            "Only the preset 'multispectral', without scribbles, has a codebook to assign."
        )
    return np.rint(model.arrays["masses"] * 1e6).astype(int).tolist()


def _parse_whole(cell: str) -> int | None:
    """Read the whole number in a cell such as '3', or '3.0' as pandas writes it."""
    digits, _, decimals = cell.replace(",", ".").partition(".")
    return int(digits) if digits.isdecimal() and decimals in ("", "0", "00") else None


def _parse_class(cell: str, where: str) -> int | str:
    if any(character.isalpha() for character in cell):
        return cell
    if not (value := _parse_whole(cell)):
        raise InputError(f"{where} has the class {cell!r}; expected a name, or a number from 1.")
    return value


def assign(model: Model, classes: Mapping[int, int | str] | PathLike) -> Model:
    """Give a codebook's prototypes their classes.

    Parameters
    ----------
    model
        From the preset "multispectral", without scribbles.
    classes
        Prototype (from 1) -> a class's number or name; or an edited table from ``write_codebook``.
        Names take the lowest free numbers, in the order of their first prototypes. A prototype
        that is left out follows the nearest one that is not.

    Returns
    -------
    Model
        It labels each voxel with the class of its nearest prototype.

    References
    ----------
    .. [1] A. Wismüller, F. Vietze and D. R. Dersch, "Segmentation with neural networks", in
       Handbook of Medical Imaging, Academic Press, 2000.

    Examples
    --------
    >>> image = vqseg.phantoms.lesion_phantom(shape=(64, 64)).image
    >>> codebook = vqseg.segment(image, "multispectral").model
    >>> assign(codebook, {1: "fluid", 32: "tissue"}).class_names
    {1: 'fluid', 2: 'tissue'}
    """
    if not isinstance(classes, Mapping):
        classes = read_assignment(classes, model)
    numbered = [given for given in classes.values() if not isinstance(given, str)]
    numbers: dict[str, int] = {}
    names: dict[int, str] = {}
    values = {}
    for prototype, given in sorted(classes.items()):
        if isinstance(given, str):
            key = unicodedata.normalize("NFKC", given).casefold()  # however it was typed
            if key not in numbers:
                numbers[key] = lowest_unused([*numbered, *names])
                names[numbers[key]] = given
            given = numbers[key]
        values[prototype] = given
    return assign_classes(model, values, names)
