"""Score labels against a reference."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from math import isnan, nan
from typing import Any

import numpy as np

from vqseg.analysis.metrics import Contingency, LesionCounts, hausdorff95, match_lesions
from vqseg.core.errors import InputError
from vqseg.core.image import Labels
from vqseg.io.inputs import LabelsLike, as_labels, give_common_size, lacks_size

MAX_CELLS = 1_000_000  # of a contingency table that is written out in full
MAX_NAMED = 12  # pairs of classes in a note
_RENUMBERED = "The two maps number their classes differently. Scored {}, by {}."

Pairing = tuple[dict[int, int], tuple[str, ...]]  # the true class of each label, and notes on that


class Evaluation:
    """What ``evaluate`` gives: scores for each class but 0, by its value in the truth.

    Parameters
    ----------
    labels, truth
        Two label maps on one grid.
    match
        As for ``evaluate``.

    Attributes
    ----------
    dice, detection, false_alarms, hausdorff95
        Class -> score; NaN where it is undefined. ``detection`` is the sensitivity, and
        ``false_alarms`` the false-positive rate. Distances are in ``unit``.
    volume_error
        Class -> (labelled - true) / true voxels.
    true_lesions, lesion_detection, false_lesions
        Class -> the truth's connected objects, the fraction of them that the class's labels touch,
        and the labels' objects that touch none. A loop's are counted in each frame.
    contingency
        Voxel counts, by the values in the two maps.
    renaming
        The true value that each label was scored as.
    notes
        What was done, or should be known, about the numbering.

    Examples
    --------
    >>> scores = vqseg.evaluate(np.array([[1, 1, 2, 2]]), np.array([[1, 2, 2, 2]]))
    >>> scores.dice[2], scores.rows()[1]["false_alarms"]
    (0.8, 0.0)
    >>> scores.to_dict()["contingency"]["counts"]
    [[1, 0], [1, 2]]
    """

    def __init__(self, labels: Labels, truth: Labels, match: bool | None = None) -> None:
        if labels.frames != truth.frames:
            raise InputError(
                f"{labels.name} has {labels.frames} frames, but {truth.name} has {truth.frames}. "
                "Give a truth for every frame."
            )
        self._labels, self._truth = labels, truth
        self._grid = labels.grid if labels.grid.spacing else truth.grid
        self.unit = "mm" if self._grid.spacing else "px"
        self.contingency = table = Contingency.of(self._frames())
        if table.truth == table.labels == (0,):
            raise InputError(f"{labels.name} and {truth.name} are both all 0: nothing to score.")
        by_name = _pair_by_name(table, labels.names, truth.names) if match is None else None
        self.renaming, self.notes = by_name or _pair_classes(table, match)
        self.classes = tuple(sorted({*table.truth, *self.renaming.values()} - {0}))
        rates = table.rates(self.renaming)
        self.dice, self.detection, self.false_alarms, self.volume_error = (
            {value: rates[value][column] for value in self.classes} for column in range(4)
        )

    @property
    def mean_dice(self) -> float:
        """The mean of the classes' Dice scores."""
        return float(np.mean(list(self.dice.values())))

    @cached_property
    def hausdorff95(self) -> dict[int, float]:
        distances = hausdorff95(self._numbered_frames(), len(self.classes), self._grid.steps)
        return dict(zip(self.classes, distances, strict=True))

    @property
    def true_lesions(self) -> dict[int, int]:
        return {value: counts.true for value, counts in self._lesions.items()}

    @property
    def lesion_detection(self) -> dict[int, float]:
        return {value: counts.detection for value, counts in self._lesions.items()}

    @property
    def false_lesions(self) -> dict[int, int]:
        return {value: counts.false for value, counts in self._lesions.items()}

    @cached_property
    def _lesions(self) -> dict[int, LesionCounts]:
        counts = match_lesions(self._numbered_frames(), len(self.classes))
        return dict(zip(self.classes, counts, strict=True))

    def rows(self) -> list[dict[str, Any]]:
        """Give the scores as a row for each class, with None for NaN."""
        columns: dict[str, Mapping[int, float]] = {
            "dice": self.dice,
            "detection": self.detection,
            "false_alarms": self.false_alarms,
            f"hausdorff95_{self.unit}": self.hausdorff95,
            "volume_error": self.volume_error,
            "true_lesions": self.true_lesions,
            "lesion_detection": self.lesion_detection,
            "false_lesions": self.false_lesions,
        }
        return [
            {"class": value}
            | {k: None if isnan(v[value]) else v[value] for k, v in columns.items()}
            for value in self.classes
        ]

    def to_dict(self) -> dict[str, Any]:
        """Give the mean Dice, ``rows``, renaming, contingency table and notes as JSON values."""
        table = self.contingency
        is_small = len(table.truth) * len(table.labels) <= MAX_CELLS
        return {
            "mean_dice": self.mean_dice,
            "classes": self.rows(),
            "renaming": {str(label): value for label, value in self.renaming.items()},
            "contingency": {
                "truth": list(table.truth),
                "labels": list(table.labels),
                "counts": table.counts.tolist() if is_small else None,
                "cells": table.cells(),
            },
            "notes": list(self.notes),
        }

    def __repr__(self) -> str:
        scores = ", ".join(f"{value}: {score:.3f}" for value, score in self.dice.items())
        return f"Evaluation(mean_dice={self.mean_dice:.3f}, dice={{{scores}}}, notes={self.notes})"

    def _frames(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return zip(self._labels.stack, self._truth.stack, strict=True)

    def _numbered_frames(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Pair the frames, with each class renumbered to its place in ``classes``, from 1."""
        place = {value: number for number, value in enumerate((0, *self.classes))}
        table = self.contingency
        given = _make_renumberer(table.labels, [place[self.renaming[v]] for v in table.labels])
        true = _make_renumberer(table.truth, [place[value] for value in table.truth])
        return ((given(labels), true(truth)) for labels, truth in self._frames())


def _make_renumberer(values: Sequence[int], numbers: Sequence[int]) -> Callable[..., np.ndarray]:
    """Make a function that replaces each of the ascending ``values`` by its number."""
    keys, table = np.array(values), np.array(numbers, np.min_scalar_type(max(numbers)))
    if tuple(numbers) == tuple(values):
        return np.asarray
    return lambda frame: table[np.searchsorted(keys, frame)]


def _pair_by_name(
    table: Contingency, names: Mapping[int, str], true_names: Mapping[int, str]
) -> Pairing | None:
    """Pair the classes if the truth has the name of every label, but numbers some otherwise."""
    true_values = {name.casefold(): value for value, name in true_names.items()}
    own = {label: names.get(label, "").casefold() for label in table.labels if label}
    is_unique = len(true_values) == len(true_names) and len(set(own.values())) == len(own)
    if not is_unique or not all(name in true_values for name in own.values()):
        return None
    renaming = {label: true_values[own[label]] if label else 0 for label in table.labels}
    if all(label == value for label, value in renaming.items()):
        return None
    return renaming, (_RENUMBERED.format(_list_pairs(renaming), "name"),)


def _list_pairs(renaming: Mapping[int, int]) -> str:
    named = [f"{label} as {value}" for label, value in renaming.items() if label]
    return ", ".join(named[:MAX_NAMED]) + (" and so on" if len(named) > MAX_NAMED else "")


def _pair_classes(table: Contingency, match: bool | None) -> Pairing:
    """Pair the classes by their values or, if the maps use different ones, by overlap."""
    same = {label: label for label in table.labels}
    if match is False:
        return same, ()
    alike = not match and table.is_numbered_alike()
    if alike and 1.5 * table.count_agreeing(same) >= table.count_agreeing():
        return same, ()  # no renaming could do much better
    best = table.best_renaming()
    pairs = _list_pairs(best)
    if best == same:
        return same, ()
    if not alike:
        return best, (_RENUMBERED.format(pairs, "overlap"),)
    if table.count_agreeing(best) <= 1.5 * table.count_agreeing(same):
        return same, ()
    return same, (
        f"Classes were scored by their values, but overlap suggests {pairs}. If the numbers are "
        "arbitrary, use --match (match=True).",
    )


def evaluate(labels: LabelsLike, truth: LabelsLike, *, match: bool | None = None) -> Evaluation:
    """Score labels against a truth: by overlap, distance, volume and lesion by lesion.

    Classes are paired by name if both maps have the same names, and else by value. If they use
    different values (1/2 against 0/255), or with ``match=True``, classes are paired by overlap.
    A warning says which values were paired.

    Parameters
    ----------
    labels, truth
        ``Labels``, arrays or paths, on one grid.
    match
        Whether to pair classes by overlap (True) or by value (False), whatever values they have.

    Returns
    -------
    Evaluation
        By true class: ``dice``, ``detection``, ``false_alarms``, ``hausdorff95``,
        ``volume_error``, ``true_lesions``, ``lesion_detection`` and ``false_lesions``.

    References
    ----------
    .. [1] L. R. Dice, "Measures of the amount of ecologic association between species", Ecology
       26(3), 297-302, 1945.
    .. [2] D. P. Huttenlocher, G. A. Klanderman and W. J. Rucklidge, "Comparing images using the
       Hausdorff distance", IEEE Transactions on Pattern Analysis and Machine Intelligence 15(9),
       850-863, 1993.

    Examples
    --------
    >>> import numpy as np
    >>> evaluate(np.array([[1, 1, 2, 2]]), np.array([[1, 2, 2, 2]])).dice[2]
    0.8
    """
    evaluation = compare(labels, truth, match)
    for note in evaluation.notes:
        warnings.warn(note, stacklevel=2)
    return evaluation


def compare(labels: LabelsLike, truth: LabelsLike, match: bool | None = None) -> Evaluation:
    """Evaluate without warnings, for callers that show the notes themselves."""
    found = labels if hasattr(labels, "shape") else as_labels(labels)
    if not hasattr(truth, "shape"):
        truth = as_labels(truth)
        if isinstance(found, Labels) and lacks_size(found) and lacks_size(truth):
            found, truth = give_common_size([found, truth])
            evaluation = Evaluation(found, as_labels(truth, found.grid, found.frames), match)
            # This rate would depend on the image's size, which neither file has.
            evaluation.false_alarms = dict.fromkeys(evaluation.classes, nan)
            return evaluation
        # An array takes the file's grid, and so do ImageJ's ROIs, which have no size.
        if not lacks_size(truth) and (not isinstance(found, Labels) or lacks_size(found)):
            return Evaluation(as_labels(found, truth.grid, truth.frames), truth, match)
    labels = as_labels(found)
    return Evaluation(labels, as_labels(truth, labels.grid, labels.frames), match)
