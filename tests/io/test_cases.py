import pytest

from vqseg.errors import InputError
from vqseg.io.case_folder import read_case_folder
from vqseg.io.cases import Case, read_case_table

CLEAN = "case,image,mask\n007,a b.png,m.png\nMüller,sub/b.png,\n"


def read(folder, text, encoding="utf-8"):
    (folder / "cases.csv").write_bytes(text.encode(encoding))
    return read_case_table(folder / "cases.csv")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8"),
        (CLEAN.replace("\n", "\r\n"), "utf-8-sig"),
        (CLEAN.replace(",", "\t"), "utf-16"),
        ("sep=;\n" + CLEAN.replace(",", ";"), "utf-8"),
        ("Study of livers, 2024\n\n" + CLEAN + ",,\n\n", "utf-8"),
        (CLEAN.replace("case,image,mask", " Case , IMAGE,Masks "), "utf-8"),
        (CLEAN.replace("sub/", "sub\\").replace("007", "'007"), "utf-8"),
        (CLEAN.replace("007,a b.png", '"007", "a b.png"').replace(".png,\n", ".png\n"), "utf-8"),
        (CLEAN.replace("Müller", "case,image,mask\nMüller"), "utf-8"),
        (
            "age;mask;image quality;image;case;image_date\n"
            "1,5;m.png;good;a b.png;007;01/02/2024\n2;;n/a;sub/b.png;Müller;1.2.2024\n",
            "utf-8",
        ),
    ],
)
def test_tables_as_people_save_them_give_the_same_cases(tmp_path, text, encoding):
    assert read(tmp_path, text, encoding) == [
        Case("007", (tmp_path / "a b.png",), mask=tmp_path / "m.png"),
        Case("Müller", (tmp_path / "sub/b.png",)),
    ]


def test_image_columns_are_named_channels_and_a_blank_one_is_missing(tmp_path):
    for name in ("1.nii", "2.nii"):
        (tmp_path / name).touch()
    whole, blank, lost = read(
        tmp_path, "case,Image T1,image_t2\na,1.nii,2.nii\nb,1.nii,\nc,1.nii,3.nii\n"
    )
    assert whole.channel_names == ("t1", "t2")
    assert whole.missing() is None
    assert "image_t2" in blank.missing()
    assert "3.nii does not exist" in lost.missing()


def test_a_chosen_series_exists_if_its_folder_does(tmp_path):
    (tmp_path / "dicom").mkdir()
    assert read(tmp_path, "case,image\na,dicom@7\n")[0].missing() is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\ncase,image\nA,1.png\n\na,2.png\n", "rows 3 and 5"),
        ("case,image\n,1.png\n", "row 2 has files but no name"),
        ("case,image\nSmith, J,1.png\n", "row 2 has 3 cells"),
        ("id,file\n1,1.png\n", "row 1 is 'id,file'"),
        ("case,image,label,labels\na,1.png,2.png,3.png\n", "'labels' twice"),
        ("case,image\n", "no cases"),
        ("", "it is empty"),
    ],
)
def test_an_ambiguous_table_is_refused_by_row(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_another_encoding_is_named_not_guessed(tmp_path):
    with pytest.raises(InputError, match="CSV UTF-8"):
        read(tmp_path, CLEAN, "cp1252")


def folder_cases(folder, *names, masks_are_labels=False):
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).touch()
    return read_case_folder(folder, masks_are_labels=masks_are_labels, skip=folder / "out")


def test_a_folder_pairs_scans_with_their_companions(tmp_path):
    cases = folder_cases(
        tmp_path, "a.v2.PNG", "a.v2_mask.png", "b.nii.gz", "b_scribbles.seg.nrrd", "notes.txt",
        "._a.png", "c/t1.nii", "c/t2.nii", "c/old.nii", "c/labels.nii", "out/labels.png",
        "d/1.dcm", "d/2.dcm", "docs/notes.txt",
    )  # fmt: skip
    assert cases == [
        Case("a.v2", (tmp_path / "a.v2.PNG",), mask=tmp_path / "a.v2_mask.png"),
        Case("b", (tmp_path / "b.nii.gz",), scribbles=tmp_path / "b_scribbles.seg.nrrd"),
        Case("c", (tmp_path / "c/t1.nii", tmp_path / "c/t2.nii"), labels=tmp_path / "c/labels.nii"),
        Case("d", (tmp_path / "d",)),
    ]


def test_an_ultrasound_collection_s_masks_are_its_labels(tmp_path):
    (case,) = folder_cases(tmp_path, "a.png", "a_mask.png", masks_are_labels=True)
    assert (case.mask, case.labels) == (None, tmp_path / "a_mask.png")
    assert "true outline" in case.notes[0]
    (case,) = folder_cases(tmp_path, "a_labels.png", masks_are_labels=True)
    assert (case.mask, case.notes) == (tmp_path / "a_mask.png", ())


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (("a.png", "a.tif"), "both be the case 'a'"),
        (("a.png", "b_mask.png"), "goes with no scan"),
        (("a.png", "a_mask.png", "a_mask.tif"), "both be a case's mask"),
        (("notes.txt",), "no scans"),
    ],
)
def test_an_ambiguous_folder_is_refused(tmp_path, names, message):
    with pytest.raises(InputError, match=message):
        folder_cases(tmp_path, *names)
