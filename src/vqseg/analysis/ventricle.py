"""Left-ventricular volumes, ejection fraction and strain from the labels of apical views."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np

from vqseg.analysis.beats import MIN_FRAMES, Beat, find_beats
from vqseg.analysis.contours import convex_hull
from vqseg.analysis.discs import (
    NotAVentricle,
    Tracing,
    disc_volume,
    find_base_direction,
    outline_cavity,
    trace_ventricle,
)
from vqseg.analysis.measure import Row, calibrate, round_figure
from vqseg.core import progress
from vqseg.core.errors import InputError
from vqseg.core.frames import spread
from vqseg.core.image import Image, Labels
from vqseg.core.result import Result
from vqseg.io.inputs import (
    ImageLike,
    LabelsLike,
    align_labels,
    as_image,
    as_labels,
    give_common_size,
    lacks_size,
)

ViewLike = LabelsLike | Result | Sequence[LabelsLike | Result]

MIN_EJECTION = 0.08  # in a loop of one or two beats; a smaller change may be the outline's error
MAX_SHORTENING = 0.5  # of the long axis; a healthy ventricle's is about 0.15
MAX_LENGTH = 200.0  # mm; a longer ventricle at exactly 1 mm a pixel has a placeholder for a spacing
MAX_LENGTH_MISMATCH = 0.1  # between two views, before one is called foreshortened
SAMPLED_FRAMES = 4  # that choose the class and the end that is the base
_NOT_MEASUREMENTS = ("beat", "ed_frame", "es_frame", "ed_time_s", "es_time_s", "whole")


@dataclass(frozen=True, eq=False)
class ApicalView:
    """The ventricle in every frame of one view.

    Attributes
    ----------
    labels, image, value
        The 2-D labels, their scan if it was given, and the class that is the cavity.
    tracings
        One for each frame, or None where the cavity is missing or misshapen.
    notes
        What the user should know.
    """

    labels: Labels
    image: Image | None
    value: int
    tracings: list[Tracing | None]
    notes: tuple[str, ...]

    @property
    def calibrated(self) -> bool:
        """Whether lengths are in millimetres and volumes in millilitres, or both in pixels."""
        return self.labels.grid.spacing is not None

    @property
    def volumes(self) -> np.ndarray:
        """Each frame's single-plane volume, or NaN."""
        volumes = [
            disc_volume(tracing.length, tracing.diameters, tracing.diameters) if tracing else np.nan
            for tracing in self.tracings
        ]
        return np.array(volumes) / (1000 if self.calibrated else 1)


class Ventricle(list[Row]):
    """What ``ventricle`` returns: a list with a row for each beat.

    Parameters
    ----------
    rows
        The beats.
    views
        For each view, ``volumes`` has the volume curve, and ``tracings`` each frame's ``base``,
        ``apex``, ``hinges`` and ``discs`` in array indices.
    notes
        What the user should know, such as which class was measured.

    Attributes
    ----------
    medians
        Each measurement's median over the beats.

    Examples
    --------
    >>> Ventricle([{"beat": 1, "edv_ml": 90.0}, {"beat": 2, "edv_ml": 110.0}]).medians
    {'edv_ml': 100.0}
    """

    def __init__(
        self, rows: Iterable[Row], views: Sequence[ApicalView] = (), notes: Sequence[str] = ()
    ) -> None:
        super().__init__(rows)
        self.views, self.notes = tuple(views), tuple(notes)

    @property
    def medians(self) -> Row:
        keys = [key for key in self[0] if key.removeprefix("second_") not in _NOT_MEASUREMENTS]
        return {key: round_figure(np.median([row[key] for row in self])) for key in keys}


