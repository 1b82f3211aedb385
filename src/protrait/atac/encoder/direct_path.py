"""Sets the encoder's direct path in closed form, before and after training."""

import math

import torch
from torch.optim.swa_utils import update_bn

from protrait.atac.cells.centroids import Centroids
from protrait.atac.encoder.network import SequenceEncoder
from protrait.atac.encoder.plan import encode_peaks
from protrait.atac.peaks.effects import PeakLikelihood
from protrait.atac.peaks.windows import PeakWindows

_START_PEAKS = 4096
# At the start, each motif is expected to explain this small a part of the variance between peaks.
_START_RIDGE = 1500.0


@torch.no_grad()
def start_from_ridge(
    encoder: SequenceEncoder,
    windows: PeakWindows,
    peaks: torch.Tensor,
    centroids: Centroids,
    peak_sums: torch.Tensor,
) -> None:
    """Solve for the direct path, so that training starts from the best linear use of the known motifs."""
    if encoder.direct is None:
        return
    peaks = peaks[:: len(peaks) // _START_PEAKS + 1]
    update_bn([windows.cut(peaks[:: len(peaks) // encoder.batch_size + 1])], encoder.stem)
    counts = torch.cat(
        [encoder.direct.counts(encoder.stem(windows.cut(part))) for part in peaks.split(encoder.batch_size)]
    )
    targets = PeakLikelihood(centroids).broad_fit(peak_sums[peaks])
    scales = counts.std(0, correction=0) + 1e-2
    features = (counts - counts.mean(0)) / scales
    ridge = features.T @ features + _START_RIDGE * torch.eye(len(scales))
    weights = torch.linalg.solve(ridge, features.T @ targets) / scales[:, None]
    encoder.direct.linear.weight.copy_(weights.T)
    encoder.direct.linear.bias.copy_(targets.mean(0) - counts.mean(0) @ weights)


@torch.no_grad()
def calibrate_level(
    encoder: SequenceEncoder,
    windows: PeakWindows,
    peaks: torch.Tensor,
    centroids: Centroids,
    peak_sums: torch.Tensor,
) -> None:
    """Make the predicted number of open entries right; the loss's weights leave it too low."""
    if encoder.direct is None:
        return
    peaks = peaks[:: len(peaks) // _START_PEAKS + 1]
    logits, shift = centroids.logits(encode_peaks(encoder, windows, peaks).cpu()), 0.0
    for _ in range(5):
        shift += math.log(
            (peak_sums[peaks, -1].sum() + 0.5) / ((logits + shift).sigmoid().sum(0) @ centroids.sizes + 0.5)
        )
    encoder.direct.linear.bias[-1] += shift
