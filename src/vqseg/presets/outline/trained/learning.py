"""Learn a user's own classes from labelled images: quickly, or by fine-tuning a network too."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean

import numpy as np

from vqseg.core import progress
from vqseg.core.model import Model
from vqseg.core.threads import one_blas_thread
from vqseg.core.version import __version__
from vqseg.networks.models import layout_of, network_model
from vqseg.networks.pretrained import WeightsUnavailableError, load_pretrained
from vqseg.networks.training import require_torch
from vqseg.networks.transformer import Transformer
from vqseg.presets.contract import Learned, Scores, TrainingOptions
from vqseg.presets.outline import AUTOMATIC_INPUTS, combine_models
from vqseg.presets.outline.compositing import Objects
from vqseg.presets.outline.segmenter import shipped_model
from vqseg.presets.outline.trained.automatic import AutomaticSegmenter
from vqseg.presets.outline.trained.fine_tuning import fine_tune, make_copies
from vqseg.presets.outline.trained.quick import QuickSegmenter
from vqseg.presets.outline.trained.quick_fitting import QuickFitter
from vqseg.presets.outline.trained.samples import SQUARE, Sample, TrainingSet

_HELD_OUT, _MOST_HELD_OUT = 0.2, 40
_FOLDS = 5
_PROTOTYPES = 6  # of the U-Net, for each class
_UNET_SHARES = (0.5, 1.0)  # of a combined model's logits
_CHANCE = 0.1  # the Dice by which one scan may favour the worse model
_ENOUGH_HELD_OUT = 8  # scans, to show that the U-Net finds the objects without help


def learn_model(samples: Sequence[Sample], seed: int, options: TrainingOptions) -> Learned:
    """Fit a model, and report the Dice of a fifth of the scans under one that has not seen them."""
    if not options.quick:
        require_torch()
    training = TrainingSet.gather(samples)
    held_out = _choose_held_out(options.people or range(len(samples)), seed)
    if not any(own.max() > 1 for _, own in training.list_pairs(without=held_out)):
        held_out = []
    try:
        transformer = load_pretrained(options.weights)
    except WeightsUnavailableError:
        if options.quick:
            raise
        trial, unet = _fit_unet(training, held_out, seed)
        note = "DINOv2 is not available, so only the U-Net was trained. --quick says how to get it."
        return Learned(unet, _validate(training, held_out, [trial], None)[0], (note,))
    fitter = QuickFitter(training, transformer, seed)
    quick = fitter.fit()
    held_out = held_out if fitter.can_hold_out(held_out) else []
    if options.quick and not (held_out and options.wants_scores):
        return Learned(quick, {})
    quick_trial = fitter.fit(held_out)
    if options.quick:
        return Learned(quick, _validate(training, held_out, [quick_trial], transformer)[0])
    unet_trial, unet = _fit_unet(training, held_out, seed)
    trials = _list_choices(quick_trial, unet_trial, len(held_out))
    scores = _validate(training, held_out, trials, transformer)
    kinds, dices = [trial.kind for trial in trials], list(map(_average_dice, scores))
    best = choose_model(kinds, dices, len(held_out), len(training.classes))
    return Learned(_list_choices(quick, unet, len(held_out))[best], scores[best])


def choose_model(kinds: Sequence[str], dices: Sequence[float], scans: int, classes: int) -> int:
    """Choose a model by its Dice on a few held-out scans. A combined one is the safe choice.

    Alone, the U-Net picks wrong objects more often, so it must halve the others' error. Patches are
    too coarse for borders between several objects' classes, which a few scans may hide by chance.
    """
    chance = _CHANCE / max(scans, 1) if classes > 2 else 0
    errors = (
        {"combined": 1 - dice, "quick": 1 - dice + chance, "automatic": 2 * (1 - dice)}[kind]
        for kind, dice in zip(kinds, dices, strict=True)
    )
    return int(np.argmin(list(errors)))


def _average_dice(by_scan: dict[int, Scores]) -> float:
    """Average over each scan's classes, and then over the scans. With no scan it is 0."""
    return fmean([fmean(by_class.values()) for by_class in by_scan.values()] or [0])


def _choose_held_out(people: Sequence[int], seed: int) -> list[int]:
    """Choose a fifth of the people at random, and list the indices of their samples."""
    count = min(round(_HELD_OUT * (max(people) + 1)), _MOST_HELD_OUT)
    chosen = np.random.default_rng(seed).permutation(max(people) + 1)[:count]
    return [index for person in chosen for index, own in enumerate(people) if own == person]


