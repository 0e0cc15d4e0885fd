from dataclasses import replace

import numpy as np
import pytest

from vqseg.core.errors import InputError
from vqseg.io.datasets.cases import Case, read_case_table
from vqseg.pipeline.cases import as_cases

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
        ("case,image\n,1.png\n", "row 2 has no name"),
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


@pytest.mark.parametrize(
    ("column", "role"),
    [
        ("mask_path", "mask"), ("Brain mask", "mask"), ("image_mask", "mask"),
        ("strokes", "scribbles"), ("ScribblesPath", "scribbles"), ("click", "scribbles"),
        ("Ground truth", "labels"), ("image_t1_seg", "labels"), ("label_file", "labels"),
    ],
)  # fmt: skip
def test_other_names_for_a_role_are_understood(tmp_path, column, role):
    assert read(tmp_path, f"case,image_path,{column}\na,a.png,b.png\n")[0].files == (
        tmp_path / "a.png",
        getattr(read_case_table(tmp_path / "cases.csv")[0], role),
    )


@pytest.mark.parametrize(
    ("column", "cell"),
    [
        ("lesion_mask", "lost.png"), ("t2", "lost.nii.gz"), ("rater 2", "b.png"),
        ("image_roi", "b.png"), ("second", "series"), ("model", "lab.vqseg"),
        ("spacing_x", "0.3"), ("spacing (cm)", "0.03"), ("bbox", "1 2 3 4"),
        ("Box (mm)", "1 2 3 4"), ("box (x y w h)", "1 2 3 4"), ("click (x y)", "1 2"),
        ("click2", "1 2"), ("ClickPoint", "1 2"), ("seed point", "1 2"), ("centre_x", "1"),
        ("ROI", "1 2 3 4"), ("px/mm", "3"), ("PixelWidth", "0.3"), ("resolution (mm)", "0.3"),
        ("pixel size (µm)", "300"), ("preset", "brain"), ("classes", "3"),
    ],
)  # fmt: skip
def test_a_column_that_may_be_an_input_is_refused_unless_it_is_a_note(tmp_path, column, cell):
    (tmp_path / "series").mkdir()
    for name in ("b.png", "lab.vqseg", "series/1"):
        (tmp_path / name).write_bytes(bytes(128) + b"DICM")
    with pytest.raises(InputError, match="looks like an input"):
        read(tmp_path, f"case,image,{column}\na,a.png,{cell}\n")
    assert read(tmp_path, f"case,image,note {column}\na,a.png,{cell}\n")


def test_metadata_passes(tmp_path):
    (tmp_path / "007").mkdir()
    for name in ("007/a.dcm", "report.pdf"):
        (tmp_path / name).write_bytes(bytes(128) + b"DICM" * name.endswith("dcm"))
    row = {
        "subject": "007", "label": "benign", "strokes": "2", "lesion size": "1.5", "mask ok": "y",
        "original": "IM1.dcm", "report": "report.pdf", "slice spacing": "3", "left": "yes",
        "history": "long@" * 100, "copy": "007/a.dcm", "n clicks": "3", "points": "12",
        "seed": "1", "resolution": "800x600", "frame": "7", "x": "1", "right": "2",
    }  # fmt: skip
    text = f"case,image,{','.join(row)}\na,007/a.dcm,{','.join(row.values())}\n"
    assert read(tmp_path, text) == [Case("a", (tmp_path / "007/a.dcm",))]


@pytest.mark.parametrize(
    ("cell", "spacing"),
    [
        ("0.3", (0.3,)), ("0,3", (0.3,)), ("3E-1 mm", (0.3,)), ("1,0", (1,)), ("NA", None),
        ("0.3,0.25", (0.3, 0.25)), ("0,3 x 0,25", (0.3, 0.25)), ("0.3\\0.25", (0.3, 0.25)),
        ("[0.3, 0.25]", (0.3, 0.25)), ("1,1,3", (1, 1, 3)), ("", None),
    ],
)  # fmt: skip
def test_a_case_has_its_own_spacing(tmp_path, cell, spacing):
    assert read(tmp_path, f"case;image;Spacing (mm)\na;a.png;{cell}\n")[0].spacing == spacing


@pytest.mark.parametrize(
    ("column", "cell"),
    [("spacing", "1,5"), ("spacing", "0"), ("spacing", "3 cm"), ("spacing", "-1"), ("box", "A3")],
)
def test_an_unclear_number_is_refused_by_row(tmp_path, column, cell):
    with pytest.raises(InputError, match=f"row 2 has the {column} '{cell}'"):
        read(tmp_path, f"case;image;{column}\na;a.png;{cell}\n")


