"""Brain MRI in any set of contrasts: 1 CSF, 2 grey matter, 3 white matter, or the user's classes.

1. ``recognition`` runs the ``finder`` and the ``labeller`` for the brain's ``mask`` and an atlas.
2. ``anatomy`` fits the ``tissues``' prototypes and bias fields, and then a ``partial_volume``
   codebook with a Potts prior and the atlas's ``priors``. ``lesions`` and ``structures`` follow.
   If no human brain is recognised, the scan must be masked or ``stripped``, and ``clustering``
   finds the prototypes.
3. ``strokes`` and ``training`` fit a ``classifier`` to the ``context`` that this gives each voxel.
"""

from dataclasses import replace

from vqseg.core.errors import InputError
from vqseg.core.model import Model
from vqseg.core.progress import announce
from vqseg.core.threads import one_blas_thread
from vqseg.presets.brain import GUIDED, SHIPPED_KINDS, classifier
from vqseg.presets.brain.anatomy import Anatomy, anatomy_of
from vqseg.presets.brain.checks import checks_of
from vqseg.presets.brain.context import context_for, context_of
from vqseg.presets.brain.contrasts import require_like
from vqseg.presets.brain.outcome import outcome_of, tissues_outcome
from vqseg.presets.brain.strokes import learn_strokes
from vqseg.presets.brain.training import learn, sample
from vqseg.presets.contract import Outcome, Task

__all__ = ["learn", "sample", "segment"]


@one_blas_thread()
def segment(task: Task) -> Outcome:
    kind = task.model.kind if task.model else GUIDED
    if kind in SHIPPED_KINDS:
        raise InputError(f"The preset 'brain' uses its {kind} anyway. Leave that model out.")
    trained = task.model if kind.endswith("context") else None
    if task.classes not in (None, 3) and not (task.scribbles or trained):
        raise InputError(
            f"Asked for {task.classes} classes, but the preset 'brain' finds three tissues. "
            "Paint scribbles for other classes, or use the preset 'multispectral'."
        )
    anatomy = anatomy_of(task, guided=kind.startswith(GUIDED))
    if task.model:
        require_like(task.model.arrays["tissues"], anatomy.tissues, task.image.name, "the model")
    is_supervised = trained or task.scribbles
    outcome = _classified(task, anatomy, trained) if is_supervised else tissues_outcome(anatomy)
    checks = task.cached(f"brain.checks of {anatomy.method}", lambda: checks_of(anatomy))
    return replace(outcome, checks=checks)


def _classified(task: Task, anatomy: Anatomy, trained: Model | None) -> Outcome:
    context = task.cached(f"brain.context of {anatomy.method}", lambda: context_of(anatomy))
    model = trained or learn_strokes(task, anatomy, context)
    # A painted class may lie wholly off the brain, where the network never sees it.
    classes = model.classes if trained else sorted({*model.classes, *task.scribbled_classes})
    announce("Labelling")
    table = context_for(model, context, anatomy)
    prior = model.settings.get("lesion_prior", 0) if anatomy.recognition else 0
    labels = classifier.classify(model, table, anatomy.region, task.plane, prior)
    maps = {"probabilities": lambda: classifier.probabilities(model, table, classes, prior)}
    return outcome_of(anatomy, labels, classes, model, maps)
