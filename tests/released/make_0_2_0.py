"""Store small models, projects and a worklist, with their labels. Run this with vqseg 0.2.0.

Models that hold a network ("prompted", "automatic", "finder", "labeller") are too large to keep.
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np

import vqseg
from vqseg.viewer.worklist import Worklist

FOLDER = Path(__file__).with_name("0.2.0")
PICTURE, BRAIN, MASK, HEAD = (
    FOLDER / name for name in ("lesion.png", "brain.nii.gz", "mask.nii.gz", "head.nii.gz")
)
BOX = [(22, 30), (74, 82)]


def lesion(seed):
    phantom = vqseg.phantoms.lesion_phantom(
        seed, contrast=-8, outline="lobed", shape=(96, 112), blur=(1, 1.5), display="log"
    )
    picture = vqseg.Image.from_array(phantom.image.array.astype(np.uint8))
    return picture, vqseg.Labels.from_array(phantom.truth.array)


def mri(phantom, channels):
    """In few grey levels and without the air's noise, so that it compresses well."""
    array = phantom.image.array[:channels]
    array = np.rint(array / array.max() * 63).astype(np.uint8)
    array[array < 6] = 0
    return vqseg.Image.from_array(array, affine=phantom.image.affine, channel_axis=0), phantom.truth


def brain(seed):
    return mri(vqseg.phantoms.brain_phantom(seed, spacing=4), 2)


def head(seed):
    return mri(vqseg.phantoms.head_phantom(seed, spacing=3.5), 1)


def middle_slice(truth):
    depth = truth.array.shape[2]
    return truth.array * (np.arange(depth) == depth // 2)


def trained(preset, image, truth):
    with tempfile.TemporaryDirectory() as folder:
        vqseg.write(image, Path(folder, "scan.nii"))
        vqseg.write(truth, Path(folder, "scan_labels.nii"))
        return vqseg.train(folder, preset, folds=0, jobs=1)


def store_models():
    strokes = np.zeros((96, 112), np.uint8)
    strokes[46:50, 46:66], strokes[6:10, 10:100], strokes[86:90, 10:100] = 2, 1, 1
    painted = middle_slice(brain(0)[1])
    picture, masked, raw = {"image": PICTURE}, {"image": BRAIN, "mask": MASK}, {"image": HEAD}

    def fitted(inputs, preset, **options):
        return inputs, vqseg.segment(**inputs, preset=preset, **options).model

    models = {
        "regions": fitted(picture, "ultrasound", classes=2),
        "l2lvq": fitted(picture, "l2lvq"),
        "l2lvq-painted": fitted(picture, "l2lvq", scribbles=strokes),
        "l2lvq-trained": (picture, trained("l2lvq", *lesion(1))),
        "multispectral": fitted(masked, "multispectral"),
        "multispectral-merged": fitted(masked, "multispectral", classes=3),
        "multispectral-painted": fitted(masked, "multispectral", scribbles=painted),
        "multispectral-trained": (masked, trained("multispectral", *brain(1))),
        "brain": fitted(masked, "brain"),
        "brain-painted": fitted(masked, "brain", scribbles=painted),
        "brain-trained": (masked, trained("brain", *brain(1))),
        "head": fitted(raw, "brain"),
        "head-painted": fitted(raw, "brain", scribbles=middle_slice(head(0)[1])),
    }
    for name, (inputs, model) in models.items():
        model.save(path := FOLDER / f"{name}.vqseg")
        yield path.name, vqseg.segment(**inputs, model=path).labels.array


def paint(session):
    session.paint(2, [(48, 46), (48, 66)])
    session.paint(1, [(8, 10), (8, 100), (88, 100), (88, 10), (8, 10)])


def rename(session):
    session.edit_class(2, "cyst", "#00aaff")
    session.draw_box(2, BOX)
    session.paint(1, [(48, 36)], width=5)


def assign(session):
    session.use(mode="assign")
    for value, branch in enumerate(session.codebook.tree.children, 1):
        session.assign(branch.prototypes, value)


def store_projects():
    """Each is saved before it is segmented, and so without labels, and then with them."""
    picture = {"image": PICTURE, "preset": "ultrasound"}
    masked = {"image": BRAIN, "mask": MASK}
    lasso = [(14, 20), (12, 90), (82, 94), (84, 18)]
    projects = {
        "click": (picture, lambda session: session.start_from(click=(48, 56))),
        "box": (picture | {"spacing": 0.5}, lambda session: session.draw_box(2, BOX)),
        "lasso": (picture, lambda session: session.draw_lasso(2, lasso)),
        "strokes": (picture, paint),
        "renamed": (picture, rename),
        "empty": (picture, vqseg.Session.mark_empty),
        "assigned": (masked | {"preset": "multispectral"}, assign),
        "model": (masked | {"model": FOLDER / "brain-trained.vqseg"}, lambda session: None),
    }
    for name, (inputs, edit) in projects.items():
        edit(session := vqseg.Session(**inputs))
        session.save(FOLDER / f"{name}-unlabelled.vqproj")
        labels = session.labels.array
        session.save(FOLDER / f"{name}.vqproj")
        yield f"{name}.vqproj", labels


def store_worklist():
    """Case a is accepted, b has no object, c is started and d is untouched."""
    for seed, name in enumerate("abcd", 1):
        vqseg.write(lesion(seed)[0], FOLDER / "study" / f"{name}.png")
    with Worklist(FOLDER / "study", preset="ultrasound") as worklist:
        worklist.session.edit_class(2, "cyst", "#00aaff")
        worklist.session.draw_box(2, BOX)
        worklist.accept()
        yield "study-a", worklist.session.labels.array
        worklist.go_to("b").mark_empty()
        worklist.accept()
        paint(worklist.go_to("c"))
        worklist.save()
        yield "study-c", worklist.session.labels.array
    (worklist.folder / ".vqseg-lock").unlink()


def main():
    shutil.rmtree(FOLDER, ignore_errors=True)
    image, truth = brain(0)
    vqseg.write(lesion(0)[0], PICTURE)
    vqseg.write(image, BRAIN)
    vqseg.write(vqseg.Labels.from_array(truth.array > 0, affine=image.affine), MASK)
    vqseg.write(head(0)[0], HEAD)
    labels = dict([*store_models(), *store_projects(), *store_worklist()])
    np.savez_compressed(FOLDER / "labels.npz", **labels)


if __name__ == "__main__":
    main()
