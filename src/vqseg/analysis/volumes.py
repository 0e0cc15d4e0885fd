"""A result's volumes in millilitres."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from vqseg.analysis.metrics import count_lesions
from vqseg.core.errors import InputError
from vqseg.core.image import Labels
from vqseg.core.outputs import Output
from vqseg.core.result import Result
from vqseg.imaging.runs import count_values
from vqseg.io.tables import column_name


def volumes(result: Result, *, morphometry: bool = False) -> dict[str, float]:
    """Measure a result's mask, classes and label maps, in millilitres.

    Classes are summed from the map "fractions" where the result has one, because a count of
    voxels ignores partial volume. A brain's structures count only their own tissue. One that
    abnormal tissue touches is marked by a further column, such as ``Left-Putamen_abnormal``.

    Parameters
    ----------
    result
        What ``segment`` gave for a volume whose spacing is known.
    morphometry
        Also measure the maps that take longer to compute, such as the cortex's.

    Returns
    -------
    dict
        One row of a study's table: ``mask_ml``, ``grey_matter_ml`` and the other classes,
        ``lesions_ml``, ``lesion_count``, ``abnormal_ml``, ``Left-Hippocampus_ml`` and the other
        structures, as far as the result has them.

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
    if morphometry:
        result = result.request("morphometry")
    row: dict[str, float] = {}
    if result.background is None:
        mask = result.map("mask") if "mask" in result.maps else labels
        row["mask_ml"] = _millilitres(np.count_nonzero(mask.array), labels)
    for value, size in class_volumes(result).items():
        name = column_name(labels.names.get(value, "")) or f"class_{value}"
        if name != "abnormal" or name not in result.maps:  # the map has that column
            row |= _number_taken_names({f"{name}_ml": size}, {name: value}, row)
    for output in result.outputs:
        if output.name != "mask":
            values = {name: value for value, name in result.maps[output.name].names.items()}
            row |= _number_taken_names(measure_map(result, output), values, row)
    return row


def measure_map(result: Result, output: Output) -> dict[str, float]:
    """Give a map's own figures, or else the volume of a mask or of each of its named labels."""
    if own_figures := result.maps[output.name].figures:
        figures = own_figures().items()
        return {key: n if isinstance(n, int) else round(float(n), 4) for key, n in figures}
    if output.space or not output.is_labels:
        return {}
    labels = result.map(output.name)
    if output.kind == "labels":
        sizes = counted_volumes(labels).items()
        return {f"{labels.names.get(v) or f'{output.name}_{v}'}_ml": size for v, size in sizes}
    inside = labels.array != 0
    row = {f"{output.name}_ml": _millilitres(np.count_nonzero(inside), labels)}
    return row | ({output.count: count_lesions(inside)} if output.count else {})


def split_column(key: str) -> tuple[str, str]:
    """Split "cortex_thickness_mm" into the region and "thickness_mm"; a count has no measure."""
    found = re.fullmatch(r"(.+?)_(ml|thickness_mm|abnormal)", key)
    return (found[1], found[2]) if found else (key, "")


def split_side(region: str) -> tuple[str, str]:
    """Split "Left-Putamen" or "Cuneus_L" into "left" and the rest. Some regions have no side."""
    for side in ("left", "right"):
        if found := re.fullmatch(rf"{side}[-_ ](.+)|(.+)_{side[0]}", region, re.IGNORECASE):
            return side, found[1] or found[2]
    return "", region


def has_volumes(labels: Labels) -> bool:
    return labels.frames == 1 and labels.grid.squeezed().ndim == 3 and bool(labels.grid.spacing)


def class_volumes(result: Result) -> dict[int, float]:
    """Measure the millilitres of each class but the background."""
    if "fractions" in result.maps:
        sums = [part.sum(dtype=np.float64) for part in result.map("fractions").stack[0]]
        sizes = (_millilitres(voxels, result.labels) for voxels in sums)
        found = dict(zip(result.classes, sizes, strict=True))
    else:
        found = counted_volumes(result.labels)
    return {v: found.get(v, 0.0) for v in result.classes if v not in (0, result.background)}


def use_partial_volumes(rows: list[dict[str, Any]], result: Result) -> list[dict[str, Any]]:
    """Replace the counted volumes in ``measure``'s rows with the sums of the fractions."""
    if "fractions" not in result.maps or not has_volumes(result.labels):
        return rows
    sizes = {value: round(1000 * size, 1) for value, size in class_volumes(result).items()}
    return [row | {"volume_mm3": sizes.get(row["class"], row["volume_mm3"])} for row in rows]


def counted_volumes(labels: Labels) -> dict[int, float]:
    """Count the millilitres of each value that occurs or has a name, ascending."""
    values, counts = count_values(labels.array.ravel(order="K"))
    found = dict.fromkeys(labels.names, 0) | dict(zip(values.tolist(), counts, strict=True))
    return {value: _millilitres(found[value], labels) for value in sorted(found) if value}


def _millilitres(voxels: float | np.number, labels: Labels) -> float:
    return round(float(voxels * abs(np.linalg.det(labels.grid.world_affine))) / 1000, 4)


def _number_taken_names(
    figures: Mapping[str, float], values: Mapping[str, int], row: Mapping[str, float]
) -> dict[str, float]:
    """Add its value to a region whose name ``row`` has, as it has the tissue "CSF"."""
    taken, renamed = {key.casefold() for key in row}, {}
    for key, figure in figures.items():
        region, measure = split_column(key)
        is_taken = f"{region}_ml" in figures and f"{region}_ml".casefold() in taken
        renamed[f"{region}-{values.get(region, 2)}_{measure}" if is_taken else key] = figure
    return renamed
