import numpy as np
import pytest
from scipy.spatial import KDTree

import protrait as pt


@pytest.mark.slow
def test_both_embeddings_go_into_weighted_nearest_neighbours_and_umap(multiome, trained_protrait, tmp_path):
    import muon as mu

    mdata = multiome.copy()
    pt.DGAN.setup_mudata(mdata, mod="rna", batch_key="batch")
    dgan = pt.DGAN(mdata)
    dgan.train(enable_progress_bar=False)
    mdata["rna"].obsm["X_dgan"] = dgan.get_latent_representation()
    mdata["atac"].obsm["X_protrait"] = trained_protrait.get_latent_representation(mdata["atac"])
    pt.tl.cluster(mdata, use_rep="X_dgan", mod="rna")
    pt.tl.cluster(mdata, use_rep="X_protrait", mod="atac")

    mu.pp.neighbors(mdata)
    mu.tl.umap(mdata)

    types, batches = (mdata["rna"].obs[key].cat.codes.to_numpy() for key in ("cell_type", "batch"))
    cell, neighbour = mdata.obsp["connectivities"].nonzero()
    assert np.mean(types[cell] == types[neighbour]) > 0.95
    assert np.mean(batches[cell] == batches[neighbour]) < 0.65
    # Neither embedding's scale may silence the other.
    assert 0.1 < mdata.obs["atac:mod_weight"].mean() < 0.9
    nearest = KDTree(mdata.obsm["X_umap"]).query(mdata.obsm["X_umap"], 2)[1][:, 1]
    assert np.mean(types[nearest] == types) > 0.95
    mdata.write_h5mu(tmp_path / "joint.h5mu")
    np.testing.assert_array_equal(pt.read(tmp_path / "joint.h5mu").obsm["X_umap"], mdata.obsm["X_umap"])
