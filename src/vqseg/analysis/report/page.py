"""The report: one page with a result's images, measurements, prototypes and settings."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from vqseg.analysis import quality
from vqseg.analysis.measure import Row, measure, size_keys
from vqseg.analysis.report.html import image_uri, write_page
from vqseg.analysis.report.overlay import Painter, best_channel, channels_of, painter_of
from vqseg.analysis.report.privacy import anonymise
from vqseg.analysis.report.views import View
from vqseg.analysis.volumes import (
    class_volumes,
    counted_volumes,
    has_volumes,
    measure_map,
    split_column,
    split_side,
)
from vqseg.core.errors import InputError
from vqseg.core.files import PathLike, file_digest, refuse_overwrite
from vqseg.core.image import Image, Labels
from vqseg.core.model import Model
from vqseg.core.outputs import Output
from vqseg.core.prompts import Reading
from vqseg.core.result import Result, cache_maps
from vqseg.io.display import colour_of, encode_image
from vqseg.io.inputs import ImageLike, as_image
from vqseg.io.tables import columns_of

VIEW_SIZE, SMALL_SIZE = 640, 400
MOST_ROWS = 256  # of prototypes or of frames; the files hold them all
MOST_CURVES = 12
_TISSUE_LEVEL = 0.55  # of the template's white matter: between its CSF and its grey matter
WITHHELD = "(A note that may name a file is left out.)"
UNITS = {"mm3": "mm³", "mm2": "mm²", "mm": "mm", "px3": "px³", "px2": "px²", "px": "px", "s": "s"}


def write_report(
    result: Result,
    image: ImageLike,
    path: PathLike,
    *,
    title: str = "Segmentation report",
    features: str | Sequence[str] = (),
    ventricle: bool = False,
    morphometry: bool = False,
) -> None:
    """Write one self-contained HTML page about ``result``, which was made from ``image``.

    The page holds no header field and no file name, and of a scanner's screen only the tissue.

    Parameters
    ----------
    result
        What ``segment`` returned.
    image
        The scan, as it was given to ``segment``.
    path
        The file to write. It is never one of the inputs.
    title
        Shown as given, and so are the classes' names.
    features
        Further measurements, as for ``measure``.
    ventricle
        For a cine loop of an apical view: also show its volumes, long axis, discs and volume curve.
    morphometry
        For a brain: also show the cortex's regions and thickness, and the fit to the template.

    Examples
    --------
    >>> import tempfile, vqseg
    >>> scan = np.random.default_rng(0).rayleigh(np.repeat([1, 4], 32), (64, 64))
    >>> result = vqseg.segment(scan, "multispectral", classes=2)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_report(result, scan, f"{folder}/report.html")
    """
    refuse_overwrite(path, result.labels.sources)
    if morphometry:
        result = result.request("morphometry", "mni")
    write_page(
        path,
        "analysis/report/templates/report.html",
        title=title,
        scan=_describe_result(result, image, features, ventricle),
    )


def heading(key: str) -> str:
    """Word a column's key for people: "area_mm2" is "Area (mm²)"."""
    *words, last = key.split("_")
    unit = "°" if last == "deg" else UNITS.get(last)
    text = f"{' '.join(words)} ({unit})" if unit else key.replace("_", " ").replace("glcm", "GLCM")
    return text[0].upper() + text[1:]


def _describe_result(
    given: Result, source: ImageLike, features: str | Sequence[str], ventricle: bool
) -> dict[str, Any]:
    result, labels = cache_maps(given), given.labels
    image = as_image(source, labels.grid.shape)
    painter = painter_of(result, image, labels, VIEW_SIZE)
    image = replace(image, grid=labels.grid)  # which has any spacing that the user gave
    channels = channels_of(result, image)
    # A preset that gives its channels back may have moved the later ones.
    unmoved = replace(image, stack=image.stack[0][np.newaxis, :1]) if channels else image
    rows = measure(result, unmoved, features=features)
    beats = measure(result, beats=True) if labels.frames > 1 else []
    views = [
        _draw_view(painter, view)
        | {"uncertainty": _encode_jpeg(painter.uncertainty(view, given.probabilities))}
        for view in painter.views
    ]
    names = {value: labels.names.get(value, "") for value in result.classes}
    size = size_keys(labels.grid)[0]
    frame_step = image.frames // MOST_ROWS + 1
    by_frame = bool(rows) and "frame" in rows[0]
    curve = size if labels.frames > 1 else next((k for k in columns_of(rows) if "mean" in k), size)
    return {
        "summary": _summarise_grid(image, shows_channels=bool(channels)),
        "notes": anonymise(result.notes, labels.sources + image.sources, WITHHELD),
        "checks": result.checks,
        "alarms": quality.alarms(result.checks),
        "shown": painter.shown,
        "views": views,
        "channels": _draw_channels(result, image, channels) if len(channels) > 1 else [],
        "maps": _describe_maps(result, image, channels),
        "fits": [
            _draw_fit(result.map(o.name)) for o in result.outputs if o.space and o.kind == "image"
        ],
        "volumes": _describe_volumes(result),
        "names": names,
        "colour": lambda value: colour_of(value, labels.colours),
        "columns": _list_headings(rows),
        "rows": [r for r in rows if r.get("frame", 0) % frame_step == 0],
        "beat_columns": _list_headings(beats),
        "beats": beats[:MOST_ROWS],
        "ventricle": _describe_ventricle(result, image) if ventricle else None,
        "frame_step": frame_step,
        "curves": _trace_curves(rows, curve) if by_frame else [],
        "curve_title": heading(curve),
        "backdrop": painter.backdrop,
        "prototypes": _describe_prototypes(result.model),
        "validation": result.model.settings.get("cross_validation"),
        "settings": {key: value for key, value in result.settings.items() if value is not None},
        "command": _format_command(result),
        "checksums": _list_checksums(result),
    }


