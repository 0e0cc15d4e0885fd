"""Correct given labels by strokes, with the prompted network and only near the strokes."""

from dataclasses import replace

import numpy as np

from vqseg.imaging.morphology import components, distance_to, seeded_components
from vqseg.presets.outline.channels import outline_objects
from vqseg.presets.outline.inputs import ObjectPrompt, logits_from_mask
from vqseg.presets.outline.marks import Strokes
from vqseg.presets.outline.roles import Roles
from vqseg.presets.outline.segmenter import PromptedSegmenter
from vqseg.presets.outline.window import Window

_ERASING_DEPTH = 0.55  # of the radius of a disc as large: a background stroke as deep removes it
_NEAR = 0.8  # of an object's depth: a stroke of its class as near as this extends it


def apply_corrections(
    labels: np.ndarray, strokes: Strokes, roles: Roles, segmenter: PromptedSegmenter
) -> np.ndarray:
    """Change a 2-D image's ``labels`` where ``strokes`` contradict them."""
    if not strokes:
        return labels
    out, gains = labels.copy(), []
    for value in sorted({*np.unique(labels).tolist(), *strokes} - {roles.background}):
        before = labels == value
        after = _correct_class(before, ObjectPrompt(*roles.split(value, strokes)), segmenter)
        out[before & ~after] = roles.background
        gains.append((value, after & ~before))
    for value, gained in gains:
        out[gained] = value
    return out


def _correct_class(
    before: np.ndarray, prompt: ObjectPrompt, segmenter: PromptedSegmenter
) -> np.ndarray:
    """Extend, trim or remove each object of one class, and add those that strokes mark anew."""
    whole, after, free = Window.whole(before.shape), before.copy(), prompt.inside
    parts, count = components(before)
    for part in (parts == number for number in range(1, count + 1)):
        depth, gap = distance_to(~part), distance_to(part)
        is_near = gap[tuple(free.T)] <= _NEAR * depth.max()
        own, free = free[is_near], free[~is_near]
        wrong = np.zeros_like(part)
        wrong[tuple(own.T)] = ~part[tuple(own.T)]
        wrong[tuple(prompt.outside.T)] = part[tuple(prompt.outside.T)]
        if not wrong.any():
            continue
        if not len(own) and depth[wrong].max() >= _ERASING_DEPTH * np.sqrt(part.sum() / np.pi):
            after &= ~part
            continue
        masked = replace(prompt, inside=own, mask=logits_from_mask(part, segmenter.spacing))
        changed = part != (segmenter.one_pass(masked).on(whole, before.shape) > 0)
        # The deeper a stroke lies in an error, the more of the error it corrects.
        reach = 2 * (depth + gap)[wrong].max() + 0.25 * depth.max()
        after ^= seeded_components(changed & (distance_to(wrong) < reach), wrong)
    if len(free):
        for found in outline_objects(segmenter, replace(prompt, inside=free)):
            after |= found.on(whole, before.shape) > 0
    return after
