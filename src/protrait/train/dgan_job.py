"""The steps of a DGAN run before and after Lightning's: split the cells, then fit and score the genes."""

import numpy as np
import torch

from protrait.io.counts import Chunk
from protrait.nn.dgan import DGANModule
from protrait.nn.gene_models import GeneModels
from protrait.train.cell_sample import row_blocks, take
from protrait.train.count_split import hold_out, log_likelihoods, reads_per_molecule, scored_entries
from protrait.train.dgan_plan import DGANPlan
from protrait.train.dgan_start import start_module
from protrait.train.gene_fit import embedding_axes, fit_genes

_TEST_SHARE, _VALIDATION_SHARE = 0.04, 0.08
_VALIDATION_CELLS = 1000
_STANDARD_ERRORS = 2.0


class DGANJob:
    """Holds the training cells, and two disjoint parts of their counts: one to stop on, one to report.

    A cell's reported part is the same in every run, so training again never sees it.
    """

    def __init__(self, module: DGANModule, cells: Chunk, *, seed: int) -> None:
        self.module, self.seed = module.cpu(), seed
        rng, n_cells = np.random.default_rng([seed, 1]), len(cells.batches)
        is_new = not hasattr(module, "vae")
        if is_new:
            _choose_holdout(module, cells)
        entries = bool(module.holds_out_entries)
        n_validated = min(_VALIDATION_CELLS, max(n_cells // 3, min(n_cells, 100)))
        self.validation_rows = np.sort(rng.permutation(n_cells)[:n_validated])
        shares = np.zeros(n_cells)
        shares[self.validation_rows] = _VALIDATION_SHARE
        self.cells, self.test_counts = hold_out(
            cells, np.full(n_cells, _TEST_SHARE), entries=entries, seed=2 * seed
        )
        cells, validation_counts = hold_out(self.cells, shares, entries=entries, seed=2 * seed + 1)
        self.data = start_module(module, cells) if is_new else module.inputs(cells)
        self.validation = take(cells, self.validation_rows), validation_counts[self.validation_rows]

    def plan(self, max_epochs: int | None) -> DGANPlan:
        """Return the Lightning module that trains the VAE."""
        return DGANPlan(
            self.module,
            self.data,
            validation_rows=self.validation_rows,
            validation_cells=self.validation[0],
            validation_counts=self.validation[1],
            max_epochs=max_epochs,
            seed=self.seed,
        )

    @torch.no_grad()
    def finish(self) -> bool:
        """Fit and score the genes, and return whether the model beats simple shrinkage.

        If it does not, a model of counts is replaced by that baseline.
        """
        module = self.module
        if module.config.models_counts:
            module.embedding_axes = embedding_axes(module, self.data.to(module.device))
        module.gene_models, baseline = fit_genes(module, self.cells)
        by_gene, by_cell = self._score(baseline)
        n_held = by_gene[0].sum().clamp(min=1)
        leads = torch.stack([by_cell[1], by_cell[2], by_cell[2] - by_cell[1]])
        spread = leads - leads.sum(dim=1, keepdim=True) / n_held * by_cell[0]
        errors = spread.norm(dim=1) / n_held
        has_gained = bool(leads[2].sum() / n_held > _STANDARD_ERRORS * errors[2] + 1e-5)
        if not has_gained and module.config.models_counts:
            module.gene_models, by_gene[2] = baseline, by_gene[1]
            errors[1], errors[2] = errors[0], 0
        module.gene_scores, module.standard_errors = by_gene, errors
        return has_gained

    def _score(self, baseline: GeneModels) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the test counts, the baseline's bits and the model's, summed by gene and by cell."""
        inputs = self.module.inputs
        by_gene, by_cell = torch.zeros(3, len(inputs.shares), device=inputs.device), []
        for rows in row_blocks(self.cells):
            cells = take(self.cells, rows)
            held, scored = scored_entries(cells, self.test_counts[rows], inputs.device)
            shrunken = baseline(cells, inputs.depth(cells), torch.zeros(0), inputs.reads_per_molecule)
            predictions = (shrunken, self.module.denoise(cells))
            parts = [held, *(log_likelihoods(each, held, scored, inputs.shares) for each in predictions)]
            by_gene += torch.stack([part.sum(dim=1) for part in parts])
            by_cell.append(torch.stack([part.sum(dim=0) for part in parts]))
        return by_gene, torch.cat(by_cell, dim=1)


def _choose_holdout(module: DGANModule, cells: Chunk) -> None:
    """Split molecules only where counts are molecules: copies of one would fall on both sides."""
    holdout, values = module.config.holdout, cells.counts.data
    is_fractional = bool((values != np.rint(values)).any())
    if is_fractional and holdout == "molecules":
        raise ValueError("Fractional counts cannot be split into molecules; pass `holdout='entries'`.")
    unit = 1.0 if holdout == "molecules" else reads_per_molecule(cells)
    module.holds_out_entries = torch.tensor(holdout == "entries" or is_fractional or unit > 1)
    module.inputs.reads_per_molecule = torch.tensor(unit if module.config.models_counts else 1.0)
