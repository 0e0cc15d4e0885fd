"""Annotation tools' files, as their own libraries and documents have them."""

import base64
import io
import json
import zipfile

import numpy as np
import PIL.Image
import pytest
import roifile
from numpy.testing import assert_array_equal
from roifile import ROI_TYPE, ImagejRoi

import vqseg
from vqseg import Grid, Image, InputError, Labels, read_image, read_labels
from vqseg.io.annotations import shapes
from vqseg.io.datasets.export import EXPORT_FORMATS, export_dataset
from vqseg.io.inputs import as_labels
from vqseg.pipeline.cases import as_cases

SIZE = (40, 50)
GRID = Grid(SIZE, order="zyx")
ROWS, COLUMNS = np.mgrid[:40, :50] + 0.5
SQUARE = [[10, 5], [30, 5], [30, 25], [10, 25]]
NAMES = {1: "wall", 2: "cavité / left"}


def box(top, left, bottom, right):
    mask = np.zeros(SIZE, bool)
    mask[top:bottom, left:right] = True
    return mask


def save_image(path, shape=SIZE):
    path.parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.fromarray(np.random.default_rng(0).integers(0, 255, shape, np.uint8)).save(path)


def save_json(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document))
    return path


def save_coco(path, annotations, names=("a.png",), categories=None):
    """``annotations`` holds an image's index, a category and a segmentation."""
    keys = "image_id", "category_id", "segmentation"
    document = {
        "images": [
            {"id": n, "file_name": name, "height": 40, "width": 50} for n, name in enumerate(names)
        ],
        "categories": [{"id": n, "name": name} for n, name in (categories or NAMES).items()],
        "annotations": [dict(zip(keys, fields, strict=True)) for fields in annotations],
    }
    return save_json(path, document)


def save_labelme(path, *drawn, image=None):
    keys = "label", "shape_type", "points", "mask"
    drawn = [dict(zip(keys, fields, strict=False)) for fields in drawn]
    sizes = {"imageHeight": 40, "imageWidth": 50}
    return save_json(path, {"shapes": drawn, "imagePath": image or f"{path.stem}.png", **sizes})


def save_cvat(path, body):
    path.write_text(f"""<?xml version="1.0" encoding="utf-8"?>
    <annotations><version>1.1</version><meta><task><stop_frame>3</stop_frame><labels>
      <label><name>wall</name><color>#FA3253</color></label>
      <label><name>background</name></label><label><name>cavity</name></label></labels>
      <original_size><width>50</width><height>40</height></original_size></task>
      <source>loop.tif</source></meta>{body}</annotations>""")
    return path


def save_rois(path, *rois):
    roifile.roiwrite(path, rois, name=map(str, range(len(rois))), mode="w")
    return path


def labels_of(case):
    image = read_image(*case.images)
    return as_labels(case.labels, image.grid, image.frames)


@pytest.fixture
def pycoco():
    return pytest.importorskip("pycocotools.mask")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_coco_polygons_cover_the_pixels_that_pycocotools_gives(pycoco, rng):
    for trial in range(150):
        polygon = rng.uniform(-8, 58, (rng.integers(3, 9), 2)).round(trial % 3)
        expected = pycoco.decode(pycoco.frPyObjects([polygon.ravel().tolist()], *SIZE))[..., 0]
        assert_array_equal(shapes.fill_coco_polygon(polygon, SIZE), expected)


def test_cocos_compressed_runs(tmp_path, pycoco, rng):
    mask = (rng.random(SIZE) < 0.1) & ~box(0, 10, 40, 30) | box(0, 35, 40, 45)
    runs = pycoco.encode(np.asfortranarray(mask, np.uint8))
    path = save_coco(tmp_path / "c.json", [(0, 2, runs | {"counts": runs["counts"].decode()})])
    assert_array_equal(read_labels(path).array, 2 * mask)
    assert read_labels(path).names == NAMES


def test_a_smaller_shape_lies_on_top_and_category_0_is_kept(tmp_path):
    inner, outer = [[15, 10, 20, 10, 20, 15, 15, 15]], [np.ravel(SQUARE).tolist()]
    path = save_coco(
        tmp_path / "c.json", [(0, 1, inner), (0, 0, outer)], categories={0: "a", 1: "b"}
    )
    assert_array_equal(read_labels(path).array, 1 * box(5, 10, 25, 30) + box(10, 15, 15, 20))
    assert read_labels(path).names == {1: "a", 2: "b"}


