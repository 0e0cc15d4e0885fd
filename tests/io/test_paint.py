"""Strokes and masks as people save them."""

import numpy as np
import PIL.Image
import pytest
from numpy.testing import assert_array_equal
from PIL import ImageDraw, ImageFilter

from vqseg import InputError, Labels, read_labels, train, write
from vqseg.io.label_values import describe_classes, require_consistent_classes
from vqseg.io.read import read_mask

STROKES = np.zeros((40, 50), np.uint8)
STROKES[5:12, 5:30], STROKES[25:33, 20:45], STROKES[18, 2:20] = 1, 2, 3
RED, GREEN, BLUE, BLACK, WHITE = (255, 0, 0), (0, 255, 0), (0, 0, 255), (0, 0, 0), (255, 255, 255)


@pytest.fixture
def read(tmp_path):
    def saved_and_read(picture, name="strokes.png", **options):
        if isinstance(picture, np.ndarray):
            picture = PIL.Image.fromarray(picture)
        picture.save(tmp_path / name, **options)
        return read_labels(tmp_path / name)

    return saved_and_read


def painted(*colours):
    return np.array(colours, np.uint8)[STROKES]


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.bmp"])
@pytest.mark.parametrize("canvas", [BLACK, WHITE, (250, 250, 250), (250, 244, 225), (40, 40, 40)])
def test_colours_on_a_canvas(read, canvas, name):
    labels = read(painted(canvas, RED, GREEN, BLUE), name)
    assert_array_equal(labels.array, STROKES)
    assert labels.colours == {1: "#ff0000", 2: "#00ff00", 3: "#0000ff"}


@pytest.mark.parametrize("alpha", [255, 100])
def test_colours_on_a_clear_layer(read, alpha):
    picture = painted((*WHITE, 0), (*RED, alpha), (*GREEN, alpha), (*BLUE, alpha))
    assert_array_equal(read(picture).array, STROKES)


def test_a_colour_has_one_value_whatever_else_is_painted(read):
    assert_array_equal(read(painted(BLACK, BLACK, GREEN, BLACK)).array, STROKES * (STROKES == 2))
    swapped = read(painted(BLACK, (30, 60, 240), (237, 28, 36), (255, 242, 0))).array
    assert_array_equal(swapped, np.array([0, 3, 1, 4])[STROKES])


def test_like_colours_stay_apart(read):
    labels = read(painted(BLACK, RED, (128, 0, 0), BLACK)).array
    assert len({labels[STROKES == 1][0], labels[STROKES == 2][0]} - {0}) == 2


def test_black_and_white_strokes_on_a_clear_layer(read):
    labels = read(painted((0, 0, 0, 0), (*BLACK, 255), (*WHITE, 255), (0, 0, 0, 0))).array
    assert len(np.unique(labels)) == 3
    assert_array_equal(labels > 0, np.isin(STROKES, (1, 2)))


def test_grey_levels_are_values(read):
    assert_array_equal(read(np.dstack([STROKES] * 3)).array, STROKES)
    assert_array_equal(read(np.dstack([STROKES, 255 * (STROKES > 0).astype("u1")])).array, STROKES)
    assert_array_equal(read(STROKES * np.uint16(1000)).array, STROKES * np.uint16(1000))
    assert_array_equal(read(STROKES > 0).array, STROKES > 0)
    thin = np.diag(np.arange(0, 256, 17, dtype=np.uint8))
    assert_array_equal(read(thin).array, thin)


def test_our_own_colours_come_back_as_their_values(read, tmp_path):
    values = np.kron(np.arange(30).reshape(5, 6), np.ones((4, 4), int))
    write(Labels.from_array(values), tmp_path / "own.png")
    with PIL.Image.open(tmp_path / "own.png") as picture:
        assert_array_equal(read(picture.convert("RGB")).array, values)


@pytest.mark.parametrize(("mode", "saved"), [("RGB", "RGB"), ("RGBA", "RGBA"), ("RGBA", "P")])
def test_soft_edges_make_no_classes(read, mode, saved):
    large = PIL.Image.new(mode, (400, 400))
    ImageDraw.Draw(large).line([30, 40, 350, 150], RED, 24)
    ImageDraw.Draw(large).line([40, 350, 360, 250], GREEN, 10)
    labels = read(large.resize((100, 100), PIL.Image.Resampling.BOX).convert(saved)).array
    assert np.unique(labels[:50]).tolist() == [0, 1]
    assert np.unique(labels[50:]).tolist() == [0, 2]
    assert (labels == 1).sum() == pytest.approx(338 * 24 / 16, rel=0.1)


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_a_smoothed_mask_is_black_and_white(read, name):
    mask = np.where(np.hypot(*np.ogrid[-20:20, -25:25]) < 13, 255, 0).astype(np.uint8)
    picture = PIL.Image.fromarray(mask).filter(ImageFilter.GaussianBlur(0.6))
    assert_array_equal(read(picture, name).array, mask)


