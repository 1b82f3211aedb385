"""The simulated inputs of `run`. Each is made when a job first asks for it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData

import protrait as pt
from protrait.seq.alphabet import BASES

EPOCHS, N_VARIANTS, SEED = 1, 530, 7919
TRAINING = {"max_epochs": EPOCHS, "enable_progress_bar": False}
MODELS = {"atac": "PROTRAIT", "rna": "DGAN"}
FACTORS = ["GATA1", "CEBPB"]
_ATLAS_FACTOR, _ATLAS_TYPES, _ATLAS_DIMENSIONS = 21, 23, 29


def random_variants(atac: AnnData, n: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    peaks = atac.var.iloc[rng.integers(atac.n_vars, size=n)]
    alt = np.where(rng.random(n) < 0.9, rng.choice(list(BASES), n), "GTA")
    return pd.DataFrame(
        {"chrom": peaks["chrom"], "pos": peaks["start"] + rng.integers(1, 500, n), "alt": alt}
    )


@dataclass
class Inputs:
    """One size of data, with the models, results and files that jobs start from."""

    n_cells: int
    n_peaks: int
    n_genes: int
    folder: Path
    as_mudata: bool = False

    def simulate(self) -> MuData:
        """Return a new multiome, with nothing but counts, labels and sequences."""
        sizes = {"n_cells": self.n_cells, "n_peaks": self.n_peaks, "n_genes": self.n_genes}
        mdata = pt.datasets.simulated_multiome(**sizes, rng=SEED)
        for adata in mdata.mod.values():
            del adata.layers["true_rate"]
        mdata["rna"].obs["donor"] = (np.arange(self.n_cells) % 5).astype(str)
        return mdata

    @cached_property
    def mdata(self) -> MuData:
        """The data that jobs read and annotate."""
        return self.simulate()

    @property
    def genome(self) -> str:
        """The path of the simulated genome."""
        return self.mdata.uns["genome"]

    def data(self, mod: str) -> AnnData | MuData:
        """Return the modality, or the MuData around it."""
        return self.mdata if self.as_mudata else self.mdata[mod]

    def mod(self, mod: str) -> dict[str, str]:
        """Return the option that goes with `data`."""
        return {"mod": mod} if self.as_mudata else {}

    def untrained(self, mod: str) -> Any:
        """Return a new model of the modality."""
        kind = getattr(pt, MODELS[mod])
        setup = kind.setup_mudata if self.as_mudata else kind.setup_anndata
        setup(self.data(mod), batch_key="batch", **self.mod(mod))
        return kind(self.data(mod))

    def model(self, mod: str) -> Any:
        """Return the modality's trained model."""
        return self.protrait if mod == "atac" else self.dgan

    @cached_property
    def protrait(self) -> Any:
        """A trained PROTRAIT."""
        return self._trained("atac")

    @cached_property
    def dgan(self) -> Any:
        """A trained DGAN."""
        return self._trained("rna")

    def _trained(self, mod: str) -> Any:
        model = self.untrained(mod)
        model.train(**TRAINING)
        return model

    def saved(self, mod: str) -> Path:
        """Return the folder of the saved model."""
        self.model(mod).save(self.folder / MODELS[mod], overwrite=True)
        return self.folder / MODELS[mod]

    @cached_property
    def embedded(self) -> AnnData | MuData:
        """The peaks, with an embedding and two axes to plot."""
        latent = self.protrait.get_latent_representation()
        self.mdata["atac"].obsm.update({"X_protrait": latent, "X_umap": latent[:, :2]})
        return self.data("atac")

    @cached_property
    def scored(self) -> AnnData | MuData:
        """The peaks, with the activity of all of JASPAR, from few backgrounds."""
        pt.tl.tf_activity(self.embedded, self.protrait, n_backgrounds=2)
        return self.embedded

    def denoised(self, mod: str) -> AnnData | MuData:
        """Return the modality with a denoised layer."""
        if "denoised" not in self.mdata[mod].layers:
            self.mdata[mod].layers["denoised"] = self.model(mod).get_denoised()
        return self.data(mod)

    @cached_property
    def expression_table(self) -> pd.DataFrame:
        """A DESeq2 table with a row for every gene; the numbers repeat those of the first few."""
        rna = self.mdata["rna"]
        table = pt.tl.differential_expression(rna[:, :60], "cell_type", sample_key="donor", group="B")
        return table.iloc[np.arange(rna.n_vars) % len(table)].set_axis(rna.var_names)

    @cached_property
    def variants(self) -> pd.DataFrame:
        """Substitutions and indels in peaks."""
        return random_variants(self.mdata["atac"], N_VARIANTS)

    @cached_property
    def atlas(self) -> AnnData:
        """An embedding alone, of many more cells than could be simulated with counts."""
        rng = np.random.default_rng(SEED)
        types = rng.choice(_ATLAS_TYPES, _ATLAS_FACTOR * self.n_cells, p=rng.dirichlet(np.ones(_ATLAS_TYPES)))
        centres = rng.normal(size=(_ATLAS_TYPES, _ATLAS_DIMENSIONS))
        points = rng.normal(centres[types]) / np.sqrt(np.arange(1, _ATLAS_DIMENSIONS + 1))
        obs = pd.DataFrame({"cell_type": pd.Categorical(types)}).rename(index=str)
        return AnnData(obs=obs, obsm={"X_atlas": points.astype(np.float32)})

    @cached_property
    def files(self) -> Path:
        """A folder with atac.h5ad, rna.h5ad, rna.csv, multiome.h5mu and variants.csv."""
        mdata = self.simulate()
        mdata.write_h5mu(self.folder / "multiome.h5mu")
        for mod, adata in mdata.mod.items():
            adata.write_h5ad(self.folder / f"{mod}.h5ad")
        mdata["rna"].to_df().astype(int).rename_axis("cell").to_csv(self.folder / "rna.csv")
        self.variants.to_csv(self.folder / "variants.csv", index=False)
        return self.folder
