"""Every image is filled with the number of the volume that it belongs to."""

import shutil

import numpy as np
import pytest
from pydicom import uid

from vqseg import InputError, read_image

DEPTH = 3
JUMBLED = [7, 2, 12, 4, 9, 1, 11, 6, 3, 10, 5, 8]


@pytest.fixture
def series(tmp_path, dicom):
    """Save one volume for each set of attributes; a tuple has a value for each slice."""

    def save(volumes, numbers=JUMBLED):
        for value, attributes in enumerate(volumes):
            own = {"InstanceNumber": tuple(numbers[DEPTH * value :][:DEPTH]), **attributes}
            pixels = np.full((DEPTH, 4, 4), value, np.uint16)
            dicom.series(tmp_path, pixels, np.eye(4), f"{value * 3 % 4}-{value}-", **own)
        return tmp_path

    return save


@pytest.fixture
def enhanced(tmp_path, dicom):
    """Save one volume for each set of functional groups, with the frames in a jumbled order."""

    def item(values):
        return dicom.item(**{k: [item(v)] if type(v) is dict else v for k, v in values.items()})

    def save(volumes, frame="Patient", order=JUMBLED, **elements):
        group = "Sequence" if frame == "Patient" else "VolumeSequence"
        pairs = [divmod(number - 1, DEPTH) for number in order if number <= DEPTH * len(volumes)]
        position = f"PlanePosition{group}", f"ImagePosition{frame}"
        shared = {
            "PixelMeasuresSequence": {"PixelSpacing": [0.3, 0.2]},
            f"PlaneOrientation{group}": {f"ImageOrientation{frame}": [1.0, 0, 0, 0, 1, 0]},
        }
        dataset = dicom.dataset(
            np.array([np.full((4, 4), value, np.uint16) + np.eye(4, 4, 1, np.uint16) * depth
                      for value, depth in pairs]),
            SOPClassUID=uid.EnhancedMRImageStorage,
            SharedFunctionalGroupsSequence=[item(shared)],
            PerFrameFunctionalGroupsSequence=[
                item({position[0]: {position[1]: [5.0, 0, depth / 2]}, **volumes[value]})
                for value, depth in pairs
            ],
            **elements,
        )  # fmt: skip
        return dicom.save(dataset, tmp_path / "enhanced.dcm")

    return save


def volumes_of(image):
    """The volume in each frame and channel, having checked that none is mixed with another."""
    values = np.array(list(image.stack))[..., 0, 0]
    assert (values == values[..., :1]).all()
    return values[..., 0].tolist()


IN_ORDER = [[0], [1], [2], [3]]
CLASSIC_TIMES = {
    "TriggerTime": [(0, 5, 9), (40, 46, 50), (80, 87, 91), (120, 128, 132)],
    "TemporalPositionIdentifier": [1, 2, 9, 10],
    "AcquisitionNumber": [(1, 5, 1), (2, 6, 2), (3, 7, 3), (4, 8, 4)],
    "AcquisitionTime": ["235958", "235959.5", "000001", "000002.5"],
    "AcquisitionDateTime": ["20201231235959", "20210101000001", "20210101000003", "20210101000100"],
    "ContentTime": [("100001", "100002", "100003"), "100005", "100007", "100009"],
    "FrameReferenceTime": [15, 90, 100, 1000],
    "DiffusionBValue": [0.0, 50.0, 400.0, 1000.0],
    "DiffusionGradientOrientation": [[0.0, 0, 0], [0.0, 0, 1], [0.0, 1, 0], [1.0, 0, 0]],
    "SequenceName": ["ep_b0", "ep_b900#1", "ep_b900#2", "ep_b900#3"],
}


@pytest.mark.parametrize("keyword", CLASSIC_TIMES)
def test_jumbled_numbers_do_not_mix_volumes(series, keyword):
    folder = series([{keyword: value} for value in CLASSIC_TIMES[keyword]])
    assert volumes_of(read_image(folder)) == IN_ORDER


