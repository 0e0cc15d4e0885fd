"""Measure labels: a row of figures for each class or object, in each frame."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from vqseg.analysis.beats import area_curves, find_beats
from vqseg.analysis.regions import Regions
from vqseg.core import progress
from vqseg.core.errors import InputError
from vqseg.core.grid import Grid
from vqseg.core.image import Image, Labels
from vqseg.imaging.blank import background_of
from vqseg.imaging.runs import Runs
from vqseg.io.inputs import ImageLike, LabelsLike, align_labels, as_image, as_labels

if TYPE_CHECKING:
    from vqseg.core.result import Result

Row = dict[str, Any]

FEATURES = ("thickness", "shape", "echogenicity", "texture")
BINS, MAX_BINS = 32, 1024  # grey levels for texture
CALIPERS = (
    "longest_diameter", "perpendicular_diameter", "width", "depth", "ellipse_major",
    "ellipse_minor", "ellipse_circumference",
)  # fmt: skip


def measure(
    labels: "LabelsLike | Result",
    image: ImageLike | None = None,
    *,
    spacing: float | Sequence[float] | None = None,
    objects: bool = False,
    without: int | Collection[int] | None = None,
    beats: bool = False,
    features: str | Collection[str] = (),
    bins: int = BINS,
) -> list[Row]:
    """Measure each class: area or volume, outline, diameters, ellipse and mean intensity.

    Parameters
    ----------
    labels
        A label map or a mask: ``Labels``, an array or a path. Of a ``Result``, the background is
        left out, and tissues' volumes are summed from their fractions.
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
    features
        Further columns: any of "thickness", "shape", "echogenicity" and "texture", or "all". The
        last two need the image. They follow IBSI's definitions [1]_.
    bins
        For texture, the number of grey levels between each region's least and greatest intensity.

    Returns
    -------
    list of dict
        Rows, as ``pandas.DataFrame`` takes them. Each key ends in its unit: ``area_mm2``, or
        ``area_px2`` where the spacing is not known. Loops have rows for each frame.

    References
    ----------
    .. [1] A. Zwanenburg et al., "Image biomarker standardisation initiative", arXiv:1612.07003.

    Examples
    --------
    >>> (row,) = measure(np.pad(np.ones((20, 10), int), 5), spacing=0.5)
    >>> row["area_mm2"], row["perimeter_mm"]
    (50.0, 30.0)
    >>> (row,) = measure(np.pad(np.ones((10, 80), int), 5), spacing=0.5, features="thickness")
    >>> round(row["thickness_mean_mm"], 1)
    5.0
    """
    given: Any = labels  # a Result is known by its attributes, as it is slow to import
    background, source = getattr(given, "background", None), getattr(given, "labels", given)
    features = parse_features(features)
    _check_request(features, image is not None, objects, beats, bins)
    labels, image = _place_on_one_grid(source, image, spacing)
    left_out = {background or 0, *(without if isinstance(without, Collection) else [without or 0])}
    times = labels.times
    if image and (times is None or image.frames > labels.frames):
        times = image.times
    if beats:
        if background is None:  # a background only mirrors a pulse; it is the class in the corners
            left_out.add(int(background_of(labels.stack[0]) or 0))
        return _list_beats(labels, times, left_out)

    rows = _list_frames(labels, image, times, left_out, objects, features, bins)
    if objects or "fractions" not in getattr(given, "maps", ()):
        return rows
    from vqseg.analysis.volumes import use_partial_volumes

    return use_partial_volumes(rows, replace(given, labels=labels))


def _list_frames(
    labels: Labels, image: Image | None, times: np.ndarray | None, left_out: Collection[int],
    objects: bool, features: Collection[str], bins: int,
) -> list[Row]:  # fmt: skip
    """Make the rows of every frame. See ``measure``."""
    frames = image.frames if image else labels.frames
    grid = labels.grid.squeezed()
    field = None
    if image and "echogenicity" in features:
        from vqseg.imaging.field import imaging_field  # which loads OpenCV

        field = imaging_field(image).reshape(grid.shape)
    by_frame = []
    for index in progress.track(range(frames), "Measuring", frames) if frames > 1 else [0]:
        if index < labels.frames:  # one label map may serve a whole time series
            frame = labels.stack[index].reshape(grid.shape)
            runs = Runs(frame, left_out)
            regions = Regions(runs, grid, objects) if len(runs) else None
        rows: dict[int, Row] = {}
        if regions:
            channels = _name_channels(image, index, grid) if image else {}
            rows = _list_regions(regions, channels, labels, objects)
        if regions and features:
            from vqseg.analysis.features import describe_region  # which loads OpenCV

            for region, row in rows.items():
                figures = describe_region(regions, region, features, frame, channels, field, bins)
                row |= {key: _round_if_number(figure) for key, figure in figures.items()}
        by_frame.append(list(rows.values()))
    if frames == 1:
        return by_frame[0]
    if labels.frames > 1:
        by_frame = _add_lost_classes(by_frame, grid)
    return [
        {"frame": index} | ({} if times is None else {"time_s": round_figure(times[index])}) | row
        for index, rows_of_frame in enumerate(by_frame)
        for row in rows_of_frame
    ]


def parse_features(features: str | Collection[str]) -> tuple[str, ...]:
    """Check the names of features, which may also be given between commas, and order them."""
    text = features if isinstance(features, str) else ",".join(features)
    names = set(text.lower().replace(",", " ").split())
    if unknown := sorted(names - {*FEATURES, "all"}):
        raise InputError(
            f"Found the feature {unknown[0]!r}; expected {', '.join(FEATURES)} or all."
        )
    return tuple(name for name in FEATURES if {name, "all"} & names)


def size_keys(grid: Grid) -> tuple[str, str]:
    """Name the columns of a region's size and of its outline."""
    unit = _unit(grid)
    if grid.squeezed().ndim == 2:
        return f"area_{unit}2", f"perimeter_{unit}"
    return f"volume_{unit}3", f"surface_{unit}2"


