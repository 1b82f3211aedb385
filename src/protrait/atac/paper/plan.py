"""The paper's training plan."""

from typing import Any

import torch
from scipy import sparse
from torch import nn
from torch.nn import functional

from protrait.atac.encoder.plan import PeakPlan, encode_peaks


class JointPlan(PeakPlan):
    """Trains the encoder and a linear layer over all cells together, with Adam."""

    module: nn.Sequential

    def __init__(self, *args: Any, by_peak: sparse.csr_matrix, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.by_peak = by_peak

    def loss(self, batch: Any) -> torch.Tensor:
        """Return equation 10."""
        return self._cross_entropy(self.module[0](self._codes(batch)), batch[0])

    def validate(self) -> dict[str, float]:
        """Return the loss on the validation peaks."""
        total = 0.0
        for peaks in self.validation_peaks.split(64):
            total += len(peaks) * float(
                self._cross_entropy(encode_peaks(self.module[0], self.windows, peaks), peaks)
            )
        return {"validation_loss": total / len(self.validation_peaks)}

    def configure_optimizers(self) -> Any:
        """Return Adam."""
        return torch.optim.Adam(self.module.parameters(), lr=self.learning_rate, fused=True)

    def _cross_entropy(self, effects: torch.Tensor, peaks: torch.Tensor) -> torch.Tensor:
        is_open = torch.from_numpy(self.by_peak[peaks.cpu().numpy()].toarray()).to(self.device, torch.float32)
        logits = self.module[1](effects[:, :-1]).float() + effects[:, -1:]
        return functional.binary_cross_entropy_with_logits(logits, is_open)
