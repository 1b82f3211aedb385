"""How far noise alone lifts a matrix's leading components (Marchenko and Pastur), and what is left above."""

from torch import Tensor


class NoiseEdge:
    """The spectrum of rows x columns of independent noise, whose columns have these `variances`.

    Eigenvalues are those of the rows' Gram matrix, in units of its mean diagonal, `variances.sum()`.
    """

    def __init__(self, n_rows: int, variances: Tensor) -> None:
        variances = variances.double()
        # Unequal noise across columns acts like fewer columns of equal noise.
        self.aspect = n_rows / float((variances.sum().square() / variances.square().sum()).nan_to_num(1))
        self.eigenvalue = (1 + self.aspect**0.5) ** 2

    def spikes(self, eigenvalues: Tensor) -> tuple[Tensor, Tensor]:
        """Return each component's cosine with its truth, and new rows' spread over that of fitted ones.

        The eigenvalues must lie above the edge.
        """
        excess = eigenvalues - 1 - self.aspect
        spikes = (excess + (excess.square() - 4 * self.aspect).sqrt()) / 2
        overlap = 1 - self.aspect / spikes.square()
        row_overlap, column_overlap = overlap / (1 + self.aspect / spikes), overlap / (1 + 1 / spikes)
        unseen_variance = 1 + spikes * column_overlap / self.aspect
        fitted_variance = (eigenvalues - 1).square() / (self.aspect * eigenvalues)
        return row_overlap.sqrt().float(), (unseen_variance / fitted_variance).sqrt().float()