def _unit(grid: Grid) -> str:
    return "px" if grid.affine is None else "mm"


def _check_request(
    features: Collection[str], has_image: bool, objects: bool, beats: bool, bins: int
) -> None:
    if beats and (objects or features):
        raise InputError(
            "Beats are those of whole classes' areas. Leave out --objects and --features "
            "(objects, features)."
        )
    if not has_image and {"echogenicity", "texture"} & set(features):
        raise InputError("Echogenicity and texture need the scan. Give it with --image (image).")
    if not 2 <= bins <= MAX_BINS:
        raise InputError(f"Found {bins} bins; expected 2 to {MAX_BINS}.")


def calibrate(
    labels: Labels, grid: Grid | None, spacing: float | Sequence[float] | None, frames: int = 1
) -> Labels:
    """Put labels on their image's grid, with the given spacing, or its, or else their own."""
    if spacing is not None:
        labels = replace(labels, grid=labels.grid.with_spacing(spacing))
    if grid is None:
        return labels
    if spacing is None and not grid.spacing:
        own = labels.grid if grid.ndim == 3 else labels.grid.squeezed()
        spacing = (own.in_order(grid.order) if grid.order else own).spacing
    return align_labels(labels, grid if spacing is None else grid.with_spacing(spacing), frames)


def _place_on_one_grid(
    source: LabelsLike, scan: ImageLike | None, spacing: float | Sequence[float] | None
) -> tuple[Labels, Image | None]:
    bare_shape = source.shape if isinstance(source, np.ndarray) else None
    image = None if scan is None else as_image(scan, bare_shape)
    labels = as_labels(source, image.grid if image and bare_shape else None)
    labels = calibrate(labels, image.grid if image else None, spacing, image.frames if image else 1)
    if image and labels.frames not in (1, image.frames):
        raise InputError(
            f"{labels.name} has {labels.frames} frames, but {image.name} has {image.frames}. "
            "Give the scan that the labels were made from."
        )
    return labels, image


