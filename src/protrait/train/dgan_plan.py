"""Trains DGAN's VAE, and stops on held-out counts."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from protrait.io.counts import Chunk
from protrait.nn.dgan import DGANModule
from protrait.nn.gene_inputs import EncoderCells
from protrait.nn.negative_binomial import LogGammas, moment_dispersion, summed_loss
from protrait.train.count_split import HeldOut, log_likelihoods, scored_entries
from protrait.train.plan import TrainingPlan

_EPOCHS, _MIN_STEPS, _MAX_STEPS = 30, 300, 4000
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
        *,
        validation_rows: np.ndarray,
        validation_cells: Chunk,
        validation_counts: HeldOut,
        max_epochs: int | None,
        seed: int,
    ) -> None:
        config, n_cells = module.config, len(data.depth)
        self.batch_size = min(config.batch_size or int(np.clip(n_cells // 10, *_BATCH_SIZES)), n_cells)
        steps = math.ceil(n_cells / self.batch_size)
        planned = math.ceil(min(max(_EPOCHS * steps, _MIN_STEPS), _MAX_STEPS) / steps)
        self.max_epochs = max_epochs or config.epochs or planned
        # The learning rate is still high half-way, so a pause in progress there says little.
        patience = max(planned // 2, 5) if config.epochs is None else self.max_epochs + 1
        super().__init__(module, steps_per_epoch=steps, patience=patience, seed=seed)
        self.data, self.validation_data = data, data[torch.from_numpy(validation_rows)]
        self.validation_cells = validation_cells
        genes = module.inputs.genes.cpu()
        held, scored = scored_entries(validation_cells, validation_counts, genes.device)
        self.held, self.scored = held[genes], None if scored is None else scored[genes]
        self.masks = torch.zeros(0)
        self.log_gammas, self.constant = LogGammas(data.counts), 0.0

    def on_fit_start(self) -> None:
        """Move the cells to the device."""
        self.data, self.validation_data = self.data.to(self.device), self.validation_data.to(self.device)
        self.held = self.held.to(self.device)
        self.scored = None if self.scored is None else self.scored.to(self.device)
        if dropout := self.module.config.input_dropout:
            shape = (_MASK_ROWS + self.batch_size, self.data.features.shape[1])
            kept = np.random.default_rng(self.seed).random(shape, np.float32) >= dropout
            self.masks = torch.from_numpy(kept).to(self.device) / (1 - dropout)

    def on_train_epoch_start(self) -> None:
        """Find the part of the loss that only the dispersions change, so that epochs can be compared."""
        super().on_train_epoch_start()
        if self.module.config.models_counts:
            self.constant = self.log_gammas(self.module.dispersion)

    def batches(self, rng: np.random.Generator) -> Iterator[Tensor]:
        """Yield the rows of each batch."""
        for rows in np.array_split(rng.permutation(len(self.data.depth)), self.steps_per_epoch):
            yield torch.from_numpy(self.share(rows).copy())

    def loss(self, batch: Tensor) -> Tensor:
        """Return the negative ELBO per cell, with the KL term weighted."""
        cells, vae, config = self.data[batch], self.module.vae, self.module.config
        features = cells.features
        if config.input_dropout:
            first = int(torch.randint(_MASK_ROWS, ()))
            features = features * self.masks[first : first + len(batch)]
        latent, divergence = vae.sample(features, cells.covariates)
        loss = config.kl_weight * divergence.sum() + self._reconstruction_loss(cells, latent)
        shared = self._penalty() + self.constant if config.models_counts else 0
        return loss / len(batch) + shared / len(self.data.depth)

    def validate(self) -> dict[str, float]:
        """Score the decoded counts on held-out ones, in bits per molecule, and update the dispersions."""
        module, cells = self.module, self.validation_data
        predicted = module.decoded(cells)
        if module.config.models_counts:
            mean = predicted if cells.observed is None else predicted * cells.observed
            module.dispersion.copy_(moment_dispersion(cells.counts, mean, dim=0))

        else:
            predicted = module.inputs.counts_from(predicted, self.validation_cells)
        gains = log_likelihoods(
            predicted.T, self.held, self.scored, module.inputs.shares[module.inputs.genes]
        )
        return {"validation_loss": -float(gains.sum() / self.held.sum().clamp(min=1))}

    def configure_optimizers(self) -> Any:
        """Return Adam, with a warm-up and a cosine decay if the model anneals."""
        vae, config = self.module.vae, self.module.config
        networks = [*vae.encoder.parameters(), *vae.decoder.parameters()]
        groups: list[dict[str, Any]] = [
            {"params": [weights for weights in networks if weights.numel()]},
            {"params": list(vae.prior.parameters()), "lr": _PRIOR_SPEED * config.learning_rate},
        ]
        if not config.anneal:
            return torch.optim.Adam(groups, config.learning_rate, fused=True)
        optimizer = torch.optim.Adam(groups, config.learning_rate, betas=(0.9, 0.99), fused=True)
        n_steps = self.max_epochs * self.steps_per_epoch

        def speed(step: int) -> float:
            return min((step + 1) / (_WARM_UP * n_steps), (1 + math.cos(math.pi * step / n_steps)) / 2)

        return [optimizer], [
            {"scheduler": torch.optim.lr_scheduler.LambdaLR(optimizer, speed), "interval": "step"}
        ]

    def _reconstruction_loss(self, cells: EncoderCells, latent: Tensor) -> Tensor:
        decoder, dispersion = self.module.vae.decoder, self.module.dispersion
        if self.module.config.models_counts:
            logits = decoder(latent, cells.covariates, cells.depth.log(), dispersion.log())
            return summed_loss(logits, cells.counts, dispersion, cells.observed)
        logits = decoder(latent, cells.covariates, torch.zeros_like(cells.depth))
        targets = self.module.inputs.scaled_logs(cells.counts, cells.depth).clamp_(0, 1)
        return torch.nn.functional.binary_cross_entropy_with_logits(
            logits, targets, cells.observed, reduction="sum"
        )

    def _penalty(self) -> Tensor:
        decoder = self.module.vae.decoder
        effects = decoder.covariate_effects.square().sum(dim=1)
        loadings = _LOADING_PRECISION * decoder.loadings.square().sum()
        return (loadings + _DEPTH_PRECISION * effects[0] + _BATCH_PRECISION * effects[1:].sum()) / 2