def test_any_mask_is_traced_exactly(rng):
    for density in 0.1, 0.5, 0.9:
        mask = rng.random(SIZE) < density
        assert_array_equal(shapes.fill_polygons(shapes.trace_outlines(mask), SIZE), mask)


def test_labelme_shapes_and_values_across_a_folder(tmp_path):
    content = io.BytesIO()
    PIL.Image.fromarray(np.eye(3, dtype=np.uint8)).save(content, "PNG")
    save_labelme(
        tmp_path / "a.json",
        ("wall", "polygon", SQUARE),
        ("_background_", "rectangle", [[20, 15], [15, 10]]),
        ("cavity", "mask", [[40, 30], [42, 32]], base64.b64encode(content.getvalue()).decode()),
    )
    save_labelme(tmp_path / "b.json", ("wall", "circle", [[25, 20], [25, 30]]))
    expected = 2 * (box(5, 10, 26, 31) & ~box(10, 15, 16, 21))  # LabelMe includes the outline
    expected[30:33, 40:43] = np.eye(3)
    first, second = read_labels(tmp_path / "a.json"), read_labels(tmp_path / "b.json")
    assert_array_equal(first.array, expected)
    assert first.names == second.names == {1: "cavity", 2: "wall"}
    assert (second.array == 2).sum() == pytest.approx(np.pi * 10.5**2, rel=0.03)
    (tmp_path / "labels.txt").write_text("__ignore__\n_background_\nwall\ncavity\n")
    assert read_labels(tmp_path / "b.json").array.max() == 1


def test_cvat_for_images(tmp_path):
    path = save_cvat(
        tmp_path / "annotations.xml",
        """<image id="0" name="a.png" width="50" height="40">
          <polygon label="wall" points="10,5;30,5;30,25;10,25" z_order="0"/>
          <box label="background" xtl="15" ytl="10" xbr="20" ybr="15" z_order="1"/>
          <mask label="cavity" rle="1, 2, 2, 1" left="40" top="30" width="3" height="2"/>
          <polyline label="cavity" points="0,0;9,9"/></image>
        <image id="1" name="b.png" width="50" height="40">
          <ellipse label="cavity" cx="25" cy="20" rx="15" ry="4" rotation="45"/></image>""",
    )
    expected = 1 * (box(5, 10, 25, 30) & ~box(10, 15, 15, 20))
    expected[30:32, 40:43] = [[0, 2, 2], [0, 0, 2]]
    labels, ellipse = read_labels(f"{path}@a.png"), read_labels(f"{path}@b.png").array
    assert_array_equal(labels.array, expected)
    assert (labels.names, labels.colours) == ({1: "wall", 2: "cavity"}, {1: "#fa3253"})
    assert (ellipse[28, 33], ellipse[11, 33]) == (2, 0)
    assert (ellipse > 0).sum() == pytest.approx(np.pi * 60, rel=0.05)
    with pytest.raises(InputError, match=r"2 images\. Choose one, as in .*@a\.png"):
        read_labels(path)


def test_cvat_for_video(tmp_path):
    vqseg.write(Image.from_array(np.ones((4, *SIZE), "u1"), frame_axis=0), tmp_path / "loop.tif")
    points = 'points="10,5;30,5;30,25;10,25"'
    save_cvat(
        tmp_path / "annotations.xml",
        f"""<track id="0" label="cavity"><polygon frame="1" outside="0" {points}/>
        <polygon frame="2" outside="1" {points}/></track>""",
    )
    (case,) = as_cases(tmp_path, "ultrasound")
    assert_array_equal(labels_of(case).array, np.multiply.outer([0, 2, 0, 0], box(5, 10, 25, 30)))


