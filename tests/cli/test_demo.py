import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import vqseg
from vqseg.cli.demo.run import COMMANDS


def test_the_demo_s_commands_write_what_it_shows(cli, tmp_path, monkeypatch):
    run = cli("demo", "-o", tmp_path)
    assert run.status == 0
    lines = run.out.partition("\n\n")[0].splitlines()[1:]
    scores = {" ".join(words): float(dice) for _, *words, dice in map(str.split, lines)}
    assert next(iter(scores)) == "Tissues"
    assert min(scores["Tissues"], scores["The outline"], scores["ultrasound, no labels"]) > 0.85
    assert min(scores["32 structures"], scores["multispectral, from scribbles"]) > 0.7
    assert scores["Lesions, on the FLAIR"] > 0.5
    assert len(list(tmp_path.glob("pictures/*.png"))) == 4
    page = (tmp_path / "report.html").read_text("utf-8")
    assert page.index("sub-03") < page.index("Cut-off brain") < page.rindex("sub-01")

    monkeypatch.chdir(tmp_path)
    names = ["tissues.nii.gz", "structures.nii.gz", "lesions.nii.gz", "outline.png"]
    written = {name: Path(name).read_bytes() for name in names}
    for name in names:
        Path(name).unlink()
    for command in COMMANDS.values():
        assert command in page
        run = cli(*shlex.split(command)[1:])
        assert run.status == 0, run.err
    assert "0 segmented, 4 up to date" in run.out
    assert {name: Path(name).read_bytes() for name in names} == written


def test_the_readme_starts_with_the_demo_s_commands():
    readme = (Path(__file__).parents[2] / "README.md").read_text("utf-8")
    assert all(f"\n{command}\n" in readme for command in COMMANDS.values())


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
        (("demo",), "t1.nii.gz"),
        (("demo",), "report.html"),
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
