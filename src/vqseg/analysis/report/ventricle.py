"""The ventricle's part of a report: its long axis, discs and volume curve."""

from dataclasses import replace
from typing import Any

import numpy as np

from vqseg.analysis.contours import trace_contours
from vqseg.analysis.report.html import image_uri, write_page
from vqseg.analysis.report.overlay import Painter
from vqseg.analysis.report.views import views_of
from vqseg.analysis.ventricle import ApicalView, Ventricle
from vqseg.core.files import PathLike, refuse_overwrite
from vqseg.core.image import Labels
from vqseg.io.display import encode_image

SIZE = 480  # pixels along an image's longer side
# Each column's heading, and the factor that turns its figures into that unit.
COLUMNS = {
    "ed_frame": ("End-diastolic frame", 1),
    "es_frame": ("End-systolic frame", 1),
    "edv_ml": ("End-diastolic volume (ml)", 1),
    "esv_ml": ("End-systolic volume (ml)", 1),
    "stroke_volume_ml": ("Stroke volume (ml)", 1),
    "ejection_fraction": ("Ejection fraction (%)", 100),
    "ed_length_mm": ("Diastolic length (mm)", 1),
    "es_length_mm": ("Systolic length (mm)", 1),
    "longitudinal_strain": ("Longitudinal strain (%)", 100),
}


def write_ventricle_report(beats: Ventricle, path: PathLike) -> None:
    """Write a page that has the ventricle's section alone."""
    scans = [part for view in beats.views for part in (view.labels, view.image) if part]
    refuse_overwrite(path, [source for scan in scans for source in scan.sources])
    template = "analysis/report/templates/ventricle_page.html"
    write_page(path, template, title="Ventricle report", ventricle=describe_ventricle(beats))


def describe_ventricle(beats: Ventricle) -> dict[str, Any]:
    """Give what templates/ventricle.html shows. It draws the beat of median ejection fraction."""
    shown = sorted(beats, key=lambda row: row["ejection_fraction"])[len(beats) // 2]
    keys = [key for key in COLUMNS if key in shown]
    rows = [*beats, {"beat": "Median"} | beats.medians] if len(beats) > 1 else beats
    views = []
    for prefix, view in zip(("", "second_"), beats.views, strict=False):
        ends = [
            [row[f"{prefix}{phase}_frame"] for phase in ("ed", "es")] for row in (shown, *beats)
        ]
        frames = [_draw_frame(view, frame) for frame in ends[0]]
        views.append({"frames": frames, "curve": _draw_curve(view, np.ravel(ends[1:]))})
    return {
        "headings": ["Beat", *(COLUMNS[key][0] for key in keys)],
        "rows": [
            [row["beat"], *(row[key] * COLUMNS[key][1] if key in row else None for key in keys)]
            for row in rows
        ],
        "beat": shown["beat"],
        "is_whole": all(row["whole"] for row in beats),
        "views": views,
        "notes": beats.notes,
    }


def _draw_frame(view: ApicalView, frame: int) -> dict[str, Any]:
    """Lay out one frame's outline, axis and discs, over its scan if there is one."""
    tracing, grid = view.tracings[frame], view.labels.grid
    assert tracing
    mask = view.labels.stack[frame] == view.value
    still = Labels(mask[np.newaxis].astype(np.uint8), grid)
    (plane,), scan = views_of(still), None
    if view.image:
        channels = view.image.stack[frame].reshape(1, -1, *grid.shape)
        painter = Painter(replace(view.image, stack=channels, grid=grid), still, SIZE)
        scan = image_uri(encode_image(painter.scan(plane), "jpeg"), "jpeg")
    extent = np.multiply(plane.extent, SIZE / max(plane.extent))

    def format_path(indices: np.ndarray) -> str:
        shares = ((indices + 0.5) / grid.shape)[:, plane.axes[:2]]
        points = np.where(np.less(plane.flips, 0), 1 - shares, shares) * extent
        return "M" + " ".join(f"{x:.1f},{y:.1f}" for y, x in points)

    lines = [format_path(segment) for segment in tracing.segments()]
    return {
        "frame": frame,
        "scan": scan,
        "height": round(extent[0]),
        "width": round(extent[1]),
        "outline": format_path(trace_contours(mask)[0]) + "Z",
        "axes": "".join(lines[:2]),
        "discs": "".join(lines[2:]),
    }


def _draw_curve(view: ApicalView, marked: np.ndarray) -> dict[str, Any]:
    """Lay out the volume curve from 0 up, in a square of 100. It breaks at lost frames."""
    volumes, times = view.volumes, view.labels.times
    clock = np.arange(len(volumes)) if times is None else times
    x, y = 100 * clock / clock[-1], 100 * (1 - volumes / np.nanmax(volumes))
    is_seen = np.isfinite(y)
    commands = np.where(np.append(False, is_seen[:-1]), "L", "M")  # SVG's line and move
    return {
        "path": "".join(f"{commands[i]}{x[i]:.2f},{y[i]:.2f}" for i in np.flatnonzero(is_seen)),
        "marks": "".join(f"M{x[i]:.2f},{y[i]:.2f}h.01" for i in marked),
        "top": f"{np.nanmax(volumes):.3g} ml" if view.calibrated else "100 %",
        "end": f"frame {clock[-1]}" if times is None else f"{clock[-1]:.2f} s",
    }
