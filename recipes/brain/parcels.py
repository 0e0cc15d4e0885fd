"""Train the network that divides the cortex into regions.

    python -m recipes.brain.parcels DATA

It learns from what vqseg itself finds in the training scans, so train the other networks first.
If it is stopped, run it again: it resumes from its checkpoint.
"""

import argparse
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage
from torch.nn import functional

import vqseg
from recipes.brain.fields import draw_noise, interpolate, ramp, stretch
from recipes.brain.placing import perturb_pose
from vqseg.imaging.filters import gaussian
from vqseg.imaging.lattice import Lattice
from vqseg.networks.models import network_model
from vqseg.networks.training.network import Network
from vqseg.networks.training.trainer import Trainer, segmentation_loss
from vqseg.networks.unet import Layout
from vqseg.presets.brain.anatomy import analyse
from vqseg.presets.brain.labeller import NUMBERS, Posteriors
from vqseg.presets.brain.morphometry import parcellation
from vqseg.presets.brain.morphometry.cortex import sample_tissue
from vqseg.presets.brain.morphometry.parcel_names import RIGHT_PARCELS
from vqseg.presets.brain.morphometry.parcellation import INPUTS, SHAPE, STRIDE
from vqseg.presets.brain.network_inputs import Pose
from vqseg.presets.brain.networks import FOLDER
from vqseg.presets.brain.structure_names import PAIRED
from vqseg.presets.contract import Task

CREDITS = "IXI (CC BY-SA 3.0), model-labelled by DLMUSE and under the SBIA licence. See NOTICE.md."
LAYOUT = Layout(3, INPUTS, (32, 48, 64), (1, 2, 2), STRIDE, 64, len(RIGHT_PARCELS))
STEPS, BATCH, RATE, REPORT_EVERY = 1500, 2, 0.012, 200
POINTS = 6000  # voxels of cortex at which an example is scored
ASIDE = slice(5, None, 16)  # the heads that are kept for validation
LEAST_AGREEMENT = 0.9  # of a hemisphere's labels must lie on the side that they name
CORTEX, WHITE, DEEP, TISSUE = range(4)


@dataclass(frozen=True, eq=False)
class Hemisphere:
    """One side of a head, on the posteriors' cells.

    Attributes
    ----------
    anatomies
        The network's inputs as vqseg finds them, and as the reference labels give them.
    parcels
        One more than the class of the nearest region, in the cortex of either; elsewhere 0.
    """

    anatomies: tuple[np.ndarray, np.ndarray]
    parcels: np.ndarray
    cells: Lattice
    pose: Pose
    side: int


def read_head(folder: Path) -> list[Hemisphere]:
    anatomy = analyse(Task(vqseg.read_image(folder / "t1.nii.gz")))
    found, pose = anatomy.recognition.posteriors, anatomy.recognition.detection.pose
    structures, parcels = (
        vqseg.resample(vqseg.read_labels(folder / f"{name}.nii.gz"), found.cells).array
        for name in ("structures", "parcels")
    )
    return split_head(found, sample_tissue(anatomy, found.cells), pose, structures, parcels)


def split_head(
    found: Posteriors, tissue: np.ndarray, pose: Pose, structures: np.ndarray, parcels: np.ndarray
) -> list[Hemisphere]:
    """Make both hemispheres, but none whose reference labels have their sides mixed up."""
    as_left = np.arange(256)
    as_left[[right for _, right in PAIRED]] = [left for left, _ in PAIRED]
    maps = np.array([as_left[structures] == number for number in NUMBERS], np.float32)
    reference = replace(found, probabilities=maps)
    classes = np.zeros(256, np.uint8)
    for index, right in enumerate(RIGHT_PARCELS, 1):
        classes[right : right + 2] = index
    hemispheres = []
    for side in (0, 1):
        is_own = (parcels > 0) & (parcels % 2 != side)
        if np.mean((found.right[is_own] > 0.5) == side) < LEAST_AGREEMENT:
            continue
        own, true = (parcellation.stack_anatomy(p, tissue, side) for p in (found, reference))
        distance, nearest = ndimage.distance_transform_edt(~is_own, return_indices=True)
        is_scored = is_own | ((own[CORTEX] > 0.5) & (distance < 2))
        labels = classes[parcels[tuple(nearest)]] * is_scored
        anatomies = own.astype(np.float16), true.astype(np.float16)
        hemispheres.append(Hemisphere(anatomies, labels, found.cells, pose, side))
    return hemispheres


