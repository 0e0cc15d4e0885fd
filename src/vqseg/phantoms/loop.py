"""A cine loop in which a lesion moves and deforms."""

import numpy as np

from vqseg.core.frames import LazyStack
from vqseg.core.grid import Grid
from vqseg.core.image import Image, Labels
from vqseg.phantoms.phantom import Phantom
from vqseg.phantoms.speckle import PIXEL_MM, region_phantom


def loop_phantom(
    seed: int = 0,
    *,
    frames: int = 100,
    shape: tuple[int, int] = (600, 800),
    contrast: float = -6.0,
    period: float = 50,
    display: str = "envelope",
) -> Phantom:
    """Simulate a cine loop of a moving lesion (truth 2) in tissue (truth 1).

    The speckle is new in each frame.

    Parameters
    ----------
    seed
        Of the speckle and of the deformation.
    frames, shape
        How many frames, and their rows and columns.
    contrast
        The lesion's relative power in dB.
    period
        Frames in which the lesion travels a figure of eight, several times its own size across,
        while it stretches, turns and ripples.
    display
        As for ``region_phantom``.

    Returns
    -------
    Phantom
        At 50 frames a second. Frames are simulated when they are read.

    Examples
    --------
    >>> loop_phantom(frames=5, shape=(60, 80)).truth.array.shape
    (5, 60, 80)
    """
    phases = np.random.default_rng(seed).uniform(0, 2 * np.pi, 4)
    rows, columns = np.indices(shape, np.float32, sparse=True)
    radius = min(shape) / 8

    def draw_truth(frame: int) -> np.ndarray:
        time = 2 * np.pi * frame / period
        down = rows - float(shape[0] * (0.5 + 0.07 * np.sin(2 * time)))
        right = columns - float(shape[1] * (0.5 + 0.15 * np.sin(time)))
        angle = np.arctan2(down, right)
        stretch, turn, ripple, swell = (time + phases).tolist()
        reach = (
            1 + 0.2 * np.sin(stretch) * np.cos(2 * angle + turn) + 0.08 * np.cos(3 * angle - ripple)
        )
        reach *= radius * (1 + 0.12 * np.sin(swell))
        return 1 + (np.hypot(down, right) <= reach).astype(np.uint8)

    def simulate_frame(frame: int) -> np.ndarray:
        own_seed = seed << 20 | frame
        still = region_phantom(draw_truth(frame), [0, contrast], own_seed, display=display)
        return still.image.stack[0]

    grid = Grid(shape).with_spacing(PIXEL_MM)
    return Phantom(
        Image(LazyStack(frames, simulate_frame), grid, modality="US", frame_interval=0.02),
        Labels(LazyStack(frames, draw_truth), grid, frame_interval=0.02),
    )
