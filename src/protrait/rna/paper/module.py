"""The published DGAN, which rebuilds the scaled logs of its genes and knows no batches."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from protrait.data.counts import Chunk
from protrait.rna.genes.fit import GeneFit
from protrait.rna.module import DGANConfig, DGANModule
from protrait.rna.negative_binomial import LogGammas
from protrait.rna.vae.inputs import EncoderCells, GeneInputs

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


class PaperInputs(GeneInputs):
    """Takes the genes whose logs vary most, and scales each from 0 to 1."""

    def fit(self, cells: Chunk, n_genes: int, reads_per_molecule: float) -> None:
        """Read the counts as they are, amplified or not."""
        super().fit(cells, n_genes, reads_per_molecule=1.0)

    def _variation(self, cells: Chunk) -> np.ndarray:
        logs = cells.counts.multiply((self.typical_depth / self.depth(cells)).numpy()[:, None]).log1p()
        return logs.power(2).mean(axis=0).A1 - logs.mean(axis=0).A1 ** 2

    def _scaling(self, cells: Chunk) -> tuple[Tensor, Tensor]:
        low, high = self.logs(self.counts(cells), self.depth(cells)).aminmax(dim=0)
        return low[None], 1 / (high - low).clamp(min=1e-3)

    def _centres(self, cells: Chunk) -> Tensor:
        return self.centres

    def _covariates(self, cells: Chunk, depth: Tensor) -> Tensor:
        return depth.new_zeros(len(depth), 0)


class PaperModule(DGANModule):
    """Returns the decoder's output for the encoder's genes, and the other genes as they came."""

    inputs_class = PaperInputs

    @property
    def structured_genes(self) -> Tensor:
        """The encoder's genes."""
        return self.inputs.genes

    def latent(self, cells: Chunk) -> Tensor:
        """Return each cell's posterior mean."""
        return self.vae.encode(self.inputs(cells))[0]

    def decoded(self, data: EncoderCells) -> Tensor:
        """Return the VAE's own counts for the encoder's genes."""
        logits = self.vae.decoder(self.vae.encode(data)[0], data.covariates, torch.zeros_like(data.depth))
        logs = logits.sigmoid_() / self.inputs.scales + self.inputs.centres
        return logs.expm1_().clamp_(min=0).mul_((data.depth / self.inputs.typical_depth)[:, None])

    def denoise(self, cells: Chunk, transform_batch: int | None = None) -> Tensor:
        """Return counts, genes x cells. A missing one that the VAE does not rebuild gets its gene's mean."""
        if transform_batch is not None:
            raise ValueError("`transform_batch` needs the default likelihood; the paper's has no batches.")
        inputs, data = self.inputs, self.inputs(cells)
        counts = inputs.dense(cells.counts.T)
        if cells.missing is not None:
            counts = torch.where(inputs.dense(cells.missing.T), inputs.shares.outer(data.depth), counts)
        counts[inputs.genes] = self.decoded(data).T
        return counts

    def decoder_loss(self, data: EncoderCells, latent: Tensor, share: float) -> Tensor:
        """Return the cross-entropy of the scaled logs."""
        inputs, logits = self.inputs, self.vae.decoder(latent, data.covariates, torch.zeros_like(data.depth))
        targets = inputs.logs(data.counts, data.depth).sub_(inputs.centres).mul_(inputs.scales).clamp_(0, 1)
        return binary_cross_entropy_with_logits(logits, targets, data.observed, reduction="sum")

    def constant_loss(self, log_gammas: LogGammas) -> float:
        """Return 0: `decoder_loss` leaves nothing out."""
        return 0

    def start_decoder(self, data: EncoderCells) -> None:
        """Keep the random weights."""

    def fit_dispersions(self, data: EncoderCells, decoded: Tensor) -> None:
        """Do nothing: cross-entropy has none."""

    def fit_outputs(self, data: EncoderCells, genes: GeneFit) -> None:
        """Do nothing: the outputs are the VAE's own."""