@dataclass(frozen=True)
class ParcelExamples:
    """Hemispheres that are bent, atrophied, damaged and blurred, unless they are ``plain``."""

    hemispheres: Sequence[Hemisphere]
    rng: np.random.Generator
    plain: bool = False

    def batch(self) -> tuple[np.ndarray, np.ndarray]:
        chosen = self.rng.choice(len(self.hemispheres), BATCH)
        pairs = [self.draw(self.hemispheres[index]) for index in chosen]
        inputs, targets = (np.stack(part, dtype=np.float32) for part in zip(*pairs, strict=True))
        return inputs, targets

    def answered(self, probabilities: np.ndarray) -> None:
        pass

    def draw(self, half: Hemisphere) -> tuple[np.ndarray, np.ndarray]:
        """Give the inputs, and the targets (4, points): positions from −1 to 1, and classes."""
        rng, plain = self.rng, self.plain
        pose = half.pose if plain else perturb_pose(half.pose, rng)
        matrix = parcellation.place_hemisphere(pose, half.cells, half.side)
        indices = draw_indices(matrix, 0 if plain else rng.uniform(0.3, 1.6), rng)
        anatomy = interpolate(half.anatomies[not plain and rng.random() < 0.15], indices)
        voxels = np.rint(indices).astype(np.intp).reshape(3, -1)
        labels = half.parcels.take(np.ravel_multi_index(voxels, half.parcels.shape, "clip"))
        for probability, transform in () if plain else TRANSFORMS:
            if rng.random() < probability:
                transform(anatomy, labels.reshape(SHAPE), rng)
        chosen = rng.choice(np.flatnonzero(labels), POINTS)
        rounding = voxels[:, chosen] - indices.reshape(3, -1)[:, chosen]
        places = np.unravel_index(chosen, SHAPE) + np.linalg.solve(matrix[:3, :3], rounding)
        places = (places + 0.5) * (2 / np.array(SHAPE)[:, np.newaxis]) - 1
        inputs = np.array([*anatomy, *parcellation.cell_positions()])
        return inputs, np.vstack([places, labels[chosen] - 1])


def draw_indices(matrix: np.ndarray, bend: float, rng: np.random.Generator) -> np.ndarray:
    """Map each of the network's cells by ``matrix``, with smooth shifts of ``bend`` cells."""
    counts = (5, 9, 7)
    axes = [np.linspace(0, length - 1, count) for length, count in zip(SHAPE, counts, strict=True)]
    knots = np.array(np.meshgrid(*axes, indexing="ij"))
    knots += bend * rng.standard_normal(knots.shape) * np.reshape((0.6, 1, 1), (3, 1, 1, 1))
    return stretch(np.tensordot(matrix[:3, :3], knots, 1) + matrix[:3, 3, None, None, None], SHAPE)