def ventricle(
    labels: ViewLike,
    second_view: ViewLike | None = None,
    *,
    value: int | None = None,
    spacing: float | Sequence[float] | None = None,
    image: ImageLike | None = None,
    second_image: ImageLike | None = None,
) -> Ventricle:
    """Measure the left ventricle in each beat, by the method of discs [1]_.

    The long axis runs from the middle of the mitral plane to the farthest point of the cavity, and
    is divided into 20 discs. End-diastole and end-systole are the frames of largest and smallest
    volume. The view may have any tilt.

    Parameters
    ----------
    labels
        An apical view: a cine loop's ``Labels``, ``Result``, path or array with frames first; or a
        list of frames, such as an end-diastolic and an end-systolic one.
    second_view
        The view at right angles to it, for biplane volumes. Their beats are paired in order.
    value
        The cavity's class. By default, the longest class that surrounds no other.
    spacing
        Millimetres between pixels, in place of the files' own.
    image, second_image
        The views' scans, which give their spacing and frame times to labels that have none.

    Returns
    -------
    Ventricle
        A list of rows with ``edv_ml``, ``esv_ml``, ``ejection_fraction`` (from 0 to 1), the long
        axis's lengths and ``longitudinal_strain``; only the ratios, if the spacing is not known.
        Its ``medians`` are those over the beats.

    Raises
    ------
    InputError
        If the labels cannot be a ventricle, or it does not beat.

    References
    ----------
    .. [1] R. M. Lang et al., "Recommendations for cardiac chamber quantification by
       echocardiography in adults", Journal of the American Society of Echocardiography 28(1),
       1-39, 2015.

    Examples
    --------
    >>> y, x = np.ogrid[-90:10, -40:40]
    >>> diastole = (np.hypot(y / 80, x / 25) < 1) & (y < 0)
    >>> systole = (np.hypot(y / 68, x / 18) < 1) & (y < 0)
    >>> (beat,) = ventricle([diastole, systole], spacing=1)
    >>> round(beat["edv_ml"], -1), round(beat["ejection_fraction"], 1)
    (100.0, 0.6)
    """
    if second_view is None and second_image is not None:
        raise InputError("Found a second image, but not its labels. Give --second-view too.")
    given = [(labels, image)] + ([] if second_view is None else [(second_view, second_image)])
    views = [trace_view(view, value, spacing, scan) for view, scan in given]
    beats = [_find_view_beats(view) for view in views]
    rows = [
        {"beat": number} | _measure_beat(views, paired)
        for number, paired in enumerate(zip(*beats, strict=False), 1)
    ]
    notes = [note for view in views for note in view.notes]
    if not all(view.calibrated for view in views):
        notes.append("No spacing is known, so there are only ratios. Give --spacing for ml.")
    if len(views) == 2:
        notes += _compare_views(views, beats)
    return Ventricle(rows, views, list(dict.fromkeys(notes)))


def trace_view(
    source: ViewLike,
    value: int | None = None,
    spacing: float | Sequence[float] | None = None,
    image: ImageLike | None = None,
) -> ApicalView:
    """Trace the ventricle in each frame, whether it beats or not. See ``ventricle``."""
    first = source[0] if isinstance(source, list | tuple) and source else source
    background = first.background if isinstance(first, Result) else None
    if isinstance(image, np.ndarray) and image.ndim == 3 and image.shape[2] > 4:
        image = Image.from_array(image, frame_axis=0)  # as for the labels
    scan = None if image is None else as_image(image)
    labels = _read_view(source, spacing, scan)
    notes = []
    if value is None:
        value, classes = _choose_cavity(labels, background)
        if classes > 1:
            notes.append(f"Class {value} was taken for the cavity. Give --value for another.")
    tracings, faults = _trace_frames(labels, value)
    traced = [tracing for tracing in tracings if tracing]
    if not traced and not faults:
        raise InputError(f"{labels.name} has no class {value}. Give the cavity's with --value.")
    if faults.total() >= len(traced):
        raise InputError(
            f"{labels.name} does not show a left ventricle: class {value} "
            f"{faults.most_common(1)[0][0]}. Expected the whole cavity in an apical view."
        )
    notes += [
        f"Left out {count} of {labels.frames} frames, in which the cavity {fault}."
        for fault, count in faults.items()
    ]
    length = max(tracing.length for tracing in traced)
    if spacing is None and labels.sources and labels.grid.spacing == (1, 1) and length > MAX_LENGTH:
        labels = replace(labels, grid=replace(labels.grid, affine=None))
        notes.append(
            f"The file's 1 mm a pixel is not used: the cavity would be {length:.0f} mm long."
        )
    scan = scan if scan and scan.frames == labels.frames else None
    return ApicalView(labels, scan, value, tracings, tuple(notes))


