"""What the analyses of peaks and of genes share."""

import logging
from abc import ABC, abstractmethod
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData

import protrait as pt
from protrait._access import Data, layer_matrix, modality, obs_column, obs_groups
from protrait.cli.options import Options
from protrait.cli.pipelines.run import Run
from protrait.cli.report.page import Section
from protrait.cli.report.tables import write_table
from protrait.data.memory import require_memory
from protrait.pl._groups import groups_on_umap
from protrait.pl._sample import sample_cells
from protrait.stats.layout import umap_layout

logger = logging.getLogger(__name__)

MOST_GROUPS = 100
_LABEL_SCORES = {
    "ari": "ARI",
    "ami": "AMI",
    "v_score": "V-score",
    "fmi": "FMI",
    "silhouette": "Silhouette",
    "label_score": "Label score",
}
_FEWEST_CELLS, _CELLS_SHOWN = 10, 500


class Assay(ABC):
    """One count matrix on its way to results. Creating it checks the input; nothing trains before `run`."""

    name: ClassVar[str]
    features: ClassVar[str]
    model_name: ClassVar[str]
    # Up to so many entries, the denoised matrix is by default a layer; above, it goes to `large_denoised`.
    most_layer_entries: ClassVar[int]
    large_denoised: ClassVar[str]

    def __init__(self, data: Data, options: Options, *, mod: str | None, layer: str | None) -> None:
        self.data, self.options, self.mod, self.layer = data, options, mod, layer
        self.adata = adata = modality(data, mod)
        layer_matrix(adata, layer)
        if adata.n_obs < _FEWEST_CELLS:
            raise ValueError(
                f"There are {adata.n_obs} cells, and an analysis needs at least {_FEWEST_CELLS}."
            )
        for key in filter(None, (options.batch_key, options.groupby)):
            adata.obs[key] = obs_column(data, key, mod)
        if options.groupby:
            check_groups(adata, options.groupby)
        self.cluster_key = _free_name("louvain", adata.obs)
        self.groupby = options.groupby or self.cluster_key
        self.embedding_key = f"X_{self.model_name.lower()}"
        self.denoised, entries = options.denoised, adata.n_obs * adata.n_vars
        if self.denoised == "auto":
            self.denoised = "layer" if entries <= self.most_layer_entries else self.large_denoised
        if self.denoised == "layer":
            require_memory(4 * entries, f"A layer of denoised {self.features}", "Pass --denoised zarr.")
        self.model = self._build_model()

    @abstractmethod
    def _build_model(self) -> Any:
        """Check what is particular to this assay, and return its untrained model."""

    @abstractmethod
    def _report_scores(self, section: Section) -> None:
        """Add the held-out scores beside their baselines."""

    def _set_up(self, **more: Any) -> Any:
        """Register the counts, which checks every one, and return the model's class."""
        kind = getattr(pt, self.model_name)
        setup = (
            partial(kind.setup_mudata, mod=self.mod) if isinstance(self.data, MuData) else kind.setup_anndata
        )
        options = self.options
        setup(
            self.data,
            layer=self.layer,
            batch_key=options.batch_key,
            allow_fractional=options.allow_fractional,
            **more,
        )
        return kind

    def run(self, run: Run) -> None:
        """Train, annotate the data, and write the model, the table of cells and a section of the report."""
        options, adata = self.options, self.adata
        logger.info("Training %s on %s.", self.model_name, self._size)
        self.model.train(
            options.max_epochs,
            accelerator="cpu" if options.cpu else "auto",
            checkpoint_dir=options.checkpoint_dir and options.checkpoint_dir / self.name,
        )
        self.model.save(run.draft / f"{self.model_name.lower()}_model")
        self._embed()
        cells = adata.obs[self._label_keys].copy()
        cells.insert(0, _free_name("cell", cells), adata.obs_names)
        for axis, values in enumerate(adata.obsm["X_umap"].T, 1):
            cells[_free_name(f"umap_{axis}", cells)] = values
        write_table(cells, run.draft / f"{self.name}_cells.csv")
        self._report(run.report.section(f"{self.name.upper()}: {self.model_name}"), self._store_denoised(run))

    @property
    def _size(self) -> str:
        return f"{self.adata.n_obs:,} cells x {self.adata.n_vars:,} {self.features}"

    @property
    def _label_keys(self) -> list[str]:
        keys = self.cluster_key, self.options.groupby, self.options.batch_key
        return list(dict.fromkeys(filter(None, keys)))

    def _embed(self) -> None:
        adata, options = self.adata, self.options
        adata.obsm[self.embedding_key] = self.model.get_latent_representation()
        pt.tl.cluster(
            adata,
            use_rep=self.embedding_key,
            resolution=options.resolution,
            key_added=self.cluster_key,
            rng=options.seed,
        )
        if "X_umap" in adata.obsm:
            adata.obsm[_free_name("X_umap_input", adata.obsm)] = adata.obsm["X_umap"]
        logger.info("Laying out the UMAP.")
        points, distances = adata.obsm[self.embedding_key], adata.obsp["distances"]
        adata.obsm["X_umap"] = umap_layout(points, distances, seed=options.seed)

    def _store_denoised(self, run: Run) -> str:
        """Store the denoised matrix, and return a sentence on where it is."""
        if self.denoised == "layer":
            key = _free_name("denoised", self.adata.layers)
            self.adata.layers[key] = self.model.get_denoised()
            return f"The denoised values are in the layer {key!r}."
        if self.denoised == "zarr":
            logger.info("Streaming the denoised %s to disk.", self.features)
            store = self.model.get_denoised(out=run.draft / f"{self.name}_denoised.zarr")
            return f"The denoised values are in {store.name}, which anndata.read_zarr opens."
        return (
            f"The denoised matrix ({4e-9 * self.adata.n_obs * self.adata.n_vars:,.1f} GB) is not stored. "
            "The saved model's get_denoised gives any part of it, and --denoised zarr writes it all."
        )

    def _report(self, section: Section, where_denoised: str) -> None:
        adata, options = self.adata, self.options
        n_clusters, n_latent = adata.obs[self.cluster_key].nunique(), adata.obsm[self.embedding_key].shape[1]
        section.text(
            f"{self._size}, embedded in {n_latent} dimensions. Louvain found {n_clusters} "
            f"cluster{'s' * (n_clusters != 1)}, in the column {self.cluster_key!r}. {where_denoised}"
        )
        self._report_scores(section)
        section.figure(
            f"{self.name}_umap",
            "UMAP",
            "The model saw no labels. Distances between islands mean little.",
            lambda: groups_on_umap(adata, self._label_keys),
        )
        if options.groupby:
            section.table(
                "Agreement with the labels",
                f"{options.groupby!r} against as many clusters as it has labels; 1 is best. The label score "
                "is the share of a cell's 50 nearest neighbours that carry its label.",
                self.label_scores.rename(_LABEL_SCORES).to_frame().T,
            )
        section.figure(
            f"{self.name}_denoised",
            "Raw beside denoised",
            "Any smoothing tidies a heatmap, so judge by the held-out scores. Run tests on raw counts.",
            self._draw_denoised,
        )
        if self.model.history:
            section.figure(
                f"{self.name}_history",
                "Training",
                "The model keeps the weights with the lowest validation loss.",
                lambda: pt.pl.history(self.model),
            )

    @cached_property
    def label_scores(self) -> pd.Series:
        """How well the embedding separates the groups."""
        return pt.tl.score_embedding(
            self.adata,
            use_rep=self.embedding_key,
            label_key=self.groupby,
            resolution="match",
            rng=self.options.seed,
        )

    def _draw_denoised(self) -> Any:
        """Denoise only the cells that are shown, since the whole matrix may not fit in memory."""
        adata, rng = self.adata, np.random.default_rng(self.options.seed)
        rows = sample_cells(adata.n_obs, obs_groups(adata, self.groupby, None), _CELLS_SHOWN, rng)
        counts = layer_matrix(adata, self.layer)[rows]
        sample = AnnData(counts, obs=adata.obs.iloc[rows].copy(), var=pd.DataFrame(index=adata.var_names))
        if self.layer is not None:
            sample.layers[self.layer] = counts
        if self.features == "peaks":
            # Marks the features as peaks, whatever their names.
            sample.varm["sequence"] = np.empty((adata.n_vars, 0), np.uint8)
        return pt.pl.denoised(sample, self.model.get_denoised(sample), groupby=self.groupby, rng=rng)


def check_groups(adata: AnnData, key: str) -> None:
    """Raise unless a column of `obs` holds a number of groups that figures and rankings can use."""
    n_groups = len(obs_groups(adata, key, None).categories)
    if not 2 <= n_groups <= min(MOST_GROUPS, adata.obs[key].count() - 1):
        raise ValueError(
            f"--groupby needs from 2 to {MOST_GROUPS} groups of cells, and {key!r} has {n_groups:,}."
        )


def _free_name(name: str, taken: Any) -> str:
    """Return a name that replaces nothing of the user's."""
    while name in taken:
        name += "_new"
    return name