def thin_cortex(anatomy: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> None:
    """Widen the sulci unevenly, and move the white surface either way."""
    fluid = 1 - anatomy[:TISSUE].sum(axis=0)
    amount = np.clip(rng.uniform(0, 2) + 0.7 * draw_noise(SHAPE, 8, rng), 0, None)
    lost = np.minimum(anatomy[CORTEX], amount * (gaussian(fluid, 0.7) + 0.1 * anatomy[CORTEX]))
    moved = rng.uniform(-1, 1) * anatomy[CORTEX] * anatomy[WHITE]
    anatomy[CORTEX] += moved - lost
    anatomy[WHITE] -= moved
    anatomy[TISSUE] -= (lost + moved) / 2
    anatomy.clip(0, out=anatomy)


def add_lesion(anatomy: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> None:
    """Put in a ragged cavity or mass, in which no region is scored."""
    centre = np.unravel_index(rng.choice(np.flatnonzero(labels)), SHAPE)
    radii = rng.uniform(4, 13) * rng.lognormal(0, 0.25, 3)
    offsets = np.ix_(
        *((np.arange(n) - c) / r for n, c, r in zip(SHAPE, centre, radii, strict=True))
    )
    distance = np.sqrt(sum(np.square(offset, dtype=np.float32) for offset in offsets))
    share = ramp(1 - distance + 0.15 * draw_noise(SHAPE, 3, rng), 0.15)
    filling = np.float32([(0, 0, 0, 0), (0, 1, 0, 0.7), (0.6, 0.3, 0, 0.5)][rng.integers(3)])
    anatomy += share * (filling[:, None, None, None] * (anatomy[TISSUE] > 0.05) - anatomy)
    labels[share > 0.5] = 0


def blur_slices(anatomy: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> None:
    """Blur as thick slices do."""
    sigmas = np.full(3, rng.uniform(0, 0.5))
    sigmas[rng.choice(3, p=[0.15, 0.15, 0.7])] = rng.uniform(0.5, 1.3)
    anatomy[:] = [gaussian(volume, sigmas) for volume in anatomy]


def vary_tissue(anatomy: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> None:
    """Let the tissues follow the posteriors, as in a scan of poor contrast, and add noise."""
    expected = anatomy[WHITE] + (anatomy[CORTEX] + anatomy[DEEP]) / 2
    anatomy[TISSUE] += rng.uniform(-0.3, 1) * (expected - anatomy[TISSUE])
    anatomy[TISSUE] *= 1 + rng.uniform(0, 0.1) * draw_noise(SHAPE, 0.5, rng)


def cut_field(anatomy: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> None:
    """Leave out the top or the bottom of the brain."""
    count = rng.integers(4, 16)
    hidden = slice(count) if rng.random() < 0.5 else slice(-count, None)
    anatomy[..., hidden] = labels[..., hidden] = 0


TRANSFORMS = (
    (0.35, thin_cortex),
    (0.2, add_lesion),
    (0.15, blur_slices),
    (0.35, vary_tissue),
    (0.04, cut_field),
)


def interpolate_logs(probabilities: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Interpolate log-probabilities at the targets' points, as (batch, classes, points)."""
    grid = targets[:, :3].flip(1).transpose(1, 2)[:, None, None]
    logs = (probabilities + 1e-7).log().contiguous(memory_format=torch.channels_last_3d)
    return functional.grid_sample(logs, grid, padding_mode="border", align_corners=False).flatten(2)


def point_loss(probabilities: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    found = interpolate_logs(probabilities, targets).softmax(1)
    true = torch.zeros_like(found).scatter_(1, targets[:, 3:].long(), 1)
    return segmentation_loss(found, true)


def mean_dice(network: Network, examples: ParcelExamples) -> float:
    """Score the regions, given the cortex."""
    scores = []
    for half in examples.hemispheres:
        inputs, targets = (torch.tensor(a, dtype=torch.float32)[None] for a in examples.draw(half))
        with torch.no_grad():
            found = interpolate_logs(network.eval()(inputs), targets)[0].argmax(0).numpy()
        true, count = targets[0, 3].numpy().astype(int), len(RIGHT_PARCELS)
        sizes = np.bincount(np.r_[found, true], minlength=count)
        scores.append(2 * np.bincount(true[found == true], minlength=count) / (sizes + 1e-9))
    return float(np.mean(scores))


def train(heads: list[list[Hemisphere]], steps: int, checkpoint: Path, bfloat16: bool):
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    aside = [half for head in heads[ASIDE] for half in head]
    rest = [half for head in heads for half in head if half not in aside]
    network = Network(LAYOUT)
    trainer = Trainer(
        network, steps, RATE, checkpoint, settled=0.3, loss=point_loss, bfloat16=bfloat16
    )
    examples = ParcelExamples(rest, np.random.default_rng(trainer.step))
    for loss in trainer.run(examples, REPORT_EVERY):
        dice = mean_dice(network, ParcelExamples(aside, np.random.default_rng(0), plain=True))
        print(f"{trainer.step}, {time.process_time():.0f} s: {loss:.3f}, Dice aside {dice:.3f}")
    settings = {"trained_on": CREDITS, "steps": steps}
    return network_model("brain", "parcels", RIGHT_PARCELS, LAYOUT, network.to_arrays(), settings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--checkpoint", type=Path, default=Path("checkpoints/parcels.pt"))
    parser.add_argument("--bfloat16", action="store_true", help="if the processor has it")
    options = parser.parse_args()
    options.checkpoint.parent.mkdir(parents=True, exist_ok=True)
    heads = [read_head(folder) for folder in sorted((options.data / "heads/ixi/train").iterdir())]
    train(heads, STEPS, options.checkpoint, options.bfloat16).save(FOLDER / "parcels.vqseg")
    options.checkpoint.unlink()


if __name__ == "__main__":
    main()
