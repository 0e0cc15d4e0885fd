"""The manual's examples run as written, its links hold, and the README's figures are its own."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest

import vqseg

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
MANUAL = sorted(ROOT.glob("docs/*.md"))
COLUMNS = ROOT / "docs/reference/columns.md"
ALL_PAGES = [*sorted(ROOT.glob("*.md")), *MANUAL, COLUMNS, *sorted(ROOT.glob("benchmarks/*.md"))]
NUMBER = r"\d+(?:\.\d+)?"


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", ALL_PAGES, ids=name_of)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / (file or page.name)
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_readme_lists_every_page():
    listed = re.findall(r"\]\(docs/([\w-]+\.md)\)", README.read_text("utf-8"))
    assert set(listed) == {page.name for page in MANUAL}


def test_the_readme_quotes_each_figure_from_the_page_that_it_links():
    rows = re.findall(r"^\| \[[^]]*\]\((.*?)#accuracy\) (.*)", README.read_text("utf-8"), re.M)
    assert rows
    for page, cells in rows:
        section = re.search(
            r"^## Accuracy\n(.*?)^## ", (ROOT / page).read_text("utf-8"), re.S | re.M
        )
        assert set(re.findall(NUMBER, cells)) <= set(re.findall(NUMBER, section[1])), cells


def test_the_reference_lists_every_column_of_measurements(rng):
    y, x = np.ogrid[-90:10, -40:40]
    phases = np.cos(np.arange(24) / 3)
    pulse = [(np.hypot(y / (80 + 5 * c), x / (21 + 4 * c)) < 1) & (y < 0) for c in phases]
    loop, cube = vqseg.Labels.from_array(pulse, spacing=1, frame_axis=0), np.ones((3, 3, 5), int)
    tables = [
        vqseg.measure(pulse[0], rng.random(pulse[0].shape), spacing=1, features="all"),
        vqseg.measure(cube, spacing=1, objects=True, features="shape"),
        vqseg.measure(loop),
        vqseg.measure(loop, beats=True),
        vqseg.ventricle(loop),
    ]
    columns = {column.removeprefix("glcm_") for rows in tables for column in rows[0]}
    assert columns <= set(re.findall(r"`(\w+)`", COLUMNS.read_text("utf-8")))


@pytest.mark.parametrize("page", MANUAL, ids=name_of)
def test_a_page_starts_with_an_example_and_a_figure(page):
    start = page.read_text("utf-8").split("\n## ")[0]
    assert re.search(r"^```(python|sh)$", start, re.MULTILINE)
    assert re.search(r"^!\[.+\]\(figures/", start, re.MULTILINE)


@pytest.mark.parametrize("page", [README, *MANUAL], ids=name_of)
def test_page(page, cli, tiny_weights, tmp_path, monkeypatch):
    monkeypatch.setenv("VQSEG_WEIGHTS", str(tiny_weights))
    text = page.read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for language, code in re.findall(r"^```(python|sh)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        if language == "python":
            exec(compile(code, str(page), "exec"), namespace)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            if line.startswith("cd "):
                monkeypatch.chdir(line.removeprefix("cd "))
            elif line.startswith("vqseg "):
                run = cli(*shlex.split(line, comments=True)[1:])
                assert run.status == 0, f"{line}\n{run.err}"
