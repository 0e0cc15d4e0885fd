"""Make what ships with the brain preset: its networks, and the head phantom's average brain.

    python -m recipes.brain.train DATA finder skull labeller refiner abnormal contrasts average

DATA holds the public scans that benchmarks/README.md describes. It needs the extra ``train``. If it
is stopped, run it again: it resumes from its checkpoint. With --further it starts from the shipped
weights, and trains them for so many steps more.

The shipped weights were trained in stages while the simulation was still changing, so a run gives
like weights and not the same. Each model's settings say how many steps it has had. The finder and
the labeller keep the weights of version 0.2.0, from before most of the disease was simulated.
Training them further moves the mask's edge, and with it the CSF of users' stored models.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch

import vqseg
from recipes.brain import abnormal, extraction, labeller, refiner
from recipes.brain.average import average_brain
from recipes.brain.contrast_classifier import fit_contrast_classifier
from recipes.brain.heads import from_label_map, from_scan, with_fine_voxels
from vqseg.imaging.lattice import Lattice
from vqseg.imaging.morphology import bounding_box
from vqseg.imaging.resample import resample_array
from vqseg.networks.models import network_model
from vqseg.networks.training.network import Network
from vqseg.networks.training.trainer import Trainer, segmentation_loss
from vqseg.networks.unet import Layout
from vqseg.phantoms.head import AVERAGE_BRAIN
from vqseg.presets.brain.network_inputs import (
    ABNORMAL_INPUTS,
    LABELLER_CLASSES,
    LABELLER_INPUTS,
    PARTS,
    REFINED,
    REFINER_INPUTS,
)
from vqseg.presets.brain.networks import FOLDER, shipped_model

CREDITS = (
    "IXI (CC BY-SA 3.0), model-labelled by DLMUSE and under the SBIA licence; SynthSeg's label "
    "maps (Apache-2.0); infarcts' shapes from SOOP (CC0); simulations. See NOTICE.md."
)
RATE = 0.012
LOPSIDED = 0.2  # by so much do the hemispheres differ only where the labels' sides are wrong
BATCH, REPORT_EVERY, VALIDATION_BATCHES, VALIDATION_INFARCTS = 4, 400, 6, 25


@dataclass(frozen=True)
class Recipe:
    """How a network is trained. ``settled`` and ``subsampling`` are as in ``Trainer``.

    Attributes
    ----------
    map_weight
        How much oftener a head from a label map is drawn than one from a scan.
    """

    layout: Layout
    classes: tuple[int, ...]
    examples: type
    loss: Callable
    steps: int
    map_weight: int
    settled: float
    subsampling: int = 1


RECIPES = {
    "finder": Recipe(
        Layout(3, ("signal",), (16, 32, 64), (0, 2, 4), 2, prototypes=8, classes=len(PARTS) - 1),
        tuple(range(len(PARTS) - 1)), extraction.FinderExamples,
        partial(segmentation_loss, speck=20), steps=4000, map_weight=2, settled=0.25,
    ),
    "skull": Recipe(
        Layout(3, ("signal",), (16, 32, 64), (0, 2, 4), 2, prototypes=10, classes=len(PARTS)),
        tuple(range(len(PARTS))), extraction.SkullExamples, extraction.paired_loss,
        steps=8000, map_weight=2, settled=0.5,
    ),
    "labeller": Recipe(
        Layout(3, LABELLER_INPUTS, (16, 32, 48, 64), (1, 1, 2, 2), 1, 42, len(LABELLER_CLASSES)),
        LABELLER_CLASSES, labeller.LabellerExamples, partial(segmentation_loss, speck=10),
        steps=30000, map_weight=1, settled=0.7, subsampling=3,
    ),
    "refiner": Recipe(
        Layout(3, REFINER_INPUTS, (32, 48, 64), (1, 1, 2), 2, prototypes=15, classes=5),
        (0, *REFINED, 24), refiner.RefinerExamples, refiner.paired_loss,
        steps=18000, map_weight=2, settled=0.4,
    ),
    "abnormal": Recipe(
        Layout(3, ABNORMAL_INPUTS, (32, 48, 64), (0, 2, 2), 2, prototypes=8, classes=2),
        (0, 1), abnormal.AbnormalExamples, abnormal.pooled_loss,
        steps=38000, map_weight=2, settled=0.4,
    ),
}  # fmt: skip


@dataclass(frozen=True)
class Batches:
    """Stack a recipe's examples for the trainer."""

    examples: object
    size: int = BATCH

    def batch(self):
        pairs = self.examples.draw(self.size)
        return tuple(np.stack(part, dtype=np.float32) for part in zip(*pairs, strict=True))

    def answered(self, probabilities):
        pass


