"""From a preset's outcome to a result: masked, with its strokes restored, on the source's grid."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from vqseg import presets
from vqseg.core.frames import Stack, lazy_stack
from vqseg.core.image import Image, Labels, whole_numbers
from vqseg.core.outputs import OUTPUTS
from vqseg.core.result import Map, Result
from vqseg.io.channels import UNLABELLED
from vqseg.io.transforms import write_transform
from vqseg.io.write import write
from vqseg.presets.contract import Outcome, Task


def make_result(
    outcome: Outcome,
    task: Task,
    image: Image,
    sources: tuple[Path, ...],
    strokes: Labels | None,
    settings: dict[str, Any],
) -> Result:
    """Place an outcome on ``image``, the scan as it was given, whose files are ``sources``."""
    grid, frames = image.grid, len(outcome.labels)
    sources += strokes.sources if strokes else ()
    interval = image.frame_interval if frames > 1 else None
    times = image.frame_times if frames > 1 else None
    dtype = np.min_scalar_type(max(outcome.classes))

    def apply_mask(values: np.ndarray, frame: int) -> np.ndarray:
        if task.measured is not None and frames > 1:
            values = values * task.measured[frame]
        return values if task.mask is None else values * task.mask

    def stroke_labels(given: np.ndarray) -> np.ndarray:
        """Give the label of each painted value."""
        values = given
        for value, label in outcome.stroke_values.items():
            values = np.where(given == value, np.int64(label), values)
        return values

    def labels_at(stack: Stack, frame: int) -> np.ndarray:
        labels = apply_mask(stack[frame].astype(dtype), frame)
        if (painted := task.scribbles.get(frame)) is not None:
            places = np.flatnonzero(painted != 0)
            labels.flat[places] = stroke_labels(painted.flat[places])
        return labels.reshape(grid.shape)

    def map_at(name: str, stack: Stack, frame: int) -> np.ndarray:
        values = apply_mask(stack[frame], frame)
        if OUTPUTS[name].is_labels:
            return whole_numbers(values, name).reshape(grid.shape)
        if name == "probabilities" and (painted := task.scribbles.get(frame)) is not None:
            values, labels = values.copy(order="K"), stroke_labels(painted[painted != 0])
            values[:, painted != 0] = np.equal.outer(outcome.classes, labels)
        return values.reshape(-1, *grid.shape)

    def place_map(name: str, given: Map) -> Any:
        output, computed = OUTPUTS[name], given()
        if output.kind == "transform" or isinstance(computed, Image | Labels):
            return computed
        stack = lazy_stack(frames, partial(map_at, name, computed))
        if not output.is_labels:
            return Image(stack, grid, frame_interval=interval, sources=sources, frame_times=times)
        colours = {1: output.colour} if output.colour else {}
        return Labels(stack, grid, given.names, colours, interval, sources, frame_times=times)

    maps = {}
    for name, compute in outcome.maps.items():
        given = compute if isinstance(compute, Map) else Map(compute)
        maps[name] = replace(given, compute=partial(place_map, name, given))

    def drop_renumbered(by_value: Mapping[int, str]) -> dict[int, str]:
        """Leave out the strokes' values to which the preset gave another label."""
        return {v: text for v, text in by_value.items() if outcome.stroke_values.get(v, v) == v}

    names = {**outcome.model.class_names, **drop_renumbered(strokes.names if strokes else {})}
    colours = drop_renumbered(strokes.colours if strokes else {})
    notes = task.image.notes
    if presets.abilities(settings["preset"]).registers_channels:  # it labels from the others there
        notes = tuple(note.removesuffix(f" {UNLABELLED}") for note in notes)

    def place_labels(found: Stack) -> Labels:
        stack = lazy_stack(frames, partial(labels_at, found))
        return Labels(stack, grid, names, colours, interval, sources, frame_times=times)

    return Result(
        labels=place_labels(outcome.labels),
        model=outcome.model,
        classes=outcome.classes,
        maps=maps,
        settings=settings,
        notes=notes + outcome.notes,
        checks=dict(outcome.checks),
        background=outcome.background,
        absent=outcome.absent,
        list_readings=outcome.readings,
        list_alternatives=lambda: tuple(map(place_labels, outcome.alternatives())),
    )


def write_map(item: Any, path: Path) -> None:
    """Write what ``Result.map`` gave: labels, an image or a transform."""
    if isinstance(item, Image | Labels):
        write(item, path)
    else:
        write_transform(item, path)
