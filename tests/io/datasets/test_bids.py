import pytest

from vqseg import InputError
from vqseg.io.datasets.bids import is_dataset, read_dataset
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
    assert "1 with T1w, FLAIR; 1 with T1w; 1 with T2w, FLAIR" in dataset.notes[1]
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
