"""A folder of small pictures, each with a dark disc in a place of its own."""

import numpy as np

import vqseg
from vqseg.phantoms.speckle import lesion_phantom

SHAPE, RADIUS = (96, 112), 18
NESTED = (80, 100)


def centre(name):
    return 48 + ord(name[-1]) % 5 * 4 - 8, 56 + ord(name[-1]) % 7 * 4 - 12


def truth(name):
    rows, columns = np.indices(SHAPE)
    return np.hypot(rows - centre(name)[0], columns - centre(name)[1]) <= RADIUS


def write_study(folder, names):
    for seed, name in enumerate(names):
        phantom = lesion_phantom(
            seed, shape=SHAPE, radius=RADIUS, contrast=-14, blur=1, display="log"
        )
        picture = np.roll(phantom.image.array, np.subtract(centre(name), (48, 56)), (0, 1))
        image = vqseg.Image.from_array(picture.round().clip(0, 255).astype(np.uint8))
        vqseg.write(image, folder / f"{name}.png")
    return folder


def write_nested_study(folder, names):
    """Write images of a core within a mass, and give both. A click at NESTED may mean either."""
    radii = np.hypot(*(np.indices((160, 200)).T - NESTED).T)
    core, mass = radii < 18, radii < 46
    for seed, name in enumerate(names):
        grey = np.random.default_rng(seed).normal(160 - 55 * core - 55 * mass, 12)
        vqseg.write(
            vqseg.Image.from_array(grey.clip(0, 255).astype(np.uint8)), folder / f"{name}.png"
        )
    return core, mass