def _describe_ventricle(result: Result, image: Image) -> dict[str, Any]:
    from vqseg.analysis.report.ventricle import describe_ventricle  # few reports need these
    from vqseg.analysis.ventricle import ventricle

    try:
        return describe_ventricle(ventricle(result, image=image))
    except InputError as error:
        reason = str(error).replace(result.labels.name, "this scan")
        return {"refusal": anonymise([reason], image.sources, WITHHELD)[0]}


def _draw_view(painter: Painter, view: View) -> dict[str, Any]:
    return {
        "title": view.title,
        "letters": view.letters,
        "shape": painter.shape(view),
        "scan": _encode_jpeg(painter.scan(view)),
        "overlay": _encode_jpeg(painter.overlay(view)),
    }


def _draw_views(
    result: Result, image: Image, labels: Labels, most: int = 3
) -> list[dict[str, Any]]:
    painter = painter_of(result, image, labels, SMALL_SIZE, most)
    return [_draw_view(painter, view) for view in painter.views]


def _draw_channels(result: Result, image: Image, channels: Sequence[Image]) -> list[dict[str, Any]]:
    """Draw one view of each, with its name, the contrast that it was taken for and its weight."""
    settings, shown = result.model.settings, []
    columns = image.channel_names, settings.get("contrasts", ()), settings.get("weights", ())
    for place, channel in enumerate(channels):
        name, contrast, weight = (c[place] if place < len(c) else None for c in columns)
        parts = [name or f"Channel {place + 1}", contrast and f"looks {contrast}"]
        parts.append(None if weight is None else f"weight {weight:.0%}")
        caption = ", ".join(filter(None, parts))
        shown.append(_draw_views(result, channel, result.labels, 1)[0] | {"title": caption})
    return shown


def _describe_maps(result: Result, image: Image, channels: Sequence[Image]) -> list[dict[str, Any]]:
    """Make a section for each map that has figures."""
    sections = []
    for output in result.outputs if has_volumes(result.labels) else ():
        if output.name == "mask" or not (figures := measure_map(result, output)):
            continue
        section: dict[str, Any] = {"output": output, "views": []}
        computed = result.map(output.name)
        if output.kind == "measurement":
            section |= _draw_measurement(result, image, computed)
        elif output.is_labels and computed.array.any():
            shown = image
            if output.contrast and channels:
                shown = channels[best_channel(result, image, output)]
            section["views"] = _draw_views(result, shown, computed)
        sections.append(section | {"rows": _pair_sides(result, output, figures)})
    return sections


def _draw_measurement(result: Result, image: Image, values: Image) -> dict[str, Any]:
    """Draw a map of real numbers in the planes of the labels, up to its 99th percentile."""
    painter = painter_of(result, image, result.labels, SMALL_SIZE, 3)
    positive = values.array[values.array > 0]
    highest = float(f"{np.quantile(positive, 0.99):.2g}") if positive.size else 1.0
    views = [
        _draw_view(painter, view)
        | {"overlay": _encode_jpeg(painter.measurement(view, values, highest))}
        for view in painter.views
    ]
    return {"views": views, "highest": highest}


def _draw_fit(warped: Image) -> list[dict[str, Any]]:
    """Outline the template's grey and white matter on the scan as it was warped onto them."""
    from vqseg.imaging.registration.template import mni152

    template = mni152()
    tissue = template.array > _TISSUE_LEVEL * np.quantile(template.array[template.array > 0], 0.9)
    labels = Labels(tissue.view(np.uint8)[np.newaxis], template.grid, colours={1: "#ff9f0a"})
    painter = Painter(replace(warped, modality="MR"), labels, SMALL_SIZE, 3, tint=0)
    return [_draw_view(painter, view) for view in painter.views]


