import numpy as np
import pytest

from vqseg.analysis.beats import find_beats


def heart(starts, frames, change=0.4):
    """Contractions of 9 frames; then quick filling, a pause and the atrium's kick."""
    times, areas = [], []
    for start, end in zip(starts, [*starts[1:], starts[-1] + 25], strict=True):
        times += [start, start + 9, start + 14, end - 3]
        areas += [1, 1 - change, 1 - 0.3 * change, 1 - 0.25 * change]
    return 1000 * np.interp(np.arange(frames), times, areas)


def ends(curve, interval=None):
    times = interval and interval * np.arange(len(curve))
    return [(beat.largest, beat.smallest) for beat in find_beats(curve, times)]


STEADY = heart(range(-20, 130, 25), 110)
STEADY_ENDS = [(5, 14), (30, 39), (55, 64), (80, 89)]


def test_beats_that_the_loop_cuts_off_are_left_out():
    assert ends(STEADY) == STEADY_ENDS
    assert ends(STEADY[9:]) == [(a - 9, b - 9) for a, b in STEADY_ENDS[1:]]
    assert [beat.change for beat in find_beats(STEADY)] == pytest.approx([0.4] * 4)


def test_an_irregular_rhythm_and_a_weak_one_have_their_beats():
    starts = [-15, 4, 24, 62, 81, 111, 140]
    assert ends(heart(starts, 130)) == [(start, start + 9) for start in starts[1:-1]]
    assert ends(heart(range(-20, 130, 25), 110, change=0.08)) == STEADY_ENDS


@pytest.mark.parametrize("seed", range(5))
def test_noise_and_stray_frames_move_little(seed):
    curve = STEADY * np.random.default_rng(seed).normal(1, 0.02, len(STEADY))
    curve[[22, 47]] = 200, 1600
    np.testing.assert_allclose(ends(curve), STEADY_ENDS, atol=2)
    assert [beat.change for beat in find_beats(curve)] == pytest.approx([0.4] * 4, abs=0.05)


def test_half_a_beat_counts_in_either_direction():
    fall = 800 + 200 * np.cos(np.linspace(0, np.pi, 18))
    assert (ends(fall), ends(fall[::-1])) == ([(0, 17)], [(17, 0)])
    assert not find_beats(fall)[0].whole


def test_lost_frames_are_passed_over():
    curve = STEADY.copy()
    curve[9], curve[35:60] = 0, np.nan
    assert ends(curve) == [(5, 14), (80, 89)]


def test_an_object_that_leaves_the_picture_does_not_beat():
    assert ends(np.r_[[900] * 5, np.linspace(900, 50, 15), np.zeros(10)]) == []
    assert ends(np.r_[STEADY[:106], 700, 400, 100, 110, np.zeros(10)]) == STEADY_ENDS


@pytest.mark.parametrize("frames", [3, 18, 60, 300])
def test_nothing_beats_where_nothing_pulses(rng, frames):
    step = np.where(np.arange(frames) < frames // 2, 1000, 700)
    for curve in [np.full(frames, 500), np.zeros(frames), step * rng.normal(1, 0.005, frames)]:
        assert ends(curve) == []
    for noise in (0.002, 0.02, 0.05):
        assert not any(ends(rng.normal(1, noise, frames)) for _ in range(10))


def test_a_slow_drift_is_no_beat():
    assert ends(np.linspace(1000, 500, 300)) == []
    assert ends(np.linspace(1000, 500, 40), interval=0.1) == []


def rhythm(beats):
    """Each beat is (frames, change): 8 frames of contraction, up to 12 of filling, then rest."""
    curves = []
    for frames, change in beats:
        phase = np.interp(np.arange(frames), [0, 8, min(frames, 20)], [0, np.pi, 2 * np.pi])
        curves.append(1 - change * (1 - np.cos(phase)) / 2)
    return np.concatenate(curves)


RHYTHMS = {
    "bigeminy": [(18, 0.45), (32, 0.22)] * 3,
    "one weak in three": [(22, 0.45), (30, 0.15), (25, 0.45)] * 2,
    "weak first": [(22, 0.2), (30, 0.45), (22, 0.45)],
    "two unequal": [(22, 0.45), (30, 0.3)],
    "fibrillation": [(17, 0.3), (35, 0.5), (20, 0.25), (28, 0.42), (45, 0.5), (16, 0.2)],
    "an artery in bigeminy": [(25, 0.1), (40, 0.055)] * 3,
    "slow": [(60, 0.3)] * 2,
    "a pause": [(20, 0.4), (20, 0.4), (70, 0.4), (20, 0.4)],
}


@pytest.mark.parametrize("drift", [0, 0.01, -0.01, -0.1])
@pytest.mark.parametrize("beats", RHYTHMS.values(), ids=RHYTHMS)
def test_every_beat_of_any_rhythm_is_found(rng, beats, drift):
    curve = rhythm(beats)
    curve *= np.linspace(1, 1 + drift, len(curve)) * rng.normal(1, 0.001, len(curve))
    found = find_beats(curve)
    starts = np.cumsum([0] + [frames for frames, _ in beats[:-1]])
    assert [beat.smallest for beat in found] == pytest.approx(starts + 8, abs=1)
    changes = [change for _, change in beats]
    assert [beat.change for beat in found] == pytest.approx(changes, abs=0.01 + abs(drift) / 3)


def test_a_dicrotic_notch_is_no_beat():
    pulse = np.interp(np.arange(30), [0, 5, 12, 15, 30], [1, 1.12, 1.06, 1.075, 1])
    assert [largest for largest, _ in ends(np.tile(pulse, 5))][:4] == [5, 35, 65, 95]


def test_an_outline_that_wanders_has_no_beats(rng):
    for frames in (18, 60, 200):
        for _ in range(10):
            walk = rng.normal(size=frames).cumsum()
            assert ends(1 + 0.02 * (walk - walk.mean()) / walk.std()) == []


@pytest.mark.parametrize(("change", "noise"), [(0.15, 0.012), (0.25, 0.025), (0.6, 0.04)])
def test_a_rhythm_shows_through_an_outline_s_errors(rng, change, noise):
    extra = 0
    for _ in range(20):
        curve = heart(range(-20, 130, 25), 85, change)
        errors = np.convolve(rng.normal(size=len(curve)), np.hanning(7), "same")
        found = find_beats(curve * (1 + noise * errors / errors.std()), clear_change=0.08)
        strong = [beat.smallest for beat in found if beat.change > change / 2]
        assert strong == pytest.approx([14, 39, 64], abs=3)
        extra += len(found) - 3
    assert extra <= 1  # an error as slow as a contraction looks like a weak beat


def test_a_small_object_that_changes_in_whole_pixels_beats():
    half = [140] * 4 + [147, 148, 147, 154, 152, 159, 165, 164] + [173] * 4
    assert len(find_beats(np.tile(half + half[::-1], 2), clear_change=0.08)) == 2
