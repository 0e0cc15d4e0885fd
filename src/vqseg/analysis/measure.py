"""Measure labels: a row of figures for each class or object, in each frame."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from vqseg.analysis.beats import area_curves, find_beats
from vqseg.analysis.regions import Regions
from vqseg.core import progress
from vqseg.core.errors import InputError
from vqseg.core.grid import Grid
from vqseg.core.image import Image, Labels
from vqseg.imaging.runs import Runs
from vqseg.io.inputs import ImageLike, LabelsLike, align_labels, as_image, as_labels

Row = dict[str, Any]

CALIPERS = (
    "longest_diameter", "perpendicular_diameter", "width", "depth", "ellipse_major",
    "ellipse_minor", "ellipse_circumference",
)  # fmt: skip


def measure(
    labels: LabelsLike,
    image: ImageLike | None = None,
    *,
    spacing: float | Sequence[float] | None = None,
    objects: bool = False,
    without: int | Collection[int] | None = None,
    beats: bool = False,
) -> list[Row]:
    """Measure each class: area or volume, outline, diameters, ellipse and mean intensity.

    Parameters
    ----------
    labels
        A label map or a mask: ``Labels``, an array or a path.
    image
        Gives the mean intensities, and the spacing if the labels have none.
    spacing
        Millimetres between voxels, in place of the files' own.
    objects
        A row for each connected object, the largest of each class first.
    without
        A class or several to leave out, such as ``result.background``.
    beats
        For a loop, a row for each beat of each class that pulses, in place of the frames' rows.

    Returns
    -------
    list of dict
        Rows, as ``pandas.DataFrame`` takes them. Each key ends in its unit: ``area_mm2``, or
        ``area_px2`` where the spacing is not known. Loops have rows for each frame.

    Examples
    --------
    >>> (row,) = measure(np.pad(np.ones((20, 10), int), 5), spacing=0.5)
    >>> row["area_mm2"], row["perimeter_mm"]
    (50.0, 30.0)
    """
    labels, image = _on_one_grid(labels, image, spacing)
    grid = labels.grid.squeezed()
    frames = max(labels.frames, image.frames if image else 1)
    interval = labels.frame_interval or (image.frame_interval if image else None)
    left_out = set(without if isinstance(without, Collection) else [without or 0])
    if beats:
        if objects:
            raise InputError("Beats are those of whole classes. Leave out --objects (objects).")
        return _beat_rows(labels, interval, left_out)
    by_frame = []
    for frame in progress.track(range(frames), "Measuring", frames) if frames > 1 else [0]:
        if frame < labels.frames:  # one label map may serve a whole time series
            runs = Runs(labels.stack[frame].reshape(grid.shape), left_out)
            regions = Regions(runs, grid, objects) if len(runs) else None
        channels = _channels(image, frame) if image else {}
        by_frame.append(_rows(regions, channels, labels, objects) if regions else [])
    if frames == 1:
        return by_frame[0]
    if labels.frames > 1:
        by_frame = _with_lost_classes(by_frame, grid)
    return [
        {"frame": frame, **({"time_s": round_figure(frame * interval)} if interval else {}), **row}
        for frame, rows in enumerate(by_frame)
        for row in rows
    ]


def size_keys(grid: Grid) -> tuple[str, str]:
    """The keys of a region's size and of its outline."""
    unit = _unit(grid)
    if grid.squeezed().ndim == 2:
        return f"area_{unit}2", f"perimeter_{unit}"
    return f"volume_{unit}3", f"surface_{unit}2"


def _unit(grid: Grid) -> str:
    return "px" if grid.affine is None else "mm"


def _on_one_grid(
    source: LabelsLike, scan: ImageLike | None, spacing: float | Sequence[float] | None
) -> tuple[Labels, Image | None]:
    bare_shape = source.shape if isinstance(source, np.ndarray) else None
    image = None if scan is None else as_image(scan, bare_shape)
    labels = as_labels(source, image.grid if image and bare_shape else None)
    if spacing is not None:
        labels = replace(labels, grid=labels.grid.with_spacing(spacing))
    if image is None:
        return labels, None
    spacing = spacing if spacing is not None or image.grid.spacing else labels.grid.spacing
    labels = align_labels(
        labels, image.grid if spacing is None else image.grid.with_spacing(spacing)
    )
    if labels.frames not in (1, image.frames):
        raise InputError(
            f"{labels.name} has {labels.frames} frames, but {image.name} has {image.frames}. "
            "Give the scan that the labels were made from."
        )
    return labels, image