def test_a_box_is_one_cell_or_four(tmp_path):
    one = read(tmp_path, 'case,image,box\na,a.png,"1,2,30,40"\nb,b.png,\n')
    four = read(tmp_path, "case,image,left,top,right,bottom\na,a.png,2,1.0,40,30\nb,b.png\n")
    assert [case.box for case in one] == [case.box for case in four] == [(1, 2, 30, 40), None]


def test_a_click_is_a_place_or_a_file(tmp_path):
    cases = read(tmp_path, "case;image;click\na;a.png;80,130\nb;b.png;(1, 2, 3)\nc;c.png;\n")
    assert [case.click for case in cases] == [(80, 130), (1, 2, 3), None]
    (case,) = read(tmp_path, "case,image,click\na,a.png,a_click.png\n")
    assert (case.click, case.scribbles) == (None, tmp_path / "a_click.png")
    with pytest.raises(InputError, match=r"row 2 has the click '80\.13'"):
        read(tmp_path, "case,image,click\na,a.png,80.13\n")


@pytest.mark.parametrize(
    ("columns", "cells", "expected"),
    [
        ("clicks", '"5,6"', {"click": (5, 6)}),
        ("Click (row col) [px]", "5;6", {"click": (5, 6)}),
        ("clicks", '"5,6; 7,8"', {"click": ((5, 6), (7, 8))}),
        ("click", '"[(5, 6), (7, 8)]"', {"click": ((5, 6), (7, 8))}),
        ("Box (px)", "1 2 3 4", {"box": (1, 2, 3, 4)}),
        ("boxes", "1 2 3 4 5 6;1 1 1 2 2 2", {"box": ((1, 2, 3, 4, 5, 6), (1, 1, 1, 2, 2, 2))}),
        ("box_top,box_left,Bottom (px),right", "1,2,3,4", {"box": (1, 2, 3, 4)}),
        ("polygon", "1 1; 1 9; 8.5 5", {"polygon": (((1, 1), (1, 9), (8.5, 5)),)}),
        ("polygon", "1 1 1 9 8 5", {"polygon": (((1, 1), (1, 9), (8, 5)),)}),
        ("click,frame,centre_x", "5 6,0,3", {"click": (5, 6)}),
    ],
)
def test_near_spellings_of_a_prompt_are_used(tmp_path, columns, cells, expected):
    assert read(tmp_path, f"case,image,{columns}\na,a.png,{cells}\n")[0].prompts == expected


@pytest.mark.parametrize("name", ["pixel size (mm/pixel)", "PixelSpacing", "mm/px", "voxel size"])
def test_near_spellings_of_a_pixel_size_are_used(tmp_path, name):
    assert read(tmp_path, f"case,image,{name}\na,a.png,0.3\n")[0].pixel_size == (0.3,)


@pytest.mark.parametrize(
    ("columns", "cells"),
    [("x,y", "1,2"), ("row,col", "1,2"), ("x0,y0,x1,y1", "1,2,3,4"), ("click,frame", "5 6,12"),
     ("top,left,width,height", "1,2,3,4")],
)  # fmt: skip
def test_coordinates_that_would_be_passed_over_are_refused(tmp_path, columns, cells):
    with pytest.raises(InputError, match="looks like an input"):
        read(tmp_path, f"case,image,{columns}\na,a.png,{cells}\n")


def folder_cases(folder, *names, preset="brain"):
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).touch()
    return as_cases(folder, preset, folder / "out")


def test_a_folder_pairs_scans_with_their_companions(tmp_path):
    cases = folder_cases(
        tmp_path, "a.v2.PNG", "a.v2_mask.png", "b.nii.gz", "b_scribbles.seg.nrrd", "notes.txt",
        "._a.png", "c/t1.nii", "c/t2.nii", "c/old.nii", "c/labels.nii", "out/labels.png",
        "d/1.dcm", "d/2.dcm", "docs/notes.txt", "labels.vqwork/a.png", "old/index.html",
        "old/measurements.csv", "old/a.png",
    )  # fmt: skip
    assert "region" in cases[0].notes[0]
    assert "not used" in cases[2].notes[0]
    assert [replace(case, notes=()) for case in cases] == [
        Case("a.v2", (tmp_path / "a.v2.PNG",), mask=tmp_path / "a.v2_mask.png"),
        Case("b", (tmp_path / "b.nii.gz",), scribbles=tmp_path / "b_scribbles.seg.nrrd"),
        Case("c", (tmp_path / "c/t1.nii", tmp_path / "c/t2.nii"), labels=tmp_path / "c/labels.nii"),
        Case("d", (tmp_path / "d",)),
    ]


