"""Make what ships with the brain preset: its networks, and the head phantom's average brain.

    python -m recipes.brain.train DATA finder labeller average

DATA holds the public scans that docs/benchmarks.md describes. It needs the extra ``train``. If it
is stopped, run it again: it resumes from its checkpoint. With --further it starts from the shipped
weights, and trains them for so many steps more.

The shipped weights come from these recipes while the simulation was still changing, so a run gives
like weights and not the same. The finder had 2,000 steps. The labeller had 7,600, and then 9,000
with --further. Only its last 6,800 were on scans whose bias is removed as it is now: before, and
for the finder, about half of their scanner's shading was left in them.
"""

import argparse
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

import vqseg
from recipes.brain.average import average_brain
from recipes.brain.extraction import FinderExamples
from recipes.brain.heads import from_label_map, from_scan
from recipes.brain.labeller import LabellerExamples
from vqseg.imaging.lattice import Lattice
from vqseg.imaging.morphology import bounding_box
from vqseg.imaging.resample import resample_array
from vqseg.networks.models import network_model
from vqseg.networks.training.network import Network
from vqseg.networks.training.trainer import Trainer, segmentation_loss
from vqseg.networks.unet import Layout
from vqseg.phantoms.head import AVERAGE_BRAIN
from vqseg.presets.brain.network_inputs import LABELLER_CLASSES, LABELLER_INPUTS, PARTS
from vqseg.presets.brain.networks import FOLDER, shipped_model

CREDITS = (
    "IXI (CC BY-SA 3.0), model-labelled by DLMUSE and under the SBIA licence; SynthSeg's label "
    "maps (Apache-2.0); simulations. See NOTICE.md."
)
RATE = 0.012
LOPSIDED = 0.2  # by so much do the hemispheres differ only where the labels' sides are wrong


@dataclass(frozen=True)
class Recipe:
    layout: Layout
    classes: tuple[int, ...]
    examples: type
    steps: int
    batch: int
    speck: float
    settled: float
    thinning: int = 1


RECIPES = {
    "finder": Recipe(
        Layout(3, ("signal",), (16, 32, 64), (0, 2, 4), 2, prototypes=8, classes=len(PARTS)),
        tuple(range(len(PARTS))), FinderExamples, steps=2000, batch=4, speck=20, settled=0.25,
    ),
    "labeller": Recipe(
        Layout(3, LABELLER_INPUTS, (16, 32, 48, 64), (1, 1, 2, 2), 1, 42, len(LABELLER_CLASSES)),
        LABELLER_CLASSES, LabellerExamples, steps=7600, batch=3, speck=10, settled=0.7, thinning=3,
    ),
}  # fmt: skip


def read(path):
    """With axes that run to the right, front and top."""
    image = vqseg.read_image(path)
    turned = resample_array(image.array, image.grid, Lattice.of(image.grid))
    return turned.astype(image.array.dtype, order="C")


def read_heads(data):
    """The scans and the label maps to train on, and a few of both that are kept aside."""
    folders = sorted((data / "heads/ixi/train").iterdir())
    scans = [from_scan(read(f / "t1.nii.gz"), read(f / "structures.nii.gz")) for f in folders]
    maps = []
    for path in sorted((data / "heads/label-maps").glob("*.nii.gz")):
        labels = read(path)
        labels = np.pad(labels[bounding_box(labels > 0)], 4)
        maps.append(from_label_map(labels, np.random.default_rng(len(maps) + 1)))
    aside = [*scans[5::16], maps[9]]

    def usable(heads):
        return [h for h in heads if abs(np.log(h.parts[0].sum() / h.parts[1].sum())) < LOPSIDED]

    scans, maps = ([head for head in heads if head not in aside] for heads in (scans, maps))
    return usable(scans), usable(maps), usable(aside)


def train(name, heads, aside, checkpoint, further):
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    recipe, earlier = RECIPES[name], 0
    network = Network(recipe.layout)
    if further:
        network.load_arrays(shipped_model(name).arrays)
        earlier = shipped_model(name).settings["steps"]
    trainer = Trainer(
        network, further or recipe.steps, RATE / 2 if further else RATE, checkpoint,
        settled=recipe.settled, subsampling=recipe.thinning,
        loss=lambda found, true: segmentation_loss(found, true, recipe.speck),
    )  # fmt: skip
    examples = recipe.examples(heads, recipe.batch, np.random.default_rng(earlier + trainer.step))
    unseen = recipe.examples(aside, 16, np.random.default_rng(0)).batch()
    inputs, shares = (torch.from_numpy(part).to(trainer.device) for part in unseen)
    for loss in trainer.run(examples, 200):
        with torch.no_grad():
            other = segmentation_loss(network.eval()(inputs), shares, recipe.speck)
        print(f"{name} {trainer.step}, {time.process_time():.0f} s: {loss:.3f}, aside {other:.3f}")
    return as_model(name, network.to_arrays(), earlier + trainer.steps)


def as_model(name, arrays, steps):
    recipe, settings = RECIPES[name], {"trained_on": CREDITS, "steps": steps}
    return network_model("brain", name, recipe.classes, recipe.layout, arrays, settings)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="+", choices=[*RECIPES, "average"])
    parser.add_argument("--further", type=int, default=0, metavar="STEPS")
    parser.add_argument("--checkpoints", type=Path, default=Path("checkpoints"))
    options = parser.parse_args()
    options.checkpoints.mkdir(parents=True, exist_ok=True)
    scans, maps, aside = read_heads(options.data)
    for name in options.names:
        if name == "average":
            np.savez_compressed(AVERAGE_BRAIN, left=average_brain(scans))
            continue
        checkpoint = options.checkpoints / f"{name}.pt"
        heads = scans + maps * (2 if name == "finder" else 1)
        train(name, heads, aside, checkpoint, options.further).save(FOLDER / f"{name}.vqseg")
        checkpoint.unlink()
