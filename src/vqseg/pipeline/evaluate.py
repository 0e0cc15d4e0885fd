"""Score labels against a truth."""

import warnings

from vqseg.analysis.evaluation import Evaluation
from vqseg.io.inputs import LabelsLike, as_labels


def evaluate(labels: LabelsLike, truth: LabelsLike, *, match: bool | None = None) -> Evaluation:
    """Score labels against a truth: by overlap, distance, volume and lesion by lesion.

    Classes are paired by value. If the two maps use different values (1/2 against 0/255), or with
    ``match=True``, they are paired by overlap instead, and a warning says how.

    Parameters
    ----------
    labels, truth
        ``Labels``, arrays or paths, on one grid.
    match
        Whether to pair classes by overlap (True) or by value (False), whatever values they have.

    Returns
    -------
    Evaluation
        By true class: ``dice``, ``detection``, ``false_alarms``, ``hausdorff95``,
        ``volume_error``, ``true_lesions``, ``lesion_detection`` and ``false_lesions``.

    References
    ----------
    .. [1] L. R. Dice, "Measures of the amount of ecologic association between species", Ecology
       26(3), 297-302, 1945.
    .. [2] D. P. Huttenlocher, G. A. Klanderman and W. J. Rucklidge, "Comparing images using the
       Hausdorff distance", IEEE Transactions on Pattern Analysis and Machine Intelligence 15(9),
       850-863, 1993.

    Examples
    --------
    >>> import numpy as np
    >>> evaluate(np.array([[1, 1, 2, 2]]), np.array([[1, 2, 2, 2]])).dice[2]
    0.8
    """
    evaluation = compare(labels, truth, match)
    for note in evaluation.notes:
        warnings.warn(note, stacklevel=2)
    return evaluation


def compare(labels: LabelsLike, truth: LabelsLike, match: bool | None = None) -> Evaluation:
    """``evaluate``, for callers that show the notes themselves."""
    if hasattr(labels, "shape") and not hasattr(truth, "shape"):  # the array takes the file's grid
        truth = as_labels(truth)
        return Evaluation(as_labels(labels, truth.grid), truth, match)
    labels = as_labels(labels)
    return Evaluation(labels, as_labels(truth, labels.grid), match)
