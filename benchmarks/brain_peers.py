"""What people use for brain tissue today. Arrays in, a label array out.

As a script, it is N4 and Atropos from files to a file: python brain_peers.py OUT MASK IMAGE...
"""

import sys

import numpy as np


def n4(channels, mask, spacing):
    """The corrected channels and the mask, as ANTs images."""
    import ants

    region = ants.from_numpy(mask.astype(np.float32), spacing=spacing)
    corrected = [
        ants.n4_bias_field_correction(
            ants.from_numpy(channel.astype(np.float32), spacing=spacing), region, shrink_factor=4,
            convergence={"iters": [50, 50, 30], "tol": 1e-7}, spline_param=200,
        )
        for channel in channels
    ]  # fmt: skip
    return corrected, region


def atropos(corrected, region, smoothing):
    import ants

    images = corrected if len(corrected) > 1 else corrected[0]
    found = ants.atropos(a=images, x=region, i="Kmeans[3]", m=f"[{smoothing},1x1x1]", c="[5,0]")
    return _by_brightness(found["segmentation"].numpy().astype(np.uint8), corrected[0].numpy())


def kmeans(corrected, region):
    from sklearn.cluster import KMeans

    mask = region.numpy() > 0
    table = np.column_stack([image.numpy()[mask] for image in corrected])
    table /= table.std(axis=0)
    labels = np.zeros(mask.shape, np.uint8)
    labels[mask] = 1 + KMeans(3, n_init=3, random_state=0).fit(table[::10]).predict(table)
    return _by_brightness(labels, corrected[0].numpy())


def hmrf(t1, mask, smoothing):
    from dipy.segment.tissue import TissueClassifierHMRF

    classifier = TissueClassifierHMRF(verbose=False)
    return classifier.classify(t1 * mask.astype(float), 3, smoothing, max_iter=20)[1] * mask


def _by_brightness(labels, t1):
    """The peers do not know tissues, so they are given the right names."""
    means = [t1[labels == value].mean() if (labels == value).any() else 0 for value in (1, 2, 3)]
    return np.r_[0, 1 + np.argsort(np.argsort(means))].astype(np.uint8)[labels]


def forest_features(channels, mask, affine=None):
    """The ilastik recipe, within the mask's bounds. An affine adds each voxel's position."""
    from scipy import ndimage
    from skimage.feature import multiscale_basic_features

    box = ndimage.find_objects(mask.astype(np.uint8))[0]
    columns = []
    for channel in channels:
        scaled = (channel[box] / np.median(channel[mask])).astype(np.float32)
        volume = multiscale_basic_features(scaled, texture=False, sigma_min=0.5, sigma_max=4)
        columns.append(volume[mask[box]])
    if affine is not None:
        places = np.argwhere(mask) @ affine[:3, :3].T
        columns.append((places - places.mean(axis=0)) / places.std(axis=0))
    return np.hstack(columns, dtype=np.float32)


def fit_forest(features, labels):
    from sklearn.ensemble import RandomForestClassifier

    return RandomForestClassifier(50, n_jobs=-1, random_state=0).fit(features, labels)


def forest(channels, mask, strokes):
    features, marks = forest_features(channels, mask), strokes[mask]
    labels = np.zeros(mask.shape, np.uint8)
    labels[mask] = fit_forest(features[marks > 0], marks[marks > 0]).predict(features)
    return np.where(strokes > 0, strokes, labels)


if __name__ == "__main__":
    import ants

    output, *paths = sys.argv[1:]
    given, *images = map(ants.image_read, paths)
    found = atropos(*n4([i.numpy() for i in images], given.numpy(), given.spacing), 0.4)
    ants.image_write(given.new_image_like(found.astype(np.float32)), output)
