"""Effect sizes and significance of motifs in groups of cells, from latent vectors alone."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtr

# The customary level, for what is called significant where the caller chooses none.
SIGNIFICANCE_LEVEL = 0.05
# A fixed stand-in for normal noise, so that p-values need no seed.
_NORMAL_QUANTILES = ndtri((np.arange(32) + 0.5) / 32)
# Beyond the largest decoy, their tail is taken to fall as this power. Without it a lone motif fails the FDR.
_TAIL_POWER = 3
# Fewer decoys say too little of the tail: with five, 16% of unrelated motifs' tests pass in the simulation.
_FEWEST_DECOYS_FOR_TAIL = 30


@dataclass(frozen=True)
class MotifEffects:
    """What motif insertion found. A cell's activity is a row of `means` times the cell's weights.

    Attributes
    ----------
    means
        Motifs x latent: the change in the latent vector, averaged over backgrounds.
    covariances
        Motifs x latent x latent: the covariance of that average.
    widths
        Each motif's width.
    null
        Decoys x latent: the effects of motifs with scrambled columns, over the roots of their widths.
    typical
        The same for a random sample of known motifs, most of which are inactive in any one data set.
    """

    means: np.ndarray
    covariances: np.ndarray
    widths: np.ndarray
    null: np.ndarray
    typical: np.ndarray

    # By chance each position adds a little to the effect, so a null effect grows as the root of the width.
    @property
    def per_root_width(self) -> np.ndarray:
        """The motifs' effects, comparable across widths."""
        return self.means / np.sqrt(self.widths)[:, None]


class Ranking(NamedTuple):
    """Each field is groups x motifs."""

    activity: np.ndarray
    effect_size: np.ndarray
    standard_error: np.ndarray
    p_value: np.ndarray


def rank_motifs(effects: MotifEffects, weights: np.ndarray, codes: np.ndarray) -> Ranking:
    """Compare each group of cells with the rest. `codes` numbers the groups from 0; -1 leaves a cell out."""
    members = (weights[codes == code].astype(np.float64) for code in range(int(codes.max()) + 1))
    sizes, sums, squares = map(
        np.array, zip(*((len(m), m.sum(axis=0), m.T @ m) for m in members), strict=True)
    )
    mean, mean_error = _mean_and_error(sizes, sums, squares)
    rest, rest_error = _mean_and_error(sizes.sum() - sizes, sums.sum(0) - sums, squares.sum(0) - squares)
    contrasts = mean - rest
    differences = contrasts @ effects.means.T

    background_variance = np.einsum("gi,mij,gj->gm", contrasts, effects.covariances, contrasts, optimize=True)
    background_variance = np.maximum(background_variance, 0)
    cell_variance = ((effects.means @ (mean_error + rest_error)) * effects.means).sum(axis=2)
    t = _ratio(np.abs(differences), np.sqrt(background_variance + np.maximum(cell_variance, 0)))
    freedom = np.minimum(sizes, sizes.sum() - sizes)[:, None] - 1
    p_sampling = np.where(freedom > 0, 2 * stdtr(np.maximum(freedom, 1), -t), 1)
    p_decoys = _beyond_decoys(
        *(contrasts @ some.T for some in (effects.per_root_width, effects.null, effects.typical))
    )

    # One unit for all groups and groupings, so that groups that hardly differ get small effects.
    unit = np.sqrt(np.mean(spreads(effects.null, weights) ** 2) * effects.widths)
    return Ranking(
        mean @ effects.means.T,
        _ratio(differences, unit),
        _ratio(np.sqrt(background_variance), unit),
        # A motif must pass both tests, so the larger p-value is valid.
        np.maximum(p_sampling, p_decoys),
    )


def spreads(latent_effects: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the standard deviation over cells of each row's activity."""
    covariance = np.atleast_2d(np.cov(weights, rowvar=False))
    return np.sqrt(np.maximum(((latent_effects @ covariance) * latent_effects).sum(axis=1), 0))


def _beyond_decoys(observed: np.ndarray, null: np.ndarray, typical: np.ndarray) -> np.ndarray:
    """Return two-sided empirical p-values, with the decoys of all groups pooled on one scale."""
    n_groups, n_decoys = null.shape
    scale = np.sqrt(np.mean(null**2, axis=1, keepdims=True))
    observed, null, typical = (np.abs(_ratio(values, scale)) for values in (observed, null, typical))
    # A real motif excites the filter that started from it, so it gets a little of what that filter learnt by
    # chance; a decoy does not. Noise widens the decoys until their median is that of real motifs.
    excess = np.median(typical) ** 2 - np.median(null) ** 2 if typical.size else 0
    noise = np.sqrt(max(excess, 0)) * _NORMAL_QUANTILES / ndtri(0.75)
    pooled = np.sort(np.abs(null.reshape(-1, 1) + noise), axis=None)
    n_beyond = (pooled.size - np.searchsorted(pooled, observed)) / len(noise)
    # The contrasts sum to about zero, so one group adds no decoys of its own.
    p_values = np.minimum((n_beyond / n_groups + 1 / (n_groups - 1)) / (n_decoys + 1), 1)
    if n_decoys >= _FEWEST_DECOYS_FOR_TAIL:
        # Counting alone has a floor, at which a lone active motif could never pass the FDR.
        beyond = observed > pooled[-1]
        p_values[beyond] *= (pooled[-1] / observed[beyond]) ** _TAIL_POWER
    return p_values


def _mean_and_error(
    sizes: np.ndarray, sums: np.ndarray, squares: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each group's mean, and the covariance of that mean."""
    mean, n = sums / sizes[:, None], sizes[:, None, None]
    return mean, (squares / n - mean[:, :, None] * mean[:, None]) / np.maximum(n - 1, 1)


def _ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return np.divide(numerator, denominator, out=np.zeros(numerator.shape), where=denominator > 0)
