"""Brain MRI in any set of contrasts: 1 CSF, 2 grey matter, 3 white matter, or the user's classes.

1. ``recognition`` runs the networks, which find the brain and its structures' posteriors.
2. ``anatomy`` takes the steps that need no labels: ``mask``, bias correction and ``tissues``, and
   ``lesions``. If no human brain is recognised, the tissues come from intensities alone.
3. ``strokes`` and ``training`` fit a ``classifier`` to the ``features`` that this gives each voxel.
4. ``outcome`` adds the ``structures`` and the other maps, which are computed on demand.
"""

from dataclasses import replace

from vqseg.core.errors import InputError
from vqseg.core.model import Model
from vqseg.core.progress import announce
from vqseg.core.threads import one_blas_thread
from vqseg.presets.brain import CLASSIFIER_KINDS, GUIDED_KINDS, SHIPPED_KINDS, classifier
from vqseg.presets.brain.anatomy import Anatomy, analyse
from vqseg.presets.brain.checks import run_checks
from vqseg.presets.brain.contrasts import require_like
from vqseg.presets.brain.features import adapt_features, compute_features
from vqseg.presets.brain.outcome import build_outcome, label_tissues
from vqseg.presets.brain.strokes import learn_strokes
from vqseg.presets.brain.training import learn, sample
from vqseg.presets.contract import Outcome, Task

__all__ = ["learn", "sample", "segment"]


@one_blas_thread()
def segment(task: Task) -> Outcome:
    kind = task.model.kind if task.model else GUIDED_KINDS[0]
    if kind in SHIPPED_KINDS:
        raise InputError(f"The preset 'brain' uses its {kind} anyway. Leave that model out.")
    trained = task.model if kind in CLASSIFIER_KINDS else None
    if task.classes not in (None, 3) and not (task.scribbles or trained):
        raise InputError(
            f"Asked for {task.classes} classes, but the preset 'brain' finds three tissues. "
            "Paint scribbles for other classes, or use the preset 'multispectral'."
        )
    anatomy = analyse(task, guided=kind in GUIDED_KINDS)
    if task.model:
        require_like(
            task.model.arrays["tissues"], anatomy.channels.pure, task.image.name, "the model"
        )
    is_supervised = trained or task.scribbles
    outcome = _label_classes(task, anatomy, trained) if is_supervised else label_tissues(anatomy)
    checks = task.cached(f"brain.checks {anatomy.is_guided}", lambda: run_checks(anatomy))
    return replace(outcome, checks=checks)


def _label_classes(task: Task, anatomy: Anatomy, trained: Model | None) -> Outcome:
    features = task.cached(f"brain.features {anatomy.is_guided}", lambda: compute_features(anatomy))
    model = trained or learn_strokes(task, anatomy, features)
    # A painted class may lie wholly off the brain, where the network never sees it.
    classes = model.classes if trained else sorted({*model.classes, *task.scribbled_classes})
    announce("Labelling")
    table = adapt_features(features, anatomy, model)
    prior = model.settings.get("lesion_prior", 0) if anatomy.recognition else 0
    labels = classifier.classify(model, table, anatomy.masker, task.plane, prior)
    maps = {"probabilities": lambda: classifier.probabilities(model, table, classes, prior)}
    return build_outcome(anatomy, labels, classes, model, maps)
