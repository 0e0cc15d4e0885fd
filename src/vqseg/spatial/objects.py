"""Keep of a network's answer only the objects that were asked for, each without holes."""

import cv2
import numpy as np

from vqseg.prepare.prompts import Prompts
from vqseg.prepare.window import SURE, Estimate, Window

_LEAN = 0.5  # log-odds, of a cell that is overruled


def prompted_objects(
    probabilities: np.ndarray, window: Window, prompts: Prompts
) -> tuple[Estimate, np.ndarray]:
    """``marked_objects`` of a network's answer, whose first class is the background."""
    odds = np.log((probabilities[1:].sum(axis=0) + 1e-7) / (probabilities[0] + 1e-7))
    is_marked = prompts.box is None and prompts.ring is None and prompts.guide is None
    odds, regions = marked_objects(
        odds.clip(-SURE, SURE),
        *prompts.marks(window, len(odds)),
        and_largest=not (is_marked and len(prompts.inside)),
    )
    return Estimate(window, odds), regions


def marked_objects(
    odds: np.ndarray, inside: np.ndarray, outside: np.ndarray, *, and_largest: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The log-odds of the regions that hold ``inside`` cells, and the regions' numbers from 1.

    Marked cells take their marks. Holes are filled unless they hold an ``outside`` cell.

    Parameters
    ----------
    and_largest
        Keep the largest region too, whether it is marked or not.
    """
    odds = np.where(outside, np.minimum(odds, -_LEAN), odds)
    odds = np.where(inside, np.maximum(odds, _LEAN), odds)
    count, gaps = cv2.connectedComponents((odds <= 0).view(np.uint8), connectivity=4)
    is_hole = np.ones(count, bool)
    is_hole[np.concatenate([[0], gaps[outside], gaps[0], gaps[-1], gaps[:, 0], gaps[:, -1]])] = (
        False
    )
    odds[is_hole[gaps]] = _LEAN
    count, regions = cv2.connectedComponents((odds > 0).view(np.uint8))
    is_kept = np.zeros(count, bool)
    is_kept[regions[inside]] = True
    if and_largest and count > 1:
        is_kept[1 + np.bincount(regions.ravel())[1:].argmax()] = True
    regions = (np.cumsum(is_kept) * is_kept)[regions]
    return np.where(regions > 0, odds, np.minimum(odds, -np.minimum(abs(odds), 2 * _LEAN))), regions