def test_imagej_shapes(tmp_path):
    def read(roi):
        roi.tofile(tmp_path / "a.roi")
        return as_labels(tmp_path / "a.roi", GRID).array

    bounds = {"top": 5, "left": 10, "bottom": 25, "right": 40}
    assert_array_equal(read(ImagejRoi(roitype=ROI_TYPE.RECT, **bounds)), box(5, 10, 25, 40))
    oval = np.hypot((ROWS - 15) / 10, (COLUMNS - 25) / 15) < 1
    assert_array_equal(read(ImagejRoi(roitype=ROI_TYPE.OVAL, **bounds)), oval)
    triangle = ImagejRoi.frompoints([[0.0, 0.0], [30.2, 0.0], [0.0, 30.2]])
    assert_array_equal(read(triangle), ROWS + COLUMNS < 30.2)
    path = np.array([0, 10, 30, 2, 25, 0, 40, 30, 4], np.float32)  # a parabola
    curved = read(ImagejRoi(roitype=ROI_TYPE.RECT, multi_coordinates=path, shape_roi_size=9))
    assert curved.sum() == pytest.approx(2 / 3 * 30 * 15, rel=0.02)
    line = read(ImagejRoi(roitype=ROI_TYPE.LINE, x1=3, y1=7, x2=12, y2=7))
    assert_array_equal(line, box(7, 3, 8, 13))
    with pytest.raises(InputError, match="ROIs outside the image"):
        read(ImagejRoi.frompoints(np.add(SQUARE, 25)))


def test_imagej_names_and_positions(tmp_path):
    first, second = (ImagejRoi.frompoints(SQUARE, name=name) for name in ("liver", "liver-1"))
    first.position, second.position = 1, 3
    path = save_rois(tmp_path / "a_RoiSet.zip", first, second)
    expected = np.multiply.outer([1, 0, 1, 0, 0], box(5, 10, 25, 30))
    loop, volume = as_labels(path, GRID, 5), as_labels(path, Grid((50, 40, 5), order="xyz"))
    assert (loop.frames, loop.names) == (5, {1: "liver"})
    assert_array_equal(loop.array, expected)
    assert_array_equal(volume.array, expected.T)
    truth = Labels(expected.astype(np.uint8), GRID)
    assert vqseg.evaluate(path, truth).dice == vqseg.evaluate(truth, path).dice == {1: 1}
    rows = vqseg.measure(path, Image(truth.stack[:, np.newaxis], GRID))
    assert [row["voxels"] for row in rows] == [400, 0, 400, 0, 0]


def save_layout(folder, layout):
    """Save the labelled case a, and the unlabelled b. Return what the user gives."""
    polygon, mask = [np.ravel(SQUARE).tolist()], PIL.Image.fromarray(box(5, 10, 25, 30).view("u1"))
    images = {"coco tree": "train2017", "roboflow": "train", "nnunet": "imagesTr"}.get(layout, "")
    images = "images" if layout in ("cvat", "masks", "labelme tree") else images
    for name in "ab":
        suffix = "_0000" * (layout == "nnunet")
        save_image(folder / (name if layout == "roi folders" else images) / f"{name}{suffix}.png")
    if layout in ("coco", "coco tree", "roboflow", "table"):
        place = {"coco tree": "annotations", "roboflow": "train"}.get(layout, "")
        save_coco(folder / place / "c.json", [(0, 1, polygon)], ("C:\\data\\a.png", "b.png"))
    elif layout.startswith("labelme"):
        path = folder / ("labels" if images else "") / "a.json"
        save_labelme(path, ("wall", "rectangle", [[10, 5], [29, 24]]), image="..\\old name.png")
    elif layout == "cvat":
        shape = '<polygon label="wall" points="10,5;30,5;30,25;10,25"/>'
        save_cvat(folder / "a.xml", f'<image name="a.png" width="50" height="40">{shape}</image>')
    elif layout.startswith("roi"):
        path = folder / ("a.zip" if layout == "roi" else "a/RoiSet.zip")
        save_rois(path, ImagejRoi.frompoints(SQUARE, name="wall"))
    elif layout == "masks":
        (folder / "masks").mkdir()
        mask.save(folder / "masks" / "a_mask.png")
        (folder / "classes.txt").write_text("background\nwall\n")
    else:
        (folder / "labelsTr").mkdir()
        mask.save(folder / "labelsTr" / "a.png")
        labels = {"background": 0, "wall": 1}
        save_json(folder / "dataset.json", {"channel_names": {"0": "US"}, "labels": labels})
    if layout == "table":
        (folder / "cases.csv").write_text("case,image,labels\na,a.png,c.json\nb,b.png,\n")
    return folder / "cases.csv" if layout == "table" else folder


