"""Carrying outlines through a loop.

An object is followed by registering the frame on which it was outlined to each new one. That
cannot drift, and it keeps the user's corrections. The last network then adds what the registration
missed, averaged over a few frames so that fresh speckle does not make the outline flicker.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from vqseg.codebooks.grbf import GRBF
from vqseg.image import Image
from vqseg.kernels.smoothing import gaussian
from vqseg.presets.ultrasound import context
from vqseg.presets.ultrasound.outline import Estimate, Scene, View, look
from vqseg.presets.ultrasound.picture import Objects, Roles
from vqseg.presets.ultrasound.roles import Strokes
from vqseg.spatial.registration import best_shift, refine_flow, warp

GAIN = 0.5
REKEY = 0.3


class Track:
    """One object, followed from frame to frame."""

    def __init__(self, scene: Scene, estimate: Estimate, network: GRBF) -> None:
        self.network = network
        self._anchor(scene, estimate)

    def _anchor(self, scene: Scene, estimate: Estimate) -> None:
        view = look(scene, estimate)
        self.window = view.window
        odds = view.features["earlier log-odds"]
        self.estimate = Estimate(self.window, odds, estimate.inside)
        self._template = self._previous = self._picture(scene.grey)
        # What the network would change on this frame is its own bias, and no news of any motion.
        self._carried = np.stack([odds, view.odds(self.network) - odds, *view.seeds])
        self._flow = np.zeros((odds.ndim, *odds.shape), np.float32)
        self._correction = np.zeros_like(odds)

    def _picture(self, grey: np.ndarray) -> np.ndarray:
        return context.standardised(gaussian(self.window.view(grey), 1.0))

    def follow(self, grey: np.ndarray) -> Estimate:
        focus = gaussian(self.estimate.odds > 0, 5)
        shift = best_shift(self._previous, self._picture(grey), focus)
        self.window = replace(self.window, origin=self.window.origin + shift * self.window.step)
        self._previous = picture = self._picture(grey)
        self._flow = refine_flow(self._template, picture, self._flow)
        odds, bias, inside, outside = warp(self._carried, self._flow)
        prior = odds + self._correction
        seeds = (inside > 0.3) & (prior > 0), (outside > 0.3) & (prior < 0)
        view = View(self.window, self.estimate.inside, seeds, context.describe(grey, self.window, seeds, prior))
        self._correction += GAIN * (view.odds(self.network) - bias - prior)
        self.estimate = Estimate(self.window, odds + self._correction, self.estimate.inside)
        return self.estimate


def follow(
    image: Image,
    spacing: np.ndarray,
    strokes: Mapping[int, Strokes],
    roles: Roles,
    start: tuple[int, Objects],
    stages: Sequence[GRBF],
) -> Iterator[tuple[int, Objects]]:
    """Each frame's objects: from the first outlined frame forwards, and then from it backwards."""
    first, objects = start
    yield start
    for frames in (range(first + 1, image.frames), range(first - 1, -1, -1)):
        if not frames:
            continue
        grey = image.grey(first)
        tracks = {
            value: [
                Track(roles.scene(value, grey, spacing, strokes[first]), e, stages[-1])
                for e in found
            ]
            for value, found in objects.items()
        }
        for frame in frames:
            grey = image.grey(frame)
            yield frame, {value: [t.follow(grey) for t in own] for value, own in tracks.items()}
