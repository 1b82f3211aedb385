import numpy as np
import pytest
import torch

from protrait.data.design import Design
from protrait.rna.genes.evidence import (
    Batches,
    GeneBlock,
    differs_by_batch,
    directions_to_test,
    discoveries,
    structure_p_values,
)

N_CELLS, N_GENES = 600, 1000


def evidence(draw):
    """Test genes against factors that follow depth closely, and set six cells far apart."""
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(N_CELLS, 8))
    factors[:6, 1] += 20
    depth, batches = np.exp(0.5 * factors[:, 0]), np.arange(N_CELLS) % 3
    counts = draw(rng, np.geomspace(0.02, 20, N_GENES)[:, None], depth, factors, batches)
    members = Batches(Design.of_batches(batches, 3), "cpu")
    block = GeneBlock(torch.tensor(counts).float(), torch.tensor(depth).float()[None], members)
    p_values = structure_p_values(block, directions_to_test(torch.tensor(factors).float(), members))
    return p_values, differs_by_batch(block)


@pytest.mark.parametrize("shape", [1e6, 1, 0.1])
@pytest.mark.parametrize("depth_power", [0, 1])
def test_null_genes_seldom_pass(shape, depth_power, monkeypatch):
    # The batches' test must hold at a more lenient level than the one in use.
    monkeypatch.setattr("protrait.rna.genes.evidence._BATCH_SIGNIFICANCE", 1e-3)
    p_values, batch = evidence(
        lambda rng, level, depth, *_: rng.poisson(
            level * depth**depth_power * rng.gamma(shape, 1 / shape, (N_GENES, N_CELLS))
        )
    )
    assert (p_values < 0.02).float().mean() < 0.04 and batch.float().mean() < 0.01


@pytest.mark.parametrize("n_batches", [1, 3, 50])
def test_batch_sums_and_spreads_match_loops(n_batches):
    torch.manual_seed(0)
    codes, values = torch.randint(n_batches, (80,)), torch.randn(4, 80)
    batches = Batches(Design.of_batches(codes.numpy(), n_batches), "cpu")
    expected = torch.stack([values[:, codes == batch].sum(1) for batch in range(n_batches)], dim=1)
    torch.testing.assert_close(batches.sums(values), expected)
    torch.testing.assert_close(batches.spread(expected).expand(4, 80), expected[:, codes])


def test_real_effects_pass_their_own_test_only(monkeypatch):
    p_values, batch = evidence(
        lambda rng, level, depth, factors, _: rng.poisson(level * depth * np.exp(0.5 * factors[:, 2]))
    )
    assert discoveries(p_values)[N_GENES // 2 :].all() and batch.float().mean() < 0.01
    # Real effects pass with room to spare.
    assert p_values[N_GENES // 2 :].max() < 0.002
    monkeypatch.setattr("protrait.rna.genes.evidence._BATCH_SIGNIFICANCE", 1e-4)
    p_values, batch = evidence(
        lambda rng, level, depth, _, batches: rng.poisson(level * depth * (1 + batches))
    )
    assert batch[N_GENES // 2 :].all() and discoveries(p_values).float().mean() < 0.02


def test_a_few_real_genes_are_not_outnumbered_by_false_ones():
    is_real = np.arange(N_GENES) >= N_GENES - 20
    p_values, _ = evidence(
        lambda rng, level, depth, factors, _: rng.poisson(
            level * depth * np.exp(0.5 * np.outer(is_real, factors[:, 2]))
        )
    )
    structure = discoveries(p_values)
    assert p_values[is_real].max() < 1e-4
    assert structure[is_real].all() and structure[~is_real].count_nonzero() <= 2
