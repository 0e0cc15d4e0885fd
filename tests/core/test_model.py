"""A model file is read whole and right, or refused; it never runs code."""

import io
import json
import pickle
import subprocess
import sys
import tracemalloc
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from vqseg import InputError, load_model, segment
from vqseg.core.model import MAX_BYTES

PICTURE = np.random.default_rng(0).rayleigh(np.repeat([1, 3], 16), (32, 32))
OF_EVERY_KIND = sorted((Path(__file__).parents[1] / "released").glob("0.1.0/*.vqseg"))


@pytest.fixture(scope="module", params=["l2lvq", "multispectral"])
def model(request):
    return segment(PICTURE, request.param, classes=2).model


@pytest.fixture(scope="module")
def saved(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.vqseg"
    model.save(path)
    return path


def rewritten(saved, changes):
    """A copy with other members; None leaves one out."""
    path = saved.with_name("changed.vqseg")
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(path, "w") as archive:
        for name, content in ({n: source.read(n) for n in source.namelist()} | changes).items():
            if content is not None:
                archive.writestr(name, content)
    return path


def with_header(saved, **fields):
    with zipfile.ZipFile(saved) as archive:
        header = json.loads(archive.read("model.json"))
    return rewritten(saved, {"model.json": json.dumps(header | fields)})


def as_npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def assert_same(first, second):
    assert (first.preset, first.classes) == (second.preset, second.classes)
    assert (first.kind, first.features) == (second.kind, second.features)
    assert first.arrays.keys() == second.arrays.keys()
    for name in first.arrays:
        assert_array_equal(first.arrays[name], second.arrays[name])


def test_round_trip(model, saved):
    assert_same(load_model(saved), model)
    load_model(saved).save(saved.with_name("again"))
    assert saved.with_name("again").read_bytes() == saved.read_bytes()


@given(share=st.integers(0, 999))
def test_a_cut_off_file_is_refused(saved, share):
    whole = saved.read_bytes()
    saved.with_name("cut").write_bytes(whole[: len(whole) * share // 1000])
    with pytest.raises(InputError, match="damaged or is not a vqseg model"):
        load_model(saved.with_name("cut"))


@given(share=st.integers(0, 999), bit=st.integers(0, 7))
def test_a_flipped_bit_is_refused_or_harmless(saved, share, bit):
    damaged = bytearray(saved.read_bytes())
    damaged[len(damaged) * share // 1000] ^= 1 << bit
    saved.with_name("flipped").write_bytes(damaged)
    try:
        found = segment(PICTURE, model=saved.with_name("flipped"))
    except InputError:
        return
    assert_array_equal(found.labels.array, segment(PICTURE, model=saved).labels.array)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_pickles_are_never_loaded(saved, tmp_path):
    trap = Trap(tmp_path / "ran")
    (tmp_path / "pickle").write_bytes(pickle.dumps(trap))
    np.savez(tmp_path / "foreign.npz", weights=np.ones(3))
    hidden = rewritten(saved, {"prototypes.npy": as_npy(np.array([trap]))})
    for path in tmp_path / "pickle", tmp_path / "foreign.npz", hidden:
        with pytest.raises(InputError, match="not a vqseg model"):
            load_model(path)
    assert not trap.path.exists()


def test_an_array_that_claims_more_than_it_holds(saved):
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)}
    np.lib.format.write_array_header_1_0(buffer := io.BytesIO(), header)
    with pytest.raises(InputError, match="claims more"):
        load_model(rewritten(saved, {"prototypes.npy": buffer.getvalue()}))


def test_a_newer_format_asks_for_an_upgrade(saved):
    with pytest.raises(InputError, match="Upgrade"):
        load_model(with_header(saved, version=99))


@pytest.mark.parametrize(
    "fields",
    [
        {"preset": "os"}, {"preset": "..cli"}, {"classes": []}, {"classes": [-1, 2]},
        {"classes": None}, {"channels": 0}, {"settings": 3}, {"version": "1"}, {"class_names": []},
        {"kind": "outline-v1"}, {"kind": None}, {"features": []}, {"features": ["a", "b"]},
        {"settings": {}}, {"classes": [2, 1]}, {"classes": [1, 2, 3]},
    ],
    ids=str,
)  # fmt: skip
def test_a_header_that_makes_no_sense(saved, fields):
    with pytest.raises(InputError):
        segment(PICTURE, model=with_header(saved, **fields))


@pytest.mark.parametrize(
    "change",
    [lambda a: None, lambda a: a[:0], lambda a: a[:, :0], lambda a: a * np.nan, np.ravel],
    ids=["missing", "no rows", "no columns", "nan", "flat"],
)
def test_prototypes_that_make_no_sense(model, saved, change):
    array = change(model.prototypes)
    path = rewritten(saved, {"prototypes.npy": None if array is None else as_npy(array)})
    with pytest.raises(InputError):
        segment(PICTURE, model=path)


def is_refused(model, path):
    model.save(path)
    try:
        load_model(path)
    except InputError:
        return True
    return False


@pytest.mark.parametrize("stored", OF_EVERY_KIND, ids=lambda path: path.stem)
def test_each_kind_needs_its_arrays_whole(stored, tmp_path):
    model, path = load_model(stored), tmp_path / "model.vqseg"
    assert not is_refused(model, path)
    for name in model.arrays.keys() - {"prototype_fractions"}:  # which is only there to look at
        others = {key: array for key, array in model.arrays.items() if key != name}
        array = np.atleast_1d(model.arrays[name])
        for changed in {}, {name: array[1:]}, {name: array[np.newaxis]}:
            assert is_refused(replace(model, arrays=others | changed), path), name


@pytest.mark.parametrize("name", ["outline", "l2lvq", "brain-trained"])
def test_swapped_features_are_refused(name):
    model = load_model(OF_EVERY_KIND[0].with_name(f"{name}.vqseg"))
    *others, one, other = model.features
    with pytest.raises(InputError, match=f"its feature {len(others) + 1} is"):
        segment(PICTURE, model=replace(model, features=(*others, other, one)))


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("l2lvq", {"window": [1, 10**5, 10**5]}), ("l2lvq", {"window": [1, 1, 49]}),
        ("l2lvq", {"width": 0}), ("outline", {"stages": 10**9}), ("regions", {"caution": 1e300}),
        ("regions", {"display": {"kind": "log", "offset": 0, "gain": 0}}),
        ("multispectral-merged", {"width": "wide"}), ("brain-trained", {"places": ["known"]}),
        ("brain", {"cross_validation": {"dice": {"1": "good"}}}),
    ],
    ids=str,
)  # fmt: skip
def test_settings_past_their_limits_are_refused(name, settings, tmp_path):
    model = load_model(OF_EVERY_KIND[0].with_name(f"{name}.vqseg"))
    assert is_refused(replace(model, settings=model.settings | settings), tmp_path / "model.vqseg")


