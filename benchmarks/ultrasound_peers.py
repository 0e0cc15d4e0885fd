"""The peers of the ultrasound benchmarks."""

import numpy as np
from scipy import ndimage
from skimage.feature import multiscale_basic_features
from skimage.segmentation import random_walker
from skimage.transform import resize


def seeded(region, strokes):
    parts = ndimage.label(region | (strokes == 2))[0]
    return ndimage.binary_fill_holes(np.isin(parts, np.unique(parts[strokes == 2])))


def walker(image, strokes, cut=0.5):
    """The best of 60 settings: cropped, at 128 pixels, with the crop's border as background."""
    painted = np.argwhere(strokes)
    margin = (0.12 * np.ptp(painted, axis=0)).astype(int) + 1
    box = tuple(
        map(slice, np.maximum(painted.min(axis=0) - margin, 0), painted.max(axis=0) + margin)
    )
    crop, marks = image[box] / 255, strokes[box]
    shape = np.maximum(np.rint(np.array(crop.shape) * 128 / max(crop.shape)), 4).astype(int)
    small = ndimage.gaussian_filter(resize(crop, shape), 1)
    seeds = np.pad(np.zeros(shape - 2, np.uint8), 1, constant_values=1)
    for value in (1, 2):
        seeds[tuple((np.argwhere(marks == value) * shape // crop.shape).T)] = value
    chance = random_walker(small, seeds, beta=2000, mode="bf", return_full_prob=True)[1]
    found = np.zeros(image.shape, bool)
    found[box] = seeded(resize(ndimage.gaussian_filter(chance, 3), crop.shape) > cut, marks)
    return found


def ellipse_in(shape, box):
    """No image: the ellipse that fills a box."""
    low, high = np.reshape(box, (2, 2))
    return np.linalg.norm((2 * np.indices(shape).T + 1 - low - high) / (high - low), axis=-1).T < 1


def forest(images, labels):
    """As in ilastik, with each pixel's place too and the largest part kept. Returns a labeller."""
    from sklearn.ensemble import RandomForestClassifier

    def features(image):
        filters = multiscale_basic_features(resize(image, (128, 128)), sigma_min=1, sigma_max=16)
        return np.dstack([filters, *np.indices((128, 128))]).reshape(128 * 128, -1)

    some = np.random.default_rng(0).choice(128 * 128, 2000, replace=False)
    trees = RandomForestClassifier(50, min_samples_leaf=5, n_jobs=-1, random_state=0).fit(
        np.vstack([features(each)[some] for each in images]),
        np.hstack([resize(each, (128, 128), order=0).ravel()[some] for each in labels]),
    )

    def label(image):
        chances = trees.predict_proba(features(image)).reshape(128, 128, -1)
        found = ndimage.gaussian_filter(chances, (2, 2, 0)).argmax(axis=-1)
        parts = ndimage.label(found)[0]
        found *= parts == 1 + np.bincount(parts.ravel(), minlength=2)[1:].argmax()
        return resize(trees.classes_[found], image.shape, order=0)

    return label
