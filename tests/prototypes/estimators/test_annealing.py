import numpy as np
import pytest
from scipy.special import logsumexp, softmax
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from sklearn.utils.estimator_checks import check_clustering

from vqseg import AnnealedVQ

SCHEMES = ["splitting", "plain"]


@pytest.fixture(scope="module")
def blobs():
    return make_blobs(1500, 3, centers=6, cluster_std=1.5, random_state=1)[0]


@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_first_split_is_at_the_largest_eigenvalue(blobs, scheme):
    first = AnnealedVQ(4, scheme=scheme).fit(blobs).splits_[0]
    critical = np.sqrt(np.linalg.eigvalsh(np.cov(blobs.T, bias=True))[-1])
    assert first.critical_width == pytest.approx(critical, rel=0.01)
    assert 0.8 * critical < first.width < critical


@pytest.mark.parametrize("scheme", SCHEMES)
def test_free_energy_never_rises_at_one_width(blobs, scheme):
    fitted = AnnealedVQ(8, scheme=scheme).fit(blobs)
    assert (np.diff(fitted.widths_) <= 0).all()
    for stage in fitted.stages_:
        assert (np.diff(stage.free_energies) <= 1e-5 * blobs.var(axis=0).sum()).all()


def test_the_plain_scheme_follows_its_equations(blobs):
    fitted = AnnealedVQ(
        4, scheme="plain", initial_width=10, final_width=2, n_steps=20, polish=False
    ).fit(blobs)
    np.testing.assert_allclose(fitted.widths_, 10 * 0.2 ** (np.arange(21) / 20))
    logits = -np.square(blobs[:, None] - fitted.prototypes_).sum(axis=2) / 8
    assert fitted.free_energies_[-1] == pytest.approx(-8 * logsumexp(logits, 1).mean(), rel=1e-3)
    a = fitted.memberships(blobs)
    np.testing.assert_allclose(a, softmax(logits, axis=1), atol=1e-9)
    np.testing.assert_allclose(fitted.prototypes_, a.T @ blobs / a.sum(axis=0)[:, None], atol=0.01)


@pytest.mark.parametrize("count", [1500, 30_000])
def test_splitting_is_as_good_as_many_restarts(count):
    samples = make_blobs(count, 4, centers=9, random_state=0)[0]
    fitted = AnnealedVQ(16).fit(samples)
    assert fitted.inertia_ < 1.02 * KMeans(16, n_init=3, random_state=0).fit(samples).inertia_
    assert [split.child for split in fitted.splits_] == list(range(1, 16))
    assert all(split.parent < split.child for split in fitted.splits_)


def test_weights_count_as_repeats(blobs):
    repeats = np.arange(300) % 3
    weighted = AnnealedVQ(4).fit(blobs[:300], sample_weight=repeats)
    repeated = AnnealedVQ(4).fit(blobs[:300].repeat(repeats, axis=0))
    np.testing.assert_allclose(weighted.prototypes_, repeated.prototypes_, atol=1e-6)


def test_each_distinct_value_gets_one_prototype_however_rare():
    samples = np.r_[np.tile([0.1, 0.7], 100_000), 1e-3][:, None] + 1000
    fitted = AnnealedVQ(8).fit(samples)
    np.testing.assert_allclose(
        np.sort(fitted.prototypes_.ravel()) - 1000, [1e-3, 0.1, 0.7], atol=1e-6
    )


def test_it_is_a_clusterer():
    check_clustering("AnnealedVQ", AnnealedVQ(3))