def _name_channels(image: Image, frame: int, grid: Grid) -> dict[str, np.ndarray]:
    """List a frame's channels by the ending of their columns' keys, such as "_t1"."""
    if image.colour or image.channels == 1:
        return {"": image.grey(frame).reshape(grid.shape)}
    channels = image.stack[frame].reshape(-1, *grid.shape)
    is_named = len(set(image.channel_names)) == len(channels)
    names = image.channel_names if is_named else range(1, len(channels) + 1)
    return {f"_{name}": channel for name, channel in zip(names, channels, strict=True)}


def _list_regions(
    regions: Regions, channels: dict[str, np.ndarray], labels: Labels, objects: bool
) -> dict[int, Row]:
    """Make each region's row. They are keyed by the region's index, in the table's order."""
    (size, outline), unit = size_keys(labels.grid), _unit(labels.grid)
    calipers = [(f"{k}_{unit}", c) for k, c in zip(CALIPERS, regions.calipers.T, strict=False)]
    figures = {size: regions.sizes, outline: regions.outlines, **dict(calipers[:2])}
    figures |= {f"mean{ending}": regions.means(channel) for ending, channel in channels.items()}
    order, counts = np.arange(len(regions.values)), regions.objects
    if objects:
        # A volume of one slice is measured in 2-D, but its centres keep their axes' letters.
        letters, centres = list("ijk"), regions.centres()
        if regions.grid.shape != labels.grid.shape:
            del letters[labels.grid.shape.index(1)]
        figures |= {f"centre_{a}": c for a, c in zip(letters, centres, strict=False)}
        counts = order - np.searchsorted(regions.values, regions.values) + 1
        longest = regions.calipers[:, 0].round(6)
        order = np.lexsort([*centres[::-1], -longest, -regions.voxels, regions.values])
    figures |= calipers[2:]
    table = round_figure(np.array(list(figures.values())).T[order])
    heads = np.column_stack([regions.values, counts, regions.voxels[order], order]).tolist()
    return {
        region: {"class": value, "name": labels.names.get(value)}
        | {"object" if objects else "objects": count, "voxels": voxels}
        | dict(zip(figures, cells, strict=True))
        for (value, count, voxels, region), cells in zip(heads, table, strict=True)
    }


def _add_lost_classes(by_frame: list[list[Row]], grid: Grid) -> list[list[Row]]:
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


def _list_beats(labels: Labels, times: np.ndarray | None, without: Collection[int]) -> list[Row]:
    size = size_keys(labels.grid)[0]
    rows = []
    for value, curve in area_curves(labels).items():
        if value in without:
            continue
        for number, beat in enumerate(find_beats(curve, times), 1):
            ends = {"largest": beat.largest, "smallest": beat.smallest}
            row: Row = {"class": value, "name": labels.names.get(value), "beat": number}
            row |= {f"{end}_frame": frame for end, frame in ends.items()}
            if times is not None:
                row |= {f"{end}_time_s": round_figure(times[frame]) for end, frame in ends.items()}
            row |= {f"{end}_{size}": round_figure(curve[frame]) for end, frame in ends.items()}
            row[f"fractional_{size.partition('_')[0]}_change"] = round_figure(beat.change)
            rows.append(row | {"whole": beat.whole})
    return rows


def round_figure(figures: ArrayLike) -> Any:
    """Round to 7 digits, past which a header's spacing is noise. Give floats, and None for NaN."""
    values = np.asarray(figures, float)
    with np.errstate(all="ignore"):
        decimals = np.minimum(6 - np.floor(np.log10(np.abs(values))), 300)
        up, down = 10 ** np.maximum(decimals, 0), 10 ** np.maximum(-decimals, 0)
        rounded = np.rint(values * up / down) * down / up
    return np.where(np.isfinite(values), rounded, np.array(None)).tolist()


def _round_if_number(figure: Any) -> Any:
    return figure if figure is None or isinstance(figure, str) else round_figure(figure)