@pytest.mark.parametrize("depth", [20, 100_000])
def test_a_deep_header_is_refused(saved, depth):
    with zipfile.ZipFile(saved) as archive:
        header = archive.read("model.json").decode()
    deep = header.replace("{", '{"deep": ' + "[" * depth + "]" * depth + ",", 1)
    with pytest.raises(InputError, match="not a vqseg model"):
        load_model(rewritten(saved, {"model.json": deep}))


@pytest.mark.parametrize(
    ("method", "claimed"),
    [(zipfile.ZIP_DEFLATED, MAX_BYTES + 1), (zipfile.ZIP_DEFLATED, 9), (zipfile.ZIP_BZIP2, 9)],
)
def test_an_archive_never_unpacks_past_its_stated_size(tmp_path, method, claimed):
    with zipfile.ZipFile(tmp_path / "large.vqseg", "w", method) as archive:
        archive.writestr("model.json", bytes(8 << 20))
        archive.infolist()[0].file_size = claimed
    tracemalloc.start()
    with pytest.raises(InputError, match="not a vqseg model"):
        load_model(tmp_path / "large.vqseg")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 20


def test_an_archive_of_too_many_parts_is_refused(saved):
    with pytest.raises(InputError, match="parts"):
        load_model(rewritten(saved, {f"{number}": b"" for number in range(5000)}))


def test_a_bug_is_not_blamed_on_the_model(model, monkeypatch):
    def broken(task):
        raise KeyError("ours")

    monkeypatch.setattr(f"vqseg.presets.{model.preset}.preset.segment", broken)
    with pytest.raises(KeyError, match="ours"):
        segment(PICTURE, model=model)


def test_loading_and_reading_abilities_need_no_numba():
    program = (
        "import sys, vqseg; from vqseg import presets; "
        "[presets.abilities(name) for name in presets.NAMES]; "
        "[vqseg.load_model(path) for path in sys.argv[1:]]; sys.exit('numba' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program, *OF_EVERY_KIND], check=True)


ODD_PICTURES = {
    "two values": 1.0 + (PICTURE > 2), "tiny": PICTURE * 1e-25, "huge": PICTURE * 1e25,
    "offset": PICTURE + 1e4, "sparse": PICTURE * (PICTURE > 6), "small": PICTURE[:3, 14:18],
}  # fmt: skip


@pytest.mark.parametrize("preset", ["l2lvq", "multispectral", "ultrasound"])
@pytest.mark.parametrize("name", ODD_PICTURES)
def test_a_model_is_never_refused_on_its_own_picture(preset, name, tmp_path):
    fitted = segment(ODD_PICTURES[name], preset, classes=2)
    fitted.model.save(tmp_path / "model.vqseg")
    again = segment(ODD_PICTURES[name], model=tmp_path / "model.vqseg")
    assert_array_equal(again.labels.array, fitted.labels.array)