def test_a_palette_that_an_editor_reordered(read):
    picture = PIL.Image.fromarray(np.array([3, 2, 0, 1], np.uint8)[STROKES])
    picture.putpalette([*GREEN, *BLUE, *RED, *BLACK])
    assert_array_equal(read(picture).array, STROKES)
    picture.putpalette([*GREEN, *BLUE, *RED, 9, 9, 200])
    assert_array_equal(read(picture, transparency=3).array, STROKES)


def test_palette_indices_are_values(read):
    picture = PIL.Image.fromarray(STROKES)
    picture.putpalette([*WHITE, *BLUE, *BLACK, *RED])
    assert_array_equal(read(picture).array, STROKES)


def test_strokes_on_the_picture_itself_are_refused(read, rng):
    picture = np.dstack([rng.integers(0, 200, STROKES.shape, np.uint8)] * 3)
    with pytest.raises(InputError, match="transparent layer"):
        read(picture[..., 0])
    picture[STROKES == 1] = RED
    with pytest.raises(InputError, match="transparent layer"):
        read(picture)
    picture[STROKES == 0] = 0  # a mostly black screen
    picture[STROKES == 3] = 0
    with pytest.raises(InputError, match="transparent layer"):
        read(picture)


def test_values_in_a_jpeg_are_refused(read):
    with pytest.raises(InputError, match="as PNG"):
        read(STROKES, "a.jpg")


def test_strokes_of_different_opacity(read):
    picture = painted((*BLACK, 0), (*RED, 255), (*GREEN, 60), (*BLUE, 200))
    assert_array_equal(read(picture).array, STROKES)


def test_a_mask_that_matplotlib_saved(tmp_path):
    from matplotlib.image import imsave

    imsave(tmp_path / "mask.png", STROKES > 0)
    assert_array_equal(read_labels(tmp_path / "mask.png").array > 0, STROKES > 0)


def broad(*colours, blur=0.0):
    """Two strokes of 16 pixels' width, and their picture."""
    strokes = np.zeros((120, 150), np.uint8)
    strokes[20:36, 15:120] = 1
    strokes[np.abs(np.hypot(*np.ogrid[-80:40, -75:75]) - 20) < 8] = 2
    picture = PIL.Image.fromarray(np.array(colours, np.uint8)[strokes])
    return strokes, picture.filter(ImageFilter.GaussianBlur(blur))


@pytest.mark.parametrize("name", ["a.png", "a.tif", "indexed.png", "indexed.tif"])
@pytest.mark.parametrize("blur", [0, 0.5, 1.5])
@pytest.mark.parametrize(
    "colours",
    [
        (255, 127, 0), (245, 0, 127), (0, 128, 255), (WHITE, RED, BLACK),
        (WHITE, RED, (255, 150, 150)), ((250, 250, 250), (237, 28, 36), (34, 177, 76)),
    ],
)  # fmt: skip
def test_two_paints_are_two_classes_however_they_were_saved(read, colours, blur, name):
    strokes, picture = broad(*colours, blur=blur)
    indexed = picture.quantize(64, PIL.Image.Quantize.MEDIANCUT)
    labels = read(indexed if "indexed" in name else picture, name).array
    first, second = labels[28, 60], labels[60, 75]
    assert np.unique(labels).tolist() == [0, *sorted([first, second])]
    assert (labels != np.array([0, first, second])[strokes]).sum() < 0.01 * strokes.astype(
        bool
    ).sum()


def test_black_that_a_coarse_palette_has_lightened_is_still_black(read):
    picture = broad(WHITE, RED, BLACK, blur=1.5)[1]
    indexed = picture.quantize(64, PIL.Image.Quantize.FASTOCTREE)
    assert_array_equal(np.unique(read(indexed).array), np.unique(read(picture).array))


def test_soft_greys_on_black_keep_their_values(read):
    assert np.unique(read(broad(0, 128, 255, blur=1)[1]).array).tolist() == [0, 128, 255]


@pytest.mark.parametrize("mode", ["L", "1", "RGB", "P", "soft"])
def test_black_on_white_is_refused_unless_it_is_a_mask(read, tmp_path, mode):
    strokes, picture = broad(255, 0, 255, blur=mode == "soft")
    if mode != "soft":
        picture = picture.quantize(2) if mode == "P" else picture.convert(mode)
    with pytest.raises(InputError, match="black on white"):
        read(picture)
    assert (read_mask(tmp_path / "strokes.png").array != (strokes != 1)).sum() <= 4


def test_a_mask_that_covers_most_of_its_picture_is_no_canvas(read):
    mask = np.full((40, 50), 255, np.uint8)
    mask[:6] = 0
    assert_array_equal(read(mask).array, mask)
    assert_array_equal(read(np.full((4, 5), 255, np.uint8)).array, 255)


@pytest.mark.parametrize(
    "values", [(1, 2, 3, 4), (0, 1, 2, 255), (0, 41, 42, 77), (0, 85, 170, 255)]
)
def test_numbers_stay_numbers(read, values):
    assert_array_equal(read(painted(*values)).array, painted(*values))


