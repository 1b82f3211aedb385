"""DGAN's whole state: inputs, VAE, gene models and held-out scores."""

import json
import math
from dataclasses import asdict, dataclass
from typing import Any, Literal, get_args, get_type_hints

import torch
from torch import Tensor

from protrait._arguments import require_count
from protrait.data.counts import Chunk
from protrait.engine.fitted import FittedModule
from protrait.rna.genes.models import GeneModels
from protrait.rna.vae.inputs import EncoderCells, GeneInputs
from protrait.rna.vae.network import VAE, Architecture

N_FOLDS = 8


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

    @property
    def models_counts(self) -> bool:
        """Whether the likelihood is of counts, and not of the paper's scaled logs."""
        return self.likelihood == "nb"


PAPER = DGANConfig(
    likelihood="bernoulli",
    n_genes=1000,
    n_latent=500,
    n_hidden=1000,
    n_pcs=0,
    n_factors=0,
    n_components=0,
    activation="tanh",
    input_dropout=0.0,
    learning_rate=1e-3,
    anneal=False,
    batch_size=100,
    epochs=50,
)


class DGANModule(FittedModule):
    """The VAE's sizes follow the data, so it is built when training starts or a state is loaded."""

    vae: VAE
    dispersion: Tensor
    embedding_axes: Tensor
    gene_scores: Tensor
    standard_errors: Tensor
    holds_out_entries: Tensor

    def __init__(self, config: DGANConfig, n_batches: int) -> None:
        super().__init__(
            "dispersion",
            "embedding_axes",
            "gene_scores",
            "standard_errors",
            "holds_out_entries",
            "architecture",
        )
        self.config = config
        self.inputs = GeneInputs(n_batches, covariates=config.models_counts)
        self.gene_models = GeneModels()

    def build(self, sizes: Architecture) -> None:
        """Make an untrained VAE."""
        self.vae = VAE(sizes).to(self.device).train(self.training)
        self.architecture = torch.tensor(list(json.dumps(asdict(sizes)).encode()), dtype=torch.uint8)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:  # type: ignore[override]
        described = bytes(state_dict[prefix + "architecture"].tolist())
        if described and not hasattr(self, "vae"):
            with torch.random.fork_rng(devices=[]):
                self.build(Architecture(**json.loads(described)))
        super()._load_from_state_dict(state_dict, prefix, *args)

    @property
    def folds(self) -> list[slice]:
        """The encoder's genes, in consecutive groups."""
        n_genes = len(self.inputs.genes)
        return [slice(n_genes * fold // N_FOLDS, n_genes * (fold + 1) // N_FOLDS) for fold in range(N_FOLDS)]

    def latent(self, cells: Chunk) -> Tensor:
        """Return each cell's posterior mean, on the embedding's axes."""
        inputs = self.inputs(cells)
        mean = self.vae.encode(inputs.features, inputs.covariates)[0]
        return mean @ self.embedding_axes if len(self.embedding_axes) else mean

    def factors(self, inputs: EncoderCells) -> Tensor:
        """Return folds x cells x factors. Each gene uses the fold that hides it."""
        return self.vae.factors_without(self.folds, inputs.features, inputs.covariates)

    def decoded(self, inputs: EncoderCells) -> Tensor:
        """Return the VAE's own output for the encoder's genes: mean counts, or the paper's scaled logs."""
        latent = self.vae.encode(inputs.features, inputs.covariates)[0]
        if self.config.models_counts:
            return (
                torch.mm(*self.vae.decoder(latent, inputs.covariates, inputs.depth.log()))
                .clamp_(max=30)
                .exp_()
            )
        return torch.mm(
            *self.vae.decoder(latent, inputs.covariates, torch.zeros_like(inputs.depth))
        ).sigmoid_()

    def denoise(self, cells: Chunk, transform_batch: int | None = None) -> Tensor:
        """Return expected counts, genes x cells."""
        inputs, unit = self.inputs(cells), self.inputs.reads_per_molecule
        if self.config.models_counts:
            return self.gene_models(cells, inputs.depth, self.factors(inputs), unit, transform_batch).mul_(
                unit
            )
        counts = self.inputs.dense(cells.counts.T)
        if cells.missing is not None:
            means = torch.outer(self.inputs.shares, inputs.depth * unit)
            counts = torch.where(self.inputs.dense(cells.missing.T), means, counts)
        counts[self.inputs.genes] = self.inputs.counts_from(self.decoded(inputs), cells).T * unit
        return counts