@pytest.mark.parametrize(
    ("name", "role"),
    [
        ("t1_seg.nii", "labels"), ("t1.seg.nrrd", "labels"), ("t1_ground_truth.nii", "labels"),
        ("lesion_mask.nii", "labels"), ("t1_brainmask.nii", "mask"), ("t1_brain_mask.nii", "mask"),
        ("t1_strokes.nii", "scribbles"), ("t1_mask.mnc", "mask"),
    ],
)  # fmt: skip
def test_a_map_named_after_its_scan_is_no_channel_and_no_case(tmp_path, name, role):
    (case,) = folder_cases(tmp_path, "a/t1.nii", "a/t2.nii", f"a/{name}")
    assert ([path.name for path in case.images], getattr(case, role).name) == (
        ["t1.nii", "t2.nii"],
        name,
    )
    if name.startswith("t1"):
        assert [getattr(c, role) for c in as_cases(tmp_path / "a", "brain")] == [
            case.files[2],
            None,
        ]


def test_scribbles_go_before_other_prompts(tmp_path):
    names = [f"a{end}.png" for end in ("", "_click", "_mask", "_ring", "_scribbles")]
    others = "b.png", "b_click.png", "c/image.png", "c/ring.png", "c/scribbles.png"
    cases = folder_cases(tmp_path, *names, *others, preset="ultrasound")
    assert [c.scribbles.name for c in cases] == ["a_scribbles.png", "b_click.png", "scribbles.png"]
    assert ["was the prompt" in "".join(case.notes) for case in cases] == [True, False, True]
    assert cases[0].labels.name == "a_mask.png"


def test_scans_may_have_telling_words_in_their_names(tmp_path):
    names = ["a.png", "a_2.png", "finger_ring.png", "lesion.png", "liver_seg4.png", "stroke_1.png"]
    cases = folder_cases(tmp_path, *names, "z/stroke_t1.nii", "z/stroke_t2.nii")
    assert [len(case.images) for case in cases] == [1] * 6 + [2]


def test_an_ultrasound_collection_s_masks_are_its_labels(tmp_path):
    case, bare = folder_cases(tmp_path, "a.png", "a_mask.png", "b.png", preset="ultrasound")
    assert (case.mask, case.labels, bare.labels) == (None, tmp_path / "a_mask.png", None)
    assert "true outline" in case.notes[0]


@pytest.mark.parametrize(("radius", "is_region"), [(4, False), (8, False), (9, False), (15, True)])
@pytest.mark.parametrize("background", [0, 1])
def test_a_mask_beside_labels_confines_only_if_it_is_a_region(
    tmp_path, radius, is_region, background
):
    distance = np.hypot(*(np.indices((32, 32)) - 16))
    np.save(tmp_path / "a_labels.npy", background + (distance < 4) * 1 + (distance < 8))
    for name in ("a", "a_mask", "b", "b_mask"):
        np.save(tmp_path / name, distance < radius)
    cases = as_cases(tmp_path, "ultrasound")
    assert [case.labels for case in cases] == [tmp_path / "a_labels.npy", None]
    assert [case.mask is not None for case in cases] == [is_region] * 2
    assert all(case.notes for case in cases)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (("a.png", "a.tif"), "both be the case 'a'"),
        (("a.png", "b_mask.png"), "goes with no scan"),
        (("a.png", "click.png", "scribbles.png"), "scribbles.png goes with no scan"),
        (("a.png", "a_mask.png", "a_mask.tif"), "both be a case's mask"),
        (("a.png", "a_click.png", "a_ring.png"), "both be a case's scribbles"),
        (("notes.txt",), "no scans"),
        (("a.png", "a_tumor.png"), "looks like labels"),
        (("a.png", "a_mask_1.png"), "looks like labels"),
        (("volume-0.nii", "segmentation-0.nii"), "looks like labels"),
        (("a.png", "masks/a.png"), "looks like labels"),
        (("a/t1.nii", "a/flair_lesions.nii"), "looks like labels"),
        (("a/t1.nii", "a/t1_brain.nii"), "both be a case's channel t1"),
        (("a/t1.nii", "a/t1gd.nii"), "may be a channel"),
        (("a/t1.nii", "a/t1_mask.nii", "a/mask.nii"), "both be a case's mask"),
    ],
)
def test_an_ambiguous_folder_is_refused(tmp_path, names, message):
    with pytest.raises(InputError, match=message):
        folder_cases(tmp_path, *names)
