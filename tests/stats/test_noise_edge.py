import pytest
import torch

from protrait.stats.noise_edge import NoiseEdge


def noise(n_rows, variances):
    return (
        torch.randn(n_rows, len(variances), generator=torch.Generator().manual_seed(n_rows))
        * variances.sqrt()
    )


@pytest.mark.parametrize("n_rows", [200, 1500])
@pytest.mark.parametrize("least_variance", [1.0, 0.5])
def test_the_edge_is_the_largest_eigenvalue_of_noise(n_rows, least_variance):
    variances = 3 * torch.linspace(least_variance, 1, 600)
    largest = torch.linalg.matrix_norm(noise(n_rows, variances), 2) ** 2 / variances.sum()
    assert NoiseEdge(n_rows, variances).eigenvalue == pytest.approx(float(largest), rel=0.03)


def test_a_planted_components_cosine_and_its_spread_in_new_rows_are_foretold():
    variances, generator = torch.ones(1500), torch.Generator().manual_seed(0)
    truth, loadings = torch.randn(1600, generator=generator), 0.05 * torch.randn(1500, generator=generator)
    fitted, new = (noise(1600, variances) + truth.outer(loadings)).split(800)
    rows, singular, columns = torch.linalg.svd(fitted, full_matrices=False)
    cosine, spread = map(float, NoiseEdge(800, variances).spikes(singular[0] ** 2 / 1500))
    assert cosine == pytest.approx(torch.cosine_similarity(rows[:, 0], truth[:800], 0).abs().item(), abs=0.04)
    # The spread is over that of the fitted rows without their own noise, which is the diagonal's 1,500.
    without_own = (singular[0] - 1500 / singular[0]) / 800**0.5
    assert spread == pytest.approx(float((new @ columns[0]).std() / without_own), rel=0.06)
