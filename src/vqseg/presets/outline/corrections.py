"""Correct a trained model's labels by strokes, with the prompted network and only near them."""

from dataclasses import replace

import cv2
import numpy as np

from vqseg.imaging.morphology import distance_to
from vqseg.presets.outline.inputs import ObjectPrompt, logits_from_mask
from vqseg.presets.outline.marks import Strokes
from vqseg.presets.outline.roles import Roles
from vqseg.presets.outline.segmenter import PromptedSegmenter
from vqseg.presets.outline.window import Window

_ERASING_DEPTH = 0.55  # of the radius of a disc as large: a background stroke as deep removes it
_NEAR = 0.8  # of an object's depth: a stroke of its class as near as this extends it


def apply_corrections(
    labels: np.ndarray, strokes: Strokes, roles: Roles, outliner: PromptedSegmenter
) -> np.ndarray:
    """``labels`` of one picture, changed where ``strokes`` contradict them."""
    if not strokes:
        return labels
    out, gains = labels.copy(), []
    for value in sorted({*np.unique(labels).tolist(), *strokes} - {roles.background}):
        before = labels == value
        after = _region(before, ObjectPrompt(*roles.split(value, strokes)), outliner)
        out[before & ~after] = roles.background
        gains.append((value, after & ~before))
    for value, gained in gains:
        out[gained] = value
    return out


def _region(before: np.ndarray, prompts: ObjectPrompt, outliner: PromptedSegmenter) -> np.ndarray:
    whole, after = Window.whole(before.shape), before.copy()
    count, parts = cv2.connectedComponents(before.view(np.uint8))
    inside = prompts.inside
    for part in (parts == number for number in range(1, count)):
        depth, gap = distance_to(~part), distance_to(part)
        is_near = gap[tuple(inside.T)] <= _NEAR * depth.max()
        own, inside = inside[is_near], inside[~is_near]
        wrong = np.vstack(
            [own[~part[tuple(own.T)]], prompts.outside[part[tuple(prompts.outside.T)]]]
        )
        if not len(wrong):
            continue
        if not len(own) and depth[tuple(wrong.T)].max() >= _ERASING_DEPTH * np.sqrt(
            part.sum() / np.pi
        ):
            after &= ~part
            continue
        guided = replace(prompts, inside=own, mask=logits_from_mask(part, outliner.spacing))
        changed = part != (outliner.one_pass(guided).on(whole, before.shape) > 0)
        # A stroke that is deep in an error speaks for more of it.
        marks = np.zeros_like(part)
        marks[tuple(wrong.T)] = True
        reach = 2 * (depth + gap)[marks].max() + 0.25 * depth.max()
        after ^= _joined(changed & (distance_to(marks) < reach), marks)
    if len(inside):
        for found in outliner.outline(replace(prompts, inside=inside)):
            after |= found.on(whole, before.shape) > 0
    return after


def _joined(region: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """The parts of a region that hold marks."""
    parts = cv2.connectedComponents(region.view(np.uint8))[1]
    return region & np.isin(parts, np.unique(parts[marks]))
