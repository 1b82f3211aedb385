import numpy as np
import pytest
from scipy import sparse, stats

from protrait.atac.paper.dropouts import DropoutSearch, Mixtures

# Dropout rate, Gamma shape and rate, Normal mean and deviation.
TRUTHS = np.array([[0.3, 2.0, 6.0, 3.0, 0.5], [0.7, 1.2, 4.0, 2.5, 0.4], [0.1, 5.0, 20.0, 4.0, 0.8]])


def test_em_recovers_known_parameters_and_equation_12():
    rng, groups = np.random.default_rng(0), np.arange(30_000) % 3
    rate, shape, gamma_rate, mean, deviation = TRUTHS[groups].T
    values = np.where(
        rng.random(len(groups)) < rate, rng.gamma(shape, 1 / gamma_rate), rng.normal(mean, deviation)
    )
    fitted = Mixtures.fit(values, np.ones(len(values)), groups)
    np.testing.assert_allclose(np.array(list(vars(fitted).values())).T, TRUTHS, rtol=0.08)
    dropout = rate * stats.gamma.pdf(values, shape, scale=1 / gamma_rate)
    expected = dropout / (dropout + (1 - rate) * stats.norm.pdf(values, mean, deviation))
    np.testing.assert_allclose(Mixtures(*TRUTHS.T).dropout_probability(values, groups), expected, atol=1e-9)


@pytest.mark.parametrize(
    ("threshold", "expected"), [(0.5, [[1, 0.5, 0], [1, 1, 0], [0, 1, 0.5], [0, 1, 1]]), (0, 0.5)]
)
def test_only_likely_dropouts_are_replaced(threshold, expected):
    counts = sparse.csr_matrix(np.array([[2, 0, 0], [1, 1, 0], [0, 3, 0], [0, 1, 1]], np.float32))
    search = DropoutSearch(counts, np.array([0, 0, 1, 1]), threshold)
    np.testing.assert_array_equal(search.recover(slice(0, 4), np.arange(3), np.full((4, 3), 0.5)), expected)


def test_the_model_replaces_zeros_only_in_clusters_that_show_the_peak(trained_protrait):
    atac = trained_protrait.adata
    is_open, types = atac.X.toarray() > 0, atac.obs["cell_type"].cat.codes.to_numpy()
    shown = np.array([is_open[types == kind].any(0) for kind in range(types.max() + 1)])[types]
    recovered = trained_protrait.get_denoised(method="mixture", cluster_key="cell_type")
    np.testing.assert_allclose(recovered, trained_protrait.get_denoised() * shown, atol=1e-6)
    assert (trained_protrait.get_denoised(method="mixture") == recovered).mean() > 0.95
