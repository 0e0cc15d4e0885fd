"""Make the prompted model that ships: its network, and the perceptron that predicts its errors.

    python -m recipes.outline.train DATA

DATA holds the public scans that benchmarks/README.md describes. It needs the extra ``train`` and
takes hours. If it is stopped, run it again: it resumes from its checkpoint.
"""

import argparse
import re
import time
import zlib
from io import BytesIO
from itertools import chain, islice
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import cv2
import numpy as np
import torch

import vqseg
from recipes.calibration import with_peaks
from recipes.outline.errors import collect_errors, fit_error_model
from recipes.outline.examples import Episode, Source, episodes
from recipes.outline.loss import readings_loss
from recipes.outline.objects import random_image
from recipes.outline.slices import read_heads, simulate_slices
from recipes.outline.strokes import Sketcher
from vqseg.analysis.metrics import dice
from vqseg.networks.inference import Encoder
from vqseg.networks.models import network_model
from vqseg.networks.training.network import Network
from vqseg.networks.training.trainer import Trainer
from vqseg.networks.unet import Layout
from vqseg.presets.outline import INPUTS
from vqseg.presets.outline.channels import outline_objects
from vqseg.presets.outline.readings import MEMBERSHIP
from vqseg.presets.outline.segmenter import SHIPPED, PromptedSegmenter
from vqseg.presets.outline.trained.fine_tuning import Passes
from vqseg.presets.outline.window import Window

LAYOUT = Layout(2, INPUTS, (32, 48, 80, 128), (0, 1, 2, 3), stride=2, prototypes=32, classes=9)
STEPS, BATCH, RATE = 60_000, 32, 0.014
# Each source's share, elastic and is_linear: see Source. The rest of the examples are simulated.
SOURCES = {
    "breast": (0.13, 0.025, True),
    "breast-uclm": (0.06, 0.025, True),
    "fetal-head": (0.07, 0, False),
    "labour": (0.015, 0, False),
    "carotid": (0.005, 0.02, True),
    "nerves": (0.02, 0.02, True),
    "muscle": (0.085, 0.015, False),
}
SLICE_SHARE, SLABS = 0.09, 700
ERROR_EPISODES = 12_000
CREDITS = [
    "BrEaST: Pawłowska et al., Scientific Data 11:148 (2024), CC BY 4.0",
    "BUS-UCLM: Vallez et al. (2025), CC BY 4.0",
    "HC18: van den Heuvel et al., PLoS ONE 13:e0200412 (2018), CC BY 4.0",
    "PSFHS: Chen et al. (2024), CC BY 4.0",
    "Common Carotid Artery Ultrasound Images: Momot (2022), CC BY 4.0",
    "The repository tmkand/usgra-seg, CC BY 4.0",
    "DL_Track: Cronin et al. (2020), Apache-2.0",
    "Simulated images, some from SynthSeg's label maps: Billot et al. (2023), Apache-2.0",
]


