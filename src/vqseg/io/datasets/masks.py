"""What NAME_mask means in a folder of cases: an object's true outline, or the region to segment."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import numpy as np

from vqseg.core.errors import InputError
from vqseg.io.datasets.cases import Case
from vqseg.io.inputs import as_labels

PAIRS_COMPARED = 8
_AS_TRUTH = "NAME_mask was taken as the true outline. For a region to segment, use a table."
_AS_REGION = "NAME_mask was taken as the region to segment: nothing outside it is labelled."
_AS_PART = "NAME_labels is the truth. NAME_mask outlines part of it, and is no region to segment."


def masks_as_regions(cases: Sequence[Case]) -> list[Case]:
    """The cases as they are, with a note on each NAME_mask that confines a scan NAME."""
    return [
        _noted(case, _AS_REGION) if case.mask and case.mask.parent.name != case.name else case
        for case in cases
    ]


def masks_as_outlines(cases: Sequence[Case]) -> list[Case]:
    """The cases with their masks as labels: collections of objects call the outline its mask.

    Where cases have labels too, those are the truth. The masks are then regions, if they enclose
    the labelled objects with room to spare, and else only another form of the truth.
    """
    both = [case for case in cases if case.mask and case.labels]
    if not both:
        return [
            _noted(replace(case, mask=None, labels=case.mask), _AS_TRUTH) if case.mask else case
            for case in cases
        ]
    votes = list(islice(_enclosures(both), PAIRS_COMPARED))
    if votes and all(votes):
        return [_noted(case, _AS_REGION) if case.mask else case for case in cases]
    return [_noted(replace(case, mask=None), _AS_PART) if case.mask else case for case in cases]


def _enclosures(cases: Sequence[Case]) -> Iterator[bool]:
    """For each readable case with an object, whether its mask is a region around that."""
    for case in cases:
        assert case.labels and case.mask
        with suppress(InputError):
            labels = as_labels(case.labels)
            inside, first = as_labels(case.mask, labels.grid).stack[0] != 0, labels.stack[0]
            objects = first != first.min()
            if size := np.count_nonzero(objects):
                yield bool(inside[objects].mean() >= 0.95 and np.count_nonzero(inside) >= 2 * size)


def _noted(case: Case, note: str) -> Case:
    return replace(case, notes=(*case.notes, note))
