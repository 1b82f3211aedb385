import numpy as np
import torch

from protrait.data.counts import CountMatrix
from protrait.data.design import Design
from protrait.engine.run import run_plan
from protrait.rna.module import DGANConfig, DGANModule
from protrait.rna.train import train_module


def quietly(plan, _):
    run_plan(plan, enable_progress_bar=False)


def simulate(n_cells, n_genes, design):
    """Three types; the design's terms each change some genes too."""
    rng, terms = np.random.default_rng(0), design.matrix()
    types = rng.normal(0, 0.6, (3, n_genes))[rng.integers(3, size=n_cells)]
    effects = rng.normal(0, 0.5, (terms.shape[1], n_genes))
    means = np.exp(0.5 + types + terms @ effects)
    return CountMatrix(rng.poisson(means), design=design), means, effects


def test_a_count_matrix_is_enough_to_train_and_denoise():
    counts, means, _ = simulate(400, 100, Design.of_batches(np.arange(400) % 2, 2))
    module, cells = DGANModule(DGANConfig()), counts.read(0, 400)
    assert train_module(module, counts).beats_baseline
    with torch.no_grad():
        raw, left = (
            np.mean((each - means) ** 2) for each in (cells.counts.toarray(), module.denoise(cells).T.numpy())
        )
    assert left < raw / 4


def test_the_decoder_has_a_row_for_depth_then_each_covariate_then_each_batch():
    rng = np.random.default_rng(1)
    design = Design(np.arange(600) % 3, 3, rng.normal(size=(600, 1)).astype(np.float32))
    counts, _, effects = simulate(600, 100, design)
    module = DGANModule(DGANConfig())
    train_module(module, counts, max_epochs=15, run=quietly)
    found, planted = module.vae.decoder.covariate_effects.detach().numpy(), effects[:, module.inputs.genes]
    assert len(found) == 1 + 1 + 3
    assert np.corrcoef(found[1], planted[0])[0, 1] > 0.8
    assert np.corrcoef(found[4] - found[2], planted[3] - planted[1])[0, 1] > 0.8
