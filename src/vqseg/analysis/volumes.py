"""A result's volumes in millilitres."""

from collections.abc import Mapping

import numpy as np

from vqseg.analysis.metrics import count_lesions
from vqseg.core.errors import InputError
from vqseg.core.image import Labels
from vqseg.core.result import Result
from vqseg.imaging.runs import count_values
from vqseg.io.tables import column_name


def volumes(result: Result) -> dict[str, float]:
    """The volumes of a result's mask, classes, lesions and structures, in millilitres.

    Classes are summed from the map "fractions" where the result has one: the count of a tissue's
    voxels misjudges all that it shares with another. The rest are counted.

    Parameters
    ----------
    result
        What ``segment`` gave for a volume whose spacing is known.

    Returns
    -------
    dict
        One row of a study's table: ``mask_ml``, ``grey_matter_ml`` and the other classes,
        ``lesions_ml``, ``lesion_count``, ``Left-Hippocampus_ml`` and the other structures, as far
        as the result has them.

    Examples
    --------
    >>> import vqseg
    >>> halves = np.random.default_rng(0).normal(np.repeat([0, 20], 10), size=(20, 20, 20))
    >>> volumes(vqseg.segment(halves, "multispectral", classes=2, spacing=1))
    {'mask_ml': 8.0, 'class_1_ml': 4.0, 'class_2_ml': 4.0}
    """
    labels = result.labels
    if not has_volumes(labels):
        raise InputError(
            f"Found {labels.frames} frame(s) on the grid {labels.grid}; expected one volume with "
            "a spacing. Give the spacing, or use measure."
        )
    row = {}
    if result.background is None:
        mask = result.map("mask") if "mask" in result.maps else labels
        row["mask_ml"] = _millilitres(np.count_nonzero(mask.array), labels)
    names = {value: column_name(name) for value, name in labels.names.items()}
    _enter(row, class_volumes(result), names)
    if "lesions" in result.maps:
        row["lesions_ml"], row["lesion_count"] = lesion_load(result.map("lesions"))
    if "structures" in result.maps:
        structures = result.map("structures")
        _enter(row, counted_volumes(structures), structures.names)
    return row


def has_volumes(labels: Labels) -> bool:
    return labels.frames == 1 and labels.grid.squeezed().ndim == 3 and bool(labels.grid.spacing)


def class_volumes(result: Result) -> dict[int, float]:
    """The millilitres of each class but the background."""
    if "fractions" in result.maps:
        sums = [part.sum(dtype=np.float64) for part in result.map("fractions").stack[0]]
        sizes = (_millilitres(voxels, result.labels) for voxels in sums)
        found = dict(zip(result.classes, sizes, strict=True))
    else:
        found = counted_volumes(result.labels)
    return {v: found.get(v, 0.0) for v in result.classes if v not in (0, result.background)}


def counted_volumes(labels: Labels) -> dict[int, float]:
    """The millilitres of each value that occurs or has a name, ascending."""
    values, counts = count_values(labels.array.ravel(order="K"))
    found = dict.fromkeys(labels.names, 0) | dict(zip(values.tolist(), counts, strict=True))
    return {value: _millilitres(found[value], labels) for value in sorted(found) if value}


def lesion_load(lesions: Labels) -> tuple[float, int]:
    """The lesions' millilitres, and their number."""
    inside = lesions.array != 0
    return _millilitres(np.count_nonzero(inside), lesions), count_lesions(inside)


def _millilitres(voxels: float | np.number, labels: Labels) -> float:
    return round(float(voxels * abs(np.linalg.det(labels.grid.world_affine))) / 1000, 4)


def _enter(row: dict[str, float], sizes: Mapping[int, float], names: Mapping[int, str]) -> None:
    """A name that is taken gains its number, as the structure "CSF" does beside the tissue."""
    taken = {key.casefold() for key in row}
    for value, size in sizes.items():
        name = names.get(value) or f"class_{value}"
        key = f"{name}-{value}_ml" if f"{name}_ml".casefold() in taken else f"{name}_ml"
        taken.add(key.casefold())
        row[key] = size