def _read_view(source: Any, spacing: float | Sequence[float] | None, scan: Image | None) -> Labels:
    """Read a view as 2-D frames. Loops are often saved as volumes, with time for depth."""

    def read(part: Any) -> Labels:
        labels = part.labels if isinstance(part, Result) else as_labels(part)
        if scan and lacks_size(labels):
            return align_labels(labels, scan.grid, scan.frames)
        return labels

    if isinstance(source, list | tuple) and source and np.ndim(source[0]) != 1:
        stills = list(map(read, source))
        source = stills[0] if len(stills) == 1 else _join_frames(give_common_size(stills))
    labels = read(source)
    grid = labels.grid.squeezed()
    if grid.ndim == 3:
        if labels.frames > 1:
            raise InputError(f"{labels.name} has volumes over time; expected a 2-D apical view.")
        plane = grid.transposed([0, 1] if grid.order == "xyz" else [1, 2])
        labels = align_labels(labels, replace(plane, oriented=False))
    labels = align_labels(labels, labels.grid.squeezed())
    if scan and labels.times is None and scan.frames == labels.frames:
        labels = replace(labels, frame_interval=scan.frame_interval, frame_times=scan.frame_times)
    return calibrate(labels, scan.grid.squeezed() if scan else None, spacing)


def _join_frames(stills: Sequence[Labels]) -> Labels:
    first = stills[0]
    for still in stills:
        if still.frames > 1 or still.grid.squeezed().ndim == 3:
            raise InputError(
                f"{still.name} has several frames, where a list holds single ones. Give a second "
                "loop with --second-view (second_view)."
            )
    return replace(
        first,
        stack=np.stack([align_labels(still, first.grid).stack[0] for still in stills]),
        sources=tuple(path for still in stills for path in still.sources),
    )


def _choose_cavity(labels: Labels, background: int | None) -> tuple[int, int]:
    """Choose the cavity's class, and count the classes that there were to choose from.

    A wall or a background surrounds another class. Of the others, the atria and the right
    ventricle are shorter than the left ventricle.
    """
    lengths, surrounding = Counter[int](), Counter[int]()
    for index in _sample([index for index, frame in enumerate(labels.stack) if frame.any()]):
        frame = labels.stack[index]
        values = [value for value in np.unique(frame).tolist() if value not in (0, background)]
        if len(values) > 32:
            raise InputError(
                f"{labels.name} has {len(values)} values; expected labels, not an image."
            )
        pixels = {value: np.argwhere(frame == value) for value in values}
        for value, own in pixels.items():
            hull = convex_hull(own)
            lengths[value] += cv2.minEnclosingCircle(np.float32(hull * labels.grid.steps))[1]
            inside = np.zeros(frame.shape, np.uint8)
            cv2.fillConvexPoly(inside, hull[:, ::-1].astype(np.int32), 1)
            surrounding[value] += any(
                len(other) > 0.005 * len(own) and inside[tuple(other.T)].mean() > 0.6
                for other in pixels.values()
                if other is not own
            )
    if not lengths:
        raise InputError(f"{labels.name} has no object: there is no ventricle to measure.")
    return min(lengths, key=lambda value: (surrounding[value], -lengths[value])), len(lengths)


def _sample(items: list[Any]) -> list[Any]:
    return [items[index] for index in spread(len(items), SAMPLED_FRAMES)] if items else []


def _trace_frames(labels: Labels, value: int) -> tuple[list[Tracing | None], Counter[str]]:
    """Trace each frame that has the class, and count the reasons why some cannot be traced."""
    steps, outlines, faults = labels.grid.steps, {}, Counter[str]()
    for index in progress.track(range(labels.frames), "Tracing the ventricle", labels.frames):
        if (mask := labels.stack[index] == value).any():
            try:
                outlines[index] = outline_cavity(mask, steps)
            except NotAVentricle as fault:
                faults[str(fault)] += 1
    tracings: list[Tracing | None] = [None] * labels.frames
    if not outlines:
        return tracings, faults
    towards_base = find_base_direction(_sample(list(outlines.values())))
    for index, outline in outlines.items():
        try:
            tracings[index] = trace_ventricle(outline, towards_base, steps)
        except NotAVentricle as fault:
            faults[str(fault)] += 1
    return tracings, faults


