"""The PROTRAIT model."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from anndata import AnnData
from mudata import MuData
from scipy import sparse

from protrait._access import Data, obs_groups
from protrait.atac.cells.placement import CellPlacer
from protrait.atac.config import PRESETS
from protrait.atac.encoder.network import SequenceEncoder
from protrait.atac.module import probabilities
from protrait.atac.paper.dropouts import DropoutSearch
from protrait.data.counts import Chunk
from protrait.io.jaspar import representatives
from protrait.model.protrait_training import ProtraitTraining
from protrait.model.results import block_rows, group_means, stack
from protrait.model.schema import Schema
from protrait.model.sequences import as_codes, has_sequence, stored_sequences
from protrait.stats.louvain import louvain
from protrait.stats.neighbors import connectivities, nearest_neighbors

_N_NEIGHBORS = 15


class PROTRAIT(ProtraitTraining):
    """Embeds cells, denoises accessibility and predicts it from DNA (Wang et al., 2023).

    Parameters
    ----------
    adata
        Data that :meth:`setup_anndata` or :meth:`setup_mudata` has registered.
    preset
        `"default"`, or `"paper"` for the method as published.
    seed
        Defaults to `scvi.settings.seed`, then 0.
    taxon
        The JASPAR taxon whose motifs start the filters, and in which TF names are looked up.
    **options
        Single settings that override the preset, such as `n_latent`, `length`, `encoder` or `position`.

    Examples
    --------
    >>> pt.pp.add_sequences(atac, "hg38.fa")
    >>> pt.PROTRAIT.setup_anndata(atac, batch_key="donor")
    >>> model = pt.PROTRAIT(atac)
    >>> model.train()
    >>> atac.obsm["X_protrait"] = model.get_latent_representation()
    """

    presets = PRESETS

    def __init__(
        self,
        adata: Data,
        *,
        preset: str = "default",
        seed: int | None = None,
        taxon: str = "vertebrates",
        **options: Any,
    ) -> None:
        representatives(taxon, 1)
        super().__init__(adata, preset=preset, seed=seed, options={"taxon": taxon, **options})
        if self.config.joint and (self.schema.batch_key is not None or not self.schema.use_sequence):
            raise ValueError(
                "The paper's method needs sequence and has no batch term. Use the default preset."
            )

    @classmethod
    def setup_anndata(
        cls,
        adata: AnnData,
        *,
        layer: str | None = None,
        batch_key: str | None = None,
        allow_fractional: bool = False,
        use_sequence: bool = True,
    ) -> None:
        """Check every count, and register where the counts and batches are.

        Parameters
        ----------
        adata
            Cells x peaks, in memory or backed, after :func:`protrait.pp.add_sequences`.
        layer
            The layer of raw counts, or `None` for `X`. Counts are binarised.
        batch_key
            The column of `obs` that names each cell's batch.
        allow_fractional
            Admit estimated, fractional counts.
        use_sequence
            If False, the model needs no genome, and only embeds and denoises.

        Examples
        --------
        >>> pt.PROTRAIT.setup_anndata(atac, layer="counts", batch_key="donor")
        """
        cls._setup(
            adata,
            layer=layer,
            batch_key=batch_key,
            allow_fractional=allow_fractional,
            use_sequence=use_sequence,
        )

    @classmethod
    def setup_mudata(
        cls,
        mdata: MuData,
        *,
        mod: str,
        layer: str | None = None,
        batch_key: str | None = None,
        allow_fractional: bool = False,
        use_sequence: bool = True,
    ) -> None:
        """Do as :meth:`setup_anndata` for the modality `mod`, paired or not.

        `batch_key` may be a column of the modality or of the MuData.

        Examples
        --------
        >>> pt.PROTRAIT.setup_mudata(mdata, mod="atac")
        """
        cls._setup(
            mdata,
            mod=mod,
            layer=layer,
            batch_key=batch_key,
            allow_fractional=allow_fractional,
            use_sequence=use_sequence,
        )

    @classmethod
    def _check(cls, data: Data, schema: Schema) -> None:
        super()._check(data, schema)
        if schema.use_sequence:
            stored_sequences(schema.anndata(data))
            if not has_sequence(schema.anndata(data)).any():
                raise ValueError(
                    "No peak has sequence. Check the genome, or set up with `use_sequence=False`."
                )

    def get_latent_representation(self, adata: Data | None = None) -> np.ndarray:
        """Return the embedding `w`, cells x latent.

        Parameters
        ----------
        adata
            Training cells or new ones, in any order. Defaults to the model's own data.

        Examples
        --------
        >>> atac.obsm["X_protrait"] = model.get_latent_representation()
        """
        return self._cell_weights(adata)[:, :-1].cpu().numpy().copy()

    @property
    def encoder(self) -> SequenceEncoder:
        """The trained sequence encoder."""
        self._require_trained()
        if self.module.encoder is None:
            raise ValueError("This model was set up with `use_sequence=False`, so it cannot read DNA.")
        return self.module.encoder

    def get_denoised(
        self,
        adata: Data | None = None,
        *,
        var_names: Any = None,
        groupby: str | None = None,
        out: str | Path | None = None,
        overwrite: bool = False,
        transform_batch: str | None = None,
        method: Literal["posterior", "mixture"] | None = None,
        cluster_key: str | None = None,
        threshold: float = 0.5,
    ) -> np.ndarray | pd.DataFrame | Path:
        """Return denoised accessibility, from 0 to 1.

        An observed peak stays 1. A zero gets the probability that it would have been seen at one reference
        depth, the same for all cells; under the paper preset, at the cell's own depth.

        Parameters
        ----------
        adata
            Training cells or new ones, in any order. Defaults to the model's own data.
        var_names
            Return only these peaks.
        groupby
            A column of `obs`. Return each group's mean probability at the reference depth, observed or not.
        out
            Stream the result to a Zarr store at this path, which `anndata.read_zarr` opens.
        overwrite
            Replace a store at `out`.
        transform_batch
            Give every cell this batch's peak offsets instead of its own batch's.
        method
            `"mixture"`, the paper preset's default, replaces only the entries that a Gamma-Normal mixture
            finds to be likely dropouts. It holds the counts in memory. `"posterior"` replaces every zero.
        cluster_key
            For `"mixture"`, the column of `obs` with the clusters. By default, Louvain finds them.
        threshold
            For `"mixture"`, the dropout probability from which an entry is replaced.

        Returns
        -------
        A float32 array of cells x peaks; with `groupby`, a DataFrame of groups x peaks; with `out`, its path.

        Examples
        --------
        >>> model.get_denoised(groupby="louvain")
        """
        self._require_trained()
        module, place = self.module, CellPlacer(self.module)
        common_batch = None if transform_batch is None else self.schema.batch_codes([transform_batch])
        method, search = method or self.config.denoiser, None
        if method not in ("posterior", "mixture"):
            raise ValueError(f"`method` must be 'posterior' or 'mixture', got {method!r}.")
        if method == "mixture" and groupby is None:
            search = self._dropout_search(adata, cluster_key, threshold)

        def denoise(chunk: Chunk, columns: np.ndarray) -> np.ndarray:
            cells, offsets = place(chunk), None
            if groupby is not None or not self.config.joint:
                cells[:, -1] = module.reference_log_depth
            if module.batch_offsets.numel():
                offsets = module.batch_offsets[:, columns][
                    chunk.design.batches if common_batch is None else common_batch
                ]
            block = probabilities(cells, module.peak_effects[columns], offsets).cpu().numpy()
            if search is not None:
                return search.recover(chunk.rows, columns, block)
            if groupby is None:
                block[chunk.counts[:, columns].nonzero()] = 1
            return block

        return self._gather_denoised(
            denoise, adata, var_names=var_names, groupby=groupby, out=out, overwrite=overwrite
        )

    def _dropout_search(self, adata: Data | None, cluster_key: str | None, threshold: float) -> DropoutSearch:
        if not 0 <= threshold <= 1:
            raise ValueError(f"`threshold` is a probability from 0 to 1, got {threshold!r}.")
        counts = sparse.vstack([chunk.counts for chunk in self._counts(adata).chunks()], format="csr")
        if cluster_key is not None:
            # Unlabelled cells, with code -1, form one more cluster.
            clusters = obs_groups(self._data(adata), cluster_key, self.schema.mod).codes.astype(int) + 1
        elif counts.shape[0] <= _N_NEIGHBORS:
            clusters = np.zeros(counts.shape[0], int)
        else:
            neighbors = nearest_neighbors(self.get_latent_representation(adata), _N_NEIGHBORS - 1)
            clusters = louvain(connectivities(*neighbors), seed=self.seed)
        return DropoutSearch(counts, clusters, threshold)

    def predict(
        self, sequences: str | Iterable[str], *, groupby: str | None = None, adata: Data | None = None
    ) -> np.ndarray | pd.DataFrame:
        """Predict from DNA alone in which cells each sequence would be seen open.

        Parameters
        ----------
        sequences
            DNA strings. Each is cropped, or padded with N, around its centre to the model's length.
        groupby
            A column of `obs`. Return each group's mean, with all cells at the training cells' median depth.
        adata
            The cells. Defaults to the model's own data.

        Returns
        -------
        Probabilities at each cell's own depth, cells x sequences; with `groupby`, a DataFrame.

        Examples
        --------
        >>> model.predict(["AGATAAGG" * 168], groupby="louvain")
        """
        effects, cells = (
            self.encoder.encode(as_codes(sequences, self.encoder.length)),
            self._cell_weights(adata),
        )
        if groupby is not None:
            groups = obs_groups(self._data(adata), groupby, self.schema.mod)
            cells = torch.cat([cells[:, :-1], self.module.cells[:, -1].median().expand(len(cells), 1)], dim=1)
        n_rows = block_rows(len(effects))
        parts = (slice(start, start + n_rows) for start in range(0, len(cells), n_rows))
        blocks = ((rows, probabilities(cells[rows], effects).cpu().numpy()) for rows in parts)
        if groupby is not None:
            return group_means(blocks, groups, pd.RangeIndex(len(effects)))
        return stack(blocks, (len(cells), len(effects)), ways_out="Pass fewer sequences, or `groupby=`.")
