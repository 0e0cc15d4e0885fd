"""A folder of small pictures, each with a dark disc in a place of its own."""

import numpy as np

import vqseg
from vqseg.phantoms.speckle import lesion_phantom

SHAPE, RADIUS = (96, 112), 18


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
