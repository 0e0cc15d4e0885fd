"""Exchange strokes, labels, prompts and classes with files and studies, and settle the background.

In a study's files the background of outlined objects is 0. In the viewer 0 is unpainted, so the
background is a class.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from vqseg.core.errors import InputError
from vqseg.core.frames import map_frames
from vqseg.core.image import Labels, lowest_unused
from vqseg.core.prompts import Box, Point, Shape
from vqseg.io.label_values import distinct
from vqseg.pipeline.prompts import check_prompts, parse_prompts
from vqseg.presets.models import load_model
from vqseg.viewer import edits
from vqseg.viewer.engine import Engine
from vqseg.viewer.project import Project
from vqseg.viewer.stacks import SavedLabels, renumber, require_label
from vqseg.viewer.state import BACKGROUND_NAME, OBJECT_NAME, Classes, State


def add_shorthands(engine: Engine, state: State, **shorthands: Any) -> State:
    """Add ``segment``'s ``click``, ``box`` and ``polygon``, as the first class of objects."""
    if all(given is None for given in shorthands.values()):
        return state
    grid, value = engine.file_image.grid, edits.object_class(state, None)
    prompts = check_prompts(parse_prompts(grid, **shorthands), grid, engine.scan.task, state.preset)
    flat = [grid.shape.index(1)] if grid.squeezed() is not grid else []  # checking drops that axis
    shapes: list[Shape] = [Point(tuple(np.insert(p.index, flat, 0)), value) for p in prompts.points]
    for low, high in (np.reshape(box.bounds, (2, -1)) for box in prompts.boxes):
        shapes.append(Box((*np.insert(low, flat, 0), *np.insert(high, flat, 1)), value))
    for polygon in prompts.polygons:
        vertices = np.insert(polygon.vertices, flat, 0, axis=1)
        shapes.append(edits.make_polygon(state, value, vertices, 0))
    return replace(state, prompts=(*state.prompts, *shapes))


def import_strokes(engine: Engine, state: State, labels: Labels, keep_classes: bool) -> State:
    """Replace the strokes by those of a file, with its names and colours.

    If another value than the state's background turns out to be the file's, the default classes
    change roles. If the user has named the classes, or with ``keep_classes``, they stay, and the
    strokes of the two values are exchanged.
    """
    keep_classes |= not state.classes.is_default(state.preset)
    state = _set_all_strokes(engine, state, labels)
    names = {value: name for value, name in labels.names.items() if value}
    background = state.background
    if background and not engine.is_automatic and names.get(background) != state.names[background]:
        found = _find_named_background(labels) or engine.infer_background(state)
        if found and found != background and {found, background} & state.strokes.values:
            if keep_classes:
                return edits.exchange_values(state, found, background)
            state = edits.set_background(state, found)
    names, colours = {**state.names, **names}, {**state.colours, **labels.colours}
    return replace(state, classes=replace(state.classes, names=names, colours=colours))


def import_labels(engine: Engine, state: State, given: Labels) -> State:
    """Show finished labels, as strokes that cover the scan. The brush then changes them."""
    labels = engine.scan.placed(given, state.preset)
    labels, values = zero_background(labels, state.abilities.finds_objects)
    if background := state.background:
        if not values:
            return edits.mark_empty(state)
        if background in values:
            raise InputError(
                f"{given.name} has an object of the value {background}, which is the background "
                "in this study. Renumber it."
            )
        labels, values = _renumber_labels(labels, 0, background), values | {background}
    state = _set_all_strokes(engine, state, labels)
    background = background if state.is_outlining else None
    engine.keep(state, SavedLabels.compress(labels.stack, values, background))
    return state


def export_labels(engine: Engine, state: State) -> Labels:
    """Return the labels on the grid of the scan's file, with 0 around outlined objects."""
    labels = replace(engine.labels(state), grid=engine.file_image.grid)
    background = engine.outcome(state).background
    return _renumber_labels(labels, background, 0) if background else labels


def zero_background(labels: Labels, finds_objects: bool) -> tuple[Labels, set[int]]:
    """Give the background of a file's labels the value 0. Return them, and their other values."""
    values = {value for frame in labels.stack for value in distinct(frame)}
    require_label(max(values))
    if finds_objects and 0 not in values and not labels.cropped:  # as 'vqseg segment' writes them
        first = labels.stack[0].squeeze()
        border = np.concatenate([first.take([0, -1], axis).ravel() for axis in range(first.ndim)])
        background = _find_named_background(labels) or int(np.bincount(border).argmax())
        labels, values = _renumber_labels(labels, background, 0), values - {background}
    return labels, values - {0}


def adopt_classes(engine: Engine, state: State, classes: Classes) -> State:
    """Take a study's classes. Marks and saved labels of the background get the study's value."""
    saved, old, new = engine.saved(state), state.background, classes.background
    if old and new and old != new:
        state = edits.exchange_values(state, old, new)
        if saved:
            saved = saved.renumber({old: new, new: old})
    state = state.with_classes(classes)
    if saved and not engine.saved(state):
        engine.keep(state, saved)
    return state


def restore_project(engine: Engine, project: Project, keep_labels: bool) -> State:
    """Give an engine a project's codebook and labels, and return the project's state."""
    state, labels = project.state, project.labels if keep_labels else None
    engine.codebook_model = project.codebook or engine.codebook_model
    if project.legacy_model and keep_labels:
        model = load_model(project.legacy_model)
        scribbles = Labels(state.strokes, engine.file_image.grid)
        result = engine.scan.segment(scribbles=scribbles, model=model, seed=project.seed)
        labels = SavedLabels.compress(result.labels.stack, result.classes, result.background)
    if project.infer_background and not engine.is_automatic:
        found = labels.background if labels else engine.infer_background(state)
        state = _settle_background(state, found)
    state = require_background(engine, state)
    if labels:
        engine.keep(state, labels)
    return state


def require_background(engine: Engine, state: State) -> State:
    """Give a state a background if its preset needs one: a class painted as such, or a new one."""
    if state.background or not state.abilities.finds_objects:
        return state
    return _settle_background(state, engine.infer_background(state) if state.strokes.runs else None)


def _settle_background(state: State, found: int | None) -> State:
    """Act on the background that was ``found`` in the strokes, which may be an unpainted value."""
    painted = state.strokes.values
    if state.background and (found is None or not {found, state.background} & painted):
        return state
    if not (found and (found in painted or state.names.get(found) == OBJECT_NAME)):
        found = lowest_unused(state.names)
    return edits.set_background(state, found)


def _set_all_strokes(engine: Engine, state: State, labels: Labels) -> State:
    strokes = state.strokes.clear()
    for frame, array in enumerate(engine.scan.frames_of(labels)):
        strokes = strokes.with_frame(frame, array.reshape(strokes.shape))
    return edits.set_strokes(state, strokes)


def _find_named_background(labels: Labels) -> int | None:
    return next((v for v, name in labels.names.items() if name.casefold() == BACKGROUND_NAME), None)


def _renumber_labels(labels: Labels, old: int, new: int) -> Labels:
    return replace(
        labels,
        stack=map_frames(lambda frame: renumber(frame, {old: new}), labels.stack),
        names={value: name for value, name in labels.names.items() if value != old},
        colours={value: colour for value, colour in labels.colours.items() if value != old},
    )
