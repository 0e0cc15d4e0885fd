"""Make the model that ships with the ultrasound preset.

    python -m recipes.outline.train DATA

DATA holds the public scans that docs/benchmarks.md describes. It needs the extra ``train`` and
takes hours. If it is stopped, run it again: it resumes from its checkpoint.
"""

import argparse
import re
import time
import zlib
from itertools import chain
from pathlib import Path

import cv2
import numpy as np
import torch

import vqseg
from recipes.outline.examples import Episode, Source, episodes
from recipes.outline.objects import random_picture
from recipes.outline.strokes import Sketcher
from vqseg.analysis.metrics import dice
from vqseg.networks.inference import Encoder
from vqseg.networks.models import network_model
from vqseg.networks.training.network import Network
from vqseg.networks.training.trainer import Trainer
from vqseg.networks.unet import Layout
from vqseg.presets.outline import INPUTS
from vqseg.presets.outline.segmenter import SHIPPED, PromptedSegmenter
from vqseg.presets.outline.trained.fine_tuning import Passes
from vqseg.presets.outline.window import Window

LAYOUT = Layout(2, INPUTS, (16, 32, 64, 96), (0, 1, 2, 3), stride=2, prototypes=18, classes=3)
STEPS, BATCH, RATE = 60_000, 24, 0.012
# Each source's share, elastic and is_linear: see Source. The rest of the examples are simulated.
SOURCES = {
    "breast": (0.17, 0.025, True),
    "breast-uclm": (0.11, 0.025, True),
    "fetal-head": (0.1, 0, False),
    "labour": (0.02, 0, False),
    "carotid": (0.01, 0.02, True),
    "nerves": (0.025, 0.02, True),
}
CREDITS = [
    "BrEaST: Pawłowska et al., Scientific Data 11:148 (2024), CC BY 4.0",
    "BUS-UCLM: Vallez et al. (2025), CC BY 4.0",
    "HC18: van den Heuvel et al., PLoS ONE 13:e0200412 (2018), CC BY 4.0",
    "PSFHS: Chen et al. (2024), CC BY 4.0",
    "Common Carotid Artery Ultrasound Images: Momot (2022), CC BY 4.0",
    "The repository tmkand/usgra-seg, CC BY 4.0",
    "Simulated pictures",
]


def read_source(data, name):
    """The pictures to train on, and those of about one patient in twelve, which are kept aside."""
    pairs = [(p, f"{p.stem}_labels.png") for p in (data / "more" / name).glob("*.jpg")]
    pairs += [(p, f"{p.stem}_mask.png") for p in (data / name / "train").glob("*.png")]
    trained, aside = [], []
    for path, labels in sorted(pair for pair in pairs if pair[0].with_name(pair[1]).exists()):
        grey = cv2.imread(path, cv2.IMREAD_GRAYSCALE)
        labels = vqseg.read_labels(path.with_name(labels)).array.astype(np.uint8)
        size = np.rint(np.array(grey.shape[::-1]) * min(384 / max(grey.shape), 1)).astype(int)
        grey = cv2.resize(grey, size, interpolation=cv2.INTER_AREA)
        objects = []
        for value in np.unique(labels)[1:]:
            mask = cv2.resize(np.float32(labels == value), size, interpolation=cv2.INTER_AREA) > 0.5
            count, parts = cv2.connectedComponents(mask.view(np.uint8))
            objects += [parts == n for n in range(1, count) if (parts == n).sum() > 40]
        patient = re.split("[_.]", path.name)[0]
        if objects:
            (aside if zlib.crc32(patient.encode()) % 12 == 0 else trained).append((grey, objects))
    return trained, aside


def scores(encoder, pictures):
    """Mean Dice from strokes, a click, a box and a ring."""
    rng, table = np.random.default_rng(0), []
    for grey, objects in pictures:
        sketcher, table = Sketcher(objects[0]), [*table, []]
        for kind in ("strokes", "click", "box", "ring"):
            episode = Episode(rng, grey, sketcher, kind)
            found = PromptedSegmenter(encoder, grey, np.ones(2)).outline(episode.prompts)
            mask = np.max([each.on(Window.whole(grey.shape), grey.shape) for each in found], 0) > 0
            table[-1].append(dice(mask, episode.sketcher.mask))
    return np.mean(table, axis=0)


def temperature(encoder, pictures):
    """The divisor of the logits with the least cross-entropy, from strokes."""
    rng, choices, losses = np.random.default_rng(0), np.arange(1, 2.05, 0.1), 0
    for grey, objects in pictures:
        episode = Episode(rng, grey, Sketcher(objects[0]), "strokes")
        found = PromptedSegmenter(encoder, grey, np.ones(2)).outline(episode.prompts)[0]
        truth = found.window.view(episode.sketcher.mask, len(found.logits))
        logits = found.logits / choices[:, None, None]
        losses += np.mean(np.logaddexp(0, logits) - truth * logits, axis=(1, 2))
    return choices[np.argmin(losses)]


def train(data, checkpoint, steps, start=None):
    torch.manual_seed(0)
    network = Network(LAYOUT)
    if start:
        network.load_arrays(vqseg.load_model(start).arrays)
    trainer = Trainer(network, steps, RATE / 2 if start else RATE, checkpoint, settled=0.06)
    rng = np.random.default_rng(trainer.step)
    read = {name: read_source(data / "ultrasound", name) for name in SOURCES}
    sources = [Source(read[name][0], *SOURCES[name]) for name in SOURCES]
    aside = {name: pictures[:30] for name, (_, pictures) in read.items() if pictures}
    aside["simulated"] = [random_picture(np.random.default_rng([1, n])) for n in range(60)]
    examples = Passes(episodes(sources, rng).__next__, INPUTS, BATCH, rng, mirror=True)
    for loss in trainer.run(examples, every=2000):
        encoder = Encoder(LAYOUT, trainer.network.to_arrays())
        table = {name: scores(encoder, pictures) for name, pictures in aside.items()}
        print(f"step {trainer.step}, {time.process_time():.0f} s: loss {loss:.4f}")
        for name, row in (table | {"mean": np.mean(list(table.values()), axis=0)}).items():
            print(f"  {name:12}", *(f"{score:.3f}" for score in row), flush=True)
    print(f"temperature {temperature(encoder, chain(*aside.values())):.1f}")
    return trainer.network


def as_model(network):
    """Its outputs are the background, the object and the decoy, which counts as the object."""
    settings = {"trained_on": CREDITS}
    arrays = network.to_arrays()
    return network_model("ultrasound", "prompted", (1, 2, 2), network.layout, arrays, settings)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--checkpoint", type=Path, default=Path("checkpoints/prompted.pt"))
    parser.add_argument("--start", type=Path, help="a model whose weights to go on from")
    parser.add_argument("--output", type=Path, default=SHIPPED)
    options = parser.parse_args()
    options.checkpoint.parent.mkdir(parents=True, exist_ok=True)
    network = train(options.data, options.checkpoint, options.steps, options.start)
    as_model(network).save(options.output)
