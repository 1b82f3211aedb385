"""Trains a DGAN without scvi-tools: hide some counts, train the VAE, then fit and score the genes."""

import logging
import zlib
from threading import Lock

import numpy as np
import torch
from torch import Tensor

from protrait.data.counts import Chunk, CountMatrix
from protrait.engine.run import Runner, run_plan, seeded
from protrait.engine.threads import map_threads
from protrait.rna.cell_sample import sample_cells
from protrait.rna.genes.fit import GeneFit
from protrait.rna.genes.models import GeneModels
from protrait.rna.held_out import HiddenCounts, choose_holdout, hold_out
from protrait.rna.module import DGANModule
from protrait.rna.totals import row_blocks
from protrait.rna.vae.plan import DGANPlan
from protrait.rna.vae.start import start_vae
from protrait.stats.held_out import Score

logger = logging.getLogger(__name__)

# Enough to score a few hundred cells, and little for the fit to lose.
_HIDDEN_SHARE = 0.04
# These cells are decoded after each epoch, so more of them cost time.
_VALIDATION_CELLS = 400


def train_module(
    module: DGANModule,
    counts: CountMatrix,
    *,
    rows: np.ndarray | None = None,
    max_epochs: int | None = None,
    seed: int = 0,
    run: Runner = lambda plan, _: run_plan(plan),
) -> Score:
    """Train on `rows`, or on all cells, and return the held-out bits beside those of simple shrinkage.

    Two disjoint parts of the counts are hidden: one to stop on, and one to report. A cell's reported part is
    the same in every run, so training again never sees it. The module stays on the device that trained it.
    """
    rows, rng = np.arange(counts.shape[0]) if rows is None else rows, np.random.default_rng(seed)
    cells, config = sample_cells(counts, rows, module.config.max_cells, rng), module.cpu().config
    if len(cells) < 2:
        raise ValueError(f"Training needs at least 2 cells with counts, got {len(cells)}.")
    logger.info("Training on %s cells.", f"{len(cells):,}")
    validated = rng.permutation(len(cells)) < _VALIDATION_CELLS
    if is_new := not hasattr(module, "vae"):
        entries, unit = choose_holdout(config.holdout, cells, validated)
        module.holds_out_entries = torch.tensor(entries)
    entries, shares = bool(module.holds_out_entries), np.full(len(cells), _HIDDEN_SHARE)
    cells, test = hold_out(cells, shares, entries=entries, seed=2 * seed)
    training, validation = hold_out(cells, shares * validated, entries=entries, seed=2 * seed + 1)
    with seeded(seed), torch.no_grad():
        if is_new:
            module.inputs.fit(training, config.n_genes, unit)
        data = module.inputs(training)
        if is_new:
            start_vae(module, data)
    plan = DGANPlan(module, data, np.flatnonzero(validated), validation, max_epochs, seed)
    run(plan, zlib.crc32(training.counts.data))
    del plan, data, training, validation
    with torch.no_grad():
        genes = GeneFit(module.inputs, cells)
        module.fit_outputs(module.inputs(cells), genes)
        score = _score(module, genes.baseline, cells, test)
        if not score.beats_baseline:
            module.gene_models = genes.baseline
            _score(module, genes.baseline, cells, test)
    return score


def _score(module: DGANModule, baseline: GeneModels, cells: Chunk, test: HiddenCounts) -> Score:
    """Store each gene's test counts and bits, the baseline's first, and their standard errors."""
    inputs, summing = module.inputs, Lock()
    by_gene = inputs.shares.new_zeros(3, len(inputs.shares))

    def score(rows: slice) -> Tensor:
        block, held = cells[rows], test[rows]
        shrunken = baseline(block, inputs.depth(block), torch.zeros(0), inputs.reads_per_molecule)
        n_held = [torch.from_numpy(held.counts.sum(axis).A1).to(inputs.device) for axis in (1, 0)]
        bits = (held.bits(each.T, inputs.shares) for each in (shrunken, module.denoise(block)))
        cells_part, genes_part = map(torch.stack, zip(n_held, *bits, strict=True))
        with summing:
            by_gene.add_(genes_part)
        return cells_part

    n_held, shrinkage, model = torch.cat(map_threads(score, row_blocks(cells)), dim=1)
    scores = [Score.per_count(n_held, *pair) for pair in ([shrinkage], [model], [model, shrinkage])]
    errors = by_gene.new_tensor([each.standard_error for each in scores]).nan_to_num()
    module.gene_scores, module.standard_errors = by_gene, errors
    return scores[-1]
