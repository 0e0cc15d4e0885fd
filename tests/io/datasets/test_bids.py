import pytest

from vqseg import InputError
from vqseg.io.datasets.bids import is_dataset, read_attributes, read_dataset
from vqseg.pipeline.cases import as_cases


def make(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def session(root, endings):
    return make(root, *(f"sub-1/anat/sub-1_{ending}.nii.gz" for ending in endings.split()))


def pairs(dataset):
    """Each case's files, without the subject and the extension."""
    return [
        " ".join(path.name.partition("_")[2].partition(".")[0] for path in case.images)
        for case in dataset.cases
    ]


def test_subjects_and_sessions_are_found_and_all_else_is_passed_over(tmp_path):
    make(
        tmp_path, "dataset_description.json", "participants.tsv", "T1w.json",
        "sub-01/ses-a/anat/sub-01_ses-a_T1w.nii.gz", "sub-01/ses-a/anat/sub-01_ses-a_T1w.json",
        "sub-01/ses-a/anat/sub-01_ses-a_FLAIR.nii", "sub-01/ses-a/anat/._sub-01_ses-a_T2w.nii",
        "sub-01/ses-a/anat/sub-01_ses-a_mod-T1w_defacemask.nii.gz",
        "sub-01/ses-a/anat/sub-01_ses-a_T2starw.nii", "sub-01/ses-a/anat/sub-01_ses-a_T1map.nii",
        "sub-01/ses-a/anat/sub-01_ses-a_space-MNI305_T1w.nii",
        "sub-01/ses-b/anat/sub-01_ses-b_T1w.nii.gz", "sub-01/ses-c/dwi/sub-01_ses-c_dwi.nii.gz",
        "sub-02/anat/sub-02_FLAIR.nii.gz", "sub-02/anat/sub-02_T2w.nii.gz",
        "sub-03/func/sub-03_task-rest_bold.nii.gz", "sub-03/anat/sub-03_inplaneT2.nii.gz",
        "derivatives/other/sub-04/anat/sub-04_T1w.nii.gz", "sourcedata/sub-05/anat/sub-05_T1w.nii",
    )  # fmt: skip
    dataset = read_dataset(tmp_path)
    assert [(case.name, case.channel_names) for case in dataset.cases] == [
        ("sub-01_ses-a", ("t1", "flair")), ("sub-01_ses-b", ("t1",)), ("sub-02", ("t2", "flair")),
    ]  # fmt: skip
    assert dataset.cases[0].identifiers == {"participant_id": "sub-01", "session_id": "ses-a"}
    assert "lie on the T2w" in dataset.cases[2].notes[0]
    assert dataset.notes[0].endswith(": sub-03.")
    assert dataset.notes[1].endswith(": T1map, T2starw, inplaneT2.")
    assert as_cases(tmp_path, "brain") == dataset.cases
    assert read_dataset(tmp_path / "sub-01").cases == dataset.cases[:2]


@pytest.mark.parametrize(
    ("endings", "expected"),
    [
        ("run-1_T1w run-2_T1w T2w", ["run-1_T1w T2w", "run-2_T1w T2w"]),
        (
            "run-01_T1w run-02_T1w run-03_T1w run-1_FLAIR run-2_FLAIR",
            ["run-01_T1w run-1_FLAIR", "run-02_T1w run-2_FLAIR", "run-03_T1w run-2_FLAIR"],
        ),
        ("T1w run-10_T2w run-2_T2w", ["T1w run-2_T2w"]),
        ("acq-a_T1w acq-z_T1w acq-a_T2w acq-z_T2w", ["acq-a_T1w acq-a_T2w", "acq-z_T1w acq-z_T2w"]),
        ("acq-mprage_T1w acq-hippocampus_T2w T2w", ["acq-mprage_T1w T2w"]),
        ("T1w ce-gad_T1w FLAIR ce-gad_FLAIR", ["T1w FLAIR", "ce-gad_T1w ce-gad_FLAIR"]),
        ("part-mag_T1w part-phase_T1w part-phase_T2w", ["part-mag_T1w"]),
        ("echo-1_T1w echo-2_T1w echo-1_T2w echo-2_T2w", ["echo-1_T1w echo-2_T2w"]),
        ("echo-1_T1w echo-2_T1w T1w", ["T1w"]),
        ("chunk-1_T1w chunk-2_T1w chunk-2_T2w", ["chunk-1_T1w", "chunk-2_T1w chunk-2_T2w"]),
        ("UNIT1 inv-1_MP2RAGE inv-2_MP2RAGE FLAIR", ["UNIT1 FLAIR"]),
        ("UNIT1 T1w", ["T1w"]),
        ("PDw FLAIR T2w T1w", ["T1w T2w FLAIR PDw"]),
    ],
)
def test_each_first_scan_gets_the_nearest_of_each_other_contrast(tmp_path, endings, expected):
    assert pairs(read_dataset(session(tmp_path, endings))) == expected


def test_chosen_contrasts_are_those_of_every_case(tmp_path):
    make(session(tmp_path, "T1w T2w FLAIR"), "sub-2/anat/sub-2_T1w.nii")
    dataset = read_dataset(tmp_path, ["flair", "T1w"])
    assert (pairs(dataset)[0], dataset.cases[0].missing(), dataset.notes) == ("FLAIR T1w", None, [])
    assert "has no FLAIR" in dataset.cases[1].missing()
    for contrasts in (["T1w", "t1"], ["dwi"]):
        with pytest.raises(InputError, match="expected some of T1w"):
            read_dataset(tmp_path, contrasts)


def test_unit1_stands_in_for_a_t1w_or_is_chosen_by_name(tmp_path):
    make(session(tmp_path, "T1w UNIT1"), "sub-2/anat/sub-2_UNIT1.nii")
    assert pairs(read_dataset(tmp_path, ["T1w"])) == ["T1w", "UNIT1"]
    assert pairs(read_dataset(tmp_path, ["unit1"])) == ["UNIT1", "UNIT1"]
    assert [case.missing() for case in read_dataset(tmp_path, ["t1"]).cases] == [None, None]
    cases = read_dataset(session(tmp_path, "ce-gad_T1w FLAIR")).cases
    assert [case.contrasts for case in cases] == [["t1", "flair"], ["t1ce", "flair"], ["t1"]]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("*acq-bad*", ["T1w acq-good_FLAIR", "T1w"]),
        ("\ufeff# remark\r\n*_FLAIR.nii.gz\r\n!*good*\r\n", ["T1w acq-good_FLAIR", "T1w"]),
        ("/sub-1/anat/*FLAIR*\nsub-2/", ["T1w"]),
        ("**/anat/sub-1_*", ["T1w"]),
    ],
)
def test_what_bidsignore_excludes_is_passed_over_with_a_note(tmp_path, lines, expected):
    make(session(tmp_path, "T1w acq-bad_FLAIR acq-good_FLAIR"), "sub-2/anat/sub-2_T1w.nii")
    (tmp_path / ".bidsignore").write_bytes(lines.encode())
    dataset = read_dataset(tmp_path)
    assert pairs(dataset) == expected
    assert "sub-1_acq-bad_FLAIR.nii.gz" in dataset.notes[-1]
    if "FLAIR" in expected[0]:
        assert pairs(read_dataset(tmp_path / "sub-1")) == expected[:1]


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({"sub": ["sub-1"], "run": ["2"]}, ["run-02_T1w acq-a_FLAIR"]),
        ({"acq": ["z"]}, ["run-01_T1w acq-z_FLAIR", "run-02_T1w acq-z_FLAIR"]),
        ({"ses": ["b"]}, ["ses-b_T1w"]),
        ({"sub": ["2"], "ses": []}, ["ses-a_T1w", "ses-b_T1w"]),
        ({"sub": ["2", "3"]}, "sub-3"),
        ({"sub": ["2"], "run": [1]}, "sub-2, run-1"),
    ],
)
def test_filters(tmp_path, filters, expected):
    session(tmp_path, "run-01_T1w run-02_T1w acq-a_FLAIR acq-z_FLAIR")
    make(tmp_path, *(f"sub-2/ses-{s}/anat/sub-2_ses-{s}_T1w.nii" for s in "ab"))
    if isinstance(expected, str):
        with pytest.raises(InputError, match=f"of {expected} that"):
            read_dataset(tmp_path, None, filters)
    else:
        assert pairs(read_dataset(tmp_path, None, filters)) == expected


