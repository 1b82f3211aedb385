from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import false_discovery_control

from protrait.interpret.ranking import MotifEffects, rank_motifs


def null_effects(rng, n_motifs=600, n_backgrounds=30):
    """Motifs that are no different from their decoys, and their effects in each background."""
    widths = rng.integers(6, 25, n_motifs)
    means = rng.standard_normal((n_motifs, 3)) * np.sqrt(widths)[:, None]
    null, typical = rng.standard_normal((2, n_motifs, 3))
    samples = means[:, None] + rng.standard_normal((n_motifs, n_backgrounds, 3))
    covariances = np.stack([np.cov(sample.T) / n_backgrounds for sample in samples])
    return MotifEffects(samples.mean(axis=1), covariances, widths, null, typical), samples


def cells(rng, n, n_groups):
    codes = np.arange(n) % n_groups
    return np.eye(3)[codes] + 0.3 * rng.standard_normal((n, 3)), codes


def test_effects_and_errors_equal_a_cell_by_cell_computation():
    rng = np.random.default_rng(0)
    (effects, samples), (weights, codes) = null_effects(rng, 5), cells(rng, 60, 3)
    codes[:4] = -1
    ranking = rank_motifs(effects, weights, codes)
    activity = samples @ weights.T
    difference = activity[..., codes == 1].mean(axis=2) - activity[..., (codes == 0) | (codes == 2)].mean(
        axis=2
    )
    decoy_variance = (effects.null @ weights.T).var(axis=1, ddof=1)
    unit = np.sqrt(decoy_variance.mean() * effects.widths)
    np.testing.assert_allclose(ranking.activity[1], activity[..., codes == 1].mean(axis=(1, 2)))
    np.testing.assert_allclose(ranking.effect_size[1], difference.mean(axis=1) / unit)
    np.testing.assert_allclose(ranking.standard_error[1], difference.std(axis=1, ddof=1) / np.sqrt(30) / unit)


@pytest.mark.parametrize("n_groups", [2, 3])
def test_many_cells_make_no_null_motif_significant_and_width_gives_no_edge(n_groups):
    rng = np.random.default_rng(0)
    effects, _ = null_effects(rng)
    ranking = rank_motifs(effects, *cells(rng, 200_000, n_groups))
    assert 0.02 < (ranking.p_value < 0.05).mean() < 0.08
    # Three standard errors of a correlation of zero, over 600 motifs.
    assert abs(np.corrcoef(np.abs(ranking.effect_size).mean(axis=0), effects.widths)[0, 1]) < 0.12


def test_decoys_that_are_quieter_than_real_motifs_make_none_significant():
    rng = np.random.default_rng(0)
    effects, _ = null_effects(rng)
    effects.null[:] /= 3
    assert 0.02 < (rank_motifs(effects, *cells(rng, 3000, 3)).p_value < 0.05).mean() < 0.08


def test_a_strong_motif_is_significant_only_between_groups_that_differ():
    rng = np.random.default_rng(0)
    (effects, _), (weights, codes) = null_effects(rng), cells(rng, 900, 3)
    effects.means[0] = [100, 0, 0]
    assert rank_motifs(effects, weights, codes).p_value[0, 0] < 0.001
    shuffled = [rank_motifs(effects, weights, rng.permutation(codes)).p_value[0, 0] for _ in range(40)]
    assert np.mean(np.array(shuffled) < 0.05) <= 0.15


def test_one_cell_is_no_evidence():
    rng = np.random.default_rng(0)
    weights, _ = cells(rng, 30, 3)
    ranking = rank_motifs(null_effects(rng, 20)[0], weights, np.array([0] + [1] * 29))
    assert (ranking.p_value == 1).all()
    assert np.isfinite(ranking.effect_size).all()


@pytest.mark.parametrize("n_motifs", [100, 1000])
def test_a_lone_active_motif_passes_the_fdr_between_two_groups(n_motifs):
    rng = np.random.default_rng(0)
    effects, _ = null_effects(rng, n_motifs)
    effects.means[0] = np.array([20, -20, 0]) * np.sqrt(effects.widths[0])
    fdr = false_discovery_control(rank_motifs(effects, *cells(rng, 900, 2)).p_value, axis=None)
    assert np.flatnonzero(fdr < 0.05).tolist() == [0, n_motifs]


def test_p_values_beyond_all_decoys_hold_for_a_heavy_tailed_null():
    rng = np.random.default_rng(0)
    (effects, _), (weights, codes), p_values = null_effects(rng, 1000), cells(rng, 900, 2), []
    for _ in range(200):
        means, null = rng.standard_t(4, (2, 1000, 3))
        drawn = replace(effects, means=means, widths=np.ones(1000), null=null[:100], typical=null[:0])
        p_values.append(rank_motifs(drawn, weights, codes).p_value)
    for level in 0.005, 0.001:
        assert 0 < np.mean(np.array(p_values) < level) < 1.2 * level