def _pair_sides(result: Result, output: Output, figures: Mapping[str, float]) -> list[list[Row]]:
    """Put the figures of each region's left and right in one row."""
    values = {f"{name}_ml": value for value, name in result.maps[output.name].names.items()}
    rows: dict[str, list[Row]] = {}
    for key, figure in figures.items():
        region, unit = split_column(key)
        if unit == "abnormal":
            continue
        value = values.get(key) if output.kind == "labels" else None
        cell: Row = {"name": region, "value": value, "colour": value and colour_of(value)}
        cell["text"] = f"{figure:.2f} {unit.rpartition('_')[2]}" if unit else str(figure)
        if f"{region}_abnormal" in figures:
            cell["text"] += " (touched by abnormal tissue)"
        rows.setdefault(split_side(region)[1], []).append(cell)
    return sorted(rows.values(), key=len, reverse=True)


def _describe_volumes(result: Result) -> dict[str, Any] | None:
    """Give the tissues' and the mask's millilitres, for a result that has fractions."""
    if "fractions" not in result.maps or not has_volumes(result.labels):
        return None
    mask = counted_volumes(result.map("mask")) if "mask" in result.maps else {}
    return {"classes": class_volumes(result), "mask": mask.get(1)}


def _list_headings(rows: Sequence[Row]) -> dict[str, str]:
    return {key: heading(key) for key in columns_of(rows) if key not in ("class", "name")}


def _encode_jpeg(pixels: np.ndarray) -> str:
    return image_uri(encode_image(pixels, "jpeg"), "jpeg")


def _summarise_grid(image: Image, shows_channels: bool) -> str:
    grid = image.grid
    spacing = "×".join(f"{step:.4g}" for step in grid.steps)
    parts = [
        "×".join(map(str, grid.shape)) + (" pixels" if grid.ndim == 2 else " voxels"),
        f"{spacing} mm" if grid.spacing else "spacing unknown, so sizes are in pixels",
    ]
    if image.channels > 1 and not image.colour:
        remark = "" if shows_channels else ", of which the first is shown"
        parts.append(f"{image.channels} channels{remark}")
    if image.frames > 1:
        parts.append(f"{image.frames} frames")
    return "; ".join(parts)


def _trace_curves(rows: Sequence[Row], key: str) -> list[dict[str, Any]]:
    """Give each class's ``key`` over the frames, as points in a unit square."""
    curves, last = [], rows[-1]["frame"]
    for value in sorted({row["class"] for row in rows})[:MOST_CURVES]:
        found = [row for row in rows if row["class"] == value and row.get("state") != "lost"]
        known = {row["frame"]: row[key] for row in found if row[key] is not None}
        low, high = min(known.values(), default=0), max(known.values(), default=0)
        points = [f"{x / last:.4f},{(high - y) / (high - low or 1):.4f}" for x, y in known.items()]
        curves.append({"class": value, "low": low, "high": high, "last": last, "points": points})
    return curves


def _describe_prototypes(model: Model) -> dict[str, Any] | None:
    """Lay out the codebook by class: windows as images, other features as shaded figures."""
    if "prototypes" not in model.arrays:
        return None
    classes = model.prototype_classes
    shown = np.argsort(classes, kind="stable")[:: (len(classes) - 1) // MOST_ROWS + 1]
    values = model.prototypes[shown].astype(float)
    described = {"count": len(classes), "classes": classes[shown].tolist()}
    if window := model.settings.get("window"):
        greys = (255 * values / values.max()).astype(np.uint8).reshape(len(values), -1, window[-1])
        tiles = [image_uri(encode_image(grey, "png"), "png") for grey in greys]
        return described | {"tiles": list(zip(tiles, values.mean(axis=1).tolist(), strict=True))}
    shades = (values - values.min(axis=0)) / np.maximum(np.ptp(values, axis=0), 1e-30)
    names = model.features or range(1, values.shape[1] + 1)
    cells = np.stack([values.T, shades.T], axis=-1).tolist()
    return described | {"features": list(zip(names, cells, strict=False))[:MOST_ROWS]}


def _format_command(result: Result) -> str:
    """Write the command that gives this result again."""
    words, settings = ["vqseg segment IMAGE... -o LABELS"], dict(result.settings)
    if (chosen := settings.pop("reading", None)) and result.readings:  # the option takes its number
        settings["reading"] = Reading(*chosen).find_like(result.readings) + 1
    for key, value in settings.items():
        if key != "version" and value is not None and value is not False:
            is_several = isinstance(value, list) and any(isinstance(v, list) for v in value)
            for item in value if is_several else [value]:
                text = ",".join(map(str, item)) if isinstance(item, list | tuple) else item
                words.append(f"--{key} {key.upper() if item is True else text}")
    return " ".join(words)


def _list_checksums(result: Result) -> list[str]:
    """Tell which files went in, without naming them."""
    files = [path for path in result.labels.sources if path.is_file()]
    return [file_digest(path)[:12] for path in files[:12]]
