import numpy as np
import pytest
import torch

from protrait.atac.cells import fit as embedding
from protrait.atac.open_peaks import OpenPeaks
from protrait.data.counts import CountMatrix

N_CELLS, N_PEAKS, N_TYPES, N_RARE = 8000, 3000, 8, 16


def embed(fold):
    """The first cells are of the first type, but open a thirtieth of the peaks `fold` times as often."""
    profiles, rng = np.random.default_rng(0), np.random.default_rng(1)
    rates = 0.03 * profiles.lognormal(0, 0.6, (N_TYPES, N_PEAKS))[np.arange(N_CELLS) * N_TYPES // N_CELLS]
    rates[:N_RARE, ::30] *= fold
    trained, new = (CountMatrix(rng.random(each.shape) < each) for each in (rates, rates[:200]))
    order = torch.from_numpy(rng.permutation(N_CELLS))
    fit = embedding.fit_embedding(OpenPeaks(trained), torch.ones(N_PEAKS), order, n_latent=None, seed=0)
    return fit.cells.w, fit.embedder(new.read(0, 200)).w


def rare_share(queries, cells):
    return float((torch.cdist(queries, cells).topk(11, largest=False).indices[:, 1:] < N_RARE).float().mean())


def test_a_subtype_below_the_noise_edge_of_all_cells_is_found_in_old_and_new_cells(monkeypatch):
    cells, placed = embed(fold=11)
    assert cells.shape[1] == N_TYPES
    assert rare_share(cells[:N_RARE], cells) > 0.9 and rare_share(placed[:N_RARE], cells) > 0.8
    assert rare_share(placed[N_RARE:], cells) == pytest.approx(0, abs=0.01)
    monkeypatch.setattr(embedding, "_MOST_SUBTYPES", 0)
    cells, _ = embed(fold=11)
    assert rare_share(cells[:N_RARE], cells) < 0.3


def test_uniform_types_get_no_further_components():
    assert embed(fold=1)[0].shape[1] == N_TYPES - 1