def read_source(data, name):
    """The images to train on, and those of about one patient in twelve, which are kept aside."""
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
            pieces = [parts == n for n in range(1, count) if (parts == n).sum() > 40]
            objects += pieces * (2 // max(len(pieces), 1) or 1)  # each class about as often
        patient = re.split("[_.]", path.name)[0]
        if objects:
            (aside if zlib.crc32(patient.encode()) % 12 == 0 else trained).append((grey, objects))
    return trained, aside


def scores(encoder, images):
    """Mean Dice from strokes, a click, a box and a ring."""
    rng, table = np.random.default_rng(0), []
    for grey, objects in images:
        sketcher, table = Sketcher(objects[0]), [*table, []]
        for kind in ("strokes", "click", "box", "ring"):
            episode = Episode(rng, grey, sketcher, kind)
            found = outline_objects(PromptedSegmenter(encoder, grey, np.ones(2)), episode.prompts)
            mask = np.max([each.on(Window.whole(grey.shape), grey.shape) for each in found], 0) > 0
            table[-1].append(dice(mask, episode.sketcher.mask))
    return np.mean(table, axis=0)


def temperature(encoder, images):
    """The divisor of the logits with the least cross-entropy, from strokes."""
    rng, choices, losses = np.random.default_rng(0), np.arange(1, 2.05, 0.1), 0
    for grey, objects in images:
        episode = Episode(rng, grey, Sketcher(objects[0]), "strokes")
        found = outline_objects(PromptedSegmenter(encoder, grey, np.ones(2)), episode.prompts)[0]
        truth = found.window.view(episode.sketcher.mask, len(found.logits))
        logits = found.logits / choices[:, None, None]
        losses += np.mean(np.logaddexp(0, logits) - truth * logits, axis=(1, 2))
    return choices[np.argmin(losses)]


def read_images(data):
    """Read and simulate the sources to train on, and the images of each that are kept aside."""
    read = {name: read_source(data / "ultrasound", name) for name in SOURCES}
    heads = read_heads(data, np.random.default_rng(0))
    slices = simulate_slices(heads, SLABS, np.random.default_rng(0))
    sources = [Source(read[name][0], *SOURCES[name]) for name in SOURCES]
    sources.append(Source(slices[240:], SLICE_SHARE, 0.01))
    aside = {name: images for name, (_, images) in read.items() if images}
    aside["slices"] = slices[:240:3]
    aside["simulated"] = [random_image(np.random.default_rng([1, n])) for n in range(150)]
    return sources, aside


def unseen_sources(aside):
    """Make sources of the real images that were kept aside. Simulated ones are drawn afresh."""
    sources = [Source(aside[name], *SOURCES[name]) for name in SOURCES if name in aside]
    return [*sources, Source(aside["slices"], SLICE_SHARE, 0.01)]


@torch.no_grad()
def start_from(network, arrays):
    """Go on from a network that may be narrower. New channels start with no effect on the old."""
    own = network.to_arrays()
    for name, values in arrays.items():
        if name.startswith("kernel"):
            own[name][: len(values)] = 0
        if name.startswith(("kernel", "norm")):
            own[name][tuple(map(slice, values.shape))] = values
    network.load_encoder(own)
    if arrays["outputs"].shape == own["outputs"].shape:
        network.load_arrays(own | {name: arrays[name] for name in ("prototypes", "outputs")})
        return
    # Each new class starts near old prototypes that agree with it on the first reading.
    known = arrays["outputs"].argmax(axis=1)
    further = 3 + np.arange(LAYOUT.prototypes - len(known)) % (LAYOUT.classes - 3)
    rng = np.random.default_rng(0)
    like = [rng.choice(np.flatnonzero(known == MEMBERSHIP[0, value])) for value in further]
    prototypes = np.vstack([arrays["prototypes"], arrays["prototypes"][like]])
    network.prototypes.normal_(0, 0.05)[:, : prototypes.shape[1]] += torch.tensor(prototypes)
    network.output_logits.copy_(9 * torch.eye(LAYOUT.classes)[np.append(known, further)])


def make_trainer(checkpoint, steps, start, bfloat16):
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    network = Network(LAYOUT)
    if start:
        start_from(network, vqseg.load_model(start).arrays)
    rate = RATE / 2 if start else RATE
    return Trainer(
        network, steps, rate, checkpoint, settled=0.04, loss=readings_loss, bfloat16=bfloat16
    )


def make_examples(sources, rng):
    return Passes(episodes(sources, rng).__next__, INPUTS, BATCH, rng, mirror=True)


def train(trainer, sources, aside):
    examples = make_examples(sources, np.random.default_rng(trainer.step))
    for loss in trainer.run(examples, every=2000):
        encoder = Encoder(LAYOUT, trainer.network.to_arrays())
        table = {name: scores(encoder, images[:30]) for name, images in aside.items()}
        print(f"step {trainer.step}, {time.process_time():.0f} s: loss {loss:.4f}")
        for name, row in (table | {"mean": np.mean(list(table.values()), axis=0)}).items():
            print(f"  {name:12}", *(f"{score:.3f}" for score in row), flush=True)


def learn_errors(encoder, aside):
    """Fit the error model. Clicks go wrong most often, so half of the other prompts are skipped."""
    rng = np.random.default_rng(1)
    unseen = (own for own in episodes(unseen_sources(aside), rng) if own.kind != "misplaced")
    chosen = (own for own in unseen if own.kind == "click" or rng.random() < 0.5)
    return fit_error_model(*collect_errors(encoder, islice(chosen, ERROR_EPISODES)))


def as_model(arrays):
    classes, settings = (1 + MEMBERSHIP[0].astype(int)).tolist(), {"trained_on": CREDITS}
    return network_model("ultrasound", "prompted", classes, LAYOUT, arrays, settings)


def round_kernels(arrays):
    """Keep six bits of each half-precision weight's ten, which is as accurate and packs better."""
    rounded = {
        name: ((values.view(np.uint16) + 8) >> 4 << 4).view(np.float16)
        for name, values in arrays.items()
        if name.startswith("kernel")
    }
    return {**arrays, **rounded}


def save_compressed(model, path):
    model.save(path)
    with ZipFile(BytesIO(path.read_bytes())) as stored, ZipFile(path, "w") as packed:
        for entry in stored.infolist():
            packed.writestr(entry, stored.read(entry), ZIP_DEFLATED, 9)


def parse_options(description, steps, output):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path)
    parser.add_argument("--steps", type=int, default=steps)
    parser.add_argument("--checkpoint", type=Path, default=f"checkpoints/{output.stem}.pt")
    parser.add_argument("--start", type=Path, help="a model whose weights to go on from")
    parser.add_argument("--bfloat16", action="store_true", help="if the processor has it")
    parser.add_argument("--output", type=Path, default=output)
    options = parser.parse_args()
    options.checkpoint.parent.mkdir(parents=True, exist_ok=True)
    return options


def main():
    options = parse_options(__doc__, STEPS, SHIPPED)
    sources, aside = read_images(options.data)
    trainer = make_trainer(options.checkpoint, options.steps, options.start, options.bfloat16)
    train(trainer, sources, aside)
    examples = make_examples(sources, np.random.default_rng(2))
    arrays = with_peaks(LAYOUT, round_kernels(trainer.network.to_arrays()), examples)
    encoder = Encoder(LAYOUT, arrays)
    print(f"temperature {temperature(encoder, chain(*aside.values())):.1f}")
    save_compressed(as_model(arrays | learn_errors(encoder, aside).to_arrays()), options.output)


if __name__ == "__main__":
    main()