@pytest.mark.parametrize(
    ("group", "keyword"),
    [
        ("FrameContentSequence", "TemporalPositionIndex"),
        ("FrameContentSequence", "DimensionIndexValues"),
        ("FrameContentSequence", "FrameAcquisitionNumber"),
        ("TemporalPositionSequence", "TemporalPositionTimeOffset"),
        ("CardiacSynchronizationSequence", "NominalCardiacTriggerDelayTime"),
        ("CardiacSynchronizationSequence", "NominalPercentageOfCardiacPhase"),
        ("RespiratorySynchronizationSequence", "NominalPercentageOfRespiratoryPhase"),
        ("MRDiffusionSequence", "DiffusionBValue"),
        ("UnassignedPerFrameConvertedAttributesSequence", "TriggerTime"),
    ],
)
def test_jumbled_frames_do_not_mix_volumes(enhanced, group, keyword):
    path = enhanced([{group: {keyword: value}} for value in (1, 2, 10, 20)])
    assert volumes_of(read_image(path)) == IN_ORDER


def test_label_and_control_are_kept_apart(enhanced):
    path = enhanced(
        [
            {
                "FrameContentSequence": {"TemporalPositionIndex": time},
                "MRArterialSpinLabelingSequence": {"ASLContext": context},
            }
            for time in (1, 2)
            for context in ("CONTROL", "LABEL")
        ]
    )
    assert volumes_of(read_image(path)) == IN_ORDER


def test_private_attributes_count(tmp_path, dicom):
    for number, (value, depth) in zip(JUMBLED, np.ndindex(4, DEPTH), strict=True):
        place = dicom.geometry(np.eye(4), depth)
        dataset = dicom.dataset(np.full((4, 4), value, np.uint16), InstanceNumber=number, **place)
        dataset.private_block(0x2005, "Philips MR Imaging DD 005", True).add_new(
            0x13, "IS", value // 2
        )
        dataset.private_block(0x0043, "GEMS_PARM_01", True).add_new(0x2F, "SS", value % 2)
        dicom.save(dataset, tmp_path / str(number))
    image = read_image(tmp_path)
    assert (volumes_of(image), image.channel_names) == ([[0, 1], [2, 3]], ("magnitude", "phase"))


@pytest.mark.parametrize(
    "numbers",
    [
        range(1, 13),
        np.arange(1, 13).reshape(DEPTH, 4).T.ravel().tolist(),  # slice by slice
        np.repeat([1, 2, 3, 4], DEPTH).tolist(),  # anew in each slice
        [1, 2, 3, 6, 5, 4, 7, 8, 9, 12, 11, 10],  # there and back
    ],
)
@pytest.mark.parametrize("gradients", [[0.0] * 4, [0.0, 900.0, 0.0, 400.0]])
def test_a_regular_numbering_gives_the_order(series, numbers, gradients):
    folder = series([{"DiffusionBValue": value} for value in gradients], numbers)
    assert volumes_of(read_image(folder)) == IN_ORDER


@pytest.mark.parametrize("numbers", [JUMBLED, [1] * 12])
def test_volumes_that_nothing_tells_apart_are_refused(series, numbers):
    with pytest.raises(InputError, match="tell which make one volume"):
        read_image(series([{"AcquisitionTime": "120000"}] * 4, numbers))


def test_frames_that_nothing_tells_apart_are_refused(enhanced):
    with pytest.raises(InputError, match="tell which make one volume"):
        read_image(enhanced([{}] * 4))
    assert volumes_of(read_image(enhanced([{}] * 4, order=range(1, 13)))) == IN_ORDER


@pytest.mark.parametrize(
    ("keyword", "values", "names"),
    [
        ("InversionTime", [100, 900], ("TI 100 ms", "TI 900 ms")),
        ("RepetitionTime", [500, 3000], ("TR 500 ms", "TR 3000 ms")),
        ("FlipAngle", [2, 15], ("flip angle 2°", "flip angle 15°")),
        ("EchoNumbers", [1, 2], ("echo 1", "echo 2")),
        ("ImageType", ["M_FFE M FFE", "PHASE_MAP P FFE"], ("magnitude", "phase")),
        ("ImageType", ["M ND", "M T2_MAP ND"], ("magnitude", "t2 map")),
        ("ImageType", ["F", "IP", "OP", "W"], ("fat", "in-phase", "out-of-phase", "water")),
        ("ImageType", ["M IN_PHASE", "M OPP_PHASE"], ("in-phase", "out-of-phase")),
    ],
)
def test_contrasts_are_channels(series, keyword, values, names):
    if keyword == "ImageType":
        values = [["DERIVED", "PRIMARY", *value.split()] for value in values]
    image = read_image(series([{keyword: value} for value in values]))
    assert (volumes_of(image), image.channel_names) == ([[*range(len(values))]], names)


