"""The paper's training plan."""

from typing import Any

import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional

from protrait.atac.encoder.plan import PeakPlan


class JointPlan(PeakPlan):
    """Trains the encoder and a linear layer over all cells together, with Adam."""

    module: nn.Sequential

    def __init__(self, *args: Any, by_peak: sparse.csr_matrix) -> None:
        super().__init__(*args)
        self.by_peak = by_peak

    def loss(self, batch: Any) -> Tensor:
        """Return equation 10."""
        peaks, codes = batch
        return self._losses(self.module[0](codes), peaks).mean()

    def validate(self) -> dict[str, float]:
        """Return the loss on the validation peaks."""
        return self._validated(self.module[0])

    def configure_optimizers(self) -> Any:
        """Return Adam."""
        return torch.optim.Adam(self.module.parameters(), lr=self.config.learning_rate, fused=True)

    def _losses(self, z: Tensor, peaks: Tensor) -> Tensor:
        is_open = torch.from_numpy(self.by_peak[peaks.cpu().numpy()].toarray()).to(self.device, torch.float32)
        logits = self.module[1](z[:, :-1]).float() + z[:, -1:]
        return functional.binary_cross_entropy_with_logits(logits, is_open, reduction="none").mean(1)
