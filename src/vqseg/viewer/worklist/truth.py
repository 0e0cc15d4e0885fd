"""Finished labels, between a study's files and the viewer.

In a file, the background of outlined objects is 0. In the viewer 0 is unpainted, so the background
is a class.
"""

from dataclasses import replace

import numpy as np

from vqseg.core.errors import InputError
from vqseg.core.frames import map_frames
from vqseg.core.image import Labels
from vqseg.io.label_values import distinct
from vqseg.viewer.saved import SavedLabels
from vqseg.viewer.session import Session
from vqseg.viewer.state import MOST_CLASSES, REST


def as_truth(session: Session) -> Labels:
    """The session's labels, on the grid of its scan's file and with 0 around outlined objects."""
    labels = replace(session.labels, grid=session.engine.file_image.grid)
    if (background := session.engine.background(session.state)) is None:
        return labels
    rest = [v for v, name in labels.names.items() if name.casefold() == REST] or [background]
    return _relabelled(labels, rest, 0)


def given_labels(labels: Labels, finds_objects: bool) -> tuple[Labels, set[int]]:
    """Labels from a file, with 0 for any background, and the other values in them."""
    values = {value for frame in labels.stack for value in distinct(frame)}
    if max(values) > MOST_CLASSES:
        raise InputError(
            f"{labels.name} holds the value {max(values)}; the viewer takes classes from 1 to "
            f"{MOST_CLASSES}. Renumber them."
        )
    if finds_objects and 0 not in values:  # as 'vqseg segment' writes them
        first = labels.stack[0].squeeze()
        edges = [first.take([0, -1], axis).ravel() for axis in range(first.ndim)]
        background = int(np.bincount(np.concatenate(edges)).argmax())
        labels, values = _relabelled(labels, [background], 0), values - {background}
    return labels, values - {0}


def start_from(session: Session, given: Labels) -> None:
    """Show finished labels, as strokes that cover the scan. The brush then changes them."""
    engine, abilities = session.engine, session.state.abilities
    labels = engine.scan.placed(given, session.state.preset)
    labels, values = given_labels(labels, abilities.finds_objects)
    background = None
    if abilities.finds_objects and not values:
        session.mark_empty()
        return session.start_from()
    if abilities.finds_objects:
        session.state = session.state.with_background()
        background = session.state.background or 0
        labels, values = _relabelled(labels, [0], background), values | {background}
    session.load_strokes(replace(labels, names={}, colours={}))
    background = background if abilities.takes_box else None
    engine.keep(session.state, SavedLabels.of(labels.stack, sorted(values), background))
    session.start_from()


def _relabelled(labels: Labels, old: list[int], new: int) -> Labels:
    table = np.arange(MOST_CLASSES + 1, dtype=np.uint8)
    table[old] = new
    names, colours = (
        {value: text for value, text in each.items() if value not in old}
        for each in (labels.names, labels.colours)
    )
    return replace(labels, stack=map_frames(table.take, labels.stack), names=names, colours=colours)
