"""The steps of a DGAN run before and after Lightning's: split the cells, then fit and score the genes."""

from threading import Lock

import numpy as np
import torch

from protrait.data.counts import Chunk
from protrait.engine.threads import map_threads
from protrait.rna.cell_sample import row_blocks
from protrait.rna.genes.fit import fit_genes
from protrait.rna.genes.models import GeneModels
from protrait.rna.held_out import hold_out, reads_per_molecule
from protrait.rna.module import DGANModule
from protrait.rna.vae.axes import embedding_axes
from protrait.rna.vae.plan import DGANPlan
from protrait.rna.vae.start import start_module

_TEST_SHARE, _VALIDATION_SHARE = 0.04, 0.08
_VALIDATION_CELLS = 1000
_STANDARD_ERRORS = 2.0


class DGANJob:
    """Splits off two disjoint parts of the counts: one that `plan` stops on, and one to report.

    A cell's reported part is the same in every run, so training again never sees it.
    """

    def __init__(self, module: DGANModule, cells: Chunk, *, max_epochs: int | None, seed: int) -> None:
        self.module = module.cpu()
        rng, n_cells = np.random.default_rng([seed, 1]), len(cells)
        is_new = not hasattr(module, "vae")
        if is_new:
            _choose_holdout(module, cells)
        entries = bool(module.holds_out_entries)
        n_validated = min(_VALIDATION_CELLS, max(n_cells // 3, min(n_cells, 100)))
        validation_rows = np.sort(rng.permutation(n_cells)[:n_validated])
        shares = np.zeros(n_cells)
        shares[validation_rows] = _VALIDATION_SHARE
        self.cells, self.test_counts = hold_out(
            cells, np.full(n_cells, _TEST_SHARE), entries=entries, seed=2 * seed
        )
        cells, validation_counts = hold_out(self.cells, shares, entries=entries, seed=2 * seed + 1)
        self.data = start_module(module, cells) if is_new else module.inputs(cells)
        self.plan = DGANPlan(
            module,
            self.data,
            cells,
            validation_rows=validation_rows,
            validation_counts=validation_counts[validation_rows],
            max_epochs=max_epochs,
            seed=seed,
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
        by_gene, summing = (
            torch.zeros(3, len(inputs.shares), dtype=torch.float64, device=inputs.device),
            Lock(),
        )

        def score(rows: slice) -> torch.Tensor:
            cells, held = self.cells[rows], self.test_counts[rows]
            shrunken = baseline(cells, inputs.depth(cells), torch.zeros(0), inputs.reads_per_molecule)
            n_held = [torch.from_numpy(held.counts.sum(axis).A1).to(inputs.device) for axis in (0, 1)]
            bits = (held.bits(each, inputs.shares) for each in (shrunken, self.module.denoise(cells)))
            genes_part, cells_part = map(torch.stack, zip(n_held, *bits, strict=True))
            with summing:
                by_gene.add_(genes_part)
            return cells_part

        by_cell = torch.cat(map_threads(score, row_blocks(self.cells)), dim=1)
        return by_gene.float(), by_cell


def _choose_holdout(module: DGANModule, cells: Chunk) -> None:
    """Split molecules only where counts are molecules: copies of one would fall on both sides."""
    holdout, values = module.config.holdout, cells.counts.data
    is_fractional = bool((values != np.rint(values)).any())
    if is_fractional and holdout == "molecules":
        raise ValueError("Fractional counts cannot be split into molecules; pass `holdout='entries'`.")
    unit = 1.0 if holdout == "molecules" else reads_per_molecule(cells)
    module.holds_out_entries = torch.tensor(holdout == "entries" or is_fractional or unit > 1)
    module.inputs.reads_per_molecule = torch.tensor(unit if module.config.models_counts else 1.0)
