"""Keep of a network's answer only the objects that were asked for, each without holes."""

import cv2
import numpy as np

from vqseg.imaging.morphology import distance_to
from vqseg.presets.outline.inputs import ObjectPrompt
from vqseg.presets.outline.window import MAX_ODDS, Estimate, Window

_FORCED = 0.5  # log-odds, of a cell that is overruled
_WIDTH, _SLOPE = 0.8, 4  # cells that a stroke settles around it, and log-odds a cell beyond
_CANDIDATE_BIAS = 1.5  # log-odds


def prompted_objects(probabilities: np.ndarray, window: Window, prompts: ObjectPrompt) -> Estimate:
    """The objects that were asked for, in a network's answer whose first class is the background.

    Those are the regions that hold object strokes and, if there is another prompt, the largest.
    Strokes settle their own cells, and holes are filled unless they hold a stroke.
    """
    odds = log_odds(probabilities)
    inside, outside = (window.mark(each, len(odds)) for each in (prompts.inside, prompts.outside))
    if outside.any():
        odds = np.minimum(odds, _SLOPE * (distance_to(outside) - _WIDTH))
    if prompts.ring is not None:
        outside = prompts.marks(window, len(odds))[1]
        odds = np.where(outside, np.minimum(odds, -_FORCED), odds)
    if inside.any():
        odds = np.maximum(odds, _SLOPE * (_WIDTH - distance_to(inside)))
    count, gaps = cv2.connectedComponents((odds <= 0).view(np.uint8), connectivity=4)
    is_hole = np.ones(count, bool)
    is_hole[np.concatenate([[0], gaps[outside], gaps[0], gaps[-1], gaps[:, 0], gaps[:, -1]])] = (
        False
    )
    odds[is_hole[gaps]] = _FORCED
    count, regions = cv2.connectedComponents((odds > 0).view(np.uint8))
    is_dropped = np.arange(count) > 0
    is_dropped[regions[inside]] = False
    has_more = prompts.box or prompts.guide or prompts.ring is not None
    if count > 1 and (has_more or not inside.any()):
        is_dropped[1 + np.bincount(regions.ravel())[1:].argmax()] = False
    odds[is_dropped[regions]] = -_FORCED
    return Estimate(window, odds)


def log_odds(probabilities: np.ndarray) -> np.ndarray:
    """Of all other classes against the first."""
    odds = np.log((probabilities[1:].sum(axis=0) + 1e-7) / (probabilities[0] + 1e-7))
    return odds.clip(-MAX_ODDS, MAX_ODDS)


def likeliest_parts(odds: np.ndarray, most: int) -> list[np.ndarray]:
    """The log-odds of each of up to ``most`` separate regions alone, the weightiest first."""
    count, regions = cv2.connectedComponents((odds > 0).view(np.uint8))
    weights = np.bincount(regions.ravel(), odds.ravel().clip(0, 3), count)[1:]
    return [
        np.where((regions == n) | (regions == 0), odds, np.float32(-MAX_ODDS))
        for n in 1 + np.argsort(-weights)[:most]
    ]


def candidates(probabilities: np.ndarray, most: int) -> list[np.ndarray]:
    """The parts that deserve a closer look: doubtful ones too, and always the likeliest place."""
    odds = log_odds(probabilities)
    return likeliest_parts(odds + _CANDIDATE_BIAS - min(odds.max(), 0), most)
