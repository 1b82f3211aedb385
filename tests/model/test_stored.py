"""Models that a release saved must load, with the same outputs, in every later one.

`stored/format_1` was saved under Python 3.12 and pandas 3. Never rewrite it: to add a format, run this
file, which writes a folder for the current one.
"""

from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import protrait as pt
from protrait.model.storage import FORMAT_VERSION

STORED = Path(__file__).with_name("stored")
SMALL = {
    "PROTRAIT": ("atac", {"n_filters": 16, "width": 8, "feed_forward": 8, "embedder_width": 4}),
    "DGAN": ("rna", {"n_hidden": 16, "n_components": 6}),
}


def cells(saved):
    obs = pd.DataFrame({"batch": saved["batches"]}, index=np.arange(len(saved["batches"])).astype(str))
    return anndata.AnnData(sparse.csr_matrix(saved["counts"]), obs, pd.DataFrame(index=saved["features"]))


def outputs(model, adata):
    found = {"latent": model.get_latent_representation(adata), "denoised": model.get_denoised(adata)}
    if isinstance(model, pt.PROTRAIT):
        found["predicted"] = model.predict(["AGATAAGG" * 20, "TTGCGCAAT" * 200], adata=adata)
    return {**found, "scores": model.evaluate().to_numpy()}


@pytest.mark.parametrize("name", SMALL)
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_every_format_loads_with_the_same_outputs(name, version):
    folder = STORED / f"format_{version}" / name
    saved = np.load(folder / "outputs.npz")
    for key, found in outputs(getattr(pt, name).load(folder), cells(saved)).items():
        np.testing.assert_allclose(found, saved[key], rtol=1e-3, atol=1e-4)


if __name__ == "__main__":
    simulated = pt.datasets.simulated_multiome(n_cells=500, n_peaks=400, n_genes=200)
    for name, (mod, options) in SMALL.items():
        kind, folder = getattr(pt, name), STORED / f"format_{FORMAT_VERSION}" / name
        # Half of the stored cells trained the model, and half are new to it.
        training, shown = simulated[mod][10:].copy(), simulated[mod][:20]
        kind.setup_anndata(training, batch_key="batch")
        model = kind(training, **options)
        model.train(10, enable_progress_bar=False)
        model.save(folder)
        inputs = {
            "counts": shown.X.toarray(),
            "batches": np.array(list(shown.obs["batch"])),
            "features": np.array(list(shown.var_names)),
        }
        np.savez_compressed(folder / "outputs.npz", **inputs, **outputs(model, cells(inputs)))
