"""Store a small model of every kind, with its inputs and labels. Run this with vqseg 0.1.0."""

import tempfile
from pathlib import Path

import numpy as np

import vqseg
from vqseg.phantoms.brain import brain_phantom
from vqseg.phantoms.speckle import lesion_phantom
from vqseg.presets.ultrasound import training

FOLDER = Path(__file__).with_name("0.1.0")


def lesion(seed):
    phantom = lesion_phantom(seed, contrast=-8, shape=(96, 96), blur=(1, 1.5), display="log")
    return phantom.image.array.astype(np.uint8), phantom.truth.array


def brain(seed):
    phantom = brain_phantom(seed, spacing=3)
    channels = phantom.image.array[:2] * (phantom.truth.array > 0)
    channels = np.rint(channels / channels.max() * 63).astype(np.uint8)
    image = vqseg.Image.from_array(channels, affine=phantom.image.affine, channel_axis=0)
    return image, phantom.truth


def trained(preset, scans, extension):
    with tempfile.TemporaryDirectory() as folder:
        for number, (image, truth) in enumerate(scans):
            vqseg.write(image, Path(folder, f"{number}{extension}"))
            vqseg.write(truth, Path(folder, f"{number}_labels{extension}"))
        return vqseg.train(folder, preset, folds=0)


def main():
    assert vqseg.__version__ == "0.1.0"
    picture, (image, truth) = lesion(0)[0], brain(0)
    strokes, painted, mask = np.zeros_like(picture), np.zeros_like(truth.array), truth.array > 0
    strokes[46:50, 38:58], strokes[6:10, 10:86], strokes[86:90, 10:86] = 2, 1, 1
    middle = painted.shape[2] // 2
    painted[..., middle] = truth.array[..., middle]

    training.FROM_SCRATCH = 0  # so that it learns from phantoms alone
    pictures = [
        (vqseg.Image.from_array(grey), vqseg.Labels.from_array(labels == 2))
        for grey, labels in map(lesion, range(1, 7))
    ]
    outline = trained("ultrasound", pictures, ".png")
    tissues = trained("brain", [brain(1)], ".nii")
    results = {
        "outline": vqseg.segment(picture, scribbles=strokes, model=outline),
        "regions": vqseg.segment(picture, "ultrasound", classes=2),
        "l2lvq": vqseg.segment(picture, "l2lvq"),
        "l2lvq-painted": vqseg.segment(picture, "l2lvq", scribbles=strokes),
        "multispectral-merged": vqseg.segment(image, "multispectral", mask=mask, classes=3),
        "multispectral-painted": vqseg.segment(
            image, "multispectral", mask=mask, scribbles=painted
        ),
        "brain": vqseg.segment(image, "brain", mask=mask),
        "brain-painted": vqseg.segment(image, "brain", mask=mask, scribbles=painted),
        "brain-trained": vqseg.segment(image, mask=mask, model=tissues),
    }
    labels = {}
    for name, result in results.items():
        result.model.save(FOLDER / f"{name}.vqseg")
        if result.labels.grid.ndim == 3:
            again = vqseg.segment(image, model=result.model, mask=mask)
        else:
            given = strokes if name == "outline" else None
            again = vqseg.segment(picture, model=result.model, scribbles=given)
        labels[name] = again.labels.array
    np.savez_compressed(FOLDER / "labels.npz", **labels)
    inputs = {"picture": picture, "strokes": strokes, "brain": image.array, "mask": mask}
    np.savez_compressed(FOLDER / "inputs.npz", affine=image.affine, **inputs)


if __name__ == "__main__":
    main()
