"""Prototypes on frozen features, and the full training that builds on them."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import vqseg
from vqseg.analysis.metrics import dice
from vqseg.core import progress
from vqseg.io.datasets.cases import Case
from vqseg.networks.transformer import Transformer
from vqseg.phantoms.speckle import speckle
from vqseg.presets.outline.trained import learning
from vqseg.presets.outline.trained.patches import PatchClassifier

SHAPE = (120, 160)
ROWS, COLUMNS = np.indices(SHAPE)
DARK, BRIGHT = 7, 300


def scene(seed, classes=(DARK, BRIGHT)):
    """A dark disc on the left and a bright one on the right, and the labels of ``classes``."""
    rng, labels = np.random.default_rng(seed), np.zeros(SHAPE, np.uint16)
    for value, column in ((DARK, 45), (BRIGHT, 115)):
        row, column = rng.uniform(-12, 12, 2) + np.array([60, column])
        labels[np.hypot(ROWS - row, COLUMNS - column) < rng.uniform(14, 20)] = value
    amplitude = np.select([labels == DARK, labels == BRIGHT], [0.15, 3], 1)
    grey = (35 * speckle(amplitude, rng, 1)).clip(0, 255).astype(np.uint8)
    return grey, labels * np.isin(labels, classes)


def write_scenes(folder, seeds, classes=(DARK, BRIGHT)):
    for seed in seeds:
        grey, labels = scene(seed, classes)
        vqseg.write(vqseg.Image.from_array(grey), folder / f"patient{seed}.png")
        vqseg.write(vqseg.Labels.from_array(labels), folder / f"patient{seed}_labels.png")
    return folder


GREY, TRUTH = scene(99)


@pytest.fixture(scope="module")
def quick(tmp_path_factory, tiny_weights):
    """Of the dark disc alone, from one image."""
    folder = write_scenes(tmp_path_factory.mktemp("one"), [0], [DARK])
    return vqseg.train(folder, "outline", quick=True, weights=tiny_weights)


def test_one_label_is_enough(quick):
    result = vqseg.segment(GREY, model=quick)
    assert quick.kind == "quick" and result.classes == (0, DARK)
    assert dice(result.labels.array == DARK, TRUTH == DARK) > 0.85
    assert result.checks["doubt"] < 0.3 and result.checks["novelty"] < 1
    assert np.array_equal(result.probabilities.array.argmax(axis=0) > 0, result.labels.array > 0)


def test_the_command_needs_no_pytorch_and_its_model_nothing_else(tmp_path, tiny_weights):
    write_scenes(tmp_path, range(3))
    np.save(tmp_path / "new.npy", GREY)
    train = "from vqseg.cli.app import main; main(sys.argv[1:])"
    apply = (
        "sys.modules.update(huggingface_hub=None, safetensors=None); import numpy as np, vqseg\n"
        "np.save('found.npy', vqseg.segment(np.load('new.npy'), model='m.vqseg').labels.array)"
    )
    arguments = ["train", ".", "--preset", "ultrasound", "--quick", "-o", "m.vqseg", "--weights"]
    for script, expected in ((train, "Dice on 1 held-out"), (apply, "")):
        script = f"import sys; sys.modules['torch'] = None\n{script}"
        command = [sys.executable, "-c", script, *arguments, tiny_weights]
        run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert run.returncode == 0 and expected in run.stdout, run.stderr
    found = np.load(tmp_path / "found.npy")
    assert min(dice(found == value, value == TRUTH) for value in (DARK, BRIGHT)) > 0.85
    content = (tmp_path / "m.vqseg").read_bytes()
    assert b"patient" not in content and b"Apache" in content


def test_one_more_label_costs_only_its_own_features(tmp_path, tiny_weights, monkeypatch):
    encode, calls = Transformer.encode, []
    monkeypatch.setattr(Transformer, "encode", lambda *both: calls.append(1) or encode(*both))
    counts = []
    for seeds in ([11, 12, 13], [10]):
        write_scenes(tmp_path, seeds)
        vqseg.train(tmp_path, "outline", quick=True, weights=tiny_weights, folds=0)
        counts.append(len(calls) - sum(counts))
    assert counts[0] == 3 * counts[1] > 0


def test_a_prompt_elsewhere_replaces_a_wrong_proposal(quick):
    rows, columns = np.nonzero(TRUTH == BRIGHT)
    box = rows.min(), columns.min(), rows.max() + 1, columns.max() + 1
    for prompt in ({"click": (int(rows.mean()), int(columns.mean()))}, {"box": box}):
        found = vqseg.segment(GREY, model=quick, **prompt).labels.array
        assert dice(found == DARK, TRUTH == BRIGHT) > 0.8


def test_an_empty_label_teaches_absence_and_a_volume_is_labelled(tmp_path, tiny_weights):
    def plain(seed):
        grey, labels = scene(seed)
        return np.where(labels == DARK, np.roll(grey, 60, 0), grey)

    write_scenes(tmp_path, range(2), [DARK])
    vqseg.write(vqseg.Image.from_array(plain(5)), tmp_path / "none.png")
    vqseg.write(vqseg.Labels.from_array(0 * TRUTH), tmp_path / "none_labels.png")
    model = vqseg.train(tmp_path, "outline", quick=True, weights=tiny_weights, folds=0)
    volume = vqseg.Image.from_array(np.stack([GREY, plain(6)]), spacing=(5, 1, 1))
    found = vqseg.segment(volume, model=model).labels.array
    assert dice(found[0] == DARK, TRUTH == DARK) > 0.85 and not found[1].any()
    assert not vqseg.segment(0 * GREY + 90, model=model).labels.array.any()


def test_the_outputs_are_those_of_kernel_ridge_regression(rng):
    views = rng.integers(-40, 40, (2, 6, 6, 16)).astype(np.int8)
    target = np.arange(72).reshape(2, 6, 6) % 2  # balanced, so that every patch weighs 1
    classifier = PatchClassifier.fit(views, np.eye(2, dtype="f4")[target], 0)
    places = 0.7 * np.moveaxis((2 * np.indices((2, 6, 6))[1:] + 1) / 6 - 1, 0, -1)
    points = np.concatenate([views / 24 / 4, places], -1).reshape(72, -1)
    kernel = np.exp(-np.square(points[:, np.newaxis] - points).sum(axis=2))
    expected = kernel @ np.linalg.solve(kernel + 1.5 * np.eye(72), target.ravel())
    assert classifier.predict(views[0], 6).ravel() == pytest.approx(expected[:36], abs=0.005)


@pytest.mark.parametrize(
    "change",
    [
        {"whole_prototypes": 10**6},
        {"novelty_limit": 0},
        {"is_compact": None},
        {"outputs": np.zeros((3, 2), "f4")},
        {"transformer_norms": np.zeros((40, 4, 128), "f4")},
        {"transformer_key_integers": np.zeros((3, 128, 128), "i2")},
        {"transformer_positions": np.zeros((128, 5, 4), "f4")},
    ],
)
def test_a_damaged_model_is_refused(quick, change):
    part = "arrays" if change.keys() <= quick.arrays.keys() else "settings"
    with pytest.raises(vqseg.InputError, match="damaged"):
        vqseg.segment(GREY, model=replace(quick, **{part: getattr(quick, part) | change}))


def test_without_weights_or_for_another_preset_it_says_what_to_do(tmp_path):
    write_scenes(tmp_path, [0])
    with pytest.raises(vqseg.InputError, match="name its folder with --weights"):
        vqseg.train(tmp_path, "ultrasound", quick=True)
    with pytest.raises(vqseg.InputError, match="Leave them out"):
        vqseg.train(tmp_path, "l2lvq", quick=True)


def test_an_interrupted_training_resumes_and_ends_the_same(brief, tmp_path, tiny_weights):
    write_scenes(tmp_path, range(2))

    def train(stop=None):
        steps = []

        def listen(what, done, total):
            if what == "Training":
                steps.append((done, total))
                if done == stop:
                    raise KeyboardInterrupt

        with progress.listening(listen):
            return vqseg.train(tmp_path, "outline", weights=tiny_weights), steps

    whole, steps = train()
    assert steps == [(done, 50) for done in range(51)]
    with pytest.raises(KeyboardInterrupt):
        train(stop=35)
    resumed, steps = train()
    assert steps[0] == (30, 50) and not list(brief.iterdir())
    assert all(np.array_equal(array, resumed.arrays[n]) for n, array in whole.arrays.items())
    resumed.save(tmp_path / "m.vqseg")
    result = vqseg.segment(GREY, model=tmp_path / "m.vqseg")
    assert result.model.kind == "combined" and dice(result.labels.array > 0, TRUTH > 0) > 0.7


@pytest.mark.parametrize("is_quick", [True, False])
def test_channels_are_blended_to_show_what_none_shows_alone(
    is_quick, brief, tmp_path, tiny_weights
):
    def scan(seed):
        rng, labels = np.random.default_rng(seed), scene(seed, [DARK])[1]
        clutter = np.kron(rng.normal(size=(6, 8)), np.ones((20, 20)))
        channels = np.array([clutter + (labels > 0), clutter - (labels > 0)])
        channels += 9 + rng.normal(0, 0.2, channels.shape)
        return [vqseg.Image.from_array(rng.uniform(1, 50) * own) for own in channels], labels

    cases = []
    for seed in range(2):
        channels, labels = scan(seed)
        paths = [tmp_path / f"{seed}{name}.nii.gz" for name in "abl"]
        for item, path in zip([*channels, vqseg.Labels.from_array(labels)], paths, strict=True):
            vqseg.write(item, path)
        cases.append(Case(str(seed), tuple(paths[:2]), labels=paths[2]))
    vqseg.train(cases, "outline", quick=is_quick, weights=tiny_weights).save(tmp_path / "m.vqseg")
    model, (channels, labels) = vqseg.load_model(tmp_path / "m.vqseg"), scan(9)
    assert model.settings["channel_weights"] == pytest.approx([0.7, -0.7], abs=0.1)
    assert dice(vqseg.segment(channels, model=model).labels.array > 0, labels > 0) > 0.85
    with pytest.raises(vqseg.InputError, match="learned from 2"):
        vqseg.segment(channels[0], model=model)


def test_a_network_that_does_harm_is_left_out(brief, tmp_path, tiny_weights, monkeypatch):
    fit = learning._fit_unet

    def fit_badly(*arguments):
        trial, _ = fit(*arguments)
        outputs = np.tile(np.float32([1e-4, 1e-4, 1]), (len(trial.prototypes), 1))
        return [replace(trial, arrays={**trial.arrays, "outputs": outputs})] * 2

    monkeypatch.setattr(learning, "_fit_unet", fit_badly)
    model = vqseg.train(write_scenes(tmp_path, range(4)), "outline", weights=tiny_weights)
    assert model.kind == "quick"


def test_three_real_labels_find_fetal_heads(data, real_weights):
    paths = sorted((data / "ultrasound/fetal-head/train").glob("*_mask.png"))[:7]
    cases = [Case(p.stem, (p.with_stem(p.stem[:-5]),), labels=p) for p in paths]
    model = vqseg.train(cases[:3], "ultrasound", quick=True, weights=real_weights, folds=0)
    for case in cases[3:]:
        found = vqseg.segment(case.images[0], model=model).labels.array
        assert dice(found > 0, vqseg.read_labels(case.labels).array > 0) > 0.9