LAYOUTS = [
    "coco", "coco tree", "roboflow", "table", "labelme", "labelme tree", "cvat", "roi",
    "roi folders", "masks", "nnunet",
]  # fmt: skip


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_study_in_another_tools_layout(tmp_path, layout):
    first, second = as_cases(save_layout(tmp_path, layout), "ultrasound")
    assert (first.name, second.name, second.labels, first.missing()) == ("a", "b", None, None)
    assert_array_equal(labels_of(first).array, box(5, 10, 25, 30))
    assert labels_of(first).names[1] == "wall"


@pytest.mark.parametrize("layout", [layout for layout in LAYOUTS if layout != "table"])
def test_labels_that_do_not_match_their_images(tmp_path, layout):
    first, _ = as_cases(save_layout(tmp_path, layout), "ultrasound")
    save_image(first.images[0], (20, 24))
    with pytest.raises(InputError, match="20×24"):
        labels_of(first)
    first.images[0].unlink()
    with pytest.raises(InputError, match=r"labels the image|goes with no image"):
        as_cases(tmp_path, "ultrasound")


def test_a_worklist_and_copies_in_the_study_are_not_its_images(tmp_path):
    save_layout(tmp_path, "cvat")
    for folder in "labels.vqwork", "backup/old":
        save_image(tmp_path / folder / "a.png")
    assert [case.images[0].parent.name for case in as_cases(tmp_path, None)] == ["images"] * 2


def test_files_that_cannot_be_used(tmp_path):
    save_image(tmp_path / "a.png")
    for segmentation, cause in [
        ([], "box but no outline"),
        ({"size": [40, 50], "counts": [5, 5]}, "do not add up"),
        ({"size": [50, 40], "counts": [2000]}, "has the size"),
        ([[0, 0, 1e9, 0, 5, 5]], "far outside"),
    ]:
        with pytest.raises(InputError, match=rf"c\.json.*{cause}"):
            read_labels(path := save_coco(tmp_path / "c.json", [(0, 1, segmentation)]))
    with pytest.raises(InputError, match=r"no images named b\.png"):
        read_labels(f"{path}@b.png")
    (tmp_path / "test.json").write_bytes(path.read_bytes())
    with pytest.raises(InputError, match="several annotation files"):
        as_cases(tmp_path, None)
    assert [case.name for case in as_cases(path, None)] == ["a"]
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(InputError, match="cut off, damaged or not COCO"):
        as_cases(path, None)


def test_the_decathlons_layout(tmp_path, rng):
    nibabel = pytest.importorskip("nibabel")
    for folder, shape in ("imagesTr", (5, 6, 7, 2)), ("labelsTr", (5, 6, 7)):
        (tmp_path / folder).mkdir()
        values = rng.integers(0, 3, shape, np.uint8)
        nibabel.Nifti1Image(values, np.eye(4)).to_filename(tmp_path / folder / "BRATS_001.nii.gz")
    modality, labels = {"0": "FLAIR", "1": "T1w"}, {"0": "background", "1": "edema", "2": "core"}
    save_json(tmp_path / "dataset.json", {"modality": modality, "labels": labels})
    (case,) = as_cases(tmp_path, None)
    assert (read_image(*case.images).channels, case.channel_names) == (2, ("flair", "t1"))
    assert labels_of(case).names == {1: "edema", 2: "core"}
    labels = {"background": 0, "edema": 1, "ignore": 2}
    save_json(tmp_path / "dataset.json", {"channel_names": modality, "labels": labels})
    with pytest.raises(InputError, match="ignore label"):
        labels_of(case)


def test_training_takes_the_class_names(tmp_path):
    save_image(tmp_path / "a.png")
    save_labelme(
        tmp_path / "a.json", ("b", "polygon", SQUARE), ("a", "circle", [[40, 30], [45, 30]])
    )
    model = vqseg.train(tmp_path, "multispectral", folds=0, jobs=1)
    assert model.class_names == {1: "a", 2: "b"}


