"""Outline in a 2-D image of any number of channels, with a network that sees only one."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from vqseg.core.prompts import Reading
from vqseg.presets.outline.appearance import blend_channels, fit_discriminant
from vqseg.presets.outline.inputs import ObjectPrompt
from vqseg.presets.outline.readings import describe_reading, select_alternatives
from vqseg.presets.outline.search import Search, Settled
from vqseg.presets.outline.segmenter import PromptedSegmenter, SegmenterFactory
from vqseg.presets.outline.window import LogitMap, doubt

_MOST_CHANNELS = 6  # that are tried one by one
_CLEARLY_BETTER = 0.7  # of an earlier channel's predicted error


class Found(NamedTuple):
    """A reading's objects, and the weights of the blend of channels that shows them."""

    objects: list[LogitMap]
    weights: np.ndarray


@dataclass(frozen=True, eq=False)
class ChannelSearch:
    """Searches each channel, and refines what it finds on the blend that sets that apart best.

    Of two readings as good, the earlier channel's counts.
    """

    make: SegmenterFactory
    channels: np.ndarray
    spacing: np.ndarray
    prompt: ObjectPrompt

    def choose(self, like: Reading | None) -> Found:
        """Take the reading that is most like the given one, or else the likeliest."""
        if like is None:
            return self.likeliest
        objects = [reading.objects for reading in self.readings]
        return self.readings[like.find_like(self.describe(like.value, objects))]

    def describe(self, value: int, readings: list[list[LogitMap]]) -> tuple[Reading, ...]:
        """Describe readings of this image's prompt, whose class is ``value``."""
        shape = self.channels.shape[1:]
        return tuple(describe_reading(value, own, shape, self.spacing) for own in readings)

    @cached_property
    def likeliest(self) -> Found:
        return self._finish(self._best)

    @cached_property
    def readings(self) -> list[Found]:
        """Up to three distinct readings, the likeliest first."""
        others = [own for each in self._searches for own in (each.likeliest, *each.candidates)]
        return [self.likeliest, *map(self._finish, select_alternatives(self._best, others))]

    @cached_property
    def _searches(self) -> list[Search | Settled]:
        channels = _candidate_channels(self.channels)
        return [self.make(channel, self.spacing).search(self.prompt) for channel in channels]

    @cached_property
    def _best(self) -> list[LogitMap]:
        best, *others = (search.likeliest for search in self._searches)
        for other in others:
            best = other if doubt(other) < _CLEARLY_BETTER * doubt(best) else best
        return best

    def _finish(self, objects: list[LogitMap]) -> Found:
        """Draw a reading's borders finely, on the blend of channels that sets it apart best."""
        pairs, weights = self.prompt.share_among(objects), np.ones(1)
        if len(self.channels) > 1:
            largest = max(objects, key=lambda found: found.area)
            weights = fit_discriminant(self.channels, self.spacing, largest).weights
        segmenter = self.make(blend_channels(self.channels, weights), self.spacing)
        if len(self.channels) > 1:
            pairs = [
                (replace(outline.found, error=found.error), outline.prompt)
                for found, prompt in pairs
                for outline in segmenter.refine(found, replace(prompt, mask=found))
            ]
        return Found([segmenter.sharpen(*pair) for pair in pairs], weights)


def outline_objects(segmenter: PromptedSegmenter, prompt: ObjectPrompt) -> list[LogitMap]:
    """Outline the objects that a prompt marks in a single channel, each in a window of its own."""
    channels = segmenter.image[np.newaxis]
    search = ChannelSearch(lambda *_: segmenter, channels, segmenter.spacing, prompt)
    return search.choose(prompt.like).objects


def _candidate_channels(channels: np.ndarray) -> list[np.ndarray]:
    """List the channels that are not constant, or the principal components of many."""
    if len(channels) == 1:
        return [channels[0]]
    if len(channels) <= _MOST_CHANNELS:
        return [channel for channel in channels if channel.min() < channel.max()] or [channels[0]]
    axes = np.linalg.eigh(np.cov(channels.reshape(len(channels), -1)))[1].T[::-1]
    return [blend_channels(channels, axis) for axis in axes[:_MOST_CHANNELS]]
