"""Trains DGAN's VAE, and stops on held-out counts."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from protrait.data.counts import Chunk
from protrait.engine.plan import TrainingPlan
from protrait.rna.held_out import HeldOut
from protrait.rna.module import DGANModule
from protrait.rna.negative_binomial import LogGammas, moment_dispersion, summed_loss
from protrait.rna.vae.inputs import EncoderCells
from protrait.rna.vae.start import by_depth

# Deep cells start nearer the optimum and give cleaner gradients, so they need fewer epochs.
_FULL_EPOCHS, _DEEP_EPOCHS = 30, 15
# Among many cells there can be very rare subtypes, which only a full run finds.
_FEW_TO_MANY_CELLS = (2500, 5000)
_STEPS_PER_EPOCH, _MAX_STEPS = 10, 4000
_BATCH_SIZES = (32, 128)
_WARM_UP = 0.1

_PRIOR_SPEED = 10.0
# Precisions of the Gaussian priors on the decoder's loadings and on its depth and batch effects.
_LOADING_PRECISION, _DEPTH_PRECISION, _BATCH_PRECISION = 100.0, 3.0, 30.0
# Drawing a fresh dropout mask would take a fifth of each step, so each is a window on this many rows.
_MASK_ROWS = 1024


class DGANPlan(TrainingPlan):
    """Minimises the negative ELBO of cells that stay on the device."""

    module: DGANModule

    def __init__(
        self,
        module: DGANModule,
        data: EncoderCells,
        cells: Chunk,
        *,
        validation_rows: np.ndarray,
        validation_counts: HeldOut,
        max_epochs: int | None,
        seed: int,
    ) -> None:
        config, n_cells = module.config, len(data.depth)
        usual_size = int(np.clip(n_cells // _STEPS_PER_EPOCH, *_BATCH_SIZES))
        self.batch_size = min(config.batch_size or usual_size, n_cells)
        steps = math.ceil(n_cells / self.batch_size)
        fewest_epochs = float(np.interp(n_cells, _FEW_TO_MANY_CELLS, (_DEEP_EPOCHS, _FULL_EPOCHS)))
        epochs = by_depth(data, _FULL_EPOCHS, fewest_epochs)
        planned = math.ceil(min(epochs * max(steps, _STEPS_PER_EPOCH), _MAX_STEPS) / steps)
        self.max_epochs = max_epochs or config.epochs or planned
        # A run that was shortened for deep cells takes longer steps.
        stride = 1 if max_epochs or config.epochs else math.sqrt(_FULL_EPOCHS / epochs)
        self.learning_rate = stride * config.learning_rate
        # The learning rate is still high half-way, so a pause in progress there says little.
        patience = max(planned // 2, 5) if config.epochs is None else self.max_epochs + 1
        super().__init__(module, steps_per_epoch=steps, patience=patience, seed=seed)
        self.data, self.validation_data = data, data[torch.from_numpy(validation_rows)]
        genes, unit = module.inputs.genes.cpu().numpy(), float(module.inputs.reads_per_molecule)
        self.validation_cells, self.held_out = cells[validation_rows], validation_counts[:, genes]
        self.log_gammas = LogGammas(cells.counts[:, genes].T.tocsr() / unit)
        self.masks, self.constant = torch.zeros(0), 0.0
        batch_precisions = [_BATCH_PRECISION] * (module.inputs.n_covariates - 1)
        self.effect_precisions = torch.tensor([_DEPTH_PRECISION, *batch_precisions]) / n_cells

    def on_fit_start(self) -> None:
        """Move the cells to the device."""
        self.data, self.validation_data = self.data.to(self.device), self.validation_data.to(self.device)
        self.effect_precisions = self.effect_precisions.to(self.device)
        if dropout := self.module.config.input_dropout:
            shape = (_MASK_ROWS + self.batch_size, self.data.features.shape[1])
            kept = np.random.default_rng(self.seed).random(shape, np.float32) >= dropout
            self.masks = torch.from_numpy(kept).to(self.device) / (1 - dropout)

    def on_train_epoch_start(self) -> None:
        """Find the part of the loss that the steps leave out, so that epochs can be compared."""
        super().on_train_epoch_start()
        if self.module.config.models_counts:
            penalty = _LOADING_PRECISION / 2 * float(self.module.vae.decoder.loadings.detach().square().sum())
            self.constant = self.log_gammas.total(self.module.dispersion) + penalty

    def batches(self, rng: np.random.Generator) -> Iterator[Tensor]:
        """Yield the rows of each batch."""
        for rows in np.array_split(rng.permutation(len(self.data.depth)), self.steps_per_epoch):
            yield torch.from_numpy(self.share(rows).copy())

    def loss(self, batch: Tensor) -> Tensor:
        """Return the negative ELBO per cell, with the KL term weighted."""
        cells, vae, config = self.data[batch], self.module.vae, self.module.config
        if config.input_dropout:
            first = int(torch.randint(_MASK_ROWS, ()))
            cells.features.mul_(self.masks[first : first + len(batch)])
        latent, divergence = vae.sample(cells.features, cells.covariates)
        loss = self._reconstruction_loss(cells, latent).add(divergence, alpha=config.kl_weight) / len(batch)
        if not config.models_counts:
            return loss
        effects = vae.decoder.covariate_effects
        penalty = (effects * effects).sum(dim=1) @ self.effect_precisions
        return loss.add(penalty, alpha=0.5) + self.constant / len(self.data.depth)

    def validate(self) -> dict[str, float]:
        """Score the decoded counts on held-out ones, in bits per molecule, and update the dispersions."""
        module, cells = self.module, self.validation_data
        predicted = module.decoded(cells)
        if module.config.models_counts:
            mean = predicted if cells.observed is None else predicted * cells.observed
            module.dispersion.copy_(moment_dispersion(cells.counts.T, mean.T))
        else:
            predicted = module.inputs.counts_from(predicted, self.validation_cells)
        bits = self.held_out.bits(predicted.T, module.inputs.shares[module.inputs.genes])[1]
        return {"validation_loss": -float(bits.sum()) / max(self.held_out.counts.data.sum(), 1)}

    def configure_optimizers(self) -> Any:
        """Return Adam, with a warm-up and a cosine decay if the model anneals."""
        vae, config = self.module.vae, self.module.config
        networks = [*vae.encoder.parameters(), *vae.decoder.parameters()]
        decay = _LOADING_PRECISION / len(self.data.depth) * config.models_counts
        groups: list[dict[str, Any]] = [
            {"params": [each for each in networks if each.numel() and each is not vae.decoder.loadings]},
            {"params": [vae.decoder.loadings], "weight_decay": decay},
            {"params": list(vae.prior.parameters()), "lr": _PRIOR_SPEED * self.learning_rate},
        ]
        if not config.anneal:
            return torch.optim.Adam(groups, self.learning_rate, fused=True)
        optimizer = torch.optim.Adam(groups, self.learning_rate, betas=(0.9, 0.99), fused=True)
        n_steps = self.max_epochs * self.steps_per_epoch

        def speed(step: int) -> float:
            return min((step + 1) / (_WARM_UP * n_steps), (1 + math.cos(math.pi * step / n_steps)) / 2)

        return [optimizer], [
            {"scheduler": torch.optim.lr_scheduler.LambdaLR(optimizer, speed), "interval": "step"}
        ]

    def _reconstruction_loss(self, cells: EncoderCells, latent: Tensor) -> Tensor:
        decoder, dispersion = self.module.vae.decoder, self.module.dispersion
        if self.module.config.models_counts:
            left, right = decoder(latent, cells.covariates, cells.depth.log(), dispersion.log())
            return summed_loss(left, right, cells.counts, dispersion, cells.observed)
        logits = torch.mm(*decoder(latent, cells.covariates, torch.zeros_like(cells.depth)))
        targets = self.module.inputs.scaled_logs(cells.counts, cells.depth).clamp_(0, 1)
        return torch.nn.functional.binary_cross_entropy_with_logits(
            logits, targets, cells.observed, reduction="sum"
        )