def read(path):
    """Read a volume with axes that run to the right, front and top."""
    image = vqseg.read_image(path)
    turned = resample_array(image.array, image.grid, Lattice.of(image.grid))
    return turned.astype(image.array.dtype, order="C")


@cache
def read_heads(data, fine):
    """Read the scans and the label maps to train on, and a few of both that are kept aside.

    If ``fine``, the label maps keep their 1 mm voxels.
    """
    folders = sorted((data / "heads/ixi/train").iterdir())
    scans = [from_scan(read(f / "t1.nii.gz"), read(f / "structures.nii.gz")) for f in folders]
    maps = []
    for path in sorted((data / "heads/label-maps").glob("*.nii.gz")):
        labels = read(path)
        labels = np.pad(labels[bounding_box(labels > 0)], 4)
        rng = np.random.default_rng(len(maps) + 1)
        head = from_label_map(labels, rng)
        maps.append(with_fine_voxels(head, labels, rng) if fine else head)
    aside = [*scans[5::16], maps[9]]

    def usable(heads):
        return [h for h in heads if abs(np.log(h.parts[0].sum() / h.parts[1].sum())) < LOPSIDED]

    scans, maps = ([head for head in heads if head not in aside] for heads in (scans, maps))
    return usable(scans), usable(maps), usable(aside)


def read_infarcts(data):
    return [read(path) > 0 for path in sorted((data / "heads/infarct-shapes").glob("*.nii.gz"))]


def train(name, heads, aside, infarcts, checkpoint, start, steps, bfloat16):
    """Train from the model ``start``, or from nothing if that is None."""
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    recipe, earlier = RECIPES[name], start.settings["steps"] if start else 0
    network = Network(recipe.layout)
    if start:
        network.load_arrays(start.arrays)
    trainer = Trainer(
        network, steps, RATE / 2 if start else RATE, checkpoint, settled=recipe.settled,
        loss=recipe.loss, subsampling=recipe.subsampling, bfloat16=bfloat16,
    )  # fmt: skip
    unseen = Batches(
        recipe.examples(aside, infarcts[:VALIDATION_INFARCTS], np.random.default_rng(0))
    )
    validation = [
        [torch.from_numpy(part).to(trainer.device) for part in unseen.batch()]
        for _ in range(VALIDATION_BATCHES)
    ]
    rng = np.random.default_rng(earlier + trainer.step)
    examples = Batches(recipe.examples(heads, infarcts[VALIDATION_INFARCTS:], rng))
    for loss in trainer.run(examples, REPORT_EVERY):
        with torch.no_grad():
            other = np.mean([recipe.loss(network.eval()(x), y).item() for x, y in validation])
        print(f"{name} {trainer.step}, {time.process_time():.0f} s: {loss:.3f}, aside {other:.3f}")
    arrays, settings = network.to_arrays(), {"trained_on": CREDITS, "steps": earlier + steps}
    return network_model("brain", name, recipe.classes, recipe.layout, arrays, settings)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="+", choices=[*RECIPES, "contrasts", "average"])
    parser.add_argument("--further", type=int, default=0, metavar="STEPS")
    parser.add_argument("--checkpoints", type=Path, default=Path("checkpoints"))
    parser.add_argument("--bfloat16", action="store_true", help="if the processor has it")
    options = parser.parse_args()
    options.checkpoints.mkdir(parents=True, exist_ok=True)
    infarcts = read_infarcts(options.data)
    for name in options.names:
        scans, maps, aside = read_heads(options.data, fine=name == "refiner")
        if name == "average":
            np.savez_compressed(AVERAGE_BRAIN, left=average_brain(scans))
        elif name == "contrasts":
            model = fit_contrast_classifier(scans + 2 * maps, infarcts, CREDITS)
            model.save(FOLDER / f"{name}.vqseg")
        else:
            recipe, checkpoint = RECIPES[name], options.checkpoints / f"{name}.pt"
            heads = scans + recipe.map_weight * maps
            start = shipped_model(name) if options.further else None
            steps = options.further or recipe.steps
            model = train(name, heads, aside, infarcts, checkpoint, start, steps, options.bfloat16)
            model.save(FOLDER / f"{name}.vqseg")
            checkpoint.unlink()


if __name__ == "__main__":
    main()
