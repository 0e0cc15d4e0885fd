"""Learning the stages' networks from examples, with simulated strokes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from vqseg import progress
from vqseg.codebooks.grbf import GRBF, fit_grbf
from vqseg.codebooks.tuning import tune
from vqseg.errors import InputError
from vqseg.kernels.smoothing import gaussian
from vqseg.model import Model
from vqseg.phantoms.objects import smooth_noise
from vqseg.phantoms.strokes import BACKGROUND, OBJECT, Sketcher
from vqseg.presets.declarations.ultrasound import OUTLINE_V1_FEATURES
from vqseg.presets.ultrasound import networks
from vqseg.presets.ultrasound.examples import SMALLEST, Example
from vqseg.presets.ultrasound.outline import Estimate, Scene, View, improved, look

STAGES = 3
FROM_SCRATCH = 500  # examples; fewer adapt the shipped networks
_PROTOTYPES_PER_CLASS = 24
_EPISODES_PER_EXAMPLE = 3
_CELLS_PER_EPISODE = 160
_BATCH = 1024
# Features of a whole window would let a network recognise each picture, so they get noise.
_BLUR = 0.6  # standard deviations


@dataclass(eq=False)
class _Episode:
    """One simulated attempt at an example, and how far the stages so far have got."""

    scene: Scene
    parts: np.ndarray  # the true objects, numbered
    estimates: list[Estimate] = field(default_factory=list)

    def advance(self, network: GRBF) -> None:
        if self.estimates:
            self.estimates = [
                new for old in self.estimates for new in improved(self.scene, old, network)
            ]
        else:
            self.estimates = look(self.scene).decide(network)

    def lessons(self, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Some cells' features and classes; most are near the earlier outline, where doubt is."""
        views = [look(self.scene, estimate) for estimate in self.estimates] or [look(self.scene)]
        for view in views:
            odds = 1 / (4 + np.abs(np.ravel(view.features["distance to outline"]).astype(float)))
            cells = rng.choice(len(odds), _CELLS_PER_EPISODE // len(views), p=odds / odds.sum())
            yield view.columns().T[cells], self._truth(view).ravel()[cells].astype(np.intp)

    def _truth(self, view: View) -> np.ndarray:
        """Which cells belong to the objects that the view's strokes are in."""
        marked = np.zeros(int(self.parts.max()) + 1, bool)
        marked[self.parts[tuple(view.inside)]] = True
        return view.window.view(marked[self.parts]) > 0.5


def learn_model(examples: Sequence[Example], seed: int) -> Model:
    """Fit each stage's network to the mistakes of those before it."""
    if not examples:
        raise InputError(
            f"The labels hold no object of {SMALLEST} pixels or more. Give masks with 0 for the "
            "background and another value inside each object."
        )
    rng = np.random.default_rng(seed)
    repeats = min(max(300 // len(examples), _EPISODES_PER_EXAMPLE), 12)
    episodes = [
        episode
        for example in progress.track(examples, "Simulating strokes", len(examples))
        for episode in _simulate(example, repeats, rng)
    ]
    features = look(episodes[0].scene).features
    blur = np.array(
        [_BLUR * (np.ndim(values) == 0) for values in map(features.get, OUTLINE_V1_FEATURES)],
        np.float32,
    )
    shipped = networks.shipped_model() if len(examples) < FROM_SCRATCH else None
    stages: list[GRBF] = []
    for stage in range(STAGES):
        lessons: list[tuple[np.ndarray, np.ndarray]] = []
        for episode in progress.track(episodes, f"Learning stage {stage + 1}", len(episodes)):
            if stages:
                episode.advance(stages[-1])
            lessons += episode.lessons(rng)
        samples, targets = map(np.concatenate, zip(*lessons, strict=True))
        samples += blur * samples.std(axis=0) * rng.standard_normal(samples.shape, np.float32)
        if shipped:
            stages.append(_adapted(networks.stages_of(shipped)[stage], samples, targets, rng))
        else:
            stages.append(_fitted(samples, targets, seed))
    return networks.to_model(stages, shipped)


def _fitted(samples: np.ndarray, targets: np.ndarray, seed: int) -> GRBF:
    return fit_grbf(
        samples, targets, prototypes_per_class=_PROTOTYPES_PER_CLASS,
        steps=4 * len(samples) // _BATCH, batch=_BATCH, learning_rate=0.02, seed=seed,
    )  # fmt: skip


def _adapted(
    network: GRBF, samples: np.ndarray, targets: np.ndarray, rng: np.random.Generator
) -> GRBF:
    """``network`` after a few more small steps, which are taken in its prototypes' space."""
    mapped = (samples - network.centre) @ network.metric.T
    metric, centres, widths, outputs = tune(
        mapped, targets, None, np.zeros_like(network.centre), np.ones_like(network.centre),
        network.centres, network.widths, network.outputs,
        shared_width=False, steps=2 * len(samples) // _BATCH + 1, batch=_BATCH, rate=0.004, rng=rng,
    )  # fmt: skip
    return replace(
        network, metric=metric @ network.metric, centres=centres, widths=widths, outputs=outputs
    )


def _simulate(example: Example, count: int, rng: np.random.Generator) -> Iterator[_Episode]:
    """Attempts with other strokes, grey scales and proportions; some with corrections."""
    sketcher = Sketcher(example.mask)
    parts = sketcher.parts.astype(np.min_scalar_type(sketcher.parts.max()))
    for _ in range(count):
        grey, spacing = _disguised(example, rng), np.exp(rng.normal(0, 0.13, 2))
        strokes = sketcher.draw(rng)
        for _ in range(rng.choice(4, p=[0.66, 0.2, 0.09, 0.05])):
            # The true outline with bulges and dents stands in for an earlier result.
            bulges = smooth_noise(rng, grey.shape, sketcher.radius * rng.uniform(0.4, 1.2))
            found = sketcher.gap - sketcher.depth < bulges * sketcher.radius * rng.uniform(
                0.04, 0.16
            )
            strokes = sketcher.correct(strokes, found, rng)
        inside, outside = (np.array(np.nonzero(strokes == value)) for value in (OBJECT, BACKGROUND))
        yield _Episode(Scene(grey, spacing, inside, outside), parts)


def _disguised(example: Example, rng: np.random.Generator) -> np.ndarray:
    """The picture as another scanner, with other settings, might show a similar object."""
    shape = example.grey.shape
    grey = example.grey.astype(np.float32)
    if rng.random() < 0.5:
        grey *= np.exp(0.2 * smooth_noise(rng, shape, rng.uniform(25, 80)))
    if rng.random() < 0.3:
        grey *= np.exp(rng.normal(0, 0.25) * gaussian(example.mask, rng.uniform(1, 3)))
    if rng.random() < 0.4:
        grey *= np.exp(rng.uniform(0, 0.25) * smooth_noise(rng, shape, rng.uniform(2, 6), 2))
    if rng.random() < 0.3:
        grey = gaussian(grey, rng.uniform(0.5, 2))
    grey = (grey / max(grey.max(), 1e-30)) ** np.float32(np.exp(rng.normal(0, 0.25)))
    return np.rint(255 * (1 - grey if rng.random() < 0.05 else grey)).astype(np.uint8)