def _list_choices(quick: Model, unet: Model, held_out: int) -> list[Model]:
    """List the models among which validation chooses. The first wins a tie.

    From few labels the U-Net often picks the wrong object, which a few held-out scans may not show.
    """
    combined = [combine_models(quick, unet, share) for share in _UNET_SHARES]
    return [*combined, quick, unet] if held_out >= _ENOUGH_HELD_OUT else [*combined, quick]


def _validate(
    training: TrainingSet,
    scans: Sequence[int],
    models: Sequence[Model],
    transformer: Transformer | None,
) -> list[dict[int, Scores]]:
    """Score each model on each scan that has an object, or in which it finds one."""
    scores: list[dict[int, Scores]] = [{} for _ in models]
    for scan in progress.track(scans, "Validating", len(scans)):
        for model, own in zip(models, scores, strict=True):
            if score := training.score(scan, partial(_find_objects, model, transformer)):
                own[scan] = score
    return scores


def _find_objects(model: Model, transformer: Transformer | None, image: np.ndarray) -> Objects:
    if model.kind == "automatic":
        return AutomaticSegmenter.from_model(model, image, SQUARE).find().objects
    return QuickSegmenter.from_model(model, image, SQUARE, transformer).find().objects


def _fit_unet(training: TrainingSet, held_out: Sequence[int], seed: int) -> tuple[Model, Model]:
    """Fine-tune the shipped network. Return it before it has seen the held-out scans, and after."""
    from vqseg.networks.training.fine_tuner import discard_checkpoint  # which loads PyTorch

    shipped, classes, everything = shipped_model(), training.classes, training.list_pairs()
    layout = replace(
        layout_of(shipped),
        inputs=AUTOMATIC_INPUTS,
        classes=len(classes),
        prototypes=_PROTOTYPES * len(classes),
    )
    settings = {**training.settings, "adapted_from": shipped.settings["trained_on"]}  # for credit
    start, pairs = (layout_of(shipped), shipped.arrays), training.list_pairs(without=held_out)
    name = _name_job(training, held_out, seed)
    with one_blas_thread():
        stages = fine_tune(start, layout, pairs, everything, settings["mirror"], seed, name)
    trial, final = (
        network_model("outline", "automatic", classes, layout, arrays, settings)
        for arrays in stages
    )
    copies = make_copies(everything, seed)
    summaries = [
        AutomaticSegmenter.from_model(final, image, SQUARE).summarise()
        for image in progress.track(copies, "Calibrating the check for novelty", len(copies))
    ]
    novelty = _fit_novelty(np.array(summaries), len(everything))
    discard_checkpoint(name)
    trial, final = (
        replace(own, channels=training.channels, arrays={**own.arrays, **novelty})
        for own in (trial, final)
    )
    return trial, final


def _name_job(training: TrainingSet, held_out: Sequence[int], seed: int) -> str:
    """Hash all that the network's training depends on, so that only the same job is resumed."""
    sizes = [[image.shape for image, _ in own] for own in training.pairs]
    digest = hashlib.sha256(repr((__version__, seed, held_out, training.values, sizes)).encode())
    for image, labels in training.list_pairs():
        digest.update(image.tobytes() + labels.tobytes())
    return digest.hexdigest()[:32]


def _fit_novelty(summaries: np.ndarray, images: int) -> dict[str, np.ndarray]:
    """Fit a Mahalanobis distance to the summaries of augmented copies of so many images.

    It is scaled by cross-validation, so that 99 % of left-out images lie within 1.
    """
    # The copies of one image share a fold, unless it is the only image.
    folds = np.arange(len(summaries)) % (images if images > 1 else _FOLDS) % _FOLDS
    distances = []
    for fold in np.unique(folds):
        centre, metric = _fit_whitening(summaries[folds != fold])
        distances += np.linalg.norm((summaries[folds == fold] - centre) @ metric.T, axis=1).tolist()
    centre, metric = _fit_whitening(summaries)
    return {"novelty_mean": centre, "novelty_whitening": metric / np.quantile(distances, 0.99)}


def _fit_whitening(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    covariance = np.cov(points.T)
    covariance += 0.05 * np.diag(covariance.diagonal()) + 1e-6 * np.eye(len(covariance))
    return points.mean(axis=0), np.linalg.inv(np.linalg.cholesky(covariance))
