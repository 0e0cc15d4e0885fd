"""Brain MRI in any set of contrasts: 1 CSF, 2 grey matter, 3 white matter, or the user's classes.

The channels are registered, and two networks find the brain and its structures. ``anatomy`` then
removes the channels' bias and finds the three tissues, with a partial-volume codebook, a Potts
prior and the structures as priors. Strokes and labelled scans train a network on the ``context``
that all this gives each voxel.
"""

import numpy as np

from vqseg.errors import InputError
from vqseg.presets import supervised
from vqseg.presets.brain.anatomy import anatomy_of
from vqseg.presets.brain.context import context_for, context_of
from vqseg.presets.brain.contrasts import require_like
from vqseg.presets.brain.deference import deferring, is_lesion
from vqseg.presets.brain.outcome import outcome_of
from vqseg.presets.brain.strokes import learn_strokes
from vqseg.presets.brain.training import learn, sample
from vqseg.presets.brain.unlabelled import label_tissues
from vqseg.presets.contract import Outcome, Task
from vqseg.presets.declarations.brain import GUIDED, SHIPPED_KINDS
from vqseg.progress import announce

__all__ = ["learn", "sample", "segment"]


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
    if not (trained or task.scribbles):
        return label_tissues(anatomy)

    key = f"brain.context, guided: {anatomy.recognition is not None}"
    context = task.cached(key, lambda: context_of(anatomy))
    model = trained or learn_strokes(task, anatomy, context)
    # A painted class may lie wholly off the brain, where the network never sees it.
    classes = model.classes if trained else sorted({*model.classes, *task.scribbled_classes})
    announce("Labelling")
    table = context_for(model, context, anatomy)
    labels = supervised.classify(model, table, anatomy.region, task.plane)
    maps = {"probabilities": lambda: supervised.probabilities(model, table, classes)}
    if anatomy.recognition and (deference := model.settings.get("deference")):
        either = (labels == model.settings["lesions"]) | (is_lesion(model, table) & (labels > 0))
        if either.any():
            chances = deferring(model, table[either], deference)
            labels[either] = np.take(model.classes, chances.argmax(axis=0))
        maps["probabilities"] = lambda: deferring(model, table, deference)
    return outcome_of(anatomy, labels, classes, model, maps)
