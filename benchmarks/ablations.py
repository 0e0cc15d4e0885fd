"""Switch off each of the brain preset's hand-made rules, and show what is lost.

Sections: tissues, lesions. The networks run once for each scan.
"""

from contextlib import nullcontext
from dataclasses import replace
from unittest.mock import patch

import numpy as np
from harness import data_folder, print_table
from heads import read, truth, turned

from vqseg.analysis.metrics import count_lesions, dice
from vqseg.phantoms import head_phantom
from vqseg.pipeline.segment import Scan
from vqseg.presets.brain import lesions as lesion_rules
from vqseg.presets.brain import priors, tissue_signals
from vqseg.presets.brain import tissues as tissue_rules
from vqseg.presets.brain.anatomy import analyse

TISSUE_RULES = {
    "Prototypes of CSF mixed with bone": (tissue_rules, "_detect_bone", lambda *_: 0),
    "Those only where the surface is dark": (tissue_rules, "_detect_bone", lambda *_: 1),
    "Bright voxels on the surface are not white matter": (priors, "_FAR", 0),
    "Vessels with contrast agent are CSF": (tissue_rules, "MANY_VESSELS", 2),
    "White matter's volume is corrected for blur": (priors, "_DISTINCT", 2),
    "Channels agree on CSF's border": (tissue_signals, "_align_fluid_border", lambda p, *_: p),
    "A channel that disagrees counts less": (tissue_signals, "_DISAGREEMENT", 0),
    "CSF's signal moves to the ventricles' mode": (tissue_signals, "_BANDWIDTH", 1e-3),
    "Grey matter's signal is that of its flattest part": (tissue_signals, "_FLATTEST", 1),
}
LESION_RULES = {
    "Lower threshold where the network sees a lesion": (lesion_rules, "_EXPECTED", 0),
    "Lower threshold beside a core": (lesion_rules, "_BESIDE", 0),
    "The edge is at a fraction of the core": (lesion_rules, "_EDGE", 0),
    "Higher threshold near cortex": (lesion_rules, "_CORTEX", 0),
    "Higher threshold in the nuclei": (lesion_rules, "_NUCLEI", 0),
    "Higher threshold in the septum": (lesion_rules, "_SEPTUM", 0),
    "Specks are dropped": (lesion_rules, "_SMALLEST", 0),
}


class Case:
    """A scan that is analysed again and again, with the networks' outputs kept."""

    def __init__(self, image, mask=None):
        self.task = Scan(image, mask).task_for("brain")
        self.anatomy = analyse(self.task)

    def refit(self):
        kept = {key: value for key, value in self.task.cache.items() if "recognition" in key}
        return analyse(replace(self.task, cache=kept))


def switched_off(rules):
    """Yield each rule's name while it is off, after a run with all of them."""
    for name, change in {"None": None, **rules}.items():
        with patch.object(*change) if change else nullcontext():
            yield name


def tissue_dice(case, true):
    anatomy = case.refit()
    found = anatomy.masker.inverse_transform(anatomy.tissues.probabilities.argmax(axis=0) + 1)
    return f"{np.mean([dice(found == value, true == value) for value in np.unique(true)[1:]]):.3f}"


def volume_change(cases):
    before, after = (case.refit().fractions[1:].sum(axis=1, dtype=float) for case in cases)
    return 100 * np.abs(after / before - 1).max()


def tissues(data):
    labelled, ixi = {}, min((data / "brain/ixi/test").iterdir())
    for name, folder, channels in [
        ("brainweb", data / "brain/brainweb-2mm", ["t1"]),
        ("ixi", ixi, ["t1"]),
        ("sri24", data / "brain/sri24", ["t1", "t2", "pd"]),
        ("sri24, T2", data / "brain/sri24", ["t2"]),
    ]:
        labelled[name] = (
            Case(read(folder, *channels), truth(folder, "mask")),
            truth(folder, "labels"),
        )
    solid = truth(folder, "labels") * (truth(folder, "labels") > 1)
    labelled["sri24, T2, mask without CSF"] = Case(read(folder, "t2"), solid > 0), solid
    images = [read(data / "heads" / name, "t1") for name in ("ixi/test/IXI052", "elderly/10")]
    pairs = [(Case(image), Case(turned(image))) for image in images]
    rows = [
        [
            name,
            *(tissue_dice(*pair) for pair in labelled.values()),
            f"{max(map(volume_change, pairs)):.1f}",
        ]
        for name in switched_off(TISSUE_RULES)
    ]
    print_table("Tissues: Dice", ["Rule switched off", *labelled, "Turned by 5° (%)"], rows)


def lesions(data):
    heads, folder = data / "heads", data / "brain/ms-lesions"
    manual = [
        (read(f, "t1", "flair"), truth(f, "lesions") > 0) for f in sorted(heads.glob("clinic/*"))
    ]
    manual.append((read(folder, "t1", "flair"), truth(folder, "labels") == 2))
    elderly = [
        (read(f, "flair", "t1"), truth(f, "lesions") > 0) for f in sorted(heads.glob("elderly/*"))
    ]
    sets = [[(Case(image).anatomy, true) for image, true in cases] for cases in (manual, elderly)]

    healthy = Case(head_phantom().image).anatomy

    def detect(anatomy):
        found = lesion_rules.detect_lesions(anatomy.recognition, anatomy.masker, anatomy.channels)
        return anatomy.masker.inverse_transform((found > 0.5) & ~anatomy.abnormal)

    rows = []
    for name in switched_off(LESION_RULES):
        scores = [np.mean([dice(detect(a), true) for a, true in cases]) for cases in sets]
        invented = detect(healthy).sum() * healthy.masker.steps.prod() / 1000
        count = count_lesions(detect(sets[0][-1][0]))
        rows.append([name, *(f"{score:.3f}" for score in scores), f"{invented:.1f}", count])
    header = ["Manual labels", "elderly", "Healthy phantom (ml)", "Count in ms-lesions"]
    print_table("Lesions: Dice", ["Rule switched off", *header], rows)


def main(*sections):
    if data := data_folder():
        for section in (tissues, lesions):
            if not sections or section.__name__ in sections:
                section(data)
