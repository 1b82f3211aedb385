"""The PROTRAIT model."""

import logging
import warnings
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData
from scipy import sparse

from protrait._access import Data, obs_groups
from protrait.atac.cells.depth_null import DepthNull
from protrait.atac.config import PRESETS, ProtraitConfig
from protrait.atac.encoder.build import build_encoder
from protrait.atac.fit import Fit
from protrait.atac.held_out import METRICS
from protrait.atac.interfaces import CellWeights, Encoder
from protrait.atac.module import AccessibilityModule
from protrait.atac.paper.dropouts import DropoutSearch
from protrait.atac.paper.fit import JointFit, JointModule
from protrait.data.counts import Chunk
from protrait.data.memory import require_memory
from protrait.io.jaspar import representatives
from protrait.model.base import PRESET, CountModel, Preset
from protrait.model.results import block_rows, group_means, stack
from protrait.model.schema import Schema
from protrait.model.sequences import as_codes, has_sequence, stored_sequences, training_sequences
from protrait.stats.held_out import Score
from protrait.stats.louvain import louvain
from protrait.stats.neighbors import connectivities, nearest_neighbors

logger = logging.getLogger(__name__)

# As in `tl.cluster` and scanpy.
_N_NEIGHBORS = 15


class PROTRAIT(CountModel):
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
    n_latent
        Dimensions of the embedding; `None` takes them from the data. This and each option below overrides
        the preset, whose values :doc:`/protrait` lists.
    length
        Bases read around each peak; `None` for as many as are stored.
    encoder, position
        The layer that mixes positions, and how it is told where they are.
    n_filters, known_filters
        The number of motif filters, and the share of them that starts from JASPAR.
    stem_pool, both_strands
        Bases for each token, and whether each filter scans both strands.
    width, n_heads, feed_forward
        The sizes of a block.
    pools
        One block for each pooling factor.
    sampling_factor
        ProbDep attention keeps this many times the log of the number of tokens as queries.
    embedder_width, dropout
        The size and the dropout rate of the last layers.
    direct_path
        Add a linear map of the motif counts, and with it each peak's overall level.
    site_pairs
        Use the parts that let attention learn that two motifs act only near each other.
    joint
        Learn the cells' weights with the encoder, from a random start, as the paper does.
    denoiser
        The default `method` of :meth:`get_denoised`.
    batch_size, learning_rate, patience
        Peaks in a step, the optimiser's rate, and epochs without progress before training stops.

    See Also
    --------
    DGAN : The model of scRNA-seq counts.
    protrait.tl.tf_activity, protrait.tl.ism, protrait.tl.variant_effects

    References
    ----------
    Wang, Zhang, Yu, Zhang, Liu and Zou, Int. J. Mol. Sci. 24(5):4784, 2023, doi:10.3390/ijms24054784.

    Examples
    --------
    >>> pt.pp.add_sequences(atac, "hg38.fa")
    >>> pt.PROTRAIT.setup_anndata(atac, batch_key="donor")
    >>> model = pt.PROTRAIT(atac)
    >>> model.train()
    >>> atac.obsm["X_protrait"] = model.get_latent_representation()
    """

    presets = PRESETS
    config: ProtraitConfig
    module: AccessibilityModule

    def __init__(
        self,
        adata: Data,
        *,
        preset: Literal["default", "paper"] = "default",
        seed: int | None = None,
        taxon: str = "vertebrates",
        n_latent: int | Preset | None = PRESET,
        length: int | Preset | None = PRESET,
        encoder: Literal["probdep", "transformer", "longformer", "gru", "none"] | Preset = PRESET,
        position: Literal["fixed", "learned", "rotary", "none"] | Preset = PRESET,
        n_filters: int | Preset = PRESET,
        known_filters: float | Preset = PRESET,
        stem_pool: int | Preset = PRESET,
        both_strands: bool | Preset = PRESET,
        width: int | Preset = PRESET,
        n_heads: int | Preset = PRESET,
        feed_forward: int | Preset = PRESET,
        pools: tuple[int, ...] | Preset = PRESET,
        sampling_factor: float | Preset = PRESET,
        embedder_width: int | Preset = PRESET,
        dropout: float | Preset = PRESET,
        direct_path: bool | Preset = PRESET,
        site_pairs: bool | Preset = PRESET,
        joint: bool | Preset = PRESET,
        denoiser: Literal["posterior", "mixture"] | Preset = PRESET,
        batch_size: int | Preset = PRESET,
        learning_rate: float | Preset = PRESET,
        patience: int | Preset = PRESET,
    ) -> None:
        representatives(taxon, 1)
        super().__init__(adata, preset=preset, seed=seed, options=locals())
        if self.config.joint and (self.schema.batch.key is not None or not self.modality.use_sequence):
            raise ValueError(
                "The paper's method needs sequence and has no batch term. Use the default preset."
            )

    def _build_module(self) -> AccessibilityModule:
        encoder = None
        if self.modality.use_sequence:
            length = self.config.length or stored_sequences(self.modality.anndata(self.adata)).shape[1]
            self.config = replace(self.config, length=length)
            # Unless it is given, the encoder's size is known only once the counts have chosen the rank.
            encoder = build_encoder(self.config, self.config.n_latent) if self.config.n_latent else None
        return (JointModule if self.config.joint else AccessibilityModule)(encoder)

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

        Returns
        -------
        None. Writes scvi-tools' keys to `uns`, and the batch codes to `obs["_protrait_batch"]`.

        See Also
        --------
        setup_mudata, protrait.pp.add_sequences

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

        Parameters
        ----------
        mdata, mod
            The MuData, and the name of its peaks.
        layer, batch_key, allow_fractional, use_sequence
            As for :meth:`setup_anndata`. `batch_key` may be a column of the modality or of the MuData.

        Returns
        -------
        None.

        See Also
        --------
        setup_anndata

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
        if (peaks := schema.modalities["X"]).use_sequence:
            stored_sequences(peaks.anndata(data))
            if not has_sequence(peaks.anndata(data)).any():
                raise ValueError(
                    "No peak has sequence. Check the genome, or set up with `use_sequence=False`."
                )

    def train(
        self,
        max_epochs: int | None = None,
        *,
        accelerator: str = "auto",
        devices: Any = "auto",
        checkpoint_dir: str | Path | None = None,
        **trainer_kwargs: Any,
    ) -> None:
        """Fit the model. Training stops by itself and keeps the best weights; a second call continues it.

        Parameters
        ----------
        max_epochs
            The most passes over the training peaks. By default it follows their number.
        accelerator
            `"cpu"`, `"gpu"`, or `"auto"` for a GPU if there is one.
        devices
            As for Lightning, but `"auto"` is one device, or one for each `torchrun` process.
        checkpoint_dir
            Keep a checkpoint here after each epoch, and resume from it if there is one.
        **trainer_kwargs
            Passed to Lightning's `Trainer`, such as `max_time` or `enable_progress_bar`.

        Returns
        -------
        None. If training fails, the model stays as it was.

        See Also
        --------
        evaluate, history

        Examples
        --------
        >>> model.train(max_time={"minutes": 10})
        """
        options = {"accelerator": accelerator, "devices": devices, "checkpoint_dir": checkpoint_dir}
        with self._training(max_epochs, **options, **trainer_kwargs) as run:
            counts, peaks, sequences = self._counts(None), self.modality, None
            what = f"Modelling {counts.design.n_batches:,} batches"
            require_memory(DepthNull.n_bytes(counts.shape, counts.design), what, "Use a coarser `batch_key`.")
            if peaks.use_sequence and self.config.length:
                sequences = training_sequences(
                    peaks.anndata(self.adata), peaks.features, self.config.length, self.seed
                )
            keys = pd.util.hash_array(np.array(peaks.var_names, dtype=object)).view(np.int64)
            method = JointFit if self.config.joint else Fit
            fit = method(self.module, counts, sequences, keys, config=self.config, seed=self.seed)
            fit.train(max_epochs, run)
            self.config = replace(self.config, n_latent=self.module.w.shape[1])
        self._report()

    def _report(self) -> None:
        scores = self.evaluate()
        parts = [
            f"{name} {row.model:.3f} (baseline {row.baseline:.3f})"
            for name, row in scores.dropna().iterrows()
        ]
        logger.info("Held out, beside depth alone: %s.", ", ".join(parts) or "too little data to score")
        no_gain = {"denoising": not self._beats_baseline("denoising_bits")}
        no_gain["predicting from sequence"] = (
            bool(self.modality.use_sequence) and not self.sequence_beats_baseline
        )
        if tasks := " or ".join(task for task, failed in no_gain.items() if failed):
            warnings.warn(
                f"On held-out data, the model is no better than its baseline at {tasks}.", stacklevel=3
            )

    def evaluate(self) -> pd.DataFrame:
        """Return scores on data that the scored fit never saw, beside a baseline with no model.

        Returns
        -------
        Columns `model`, `baseline` and `standard_error` (of their difference), for these rows:

        `auroc_cell`
            Validation peaks, ranked within each cell by their sequence.
        `auroc_peak`
            Cells, ranked within each validation peak. The baseline is depth.
        `sequence_bits`
            What the sequence tells, beyond depth, of which cells have a validation peak open, per open entry.
        `denoising_bits`
            How much better than the peaks' means the model finds hidden entries among the zeros, per entry.

        See Also
        --------
        sequence_beats_baseline

        Examples
        --------
        >>> model.evaluate().loc["auroc_peak"]
        """
        self._require_trained()
        columns = ["model", "baseline", "standard_error"]
        table = pd.DataFrame(
            self.module.scores.double().cpu().numpy(), pd.Index(METRICS, name="metric"), columns
        )
        return table if self.modality.use_sequence else table.loc[["denoising_bits"]]

    @property
    def sequence_beats_baseline(self) -> bool:
        """Whether sequence tells cells apart on validation peaks. If not, TF activity and ISM mean little."""
        return self.is_trained_ and bool(self.modality.use_sequence) and self._beats_baseline("sequence_bits")

    def _beats_baseline(self, metric: str) -> bool:
        return Score(*self.evaluate().loc[metric]).beats_baseline

    def get_latent_representation(self, adata: Data | None = None) -> np.ndarray:
        """Return the cells' embedding `w`.

        Parameters
        ----------
        adata
            Training cells or new ones, in any order. Defaults to the model's own data.

        Returns
        -------
        A float32 array of cells x latent dimensions, in the order of `adata`.

        See Also
        --------
        protrait.tl.cluster, protrait.tl.score_embedding

        Examples
        --------
        >>> atac.obsm["X_protrait"] = model.get_latent_representation()
        """
        return self.cell_weights(self.adata if adata is None else adata).w.cpu().numpy().copy()

    def cell_weights(self, adata: Data | None) -> CellWeights:
        """Return `w` and `b` for the cells of `adata` or, given `None`, for the training cells."""
        self._require_trained()
        if adata is None:
            return self.module.training_cells
        return CellWeights.joined(map(self.module.cell_embedding(), self._counts(adata).chunks()))

    @property
    def encoder(self) -> Encoder:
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

        See Also
        --------
        protrait.pl.denoised, predict

        Examples
        --------
        >>> model.get_denoised(groupby="louvain")
        """
        self._require_trained()
        module, embed = self.module, self.module.cell_embedding()
        if transform_batch is not None and self.schema.batch.key is None:
            raise ValueError("`transform_batch` needs a `batch_key` at setup.")
        common_batch = None if transform_batch is None else self.schema.batch.codes([transform_batch])
        method, search = method or self.config.denoiser, None
        if method not in ("posterior", "mixture"):
            raise ValueError(f"`method` must be 'posterior' or 'mixture', got {method!r}.")
        if method == "mixture" and groupby is None:
            search = self._dropout_search(adata, cluster_key, threshold)

        def denoise(chunk: Chunk, columns: np.ndarray) -> np.ndarray:
            cells = embed(chunk)
            cells = (
                module.for_denoising(cells) if groupby is None else cells.at_depth(module.reference_log_depth)
            )
            batches = chunk.design.batches if common_batch is None else common_batch
            block = module.probabilities(cells, batches, columns).cpu().numpy()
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
            clusters = obs_groups(self._data(adata), cluster_key, self.modality.mod).codes.astype(int) + 1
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

        See Also
        --------
        protrait.tl.ism, protrait.tl.variant_effects

        Examples
        --------
        >>> model.predict(["AGATAAGG" * 168], groupby="louvain")
        """
        effects = self.encoder.encode(as_codes(sequences, self.encoder.length))
        cells = self.cell_weights(self.adata if adata is None else adata)
        if groupby is not None:
            groups = obs_groups(self._data(adata), groupby, self.modality.mod)
            cells = cells.at_depth(self.module.b.median())
        n_rows = block_rows(len(effects))
        parts = (slice(start, start + n_rows) for start in range(0, len(cells), n_rows))
        blocks = ((rows, cells[rows].logits(effects).sigmoid_().cpu().numpy()) for rows in parts)
        if groupby is not None:
            return group_means(blocks, groups, pd.RangeIndex(len(effects)))
        return stack(blocks, (len(cells), len(effects)), ways_out="Pass fewer sequences, or `groupby=`.")
