"""The search for dropouts: a Gamma-Normal mixture for each peak in each cluster (equations 11 and 12)."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

# On scImpute's scale, log10(CPM + 1.01), this is what a zero becomes.
ZERO = float(np.log10(1.01))

# EM stops once a group's dropout probabilities move less than this on average, or else at the limit.
_TOLERANCE, _MOST_ROUNDS = 1e-4, 100
# Zeros all have one value, on which an uncapped Gamma would collapse.
_LARGEST_SHAPE = 20.0
# Likewise the Normal, on a peak that one cell of a cluster shows.
_SMALLEST_DEVIATION = 0.05


@dataclass(frozen=True)
class Mixtures:
    """Each group's dropout rate, its Gamma's shape and rate, and its Normal's mean and deviation."""

    dropout_rate: np.ndarray
    shape: np.ndarray
    rate: np.ndarray
    mean: np.ndarray
    deviation: np.ndarray

    @classmethod
    def fit(cls, values: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> "Mixtures":
        """Run EM for all groups at once; each drops out of the work when it has converged."""
        parameters = np.zeros((5, groups.max() + 1))
        means = np.bincount(groups, weights * values) / np.bincount(groups, weights).clip(1e-12)
        dropped = (values <= means[groups] / 2 + ZERO).astype(float)
        active = np.arange(parameters.shape[1])
        for _ in range(_MOST_ROUNDS):
            parameters[:, active] = _maximised(values, weights, groups, dropped)
            before, dropped = dropped, cls(*parameters[:, active]).dropout_probability(values, groups)
            moving = np.bincount(groups, weights * np.abs(dropped - before)) > _TOLERANCE * np.bincount(
                groups, weights
            )
            if not moving.any():
                break
            kept = moving[groups]
            values, weights, dropped = values[kept], weights[kept], dropped[kept]
            groups, active = (np.cumsum(moving) - 1)[groups[kept]], active[moving]
        return cls(*parameters)

    def dropout_probability(self, values: np.ndarray | float, groups: np.ndarray) -> np.ndarray:
        """Return equation 12."""
        constants = (
            special.logit(self.dropout_rate)
            + self.shape * np.log(self.rate)
            - special.gammaln(self.shape)
            + np.log(self.deviation * np.sqrt(2 * np.pi))
        )
        gamma = (self.shape[groups] - 1) * np.log(values) - self.rate[groups] * values
        normal = -(((values - self.mean[groups]) / self.deviation[groups]) ** 2) / 2
        return special.expit(constants[groups] + gamma - normal)


class DropoutSearch:
    """Finds the entries of a count matrix whose dropout probability is at least `threshold`."""

    def __init__(self, counts: sparse.csr_matrix, clusters: np.ndarray, threshold: float) -> None:
        n_peaks, sizes = counts.shape[1], np.bincount(clusters)
        entries = counts.tocoo()
        depths = np.bincount(entries.row, entries.data)
        values = np.log10(1e6 * entries.data / depths[entries.row] + 1.01)
        seen, groups = np.unique(
            clusters[entries.row].astype(np.int64) * n_peaks + entries.col, return_inverse=True
        )
        # A group's zeros are one value with a weight.
        each, n_zeros = np.arange(len(seen)), sizes[seen // n_peaks] - np.bincount(groups)
        mixtures = Mixtures.fit(
            np.r_[values, np.full(len(seen), ZERO)], np.r_[np.ones(len(values)), n_zeros], np.r_[groups, each]
        )
        # A peak that no cell of a cluster shows gives no sign of a dropout there.
        zero_probabilities = np.zeros((len(sizes), n_peaks), np.float32)
        zero_probabilities.flat[seen] = mixtures.dropout_probability(ZERO, each)
        self._clusters, self._zeros_dropped = clusters, zero_probabilities >= threshold
        is_trusted = mixtures.dropout_probability(values, groups) < threshold
        self._verdicts = sparse.csr_matrix(
            (1 + is_trusted, (entries.row, entries.col)), counts.shape, np.int8
        )

    def recover(self, rows: slice, columns: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """Return equation 13: the prediction at likely dropouts, and the binarised counts elsewhere."""
        verdicts = self._verdicts[rows][:, columns].toarray()
        is_dropout = np.where(
            verdicts == 0, self._zeros_dropped[:, columns][self._clusters[rows]], verdicts == 1
        )
        return np.where(is_dropout, predicted, verdicts > 0)


def _maximised(
    values: np.ndarray, weights: np.ndarray, groups: np.ndarray, dropped: np.ndarray
) -> np.ndarray:
    def moments(shares: np.ndarray, *terms: np.ndarray) -> list[np.ndarray]:
        shares = weights * shares + 1e-12
        total = np.bincount(groups, shares)
        return [total, *(np.bincount(groups, shares * term) / total for term in terms)]

    n_dropped, gamma_mean, gamma_log_mean = moments(dropped, values, np.log(values))
    n_real, mean, mean_square = moments(1 - dropped, values, values**2)
    # Minka's closed form is within 1.5% of the Gamma's maximum-likelihood shape.
    gap = (np.log(gamma_mean) - gamma_log_mean).clip(1e-6)
    shape = ((3 - gap + np.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)).clip(max=_LARGEST_SHAPE)
    deviation = np.sqrt((mean_square - mean**2).clip(_SMALLEST_DEVIATION**2))
    dropout_rate = (n_dropped / (n_dropped + n_real)).clip(1e-9, 1 - 1e-9)
    return np.stack([dropout_rate, shape, shape / gamma_mean, mean, deviation])
