import pytest

from vqseg.core.errors import InputError
from vqseg.core.files import atomic_write, check_outputs, protect_edits, refuse_overwrite


def write(folder, set_aside=False, **texts):
    with protect_edits(set_aside=set_aside) as kept:
        for name, text in texts.items():
            with atomic_write(folder / name) as temporary:
                temporary.write_text(text)
    return [path.name for path in kept]


def contents(folder):
    return {path.name: path.read_text() for path in folder.glob("[!.]*") if path.is_file()}


@pytest.mark.parametrize("output", ["scan.png", "new/../scan.png", "a/b/../../link.png"])
def test_an_input_is_known_under_any_name(tmp_path, output):
    (tmp_path / "scan.png").touch()
    (tmp_path / "link.png").symlink_to("scan.png")
    with pytest.raises(InputError, match="is an input"):
        refuse_overwrite(tmp_path / output, [tmp_path / "scan.png"])


def test_only_what_vqseg_wrote_is_replaced(tmp_path):
    write(tmp_path, a="1", b="1")
    write(tmp_path, a="2", b="2")
    (tmp_path / "b").write_text("edited")
    for folder in (tmp_path, tmp_path / "new/.."):
        with pytest.raises(InputError, match="b would be replaced"):
            write(folder, a="3", b="3")
    assert contents(tmp_path) == {"a": "2", "b": "edited"}


def test_a_file_that_would_not_change_is_not_in_the_way(tmp_path):
    (tmp_path / "a").write_text("1")
    assert write(tmp_path, a="1") == []


def test_each_file_that_is_set_aside_gets_a_name_of_its_own(tmp_path):
    for text in ("own", "first edit", "second edit"):
        (tmp_path / "a").write_text(text)
        write(tmp_path, set_aside=True, a="result")
    assert contents(tmp_path) == {
        "a": "result", "earlier-a": "own", "edited-a": "first edit", "edited-2-a": "second edit",
    }  # fmt: skip


@pytest.mark.parametrize(
    ("names", "message"),
    [(["a.png", "A.png"], "two outputs"), (["."], "is a folder"), (["file/a.png"], "no folder")],
)
def test_outputs_that_cannot_all_be_written_are_refused_at_once(tmp_path, names, message):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=message):
        check_outputs([tmp_path / name for name in names], [])
