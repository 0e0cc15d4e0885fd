"""Brain MRI in any contrasts: CSF, grey and white matter and abnormal tissue, or a user's classes.

1. ``recognition`` runs the networks, which find the brain and its structures' posteriors.
2. ``anatomy`` takes the steps that need no labels: ``mask``, bias correction and ``tissues``, and
   ``lesions``. If no human brain is recognised, the tissues come from intensities alone.
3. ``strokes`` and ``training`` fit a ``classifier`` to the ``features`` that this gives each voxel.
4. ``outcome`` adds the ``structures`` and the other maps, which are computed on demand.

Only step 3 needs Numba, which is slow to load, so its modules are imported where they are used.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from vqseg.core.errors import InputError
from vqseg.core.frames import Stack
from vqseg.core.model import Model
from vqseg.core.progress import announce
from vqseg.core.threads import one_blas_thread
from vqseg.presets.brain import ABNORMAL, CLASSIFIER_KINDS, GUIDED_KINDS, SHIPPED_KINDS
from vqseg.presets.brain.anatomy import Anatomy, analyse, replace_abnormal
from vqseg.presets.brain.checks import check_abnormal, run_checks
from vqseg.presets.brain.contrasts import DESCRIPTIONS, require_like
from vqseg.presets.brain.features import adapt_features, compute_features
from vqseg.presets.brain.outcome import build_outcome, label_tissues
from vqseg.presets.contract import Outcome, Task

if TYPE_CHECKING:
    from vqseg.presets.brain.training import Sample


@one_blas_thread()
def segment(task: Task) -> Outcome:
    """Label one scan."""
    kind = task.model.kind if task.model else "guided tissues"
    if kind in SHIPPED_KINDS:
        raise InputError(f"The preset 'brain' uses its {kind} anyway. Leave that model out.")
    trained = task.model if kind in CLASSIFIER_KINDS else None
    if task.classes not in (None, 3) and not (task.scribbles or trained):
        raise InputError(
            f"Asked for {task.classes} classes, but the preset 'brain' finds three tissues. "
            "Paint scribbles for other classes, or use the preset 'multispectral'."
        )
    anatomy = analyse(task, guided=kind in GUIDED_KINDS)
    descriptions = [DESCRIPTIONS[name] for name in anatomy.contrasts]
    if task.model and task.model.settings.get("contrasts") != descriptions:
        expected, found = task.model.arrays["tissues"], anatomy.channels.pure
        require_like(expected, found, anatomy.contrasts, task.image.name, "the model")
    if trained or task.scribbles:
        return _label_classes(task, anatomy, trained)
    return replace(label_tissues(anatomy), checks=_check(task, anatomy))


def sample(task: Task, truth: Stack) -> "Sample":
    from vqseg.presets.brain import training

    return training.sample(task, truth)


def learn(samples: Sequence["Sample"], seed: int) -> Model:
    from vqseg.presets.brain import training

    return training.learn(samples, seed)


def _label_classes(task: Task, anatomy: Anatomy, trained: Model | None) -> Outcome:
    """Label the classes of a trained model, or those of the strokes."""
    from vqseg.presets.brain import classifier
    from vqseg.presets.brain.strokes import learn_strokes, settle_abnormal

    key = f"brain.features {anatomy.is_guided} {task.contrasts}"
    features = task.cached(key, lambda: compute_features(anatomy))
    model = trained or learn_strokes(task, anatomy, features)
    # A painted class may lie wholly off the brain, where the network never sees it.
    classes = sorted({*model.classes, *(() if trained else task.scribbled_classes)})
    announce("Labelling")
    table = adapt_features(features, anatomy, model)
    prior = model.settings.get("lesion_prior", 0) if anatomy.recognition else 0
    labels = predicted = classifier.classify(model, table, anatomy.masker, task.plane, prior)
    checks = _check(task, anatomy)

    if anatomy.is_guided and task.scribbles:
        labels, abnormal = settle_abnormal(task, anatomy, model, table, predicted)
        if abnormal is not None and np.any(abnormal != anatomy.abnormal):
            if task.plane is None:
                anatomy = replace_abnormal(anatomy, abnormal)
            else:  # a preview shows labels alone, so it need not wait for a new fit
                anatomy = replace(anatomy, abnormal=abnormal)
            checks = checks | check_abnormal(anatomy)
        if task.scribbled_classes == (ABNORMAL,) and model.settings.get("abnormal") and not trained:
            return replace(label_tissues(anatomy), checks=checks)
        if (labels == ABNORMAL).any():
            classes = sorted({*classes, ABNORMAL})

    def probabilities() -> np.ndarray:
        rows = classifier.probabilities(model, table, classes, prior)
        changed = np.flatnonzero(labels != predicted)
        rows[:, changed] = np.equal.outer(classes, labels[changed])
        return rows

    outcome = build_outcome(anatomy, labels, classes, model, {"probabilities": probabilities})
    return replace(outcome, checks=checks)


def _check(task: Task, anatomy: Anatomy) -> dict[str, float]:
    key = f"brain.checks {anatomy.is_guided} {task.contrasts}"
    return task.cached(key, lambda: run_checks(anatomy))
