"""The PROTRAIT model."""

import logging
import math
import warnings
import zlib
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from anndata import AnnData
from mudata import MuData
from scipy import sparse

from protrait._access import Data, obs_groups
from protrait.io.counts import Chunk
from protrait.io.jaspar import representatives
from protrait.metrics.louvain import louvain
from protrait.metrics.neighbors import connectivities, nearest_neighbors
from protrait.model.base import CountModel
from protrait.model.protrait_config import PRESETS, ProtraitConfig
from protrait.model.results import block_rows, group_means, stack
from protrait.model.schema import Schema
from protrait.model.sequences import as_codes, has_sequence, stored_sequences, training_sequences
from protrait.nn.accessibility import AccessibilityModule, probabilities
from protrait.nn.encoder import SequenceEncoder
from protrait.nn.motif_scan import FILTER_WIDTH
from protrait.nn.stem import MotifStem
from protrait.train.dropouts import DropoutSearch
from protrait.train.encoder_plan import EncoderPlan, JointPlan, PeakPlan, start_from_ridge
from protrait.train.held_out import METRICS
from protrait.train.open_peaks import OpenPeaks
from protrait.train.placement import CellPlacer
from protrait.train.protrait_fit import Fit, Sequences

logger = logging.getLogger(__name__)

# By default, training sees at most about this many peaks, within these numbers of epochs.
_PEAK_BUDGET, _FEWEST_EPOCHS, _MOST_EPOCHS = 1_200_000, 4, 60
# On few peaks an epoch is too short to judge, so patience lasts at least this many steps.
_PATIENT_STEPS = 200
_CONVINCING_ERRORS = 2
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
    config: ProtraitConfig
    module: AccessibilityModule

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

    def _build_module(self) -> AccessibilityModule:
        if self.config.length is None and self.schema.use_sequence:
            self.config = replace(
                self.config, length=stored_sequences(self.schema.anndata(self._data(None))).shape[1]
            )
        config, encoder = self.config, None
        # The encoder's size is known only once the counts have chosen the rank.
        if self.schema.use_sequence and config.n_latent and config.length:
            encoder = SequenceEncoder(config, length=config.length, n_latent=config.n_latent)
            if isinstance(encoder.stem, MotifStem) and (
                n_known := round(config.known_filters * config.n_filters)
            ):
                motifs = representatives(config.taxon, n_known)
                encoder.stem.start_from(
                    [torch.tensor(m.cropped(FILTER_WIDTH).log_odds(0.02)).float() for m in motifs]
                )
        return AccessibilityModule(encoder, n_latent=config.n_latent or 0)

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

        Examples
        --------
        >>> model.train(max_time={"minutes": 10})
        """
        if max_epochs is not None and max_epochs < 1:
            raise ValueError(f"`max_epochs` must be at least 1, got {max_epochs}.")
        run = {
            "accelerator": accelerator,
            "devices": devices,
            "checkpoint_dir": checkpoint_dir,
            **trainer_kwargs,
        }
        peak_keys = self.module.peak_keys.cpu().numpy() if self.is_trained_ else self._peak_keys()
        matrix, sequences = OpenPeaks(self._counts(None)), None
        if self.schema.use_sequence and self.config.length:
            adata = self.schema.anndata(self.adata)
            sequences = training_sequences(adata, self.schema.features, self.config.length, self.seed)
        fit = Fit(matrix, sequences, peak_keys, n_batches=self.schema.n_batches, seed=self.seed)
        run["data_checksum"] = zlib.crc32(np.sort(fit.cell_keys).tobytes())
        self.module.cpu()
        if self.config.joint:
            self._train_jointly(fit, max_epochs, run)
        else:
            self._train_in_stages(fit, max_epochs, run)
        self.module.to(next(self.module.parameters(), torch.empty(0)).device).eval()
        self.is_trained_ = True
        self._report()

    def _train_in_stages(self, fit: Fit, max_epochs: int | None, run: dict[str, Any]) -> None:
        like = torch.from_numpy(self.get_latent_representation()) if self.is_trained_ else None
        seen = fit.embed_seen(self.config.n_latent, like)
        if not self.is_trained_:
            self.config = replace(self.config, n_latent=seen.cells.shape[1] - 1)
            with self._seeded():
                self.module = self._build_module().eval()
        encoder, sequences = self.module.encoder, fit.sequences
        if encoder is not None and sequences is not None and len(sequences.training):
            if not self.is_trained_:
                logger.info("Starting the filters from JASPAR's motifs for %s.", self.config.taxon)
                start_from_ridge(
                    encoder,
                    sequences.windows,
                    torch.from_numpy(sequences.training),
                    seen.centroids,
                    seen.peak_sums,
                )
            self._train_on_peaks(
                EncoderPlan,
                encoder,
                sequences,
                max_epochs,
                run,
                centroids=seen.centroids,
                peak_sums=seen.peak_sums,
            )
        fit.finish(self.module, seen)

    def _train_jointly(self, fit: Fit, max_epochs: int | None, run: dict[str, Any]) -> None:
        assert self.module.encoder is not None and fit.sequences is not None
        with self._seeded():
            head = fit.random_head(self.module.n_latent)
        if self.is_trained_:
            cells = self._cell_weights(None)
            head.load_state_dict({"weight": cells[:, :-1], "bias": cells[:, -1]})
        network = torch.nn.Sequential(self.module.encoder, head)
        self._train_on_peaks(
            JointPlan, network, fit.sequences, max_epochs or _MOST_EPOCHS, run, by_peak=fit.seen_by_peak()
        )
        fit.finish_joint(self.module, head)

    def _train_on_peaks(
        self,
        kind: type[PeakPlan],
        network: torch.nn.Module,
        sequences: Sequences,
        max_epochs: int | None,
        run: dict[str, Any],
        **targets: Any,
    ) -> None:
        config, n_peaks = self.config, len(sequences.training)
        plan = kind(
            network,
            sequences.windows,
            sequences.training,
            sequences.validation,
            batch_size=config.batch_size,
            learning_rate=config.learning_rate,
            patience=max(config.patience, min(math.ceil(_PATIENT_STEPS * config.batch_size / n_peaks), 10)),
            seed=self.seed,
            **targets,
        )
        self._run(
            plan,
            max_epochs=max_epochs or int(np.clip(_PEAK_BUDGET // n_peaks, _FEWEST_EPOCHS, _MOST_EPOCHS)),
            **run,
        )

    def _peak_keys(self) -> np.ndarray:
        return pd.util.hash_array(np.array(self.schema.var_names, dtype=object)).view(np.int64)

    def _report(self) -> None:
        scores = self.evaluate()
        parts = [
            f"{name} {row.model:.3f} (baseline {row.baseline:.3f})"
            for name, row in scores.dropna().iterrows()
        ]
        logger.info("Held out, beside depth alone: %s.", ", ".join(parts) or "too little data to score")
        no_gain = {"denoising": not self._beats_baseline("denoising_bits")}
        no_gain["predicting from sequence"] = (
            bool(self.schema.use_sequence) and not self.sequence_beats_baseline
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

        Examples
        --------
        >>> model.evaluate().loc["auroc_peak"]
        """
        self._require_trained()
        columns = ["model", "baseline", "standard_error"]
        table = pd.DataFrame(
            self.module.scores.double().cpu().numpy(), pd.Index(METRICS, name="metric"), columns
        )
        return table if self.schema.use_sequence else table.loc[["denoising_bits"]]

    @property
    def sequence_beats_baseline(self) -> bool:
        """Whether sequence tells cells apart on validation peaks. If not, TF activity and ISM mean little."""
        return self.is_trained_ and bool(self.schema.use_sequence) and self._beats_baseline("sequence_bits")

    def _beats_baseline(self, metric: str) -> bool:
        score = self.evaluate().loc[metric]
        return bool(score.model - score.baseline > _CONVINCING_ERRORS * score.standard_error)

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

    def _cell_weights(self, adata: Data | None) -> torch.Tensor:
        """Return `[w, b]` for each cell, on the module's device."""
        self._require_trained()
        if adata is None and self.adata is None:
            return self.module.cells
        place = CellPlacer(self.module)
        return torch.cat([place(chunk) for chunk in self._counts(adata).chunks()])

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
                    chunk.batches if common_batch is None else common_batch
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