def _channels(image: Image, frame: int) -> dict[str, np.ndarray]:
    """What to average, by the key of its mean."""
    if image.colour:
        return {"mean": image.grey(frame)}
    channels = image.stack[frame]
    if len(channels) == 1:
        return {"mean": channels[0]}
    is_named = len(set(image.channel_names)) == len(channels)
    names = image.channel_names if is_named else range(1, len(channels) + 1)
    return {f"mean_{name}": channel for name, channel in zip(names, channels, strict=True)}


def _rows(
    regions: Regions, channels: dict[str, np.ndarray], labels: Labels, objects: bool
) -> list[Row]:
    (size, outline), unit = size_keys(labels.grid), _unit(labels.grid)
    shape = labels.grid.squeezed().shape
    calipers = [(f"{k}_{unit}", c) for k, c in zip(CALIPERS, regions.calipers.T, strict=False)]
    figures = {size: regions.sizes, outline: regions.outlines, **dict(calipers[:2])}
    figures |= {key: regions.means(channel.reshape(shape)) for key, channel in channels.items()}
    order, counts = np.arange(len(regions.values)), regions.objects
    if objects:
        # A volume of one slice is measured in 2-D, but its centres keep their axes' letters.
        letters, centres = list("ijk"), regions.centres()
        if shape != labels.grid.shape:
            del letters[labels.grid.shape.index(1)]
        figures |= {f"centre_{a}": c for a, c in zip(letters, centres, strict=False)}
        counts = order - np.searchsorted(regions.values, regions.values) + 1
        longest = regions.calipers[:, 0].round(6)
        order = np.lexsort([*centres[::-1], -longest, -regions.voxels, regions.values])
    figures |= calipers[2:]
    table = np.array(list(figures.values())).T[order].tolist()
    heads = np.column_stack([regions.values, counts, regions.voxels[order]]).tolist()
    return [
        {"class": value, "name": labels.names.get(value)}
        | {"object" if objects else "objects": count, "voxels": voxels}
        | dict(zip(figures, map(round_figure, cells), strict=True))
        for (value, count, voxels), cells in zip(heads, table, strict=True)
    ]


def _with_lost_classes(by_frame: list[list[Row]], grid: Grid) -> list[list[Row]]:
    """Give a class a row of size 0, with the state "lost", in the frames that lack it."""
    zeros = {"objects": 0, "voxels": 0, **dict.fromkeys(size_keys(grid), 0.0)}
    examples = {row["class"]: row for rows in by_frame for row in rows}
    lost: dict[int, Row] = {
        value: {key: zeros.get(key) for key in row}
        | {"class": value, "name": row["name"], "state": "lost"}
        for value, row in examples.items()
    }
    completed = []
    for rows in by_frame:
        lacking = [lost[value] for value in lost.keys() - {row["class"] for row in rows}]
        found = [row | {"state": "found"} for row in rows]
        completed.append(sorted(found + lacking, key=lambda row: row["class"]))
    return completed


def _beat_rows(labels: Labels, interval: float | None, without: Collection[int]) -> list[Row]:
    size = size_keys(labels.grid)[0]
    times = np.arange(labels.frames) * interval if interval else None
    first = labels.stack[0]
    corners = first[np.ix_(*([0, -1] for _ in first.shape))]
    rows = []
    for value, curve in area_curves(labels).items():
        if value in without or (corners == value).mean() > 0.5:  # a background only mirrors a pulse
            continue
        for number, beat in enumerate(find_beats(curve, times), 1):
            ends = {"largest": beat.largest, "smallest": beat.smallest}
            rows.append(
                {"class": value, "name": labels.names.get(value), "beat": number}
                | {f"{end}_frame": frame for end, frame in ends.items()}
                | {
                    f"{end}_time_s": round_figure(f * interval)
                    for end, f in ends.items()
                    if interval
                }
                | {f"{end}_{size}": round_figure(curve[frame]) for end, frame in ends.items()}
                | {f"fractional_{size.partition('_')[0]}_change": round_figure(beat.change)}
                | {"whole": beat.whole}
            )
    return rows


def round_figure(value: float) -> float | None:
    """Without the noise that a header's single-precision spacing leaves in the last digits."""
    return float(f"{value:.7g}") if math.isfinite(value) else None
