"""The manual's examples run as written, its links hold, and the README's figures are its own."""

import re
import shlex
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
MANUAL = sorted(ROOT.glob("docs/*.md"))
ALL_PAGES = [*sorted(ROOT.glob("*.md")), *MANUAL, *sorted(ROOT.glob("benchmarks/*.md"))]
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
