"""Make the network that outlines objects in volumes.

    python -m recipes.solid.train DATA

DATA holds the public scans that benchmarks/README.md describes. It needs the extra ``train`` and
takes hours. If it is stopped, run it again: it resumes from its checkpoint.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from recipes.brain.train import CREDITS as HEADS_CREDITS
from recipes.brain.train import read_heads, read_infarcts
from recipes.outline.errors import fit_error_model
from recipes.outline.loss import score_logits
from recipes.outline.objects import random_image
from recipes.outline.train import CREDITS as IMAGES_CREDITS
from recipes.outline.train import (
    parse_options,
    read_source,
    round_kernels,
    save_compressed,
    start_from,
)
from recipes.solid.bodies import simulate_body
from recipes.solid.errors import collect_errors
from recipes.solid.examples import PROMPTS, Episode
from recipes.solid.patients import (
    simulate_lesion,
    simulate_organs,
    simulate_plaques,
    simulate_structures,
)
from recipes.solid.solids import Solid
from recipes.solid.sweeps import sweep_image
from vqseg.analysis.metrics import dice
from vqseg.core.model import read_model
from vqseg.networks.inference import Encoder
from vqseg.networks.models import network_model
from vqseg.networks.training.network import Network
from vqseg.networks.training.trainer import Trainer
from vqseg.networks.unet import Layout
from vqseg.presets.outline.solid_inputs import SOLID_INPUTS
from vqseg.presets.outline.surface import SHIPPED, SolidNetwork
from vqseg.presets.outline.trained.fine_tuning import Passes
from vqseg.presets.outline.window import Window

LAYOUT = Layout(3, SOLID_INPUTS, (16, 32, 64, 64), (0, 2, 2, 1), stride=2, prototypes=4, classes=2)
STEPS, BATCH, RATE = 80_000, 8, 0.012
# How often each simulation runs. Those of plaques, structures and organs give two or three solids.
SHARES = {
    "lesion": 0.38,
    "plaques": 0.04,
    "structures": 0.08,
    "organs": 0.05,
    "body": 0.23,
    "sweep": 0.18,
    "swept simulation": 0.04,
}
SWEPT = ("breast", "breast", "breast-uclm", "fetal-head", "labour", "nerves", "muscle")
ERROR_EPISODES, ERROR_STEPS = 1200, 500
CREDITS = [*IMAGES_CREDITS, HEADS_CREDITS]
_BANK, _REUSE = 1000, 12  # solids at hand, and how many episodes each one has


def simulate_solids(
    data: Path, rng: np.random.Generator, aside: bool = False
) -> Iterator[tuple[str, Solid]]:
    """Without end, from the scans to train on or from those that are kept aside."""
    scans, maps, others = read_heads(data, True)
    heads, infarcts = others if aside else scans + 2 * maps, read_infarcts(data)
    images = {name: read_source(data / "ultrasound", name)[aside] for name in set(SWEPT)}

    def pick(choices):
        return choices[rng.integers(len(choices))]

    simulations = {
        "lesion": lambda: simulate_lesion(pick(heads), infarcts, rng),
        "structures": lambda: simulate_structures(pick(heads if aside else scans + 6 * maps), rng),
        "plaques": lambda: simulate_plaques(pick(heads), rng),
        "organs": lambda: simulate_organs(pick(heads), rng),
        "body": lambda: simulate_body(rng),
        "swept simulation": lambda: sweep_image(random_image(rng), rng),
        "sweep": lambda: sweep_image(pick(images[pick(SWEPT)]), rng),
    }
    while True:
        name = rng.choice(list(SHARES), p=list(SHARES.values()))
        yield from ((name, solid) for solid in simulations[name]())


def make_examples(solids: Iterator[Solid], rng: np.random.Generator) -> Passes:
    """Draw episodes from a bank of solids, which is renewed bit by bit."""
    bank = list(islice(solids, _BANK // 10))

    def start_episode() -> Episode:
        if rng.random() < 1 / _REUSE:
            bank[:] = [*bank[-_BANK:], next(solids)]
        solid = bank[rng.integers(len(bank))]
        kind = rng.choice(list(PROMPTS), p=list(PROMPTS.values()))
        return Episode(rng, solid, kind if solid.is_clickable or kind != "click" else "reading")

    return Passes(start_episode, SOLID_INPUTS, BATCH, rng, mirror=False)


def object_loss(probabilities, targets):
    """Add cross-entropy and 1 − Dice, of logits that are interpolated as when they are used."""
    background, found = (probabilities + 1e-7).log().chunk(2, dim=1)
    logits = functional.interpolate(found - background, targets.shape[2:], mode="trilinear")
    entropy, error = score_logits(*(own.flatten(3) for own in (logits, *targets.chunk(2, dim=1))))
    return (2 * entropy + error).mean()


def make_trainer(checkpoint, steps, start, bfloat16):
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    network = Network(LAYOUT)
    if start:
        start_from(network, read_model(start)[0].arrays)
    rate, settled = (RATE / 3, 1) if start else (RATE, 0.3)
    return Trainer(
        network, steps, rate, checkpoint, settled=settled, loss=object_loss, bfloat16=bfloat16
    )


def learn_errors(encoder, solids):
    """Fit the error model on solids that are kept aside, each with two prompts."""
    rng, kinds = np.random.default_rng(1), ("click", "strokes", "solid box", "solid box and click")
    episodes = (
        Episode(rng, solid, kind)
        for _, solid in solids
        for kind in rng.choice(kinds, 2, replace=False, p=(0.4, 0.25, 0.3, 0.05))
        if solid.is_clickable or kind != "click"
    )
    return fit_error_model(*collect_errors(encoder, islice(episodes, ERROR_EPISODES)), ERROR_STEPS)


def as_model(arrays):
    return network_model("outline", "prompted", (1, 2), LAYOUT, arrays, {"trained_on": CREDITS})


def scores(encoder, solids):
    """Mean Dice of each simulation's solids, from a solid box and from a click."""
    rng, table = np.random.default_rng(0), defaultdict(list)
    for name, solid in solids:
        episodes = [Episode(rng, solid, kind) for kind in ("solid box", "click")]
        found = [SolidNetwork(encoder, e.channels, e.spacing).outline([e.prompt]) for e in episodes]
        table[name].append(
            [
                dice(own.on(Window.whole(e.mask.shape), e.mask.shape) > 0, e.mask)
                for own, e in zip(found, episodes, strict=True)
            ]
        )
    return {name: np.mean(rows, axis=0) for name, rows in table.items()}


def main():
    options = parse_options(__doc__, STEPS, SHIPPED)
    trainer = make_trainer(options.checkpoint, options.steps, options.start, options.bfloat16)
    rng = np.random.default_rng(trainer.step)
    unseen = simulate_solids(options.data, np.random.default_rng(0), aside=True)
    aside = list(islice(unseen, 60))
    examples = make_examples((solid for _, solid in simulate_solids(options.data, rng)), rng)
    for loss in trainer.run(examples, every=2000):
        print(f"step {trainer.step}: loss {loss:.4f}")
        for name, row in scores(Encoder(LAYOUT, trainer.network.to_arrays()), aside).items():
            print(f"  {name:12}", *(f"{score:.3f}" for score in row), flush=True)
    arrays = round_kernels(trainer.network.to_arrays())
    errors = learn_errors(Encoder(LAYOUT, arrays), unseen)
    save_compressed(as_model(arrays | errors.to_arrays()), options.output)


if __name__ == "__main__":
    main()