def test_a_thin_line_of_colour_beside_a_flat_one(read):
    large = PIL.Image.new("RGB", (400, 400), WHITE)
    ImageDraw.Draw(large).line([30, 40, 350, 100], RED, 32)
    ImageDraw.Draw(large).line([40, 350, 360, 250], BLUE, 4)
    labels = read(large.resize((100, 100), PIL.Image.Resampling.BOX)).array
    assert np.unique(labels[50:]).tolist() == [0, 3]
    assert (labels == 3).sum() == pytest.approx(84, rel=0.2)


def test_what_cannot_be_settled_is_refused(read):
    with pytest.raises(InputError, match="could be a class or unlabelled"):
        read(painted(128, 0, 255, 128))
    with pytest.raises(InputError, match="soft brush"):
        read(broad(0, 128, 255, blur=4)[1])
    picture = np.array(broad(0, 0, 255, blur=0.7)[1])
    picture[10, 20:100] = 150  # a grey stroke, or a faint white one
    with pytest.raises(InputError, match="soft brush"):
        read(picture)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("kind", ["grey", "16 bits", "colour", "indexed", "few colours"])
def test_strokes_over_a_scan_are_refused_in_every_format(read, rng, kind, name):
    strokes, _ = broad(0, 0, 0)
    noise = PIL.Image.fromarray(rng.rayleigh(60, (30, 38)).clip(0, 255).astype(np.uint8))
    grey = np.where(strokes, 255, noise.resize((150, 120))).astype(np.uint8)
    colour = PIL.Image.fromarray(np.where(strokes[..., None], RED, grey[..., None]).astype("u1"))
    pictures = {
        "grey": grey, "16 bits": grey * np.uint16(16), "colour": colour,
        "indexed": colour.quantize(256), "few colours": colour.quantize(12),
    }  # fmt: skip
    with pytest.raises(InputError, match="transparent layer"):
        read(pictures[kind], name)


@pytest.mark.parametrize("quality", [50, 95, 100])
def test_a_mask_as_jpeg(read, quality):
    strokes, picture = broad(0, 255, 255)
    assert_array_equal(read(picture, "a.jpg", quality=quality).array, 255 * (strokes > 0))


def test_pages_share_their_paints(read):
    pages = [broad(WHITE, RED, WHITE, blur=0.7)[1], broad(WHITE, WHITE, GREEN, blur=0.7)[1]]
    labels = read(pages[0], "a.tif", save_all=True, append_images=pages[1:]).array
    assert [np.unique(page).tolist() for page in labels] == [[0, 1], [0, 2]]


def test_any_two_colours_keep_their_values_or_are_refused(read, rng):
    pairs = [((250, 50, 83), (255, 96, 55)), ((128, 0, 0), RED), (WHITE, RED), ((128,) * 3, BLUE)]
    pairs += rng.integers(0, 256, (40, 2, 3)).tolist()
    refused = 0
    for first, second in pairs:
        alone = [read(painted(BLACK, one, BLACK, BLACK)).array.max() for one in (first, second)]
        if alone[0] == alone[1]:
            refused += 1
            with pytest.raises(InputError, match="would both be"):
                read(painted(BLACK, first, second, BLACK))
        else:
            together = read(painted(BLACK, first, second, BLACK)).array
            assert_array_equal(together, np.array([0, *alone, 0])[STROKES])
    assert refused <= 3
    with pytest.raises(InputError, match="#ed1c24 and #ff0000"):
        read(painted(BLACK, RED, (237, 28, 36), BLACK))


def test_similar_colours_with_soft_edges_do_not_merge(read):
    labels = read(broad(BLACK, (120, 40, 200), (160, 40, 160), blur=0.7)[1]).array
    assert labels[28, 60] != labels[60, 75]
    assert len(np.unique(labels)) == 3


def test_a_study_may_not_mix_its_classes(read):
    def check(*cases):
        require_consistent_classes(dict(zip("ab", map(describe_classes, cases), strict=True)))

    red, other_red = (read(painted(BLACK, one, BLACK, BLACK)) for one in (RED, (237, 28, 36)))
    check(red, read(painted(BLACK, GREEN, RED, BLUE)))
    palettes = [PIL.Image.fromarray(STROKES) for _ in range(2)]
    palettes[0].putpalette([*BLACK, *RED, *GREEN, *BLUE])
    palettes[1].putpalette([*BLACK, *GREEN, *RED, *BLUE])
    named = [Labels(red.stack, red.grid, names) for names in ({1: "liver"}, {2: "Liver"})]
    check(red, named[0])
    for cases in (red, other_red), map(read, palettes), named:
        with pytest.raises(InputError, match="throughout the study"):
            check(*cases)


def test_training_refuses_two_colours_of_one_value(tmp_path, rng):
    for name, colour in ("a", RED), ("b", (237, 28, 36)):
        PIL.Image.fromarray(rng.integers(0, 255, STROKES.shape, "u1")).save(
            tmp_path / f"{name}.png"
        )
        mask = painted(BLACK, colour, GREEN, BLACK)
        PIL.Image.fromarray(mask).save(tmp_path / f"{name}_labels.png")
    with pytest.raises(InputError, match="'#ff0000' the value 1, but those of b give '#ed1c24'"):
        train(tmp_path, "multispectral", folds=0, jobs=1)
