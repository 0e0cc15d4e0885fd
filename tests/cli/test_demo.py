import subprocess
import sys

import pytest

import vqseg


def test_demo_scores_and_draws_both_phantoms(cli, tmp_path):
    run = cli("demo", "-o", tmp_path)
    assert run.status == 0
    scores = {line.split()[1]: float(line.split()[-2]) for line in run.out.splitlines()[1:5]}
    assert min(scores["ultrasound"], scores["brain"]) > 0.9
    assert scores["l2lvq"] > 0.55 and scores["multispectral"] > 0.8
    assert len(list(tmp_path.glob("*.png"))) == 4
    assert (tmp_path / "report.html").read_text("utf-8").count("Mean Dice") == 4


def test_phantom_takes_its_options(cli, tmp_path):
    assert (
        cli("phantom", "lesion", "-o", tmp_path, "--contrast", -6, "--outline", "lobed").status == 0
    )
    image, truth = (
        vqseg.read_image(tmp_path / "image.png"),
        vqseg.read_labels(tmp_path / "truth.png"),
    )
    ratio = image.array[truth.array == 2].mean() / image.array[truth.array == 1].mean()
    assert ratio == pytest.approx(0.5, abs=0.08)
    assert cli("phantom", "brain", "-o", tmp_path, "--spacing", 4).status == 0
    assert vqseg.read_image(tmp_path / "ir.nii.gz").grid.spacing == (4, 4, 4)
    assert cli("phantom", "brain", "-o", tmp_path, "--blur", 2).status == 2


def test_help_imports_nothing_heavy():
    code = (
        "import sys, vqseg.cli.app; print({'numpy', 'numba', 'rich.progress'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (("phantom", "brain", "--spacing", 6), "t1.nii.gz"),
        (("phantom", "lesion"), "scribbles.png"),
        (("demo",), "lesion/image.png"),
        (("reproduce",), "index.html"),
    ],
)
def test_a_file_of_the_user_s_is_never_replaced(cli, tmp_path, command, name):
    own = tmp_path / name
    own.parent.mkdir(exist_ok=True)
    own.write_text("mine")
    run = cli(*command, "-o", tmp_path)
    assert (run.status, own.read_text()) == (2, "mine")
    assert f"{own} would be replaced" in run.err
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [own]


def test_a_phantom_replaces_an_earlier_one(cli, tmp_path):
    pictures = []
    for seed in (0, 1):
        assert cli("phantom", "lesion", "-o", tmp_path, "--seed", seed).status == 0
        pictures.append((tmp_path / "image.png").read_bytes())
    assert pictures[0] != pictures[1]
