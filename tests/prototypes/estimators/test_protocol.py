from sklearn.utils.estimator_checks import parametrize_with_checks

from vqseg import L2LVQ, AnnealedVQ, GRBFClassifier, L2LVQClassifier

ALL = [L2LVQ, AnnealedVQ, L2LVQClassifier, GRBFClassifier]


def expected_failures(estimator):
    # KMeans fails this one too: random draws differ between weighted and repeated samples.
    return {"check_sample_weight_equivalence_on_dense_data": "seeded draws differ"}


@parametrize_with_checks(
    [
        L2LVQ(),
        L2LVQ(order=1),
        AnnealedVQ(),
        AnnealedVQ(3, scheme="plain"),
        L2LVQClassifier(),
        GRBFClassifier(n_steps=100),
        GRBFClassifier(rule="local"),
        GRBFClassifier(rule="global", widths="shared"),
    ],
    expected_failed_checks=expected_failures,
)
def test_scikit_learn_protocol(estimator, check):
    check(estimator)
