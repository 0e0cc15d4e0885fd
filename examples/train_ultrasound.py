"""Make the model that ships with the ultrasound preset.

    python examples/train_ultrasound.py DATA

DATA holds the public scans that docs/benchmarks.md describes. It needs the extra ``train`` and
takes hours. If it is stopped, run it again: it resumes from its checkpoint.
"""

import argparse
import re
import time
import zlib
from pathlib import Path

import cv2
import numpy as np
import torch

import vqseg
from vqseg.features.encoder import Encoder
from vqseg.features.unet import Layout
from vqseg.phantoms.objects import random_picture
from vqseg.phantoms.strokes import Sketcher
from vqseg.prepare.prompts import INPUTS
from vqseg.prepare.window import Window
from vqseg.presets.ultrasound.outliner import Outliner
from vqseg.training.loop import Trainer
from vqseg.training.network import Network
from vqseg.training.passes import Passes
from vqseg.training.prompted import Episode, Source, episodes

LAYOUT = Layout(2, INPUTS, (16, 32, 64, 96), (0, 1, 2, 3), stride=2, prototypes=18, classes=3)
STEPS, BATCH, RATE = 50_000, 16, 0.01
# Each source's share of the examples, and how much its pictures may be bent. The rest is simulated.
SOURCES = {
    "breast": (0.15, 0.025),
    "breast-uclm": (0.1, 0.025),
    "fetal-head": (0.13, 0),
    "labour": (0.035, 0),
    "carotid": (0.02, 0.02),
    "nerves": (0.035, 0.02),
}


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
            prompts = Episode(rng, grey, sketcher, kind).prompts
            found = Outliner(encoder, grey, np.ones(2)).outline(prompts)
            mask = np.max([each.on(Window.whole(grey.shape), grey.shape) for each in found], 0) > 0
            table[-1].append(2 * (mask & objects[0]).sum() / (mask.sum() + objects[0].sum()))
    return np.mean(table, axis=0)


def train(data, checkpoint, steps, layout=LAYOUT, rate=RATE, batch=BATCH, every=2500):
    torch.manual_seed(0)
    trainer = Trainer(Network(layout), steps, rate, checkpoint)
    rng = np.random.default_rng(trainer.step)
    read = {name: read_source(data / "ultrasound", name) for name in SOURCES}
    sources = [Source(read[name][0], *SOURCES[name]) for name in SOURCES]
    aside = {name: pictures[:30] for name, (_, pictures) in read.items() if pictures}
    aside["simulated"] = [random_picture(np.random.default_rng([1, n])) for n in range(60)]
    examples = Passes(episodes(sources, rng).__next__, batch, rng, mirror=True)
    for loss in trainer.run(examples, every):
        encoder = Encoder(layout, trainer.network.to_arrays())
        table = {name: scores(encoder, pictures) for name, pictures in aside.items()}
        print(f"step {trainer.step}, {time.process_time():.0f} s: loss {loss:.4f}")
        for name, row in (table | {"mean": np.mean(list(table.values()), axis=0)}).items():
            print(f"  {name:12}", *(f"{dice:.3f}" for dice in row), flush=True)
    return trainer.network
