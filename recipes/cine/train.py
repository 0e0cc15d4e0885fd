"""Make the network that follows outlines through cine loops.

    python -m recipes.cine.train DATA

DATA holds the public scans that benchmarks/README.md describes; no heart is among those used. It
needs the extra ``train``. If it is stopped, run it again: it resumes from its checkpoint.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch

from recipes.calibration import with_peaks
from recipes.cine.pairs import Pairs
from recipes.outline.objects import LabelledImage
from recipes.outline.train import read_source
from vqseg.networks.models import network_model
from vqseg.networks.training.network import Network
from vqseg.networks.training.trainer import Trainer
from vqseg.networks.unet import Layout
from vqseg.presets.outline.cine.matching import INPUTS, SHIPPED, STEPS

LAYOUT = Layout(2, INPUTS, (16, 48, 64, 80), (1, 2, 2, 2), stride=2, prototypes=10, classes=5)
UPDATES, BATCH, RATE = 16_000, 32, 0.008
ALONG_BORDER = 0.4  # the weight of an error along the border, against one across it
CREDITS = {
    "breast": "BrEaST: Pawłowska et al., Scientific Data 11:148 (2024), CC BY 4.0",
    "breast-uclm": "BUS-UCLM: Vallez et al. (2025), CC BY 4.0",
    "fetal-head": "HC18: van den Heuvel et al., PLoS ONE 13:e0200412 (2018), CC BY 4.0",
    "labour": "PSFHS: Chen et al. (2024), CC BY 4.0",
    "nerves": "The repository tmkand/usgra-seg, CC BY 4.0",
}


def motion_loss(probabilities: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Add the end-point error near the outlines, in cells, and the cross-entropy of absence."""
    motion, normals, weights, is_absent = targets.split([2, 2, 1, 1], dim=1)
    present = probabilities[:, :-1].sum(1, keepdim=True) + 1e-6
    steps = torch.from_numpy(STEPS).to(targets.device)
    error = torch.einsum("bcij,cd->bdij", probabilities[:, :-1], steps) / present - motion
    across = (error * normals).sum(1, keepdim=True).square()
    squares = torch.lerp(across, error.square().sum(1, keepdim=True), ALONG_BORDER**2)
    if_present = (squares + 0.05).sqrt() - 0.5 * present.log()
    if_absent = -0.5 * (probabilities[:, -1:] + 1e-6).log()
    return (weights * torch.where(is_absent > 0, if_absent, if_present)).mean()


def read_scans(data: Path) -> list[LabelledImage]:
    return [scan for name in CREDITS for scan in read_source(data / "ultrasound", name)[0][:150]]


def train(scans: list[LabelledImage], checkpoint: Path, updates: int, bfloat16: bool) -> Network:
    torch.manual_seed(0)
    network = Network(LAYOUT)
    network.prototypes.data *= 0.3  # so that it starts with nearly no motion
    trainer = Trainer(
        network, updates, RATE, checkpoint, settled=0.05, bfloat16=bfloat16, loss=motion_loss
    )
    for loss in trainer.run(Pairs(np.random.default_rng(trainer.step), scans, BATCH), every=500):
        print(f"step {trainer.step}, {time.process_time():.0f} s: loss {loss:.4f}", flush=True)
    return network


def save(network: Network, scans: list[LabelledImage], path: Path) -> None:
    settings = {"trained_on": ["Simulated hearts and masses", *CREDITS.values()]}
    arrays = with_peaks(LAYOUT, network.to_arrays(), Pairs(np.random.default_rng(0), scans, BATCH))
    network_model("ultrasound", "tracker", range(LAYOUT.classes), LAYOUT, arrays, settings).save(
        path
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--updates", type=int, default=UPDATES)
    parser.add_argument("--bfloat16", action="store_true", help="quicker where it is native")
    parser.add_argument("--checkpoint", type=Path, default=Path("checkpoints/tracker.pt"))
    parser.add_argument("--output", type=Path, default=SHIPPED)
    options = parser.parse_args()
    options.checkpoint.parent.mkdir(parents=True, exist_ok=True)
    scans = read_scans(options.data)
    save(train(scans, options.checkpoint, options.updates, options.bfloat16), scans, options.output)