def test_a_case_has_the_attributes_of_its_subject_and_session(tmp_path):
    make(tmp_path, "sub-1/ses-a/anat/sub-1_ses-a_T1w.nii", "sub-2/anat/sub-2_T1w.nii")
    table = "participant_id\tage\tsite\tscore\nsub-1\t30\t007\tn/a\n"
    (tmp_path / "participants.tsv").write_text(table)
    (tmp_path / "sub-1/sub-1_sessions.tsv").write_text("session_id\tage\nses-a\t31,5\nses-b\t33\n")
    assert read_attributes(read_dataset(tmp_path)) == {
        "sub-1_ses-a": {"age": 31.5, "site": "007", "score": None}, "sub-2": {},
    }  # fmt: skip
    (tmp_path / "participants.tsv").write_text(table + "1\t40\t007\t2\n")
    with pytest.raises(InputError, match="row 3 repeats sub-1"):
        read_attributes(read_dataset(tmp_path))


def test_doubtful_or_absent_files_fail_their_own_case_only(tmp_path):
    make(
        tmp_path, "sub-1/anat/sub-1_T1w.nii", "sub-1/anat/sub-1_T1w.nii.gz",
        "sub-2/anat/sub-2_T1w.nii", "sub-2/anat/sub-1_T2w.nii", "sub-3/anat/sub-3_T1w.nii",
        "sub-4/anat/sub-4_T1w.nii", "sub-5/ses-1/anat/sub-5_desc-defaced_T1w.nii",
    )  # fmt: skip
    (tmp_path / "sub-3/anat/sub-3_FLAIR.nii").symlink_to("../../.git/annex/objects/away.nii")
    (tmp_path / "sub-4/anat/sub-4_T1w.nii").write_text("/annex/objects/MD5E-s1--0.nii\n")
    *failing, last = read_dataset(tmp_path).cases
    causes = ["the same derivatives", "another subject's", "datalad get", "datalad get"]
    assert [cause in c.missing() for c, cause in zip(failing, causes, strict=True)] == [True] * 4
    assert (last.name, last.missing()) == ("sub-5_ses-1", None)


def test_a_folder_is_a_data_set_only_if_it_is_laid_out_as_one(tmp_path):
    assert not is_dataset(make(tmp_path, "sub-1/t1.nii", "dataset_description.json"))
    assert is_dataset(make(tmp_path, "sub-1/func/sub-1_task-rest_bold.nii"))
    with pytest.raises(InputError, match="no subject's anat folder"):
        read_dataset(tmp_path)
