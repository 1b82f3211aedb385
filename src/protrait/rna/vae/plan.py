"""Trains DGAN's VAE, and stops on held-out counts."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR

from protrait.engine.plan import TrainingPlan
from protrait.rna.held_out import HiddenCounts
from protrait.rna.module import DGANModule
from protrait.rna.negative_binomial import LogGammas
from protrait.rna.vae.inputs import EncoderCells

# With half as many, the fit is worse and subtypes merge.
_EPOCHS = 30
# Cells that show more of the encoder's genes give cleaner gradients, and need as little as half the epochs.
_SHALLOW_GENES = 300
# Among this many cells there can be very rare subtypes, which a short run finds less often.
_MANY_CELLS = 5000
# Few cells take smaller batches, or their epochs would hold too few steps to learn from.
_FEWEST_STEPS = 10
# Bounds the time of a run, whatever `max_cells` and `batch_size` are.
_MAX_STEPS = 4000
# Up to here, a step's fixed cost outweighs that of its cells.
_LARGEST_BATCH = 128
# The mixture must cross the latent space in a short run; at the networks' rate the fit is worse.
_PRIOR_SPEED = 10.0


class DGANPlan(TrainingPlan):
    """Minimises the negative ELBO of cells that stay on the device. The cells `rows` have `hidden` counts."""

    module: DGANModule

    def __init__(
        self,
        module: DGANModule,
        data: EncoderCells,
        rows: np.ndarray,
        hidden: HiddenCounts,
        max_epochs: int | None,
        seed: int,
    ) -> None:
        config, n_cells = module.config, len(data.depth)
        size = config.batch_size or min(math.ceil(n_cells / _FEWEST_STEPS), _LARGEST_BATCH)
        steps = math.ceil(n_cells / size)
        shallowness = _SHALLOW_GENES * n_cells / max(int(data.counts.count_nonzero()), 1)
        length = float(np.clip(max(shallowness, n_cells / _MANY_CELLS), 0.5, 1))
        planned = math.ceil(min(length * _EPOCHS * max(steps, _FEWEST_STEPS), _MAX_STEPS) / steps)
        self.max_epochs = max_epochs or config.epochs or planned
        # A run that was shortened for deep cells takes longer steps.
        self.learning_rate = config.learning_rate / (1 if max_epochs or config.epochs else math.sqrt(length))
        # The learning rate is still high half-way, so a pause in progress there says little.
        patience = max(planned // 2, 5) if config.epochs is None else self.max_epochs + 1
        super().__init__(module, steps_per_epoch=steps, patience=patience, seed=seed)
        self.data, self.validation_data = data, data[torch.from_numpy(rows)]
        self.validation_counts = hidden[rows][:, module.inputs.genes.numpy()]
        self.log_gammas = LogGammas(sparse.csr_matrix(data.counts.numpy()).T.tocsr())

    def on_fit_start(self) -> None:
        """Move the cells to the device."""
        self.data, self.validation_data = self.data.to(self.device), self.validation_data.to(self.device)

    def on_train_epoch_start(self) -> None:
        """Draw the epoch's one dropout mask; one for each step would add a seventh to the time."""
        super().on_train_epoch_start()
        (n_cells, n_genes), dropout = self.data.features.shape, self.module.config.input_dropout
        draws = torch.rand(math.ceil(n_cells / self.steps_per_epoch), n_genes, device=self.device)
        self.mask = (draws >= dropout) / (1 - dropout)
        self.constant = self.module.constant_loss(self.log_gammas) / n_cells

    def batches(self, rng: np.random.Generator) -> Iterator[Tensor]:
        """Yield the rows of each batch."""
        for rows in np.array_split(rng.permutation(len(self.data.depth)), self.steps_per_epoch):
            yield torch.from_numpy(self.share(rows).copy())

    def loss(self, batch: Tensor) -> Tensor:
        """Return the negative ELBO per cell, with the KL term weighted."""
        cells = self.data[batch]
        cells.features.mul_(self.mask[: len(batch)])
        latent, divergence = self.module.vae.sample(cells)
        loss = self.module.decoder_loss(cells, latent, len(batch) / len(self.data.depth))
        return loss.add(divergence, alpha=self.module.config.kl_weight) / len(batch) + self.constant

    def validate(self) -> dict[str, float]:
        """Score the decoded counts on held-out ones, in bits per molecule, and update the dispersions."""
        inputs, held = self.module.inputs, self.validation_counts
        predicted = self.module.decoded(self.validation_data)
        self.module.fit_dispersions(self.validation_data, predicted)
        bits = held.bits(predicted, inputs.shares[inputs.genes])[0]
        return {"validation_loss": -float(bits.sum()) / max(held.counts.data.sum(), 1)}

    def configure_optimizers(self) -> Any:
        """Return Adam, with a cosine decay if the model anneals."""
        vae = self.module.vae
        networks = [each for each in (*vae.encoder.parameters(), *vae.decoder.parameters()) if each.numel()]
        prior: dict[str, Any] = {"params": vae.prior.parameters(), "lr": _PRIOR_SPEED * self.learning_rate}
        optimizer = torch.optim.Adam([{"params": networks}, prior], self.learning_rate, fused=True)
        if not self.module.config.anneal:
            return optimizer
        # CosineAnnealingLR would take its length from a checkpoint, and so rise again in a longer run.
        n_steps = self.max_epochs * self.steps_per_epoch
        schedule = LambdaLR(optimizer, lambda step: (1 + math.cos(math.pi * step / n_steps)) / 2)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]
