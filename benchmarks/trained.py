"""Models that need no prompt: quick and full training, a forest, doubts, head circumference."""

import csv
import tempfile
import time
from functools import cache
from pathlib import Path

import numpy as np
import ultrasound
from harness import data_folder, duration, print_table
from scipy import stats
from ultrasound_peers import forest

import vqseg
from vqseg.analysis.metrics import dice
from vqseg.io.datasets.cases import Case


def cases(name, part):
    folder = data_folder() / "ultrasound" / name / part
    suffix = "_labels" if any(folder.glob("*_labels.png")) else "_mask"
    paths = [(Path(str(p).replace(suffix, "")), p) for p in sorted(folder.glob(f"*{suffix}.png"))]
    return [Case(image.stem, (image,), labels=labels) for image, labels in paths]


def arrays(some):
    images = [vqseg.read_image(*case.images).array for case in some]
    return images, [vqseg.read_labels(case.labels).array for case in some]


@cache
def trained(name, count):
    """The model, and the seconds that it took."""
    start = time.perf_counter()
    return vqseg.train(cases(name, "train")[:count], "ultrasound"), time.perf_counter() - start


def scores(label, name):
    """Each test image's Dice, as a mean over its classes."""
    images, truths = arrays(cases(name, "test"))
    return np.array(
        [
            np.mean([dice(found == value, truth == value) for value in np.unique(truth)[1:]])
            for found, truth in zip(map(label, images), truths, strict=True)
        ]
    )


def labeller(model):
    return lambda image: vqseg.segment(image, model=model).labels.array


def quick():
    rows = []
    for name in ("breast", "fetal-head", "heart"):
        models = (
            vqseg.train(cases(name, "train")[:count], "ultrasound", quick=True, folds=0)
            for count in (1, 3, 10)
        )
        rows.append([name, *(f"{scores(labeller(model), name).mean():.3f}" for model in models)])
    print_table("Quick training: mean Dice", ["Set", "1 label", "3", "10"], rows)


def quick_speed():
    some, seconds = cases("breast", "train")[10:], []  # whose features are not in memory yet
    for count in (10, 11):
        start = time.perf_counter()
        vqseg.train(some[:count], "ultrasound", quick=True)
        seconds.append(time.perf_counter() - start)
    row = [duration(own) for own in (*seconds, trained("breast", 10)[1])]
    print_table("Training on ten images", ["Quick", "Again, with one more", "Full"], [row])


def accuracy():
    rows, few = [], [("breast", 10), ("heart", 10)]
    for name, count in [(name, None) for name in ("breast", "fetal-head", "heart")] + few:
        (model, seconds), some = trained(name, count), cases(name, "train")[:count]
        own, peer = (
            scores(label, name).mean() for label in (labeller(model), forest(*arrays(some)))
        )
        rows.append([name, len(some), f"{own:.3f}", duration(seconds), f"{peer:.3f}"])
    print_table("Mean Dice with no prompt", ["Set", "Images", "vqseg", "Training", "Forest"], rows)


def study(name, some, folder):
    """The cases' names, the most suspect first."""
    return list(vqseg.batch(some, folder, model=trained(name, None)[0], background=False).ranking)


def doubts():
    breasts, heads = cases("breast", "test"), cases("fetal-head", "test")
    with tempfile.TemporaryDirectory() as folder:
        doubtful = study("breast", breasts, Path(folder, "a"))[: len(breasts) // 4]
        mixed = study("fetal-head", heads + breasts, Path(folder, "b"))[: len(breasts)]
    worst = np.argsort(scores(labeller(trained("breast", None)[0]), "breast"))[: len(breasts) // 10]
    caught = sum(breasts[place].name in doubtful for place in worst)
    strangers = sum(case.name in mixed for case in breasts)
    rows = [
        ["Of the worst tenth of breasts, in the first quarter", f"{caught} of {len(worst)}"],
        ["Breasts in a study of heads, ranked above every head", f"{strangers} of {len(breasts)}"],
    ]
    print_table("The order in which batch offers cases for review", ["Cases", "Found"], rows)


def review_order():
    """Quick models of five images; the muscles to test on come from other scanners."""
    muscles = sorted((data_folder() / "ultrasound/more/muscle").glob("*.jpg"))[::24]
    with tempfile.TemporaryDirectory() as folder:
        for path in muscles:
            labels = vqseg.read_labels(path.with_name(f"{path.stem}_labels.png")).array == 2
            vqseg.write(vqseg.read_image(path), Path(folder, f"{path.stem}.png"))
            vqseg.write(vqseg.Labels.from_array(labels), Path(folder, f"{path.stem}_labels.png"))
        studies, rows = {"muscle": folder, "breast": cases("breast", "train")[:5]}, []
        for name, study in studies.items():
            model, pairs = vqseg.train(study, "ultrasound", quick=True, folds=0), []
            for scan in ultrasound.cases(name):
                result = vqseg.segment(scan.image, model=model)
                pairs.append((result.checks["doubt"], 1 - dice(result.labels.array > 0, scan.mask)))
            rows.append([name, f"{stats.spearmanr(pairs)[0]:.2f}"])
    print_table("A trained model's doubt against its error", ["Set", "Rank correlation"], rows)


def circumference():
    with (data_folder() / "ultrasound/fetal-head/circumference.csv").open() as table:
        known = {name: (size, float(length)) for name, size, length in list(csv.reader(table))[1:]}
    with tempfile.TemporaryDirectory() as folder:
        table, images = (
            Path(folder, "cases.csv"),
            [c.images[0] for c in cases("fetal-head", "test")],
        )
        lines = [f"{path.stem},{path},{known[path.name][0]}" for path in images]
        table.write_text("\n".join(["case,image,spacing", *lines]))
        study("fetal-head", table, Path(folder, "out"))
        with Path(folder, "out", "measurements.csv").open(encoding="utf-8-sig") as rows:
            errors = [
                float(row["ellipse_circumference_mm"]) - known[f"{row['case']}.png"][1]
                for row in csv.DictReader(rows)
            ]
    row = [len(errors), f"{np.mean(np.abs(errors)):.2f} mm", f"{np.mean(errors):+.2f} mm"]
    print_table("Head circumference from batch", ["Heads", "Mean error", "Bias"], [row])


def main(*sections):
    for section in (quick, quick_speed, accuracy, doubts, review_order, circumference):
        if (not sections or section.__name__ in sections) and data_folder():
            section()