def make_case(rng, kind):
    """An image, and labels with a hole, an island in it and parts that touch at a corner."""
    plane = 1 * (box(0, 0, 25, 30) & ~box(5, 5, 20, 25)) + 2 * box(10, 10, 14, 14)
    plane[30:] = 2 * (rng.random((10, 50)) < 0.5)
    values = np.stack([plane, plane[::-1], 0 * plane]) if kind in ("loop", "volume") else plane
    grid = Grid(values.shape, np.diag([1.0, 2, 3, 1]), order="xyz") if kind == "volume" else GRID
    grid = Grid(SIZE, order="xyz") if kind == "nifti" else grid
    stack = values.reshape(-1, *grid.shape).astype(np.uint8)
    channels = {"colour": 3, "volume": 2}.get(kind, 1)
    pixels = rng.integers(0, 255, (len(stack), channels, *grid.shape), np.uint8)
    return Image(pixels, grid, colour=kind == "colour"), Labels(stack, grid, NAMES)


@pytest.mark.parametrize("kind", ["still", "colour", "nifti", "loop", "volume"])
@pytest.mark.parametrize("target", EXPORT_FORMATS)
def test_round_trip(tmp_path, rng, target, kind):
    image, labels = make_case(rng, kind)
    export_dataset(target, [("a", image, labels, None)], tmp_path)
    found, pixels = [], []
    for case in as_cases(tmp_path, None):
        scan = read_image(*case.images)
        found.extend(labels_of(case).stack if case.labels else [np.zeros(scan.grid.shape)])
        pixels += [frame[0] for frame in scan.stack]
        assert not case.labels or labels_of(case).names == NAMES
    is_reversed = scan.grid.order != image.grid.order
    for read, written in (found, labels.array), (pixels, image.stack[:, 0]):
        assert_array_equal(
            np.squeeze(read), written.squeeze().T if is_reversed else written.squeeze()
        )


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_exports_in_the_formats_own_readers(tmp_path, rng):
    image, labels = make_case(rng, "still")
    shifted = Labels(np.array([1, 3, 7], "u1")[labels.stack], GRID, {1: "liver", 3: "wall"})
    for target in EXPORT_FORMATS:
        export_dataset(target, [("a/b", image, shifted, 1)], tmp_path / target)

    dataset = pytest.importorskip("pycocotools.coco").COCO(tmp_path / "coco" / "annotations.json")
    found = sum(one["category_id"] * dataset.annToMask(one) for one in dataset.anns.values())
    assert_array_equal(found, shifted.array * (shifted.array != 1))
    assert [one["name"] for one in dataset.cats.values()] == ["wall", "Class 7"]
    assert all(one["area"] == dataset.annToMask(one).sum() for one in dataset.anns.values())
    assert (tmp_path / "coco" / "images" / dataset.imgs[1]["file_name"]).is_file()

    wall, _ = roifile.roiread(path := tmp_path / "imagej" / "a%2Fb.zip")
    corners = sorted(np.ptp(outline, axis=0).tolist() for outline in wall.coordinates(multi=True))
    assert (wall.name, wall.composite, corners) == ("wall", True, [[20, 15], [30, 25]])
    assert zipfile.Path(path, "wall.roi").exists()

    assert json.loads((tmp_path / "nnunet" / "dataset.json").read_text()) == {
        "channel_names": {"0": "image"},
        "labels": {"background": 0, "wall": 1, "Class 2": 2},
        "numTraining": 1,
        "file_ending": ".png",
    }
    with PIL.Image.open(tmp_path / "nnunet" / "labelsTr" / "a%2Fb.png") as mask:
        assert mask.mode == "L"
        assert_array_equal(mask, labels.array)


@pytest.mark.parametrize("target", EXPORT_FORMATS)
def test_an_export_is_whole_and_replaces_nothing(tmp_path, rng, target):
    image, labels = make_case(rng, "still")
    with pytest.raises(InputError, match="both be exported"):
        export_dataset(target, [("a", image, labels, 0), ("A", image, labels, 0)], tmp_path)
    assert not any(path.is_file() for path in tmp_path.rglob("*"))
    export_dataset(target, [("a", image, labels, 0)], tmp_path)
    with pytest.raises(InputError, match="not empty"):
        export_dataset(target, [("b", image, labels, 0)], tmp_path)


