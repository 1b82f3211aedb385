"""DGAN's options, and its whole state: inputs, VAE, gene models and held-out scores."""

import json
import math
from dataclasses import asdict, dataclass
from typing import Any, Literal, get_args, get_type_hints

import torch
from torch import Tensor

from protrait._arguments import require_count
from protrait.data.counts import Chunk
from protrait.engine.fitted import FittedModule
from protrait.rna.genes.fit import GeneFit
from protrait.rna.genes.models import GeneModels
from protrait.rna.negative_binomial import LogGammas, moment_dispersion, summed_loss
from protrait.rna.vae.inputs import EncoderCells, GeneInputs
from protrait.rna.vae.network import VAE, VAESizes

# Of the Gaussian prior on loadings and batch effects, which would otherwise fit rare genes' noise.
_PRECISION = 100.0
# Weights in full proportion to effect gave worse clusters of cell lines.
_WEIGHT_POWER = 0.75


@dataclass(frozen=True)
class DGANConfig:
    """The options of :class:`protrait.DGAN`, which documents them."""

    likelihood: Literal["nb", "bernoulli"] = "nb"
    n_genes: int = 2000
    n_latent: int | None = None
    n_hidden: int = 64
    n_pcs: int = 32
    n_factors: int = 32
    n_components: int = 50
    activation: Literal["silu", "tanh"] = "silu"
    kl_weight: float = 1.0
    input_dropout: float = 0.2
    learning_rate: float = 2e-2
    anneal: bool = True
    batch_size: int | None = None
    epochs: int | None = None
    max_cells: int = 20_000
    holdout: Literal["auto", "molecules", "entries"] = "auto"

    def __post_init__(self) -> None:
        for name in ("likelihood", "activation", "holdout"):
            if getattr(self, name) not in (choices := get_args(get_type_hints(DGANConfig)[name])):
                raise ValueError(f"`{name}` must be one of {choices}, got {getattr(self, name)!r}.")
        least = dict.fromkeys(("n_genes", "n_latent", "n_hidden", "batch_size", "epochs"), 1)
        least |= {"n_pcs": 0, "n_factors": 0, "n_components": 0, "max_cells": 2}
        for name, bound in least.items():
            if (value := getattr(self, name)) is not None:
                require_count(name, value, bound, 2**31 - 1)
        for name in ("kl_weight", "learning_rate"):
            if not 0 <= (value := getattr(self, name)) < math.inf:
                raise ValueError(f"`{name}` must be a number from 0 up, got {value}.")
        if not 0 <= self.input_dropout < 1:
            raise ValueError(f"`input_dropout` must lie in [0, 1), got {self.input_dropout}.")


class DGANModule(FittedModule):
    """The VAE's sizes follow the data, so it is built when training starts or a state is loaded."""

    inputs_class = GeneInputs
    vae: VAE
    dispersion: Tensor
    embedding_axes: Tensor
    gene_scores: Tensor
    standard_errors: Tensor
    holds_out_entries: Tensor

    def __init__(self, config: DGANConfig) -> None:
        scores = "gene_scores", "standard_errors", "holds_out_entries"
        super().__init__("architecture", "dispersion", "embedding_axes", *scores)
        self.config, self.inputs, self.gene_models = config, self.inputs_class(), GeneModels()

    def build(self, sizes: VAESizes) -> None:
        """Make an untrained VAE."""
        self.vae = VAE(sizes).to(self.device).train(self.training)
        self.architecture = torch.tensor(list(json.dumps(asdict(sizes)).encode()), dtype=torch.uint8)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:  # type: ignore[override]
        described = bytes(state_dict[prefix + "architecture"].tolist())
        if described and not hasattr(self, "vae"):
            with torch.random.fork_rng(devices=[]):
                self.build(VAESizes(**json.loads(described)))
        super()._load_from_state_dict(state_dict, prefix, *args)

    @property
    def structured_genes(self) -> Tensor:
        """The genes whose output follows the VAE."""
        return self.gene_models.structured

    def latent(self, cells: Chunk) -> Tensor:
        """Return each cell's posterior mean, on the embedding's axes."""
        return self.vae.encode(self.inputs(cells))[0] @ self.embedding_axes

    def decoded(self, data: EncoderCells) -> Tensor:
        """Return the VAE's own mean counts for the encoder's genes."""
        log_means = self.vae.decoder(self.vae.encode(data)[0], data.covariates, data.depth.log())
        return log_means.clamp_(max=30).exp_()

    def denoise(self, cells: Chunk, transform_batch: int | None = None) -> Tensor:
        """Return expected counts, genes x cells."""
        data, unit = self.inputs(cells), self.inputs.reads_per_molecule
        return self.gene_models(cells, data.depth, self.vae.factors_by_fold(data), unit, transform_batch)

    def start_decoder(self, data: EncoderCells) -> None:
        """Start from the gene means, and half a Poisson Newton step along each latent dimension."""
        decoder, shares = self.vae.decoder, self.inputs.shares[self.inputs.genes]
        self.dispersion = torch.ones_like(shares)
        decoder.levels.copy_(shares.log())
        decoder.loadings.zero_()
        if decoder.narrow is not None:
            latent = data.features @ (self.vae.encoder.axes.T @ self.vae.encoder.skip)
            mean = data.masked(torch.outer(data.depth, shares))
            slopes = (latent.T @ data.counts - latent.T @ mean) / (mean.sum(dim=0) + 20)
            decoder.loadings[: len(slopes)] = slopes.clamp(-1, 1) / 2

    def decoder_loss(self, data: EncoderCells, latent: Tensor, share: float) -> Tensor:
        """Return minus the log likelihood of this `share` of the cells, and that share of the prior's."""
        decoder = self.vae.decoder
        logits = decoder(latent, data.covariates, data.depth.log(), self.dispersion.log())
        # The first effect is that of depth, which all cells inform.
        weights = torch.cat([decoder.loadings, decoder.covariate_effects[1:]]).view(-1)
        penalty = weights.dot(weights) * (share * _PRECISION / 2)
        return summed_loss(logits, data.counts, self.dispersion, data.observed) + penalty

    def constant_loss(self, log_gammas: LogGammas) -> float:
        """Return what `decoder_loss` leaves out, so that epochs can be compared."""
        return log_gammas.total(self.dispersion)

    def fit_dispersions(self, data: EncoderCells, decoded: Tensor) -> None:
        """Update the dispersions that `decoder_loss` uses."""
        self.dispersion.copy_(moment_dispersion(data.counts.T, data.masked(decoded).T))

    def fit_outputs(self, data: EncoderCells, genes: GeneFit) -> None:
        """Fit every gene to the trained VAE, and weight the latent directions by their effect on expression.

        The VAE spreads every dimension alike, so one that hardly matters would blur the neighbours.
        """
        self.gene_models = genes.with_structure(self.vae, data)
        latent, decoder = self.vae.encode(data)[0], self.vae.decoder
        effects = torch.linalg.pinv(latent - latent.mean(dim=0)) @ decoder.factors(latent) @ decoder.loadings
        squares, axes = torch.linalg.eigh(effects @ effects.T)
        sizes = (squares / squares[-1].clamp(min=1e-20)).clamp(min=1e-8).sqrt()
        self.embedding_axes = (axes * sizes**_WEIGHT_POWER).flip(1)
