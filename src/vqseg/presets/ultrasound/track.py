"""One object, followed from frame to frame.

A key frame, on which the outline is known, is registered to each new frame. That cannot drift,
and it carries the strokes along. The last network then adds what the registration missed,
averaged over a few frames so that fresh speckle does not make the outline flicker.
"""

from dataclasses import replace

import numpy as np

from vqseg.codebooks.grbf import GRBF
from vqseg.kernels.smoothing import gaussian
from vqseg.presets.ultrasound import context
from vqseg.presets.ultrasound.outline import SURE, Estimate, Scene, View
from vqseg.presets.ultrasound.volume import judge
from vqseg.presets.ultrasound.window import Window
from vqseg.spatial.registration import Motion, best_shift, correlation

_GAIN = 0.5  # the newest frame's share in the network's correction
_LOST = 0.35  # a correlation with the key frame
_STALE = 0.75  # of the best correlation so far; below it the current frame becomes the key
_MOST_GROWTH = 2.5


class Track:
    """``estimate`` and ``seeds``, the cells of the carried strokes, are for the latest frame."""

    _motion: Motion
    _best_match: float

    def __init__(self, scene: Scene, estimate: Estimate, network: GRBF) -> None:
        self._network, self._grey = network, scene.grey
        self._window = window = estimate.frame(scene)
        self._first_step = window.step
        self.seeds = window.mark(estimate.inside), window.mark(scene.outside)
        odds = window.take(estimate.odds, estimate.window, -SURE)
        self._make_key(odds)
        self._correction = self._wanted(odds, estimate.inside)
        self.estimate = Estimate(window, odds + self._correction, estimate.inside)
        self.is_lost = False

    def follow(self, grey: np.ndarray) -> None:
        """Move ``estimate`` and ``seeds`` on to the next frame."""
        self._window = self._shifted(grey)
        picture, focus = _picture(grey, self._window), _focus(self.estimate.odds)
        self._motion.fit(self._template, picture, focus)
        template, odds, inside, outside = map(self._motion.warp, (self._template, *self._key))
        match = correlation(template, picture, focus)
        self.is_lost = match < _LOST
        if self.is_lost:  # hold still, and look again in the next frame
            self._window, self._motion = self.estimate.window, Motion.at_rest(odds.shape)
            return
        self._grey = grey
        self.seeds = (inside > 0.3) & (odds > 0), (outside > 0.3) & (odds < 0)
        wanted = self._wanted(odds, self.estimate.inside)
        self._correction += _GAIN * (wanted - self._correction)
        self.estimate = replace(self.estimate, window=self._window, odds=odds + self._correction)
        self._best_match = max(self._best_match, match)
        if match < _STALE * self._best_match:
            self._make_key(self.estimate.odds)
        self._recentre()

    def _make_key(self, odds: np.ndarray) -> None:
        self._template = _picture(self._grey, self._window)
        self._key = np.stack([odds, *self.seeds], dtype=np.float32)
        self._motion, self._correction = Motion.at_rest(odds.shape), np.zeros_like(odds)
        self._best_match = 0.0

    def _wanted(self, odds: np.ndarray, inside: np.ndarray) -> np.ndarray:
        """What the network would add to ``odds``."""
        view = View(self._window, self._window.view(self._grey), inside, self.seeds, odds)
        return judge(view, self._network) - odds

    def _shifted(self, grey: np.ndarray) -> Window:
        """The window, moved as its wider surroundings have."""
        window = self._window
        wide = window.moved(window.centre, 2 * window.step)
        focus = _focus(wide.take(self.estimate.odds, self.estimate.window, -SURE))
        shift = best_shift(_picture(self._grey, wide), _picture(grey, wide), focus)
        return window.moved(window.centre + shift * wide.step, window.step)

    def _recentre(self) -> None:
        """Let the window move and grow with the object."""
        shift, stretch = self._motion.release()
        step = self._window.step / stretch.clip(0.8, 1.25)
        step = step.clip(self._first_step / _MOST_GROWTH, self._first_step * _MOST_GROWTH)
        centre = (self._window.centre - shift * step).clip(0, self._window.bounds)
        self._window = self._window.moved(centre, step)


def _picture(grey: np.ndarray, window: Window) -> np.ndarray:
    return context.standardised(gaussian(window.view(grey), 1.0))


def _focus(odds: np.ndarray) -> np.ndarray:
    """Weights that take in an object and the tissue next to it."""
    return np.minimum(4 * gaussian(odds > 0, 3.5), 1)
