"""Make the model that ships with the ultrasound preset.

    python examples/train_ultrasound.py DATA -o src/vqseg/presets/ultrasound/outline.vqseg

DATA holds ultrasound/breast/train and ultrasound/fetal-head/train, with NAME.png and NAME_mask.png.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import vqseg
from vqseg.io.cases import Case
from vqseg.phantoms.objects import object_phantom

CREDITS = {
    "breast": "BrEaST: Pawłowska et al., Scientific Data 11:148 (2024), CC BY 4.0",
    "fetal-head": "HC18: van den Heuvel et al., PLoS ONE 13:e0200412 (2018), CC BY 4.0",
}
PHANTOMS = 800
# A real scan is worth several phantoms. Each listing gets other strokes and another grey scale.
LISTINGS = {"breast": 14, "fetal-head": 6}


def train(data, sets=tuple(CREDITS)):
    """A model from the training part of ``sets``, and from phantoms."""
    pairs = [
        (mask.with_name(mask.name.replace("_mask", "")), mask)
        for name in sets
        for mask in sorted((data / "ultrasound" / name / "train").glob("*_mask.png"))
        * LISTINGS[name]
    ]
    if not pairs:
        raise SystemExit(f"Found no training masks under {data / 'ultrasound'}.")
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(PHANTOMS):
            phantom = object_phantom(seed)
            image, mask = Path(folder, f"{seed}.png"), Path(folder, f"{seed}_mask.png")
            vqseg.write(phantom.image, image)
            vqseg.write(phantom.truth, mask)
            pairs.append((image, mask))
        cases = [Case(str(n), (image,), labels=mask) for n, (image, mask) in enumerate(pairs)]
        model = vqseg.train(cases, preset="ultrasound", folds=0)
    sources = [*(CREDITS[name] for name in sets), f"{PHANTOMS} simulated objects"]
    return replace(model, settings={**model.settings, "trained_on": sources})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    arguments = parser.parse_args()
    train(arguments.data).save(arguments.output)