@pytest.mark.parametrize("shift", [3, 12])
def test_two_readers_rois_are_compared_whole(tmp_path, shift):
    ImagejRoi.frompoints(SQUARE).tofile(first := tmp_path / "a.roi")
    ImagejRoi.frompoints(np.add(SQUARE, [shift, 0])).tofile(second := tmp_path / "b.roi")
    for pair in (first, second), (second, first):
        (row,) = vqseg.evaluate(*pair).rows()
        assert (row["dice"], row["false_alarms"]) == (pytest.approx(1 - shift / 20), None)


def test_a_ventricle_is_measured_from_rois(tmp_path):
    angles, paths = np.linspace(0, np.pi, 60), [tmp_path / "es.roi", tmp_path / "ed.roi"]
    for path, size in zip(paths, (0.8, 1), strict=True):
        outline = size * np.column_stack([25 * np.cos(angles), 80 * np.sin(angles)])
        ImagejRoi.frompoints(np.add(outline, [40, 10])).tofile(path)
    (beat,) = vqseg.ventricle(paths, spacing=0.5)
    assert beat["ejection_fraction"] == pytest.approx(1 - 0.8**3, abs=0.02)
    scan = Image.from_array(np.zeros((120, 100)), spacing=0.5)
    assert vqseg.ventricle(paths, image=scan) == [pytest.approx(beat)]


@pytest.mark.parametrize(
    "drawn", ["scribbles/a.png", "masks/a_scribbles.png", "images/a_click.png"]
)
def test_scribbles_beside_a_folder_of_masks_are_no_truth_and_no_case(tmp_path, drawn):
    for name in ("images/a.png", "masks/a.png", drawn):
        save_image(tmp_path / name)
    (case,) = as_cases(tmp_path, "ultrasound")
    assert (case.labels, case.scribbles) == (tmp_path / "masks/a.png", tmp_path / drawn)


def test_a_mask_that_fits_two_images_is_refused(tmp_path):
    for name in ("images/a.png", "images/a.bmp", "masks/a.png"):
        save_image(tmp_path / name)
    with pytest.raises(InputError, match=r"could go with .*a\.bmp or .*a\.png"):
        as_cases(tmp_path, "ultrasound")


def test_annotated_channels_do_not_become_cases(tmp_path):
    for name in ("t1", "t2"):
        save_image(tmp_path / f"a/{name}.png")
        ImagejRoi.frompoints(SQUARE).tofile(tmp_path / f"a/{name}.roi")
    with pytest.raises(InputError, match=r"t1\.roi and .*t2\.roi would both be the labels"):
        as_cases(tmp_path, "multispectral")


def test_coco_categories_of_one_name_stay_apart(tmp_path):
    drawn = [
        {"image_id": 1, "category_id": n, "segmentation": [np.add(SQUARE, n).ravel().tolist()]}
        for n in (1, 2)
    ]
    document = {
        "images": [{"id": 1, "file_name": "a.png", "height": 40, "width": 50}],
        "categories": [{"id": n, "name": "wall"} for n in (0, 1, 2)],
        "annotations": drawn,
    }
    save_json(path := tmp_path / "coco.json", document)
    labels = read_labels(path)
    assert (np.unique(labels.array).tolist(), labels.names) == (
        [0, 1, 2],
        {1: "wall 1", 2: "wall 2"},
    )


def test_nnunets_classes_keep_their_order_whatever_the_first_case_has(tmp_path):
    image = Image(np.zeros((1, 1, *SIZE), np.uint8), GRID)
    masks = {name: np.uint8(value * box(5, 10, 25, 30)) for name, value in (("a", 2), ("b", 1))}
    items = [(name, image, Labels(mask[np.newaxis], GRID), None) for name, mask in masks.items()]
    export_dataset("nnunet", items, tmp_path)
    for name, mask in masks.items():
        assert_array_equal(read_labels(tmp_path / f"labelsTr/{name}.png").array, mask)