def _find_view_beats(view: ApicalView) -> list[Beat]:
    name, volumes = view.labels.name, view.volumes
    traced = np.count_nonzero(volumes > 0)
    if traced == 1:
        raise InputError(
            f"{name} shows the ventricle in one frame. Give a cine loop, or an end-diastolic and "
            "an end-systolic frame."
        )
    if traced < MIN_FRAMES:  # someone has chosen these frames
        ends = int(np.nanargmax(volumes)), int(np.nanargmin(volumes))
        change = 1 - volumes[ends[1]] / volumes[ends[0]]
        beats = [Beat(*ends, change, whole=False)] if change > 0.01 else []
    else:
        beats = find_beats(volumes, view.labels.times, MIN_EJECTION)
    if not beats:
        raise InputError(
            f"Class {view.value} of {name} does not beat: its volume is steady, drifts or only "
            "jitters. Check the labels, or give an end-diastolic and an end-systolic frame alone."
        )
    for diastole, systole in (_tracings_of(view, beat) for beat in beats):
        if systole.length < (1 - MAX_SHORTENING) * diastole.length:
            raise InputError(
                f"Class {view.value} of {name} loses over half of its length, which no ventricle "
                "does. Expected frames over time, not slices of a volume."
            )
    return beats


def _tracings_of(view: ApicalView, beat: Beat) -> tuple[Tracing, Tracing]:
    diastole, systole = view.tracings[beat.largest], view.tracings[beat.smallest]
    assert diastole and systole
    return diastole, systole


def _measure_beat(views: Sequence[ApicalView], beats: Sequence[Beat]) -> Row:
    """Measure one beat, as each view shows it. Of two views, the longer axis counts."""
    row: Row = {}
    for prefix, view, beat in zip(("", "second_"), views, beats, strict=False):
        frames = {f"{prefix}ed": beat.largest, f"{prefix}es": beat.smallest}
        row |= {f"{phase}_frame": frame for phase, frame in frames.items()}
        if (times := view.labels.times) is not None:
            row |= {f"{phase}_time_s": round_figure(times[f]) for phase, f in frames.items()}

    pairs = [_tracings_of(view, beat) for view, beat in zip(views, beats, strict=True)]
    calibrated = all(view.calibrated for view in views)
    lengths = np.array([[tracing.length for tracing in pair] for pair in pairs])
    if not calibrated:  # the two views' pixels may differ in size, but they show one heart
        lengths /= lengths[:, :1]
    ed_length, es_length = lengths.max(axis=0)
    edv = disc_volume(ed_length, pairs[0][0].diameters, pairs[-1][0].diameters) / 1000
    esv = disc_volume(es_length, pairs[0][1].diameters, pairs[-1][1].diameters) / 1000
    strains = [es.border_length / ed.border_length - 1 for ed, es in pairs]
    figures = {
        "edv_ml": edv,
        "esv_ml": esv,
        "stroke_volume_ml": edv - esv,
        "ejection_fraction": 1 - esv / edv,
        "ed_length_mm": ed_length,
        "es_length_mm": es_length,
        "long_axis_shortening": 1 - es_length / ed_length,
        "longitudinal_strain": np.mean(strains),
    }
    for key, figure in figures.items():
        if calibrated or not key.endswith(("_ml", "_mm")):
            row[key] = round_figure(figure)
    return row | {"whole": all(beat.whole for beat in beats)}


def _compare_views(views: Sequence[ApicalView], beats: Sequence[list[Beat]]) -> list[str]:
    notes = []
    if len(beats[0]) != len(beats[1]):
        notes.append(
            f"The views have {len(beats[0])} and {len(beats[1])} beats. They are paired in order, "
            "and the rest are left out."
        )
    first, second = (
        np.median([_tracings_of(view, beat)[0].length for beat in own])
        for view, own in zip(views, beats, strict=True)
    )
    is_mismatched = abs(first - second) > MAX_LENGTH_MISMATCH * max(first, second)
    if is_mismatched and all(view.calibrated for view in views):
        notes.append(
            f"The long axis is {first:.0f} mm in one view and {second:.0f} mm in the other. "
            "The shorter may be foreshortened."
        )
    return notes