def test_enhanced_contrasts_are_channels(enhanced):
    path = enhanced(
        [
            {
                "MRImageFrameTypeSequence": {"FrameType": ["DERIVED", "PRIMARY", "DIXON", kind]},
                "MRModifierSequence": {"InversionTimes": time},
            }
            for kind in ("FAT", "WATER")
            for time in (90.0, 700.0)
        ]
    )
    image = read_image(path)
    assert volumes_of(image) == [[0, 1, 2, 3]]
    assert image.channel_names[::3] == ("fat, TI 90 ms", "water, TI 700 ms")


def test_what_follows_the_heartbeat_makes_no_gap(series):
    volumes = [
        {"InversionTime": (100, 100, 100), "RepetitionTime": 800, "TriggerTime": 500},
        {"InversionTime": (1000, 1080, 950), "RepetitionTime": 830, "TriggerTime": 500},
    ]
    assert volumes_of(read_image(series(volumes))) == [[0, 1]]


def test_trace_images_are_frames(series):
    kinds = {0.0: "NONE", 500.0: "TRACEW", 900.0: "TRACEW"}
    volumes = [{"DiffusionBValue": b, "ImageType": ["A", "B", kind]} for b, kind in kinds.items()]
    assert volumes_of(read_image(series(volumes))) == IN_ORDER[:3]


@pytest.mark.parametrize(
    ("keyword", "values", "cause"),
    [
        ("EchoTime", [10, 10, 10, 60], "3 of TE 10 ms; 1 of TE 60 ms"),
        ("EchoTime", [(10, 10, 30), (30, 60, 60)], "has a gap"),
        ("TemporalPositionIdentifier", [1, (2, 2, 3)], "each time point"),
        ("DiffusionBValue", [0.0, (500.0, 900.0, 900.0)], "each b-value"),
        ("ImagePositionPatient", [tuple([x, 0, z] for z in range(3)) for x in (0, 9)], "one plane"),
    ],
)
def test_volumes_that_do_not_match_up_are_refused(series, keyword, values, cause):
    with pytest.raises(InputError, match=cause):
        read_image(series([{keyword: value} for value in values], range(1, 13)))


def test_copies_count_once_and_echoes_with_one_uid_twice(series):
    folder = series([{"EchoTime": time, "SOPInstanceUID": "1.2"} for time in (9, 80)], [1] * 6)
    shutil.copy(next(folder.iterdir()), folder / "copy")
    assert volumes_of(read_image(folder)) == [[0, 1]]


@pytest.mark.parametrize(
    ("keyword", "seconds"),
    [("TriggerTime", 0.04), ("AcquisitionTime", 1.5), ("AcquisitionDateTime", 2.0)],
)
def test_time_between_volumes(series, keyword, seconds):
    folder = series([{keyword: value} for value in CLASSIC_TIMES[keyword]])
    image = read_image(folder)
    assert image.frame_interval == seconds
    assert image.frame_times == ((0, 2, 4, 61) if keyword == "AcquisitionDateTime" else None)


@pytest.mark.parametrize(("order", "depths"), [([1, 2, 3], [0, 1, 2]), ([3, 2, 1], [2, 1, 0])])
def test_an_ultrasound_volume_has_a_spacing_and_no_orientation(enhanced, order, depths):
    image = read_image(enhanced([{}], "Volume", order))
    assert not image.grid.oriented
    assert image.grid.spacing == pytest.approx((0.5, 0.3, 0.2))
    assert image.array[:, 0, 1].tolist() == depths


def test_an_ultrasound_volumes_flow_is_a_channel(enhanced):
    volumes = [
        {
            "TemporalPositionSequence": {"TemporalPositionTimeOffset": time},
            "ImageDataTypeSequence": {"DataType": kind},
        }
        for time in (0.0, 0.05)
        for kind in ("TISSUE_INTENSITY", "FLOW_POWER")
    ]
    image = read_image(enhanced(volumes, "Volume"))
    assert (volumes_of(image), image.frame_interval) == ([[0, 1], [2, 3]], 0.05)
    assert image.channel_names == ("tissue", "flow power")
