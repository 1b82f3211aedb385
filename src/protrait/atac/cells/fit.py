"""Fits the cell embedding to the counts."""

from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from protrait.atac.cells.centroids import Centroids
from protrait.atac.cells.depth_null import DepthNull
from protrait.atac.cells.embedder import CellEmbedder
from protrait.atac.cells.prior import fit_cell_prior
from protrait.atac.cells.spectrum import Residuals, Spectrum, pearson_weights, signal_shares
from protrait.atac.cells.subtypes import Subtypes, find_subtypes
from protrait.atac.interfaces import CellWeights
from protrait.atac.open_peaks import OpenPeaks
from protrait.stats.batch_alignment import batch_shifts

# A weak component just below the noise edge still helps a plot, and an encoder needs some outputs.
_FEWEST_LATENT = 4
# A peak's fit costs the square of this, and most sets stay well below it.
_MOST_LATENT = 32
# Dimensions added for rare subtypes, which the noise edge of all cells would hide.
_MOST_SUBTYPES = 8


@dataclass(frozen=True)
class Embedding:
    """The cells' weights, and all that a peak's likelihood needs of them.

    `peak_sums` adds up `[w, 1]` over the cells in which a peak is open, each placed as if without that peak.
    """

    cells: CellWeights
    embedder: CellEmbedder
    centroids: Centroids
    peak_sums: torch.Tensor
    spectrum: Spectrum
    peak_signal: torch.Tensor
    subtypes: Subtypes


def fit_embedding(
    matrix: OpenPeaks,
    used: torch.Tensor,
    order: torch.Tensor,
    *,
    n_latent: int | None,
    seed: int,
    start: Embedding | None = None,
    like: torch.Tensor | None = None,
) -> Embedding:
    """Embed the cells by their `used` peaks.

    `order` is a random order of the cells, `start` an earlier fit to refine, and `like` an embedding
    of the same cells whose axes this one takes on.
    """
    generator = torch.Generator().manual_seed(seed)
    null = DepthNull.fit(matrix, used)
    # On this scale, an entry's residual has variance 1 at any depth.
    depths, pearson = null.depths, pearson_weights(null.frequencies) * null.depths.mean().sqrt()

    if start is None:
        n_components = min(max(n_latent or 0, _MOST_LATENT), matrix.shape[0])
        guess = torch.empty(matrix.shape[0], n_components)
        guess[order] = torch.randn(guess.shape, generator=generator)
        # On a million cells the budget allows one round, which is too few from a random start.
        spectrum = Residuals(matrix, null, pearson * used).spectrum(guess, extra_rounds=3)
        leading = spectrum.cells[:, : max(spectrum.n_above_noise, 1)]
        loadings = Residuals(matrix, null, pearson).transposed_dot(leading)
        peak_signal = signal_shares(loadings, null.frequencies, used)
    else:
        spectrum, peak_signal = start.spectrum, start.peak_signal
    residuals = Residuals(matrix, null, pearson * used * peak_signal.sqrt())
    spectrum = residuals.spectrum(spectrum.cells.clone())
    n_clear = int(np.clip(spectrum.n_above_noise, _FEWEST_LATENT, _MOST_LATENT))
    if start is None:
        known = (spectrum.cells * spectrum.eigenvalues.sqrt())[:, : min(spectrum.n_above_noise, n_clear)]
        room = _MOST_SUBTYPES if n_latent is None else n_latent - n_clear
        subtypes = find_subtypes(matrix, null, used, known, order, generator, most=room)
    else:
        subtypes = start.subtypes
    n_shared = n_clear if n_latent is None else n_latent - len(subtypes.reliability)
    found = (
        spectrum.components(residuals).leading(n_shared).followed_by(subtypes.components(matrix, null, used))
    )

    # Scaled so that a cell's score has noise variance 1 / depth.
    variances = null.frequencies * (1 - null.frequencies) / depths.mean()
    scales = (variances @ found.loadings.square()).sqrt().clamp(min=1e-12)
    loadings = found.loadings / scales

    embedder = CellEmbedder()
    noise_shares = loadings.square().mean(1) * (1 - null.frequencies)
    embedder.per_peak = torch.cat([loadings, noise_shares[:, None], used[:, None]], dim=1)
    embedder.knots, embedder.knot_depths = null.knots, null.knot_depths
    embedder.null_scores = null.profiles @ loadings
    embedder.knot_saturation, embedder.reliability = null.saturation(loadings), found.reliability
    batches = torch.from_numpy(matrix.design.batches)
    _, noise, _, useful_depths = embedder.project(matrix.dot(embedder.per_peak), matrix.design)
    scores = found.sums / scales / useful_depths[:, None]
    has_counts = null.n_open > 0
    sample = order[has_counts[order]] if has_counts.any() else order
    embedder.batch_shifts = batch_shifts(
        scores[sample] * embedder.reliability, batches[sample], matrix.design.n_batches
    ) / embedder.reliability.clamp(min=1e-6)
    scores -= embedder.batch_shifts[batches]
    embedder.prior = fit_cell_prior(scores[sample], noise[sample], generator)
    states, gains = embedder.prior(scores, noise)
    _place_axes(embedder, states[sample], noise[sample], None if like is None else like[sample])
    embedding, lengths = embedder.to_sphere(states)
    cells = CellWeights(embedding * has_counts[:, None], depths.log())

    # An open entry pulls its cell towards the peak's loadings. Left in, that pull would pass for signal.
    pulls = gains / lengths / useful_depths
    sums = matrix.transposed_dot(torch.cat([cells.with_level(), pulls[:, None]], dim=1))
    own_part = (sums[:, -1] * (1 - null.frequencies))[:, None] * (
        loadings * embedder.reliability @ embedder.rotation
    )
    centroids = Centroids.of(cells[order], matrix.design[order.numpy()], generator)
    peak_sums = sums[:, :-1] - functional.pad(own_part, (0, 1))
    return Embedding(cells, embedder, centroids, peak_sums, spectrum, peak_signal, subtypes)


def _place_axes(
    embedder: CellEmbedder, states: torch.Tensor, noise: torch.Tensor, like: torch.Tensor | None
) -> None:
    """Centre the embedding, and turn it to match `like`."""
    # Cells that differ by less than their noise are not blown up to the sphere.
    typical = (states * embedder.reliability).square().sum(1).median()
    embedder.radius = (typical + noise.median()).sqrt()
    embedder.centre, embedder.rotation = torch.zeros(states.shape[1]), torch.eye(states.shape[1])
    embedding, _ = embedder.to_sphere(states)
    embedder.centre = embedding.mean(0)
    if like is not None:
        left, _, right = torch.linalg.svd((embedding - embedder.centre).T @ like)
        embedder.rotation = left @ right
