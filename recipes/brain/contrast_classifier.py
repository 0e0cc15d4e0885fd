"""Fit the classifier of contrasts to simulated heads."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from sklearn.linear_model import LogisticRegression

from recipes.brain import disease, scanner
from recipes.brain.contrasts import draw_contrast, window_ct
from recipes.brain.heads import Head
from recipes.brain.patch import Patch
from recipes.brain.placing import Deformation, draw_rotation
from vqseg.core.model import Model
from vqseg.presets.brain.contrast_classifier import CONTRASTS, FEATURES, contrast_features
from vqseg.presets.brain.network_inputs import LABELLER_CELL

_SHAPE = (72, 80, 48)
_CLASSES = (0, 24, 4, 3, 2, 78, 10, 11, 12, 17)
_KINDS = ("own", "T1w", "enhanced", "T2w", "T2w", "PDw", "FLAIR", "FLAIR", "CT")
_AGEING = (
    (0.2, disease.WidenSulci()),
    (0.3, disease.LoseSurface(17)),
    (0.6, disease.WhiteMatterLesions()),
    (0.6, disease.BrightLining()),
    (1.0, disease.EnhanceVessels()),
)
_SCANNER = (
    (0.7, scanner.Sharpness((-0.2, 0.2))),
    (0.8, scanner.Texture()),
    (0.8, scanner.BiasField((0, 0.2), knots=3)),
    (0.5, scanner.RadialBias(0.08)),
    (0.4, scanner.ThickSlices((1.2, 4.5))),
    (1.0, scanner.Noise()),
)
_FOCAL, _STRIPPED, _OFFSET, _LESIONS_MISSED = 0.35, 0.3, 0.15, 0.6
_CT_WEIGHT = 0.25  # users give far fewer CTs than are simulated
_MISPLACED = 1.2  # mm: the deviation of the structures' shift against the image


def simulate_features(
    heads: Sequence[Head], infarcts: Sequence[np.ndarray], rng: np.random.Generator
) -> list[tuple[np.ndarray, int]]:
    """Give the features and the index of the contrast for several images of one head."""
    head = heads[rng.integers(len(heads))]
    kinds = [kind for kind in _KINDS if kind != "CT" or head.has_bone]
    contrasts = [draw_contrast(head, kind, rng) for kind in kinds]
    for contrast in contrasts:
        if contrast.kind != "CT" and rng.random() < _STRIPPED:
            contrast.strip()
    matrix = head.pose.standard_axes() @ draw_rotation(rng, 8) * LABELLER_CELL
    points = Deformation()(head, head.pose.centre, matrix, _SHAPE, rng)
    patch = Patch.sample(head, contrasts, _CLASSES, matrix, points)
    disease.apply_in_turn([(_FOCAL, disease.focal_disease(infarcts)), *_AGEING], patch, rng)

    # The structures as the labeller might find them: shifted, and perhaps blind to lesions.
    found = patch
    if rng.random() < _LESIONS_MISSED:
        shift = np.float32(rng.normal(0, _MISPLACED, (3, 1, 1, 1)))
        found = Patch.sample(head, contrasts[:1], _CLASSES, matrix, patch.points + shift)
    found = replace(found, fractions=np.array([patch.blur(f, 1) for f in found.fractions]))
    examples = []
    for image, contrast in zip(patch.images, contrasts, strict=True):
        image = scanner.apply_in_turn(_SCANNER, image, rng)
        image = window_ct([image], rng)[0] if contrast.kind == "CT" else scanner.Gamma()(image, rng)
        if contrast.kind != "CT" and rng.random() < _OFFSET:
            image = np.maximum(image - np.quantile(image[patch.brain > 0.5][::20], 0.002), 0)
        examples.append((contrast_features(image, found.fraction), CONTRASTS.index(contrast.kind)))
    return examples


def fit_contrast_classifier(
    heads: Sequence[Head], infarcts: Sequence[np.ndarray], credits: str, count: int = 500
) -> Model:
    rng = np.random.default_rng(0)
    examples = [pair for _ in range(count) for pair in simulate_features(heads, infarcts, rng)]
    features, kinds = map(np.array, zip(*examples, strict=True))
    rarity = {CONTRASTS.index("CT"): _CT_WEIGHT}
    fitted = LogisticRegression(class_weight=rarity, max_iter=2000).fit(features, kinds)
    print(f"contrasts: {fitted.score(features, kinds):.1%} of {len(kinds)} examples are right")
    classes = tuple(range(len(CONTRASTS)))
    arrays = {
        "prototypes": np.float32(fitted.coef_),
        "offsets": np.float32(fitted.intercept_),
        "prototype_classes": np.array(classes),
    }
    names, settings = dict(enumerate(CONTRASTS)), {"trained_on": credits}
    return Model("brain", classes, 1, arrays, settings, names, kind="contrasts", features=FEATURES)
