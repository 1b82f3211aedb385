"""How a PROTRAIT is built, trained and scored."""

import logging
import math
import warnings
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from protrait._access import Data
from protrait._arguments import require_epochs
from protrait.atac.cells.placement import CellPlacer
from protrait.atac.config import ProtraitConfig
from protrait.atac.encoder.direct_path import start_from_ridge
from protrait.atac.encoder.motif_scan import FILTER_WIDTH
from protrait.atac.encoder.network import SequenceEncoder
from protrait.atac.encoder.plan import EncoderPlan, JointPlan, PeakPlan
from protrait.atac.encoder.stem import MotifStem
from protrait.atac.fit import Fit, Sequences
from protrait.atac.held_out import METRICS
from protrait.atac.module import AccessibilityModule
from protrait.atac.open_peaks import OpenPeaks
from protrait.engine.threads import own_threads
from protrait.io.jaspar import representatives
from protrait.model.base import CountModel
from protrait.model.sequences import stored_sequences, training_sequences

logger = logging.getLogger(__name__)

# By default, training sees at most about this many peaks, within these numbers of epochs.
_PEAK_BUDGET, _FEWEST_EPOCHS, _MOST_EPOCHS = 1_200_000, 4, 60
# On few peaks an epoch is too short to judge, so patience lasts at least this many steps.
_PATIENT_STEPS = 200
_CONVINCING_ERRORS = 2


class ProtraitTraining(CountModel):
    """The part of PROTRAIT that fits its module."""

    config: ProtraitConfig
    module: AccessibilityModule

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
        require_epochs(max_epochs)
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
        self.module.to(self.module.device).eval()
        self.is_trained_ = True
        self._report()

    def _train_in_stages(self, fit: Fit, max_epochs: int | None, run: dict[str, Any]) -> None:
        like = self._cell_weights(None)[:, :-1] if self.is_trained_ else None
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
            with own_threads():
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

    def _cell_weights(self, adata: Data | None) -> torch.Tensor:
        """Return `[w, b]` for each cell, on the module's device."""
        self._require_trained()
        if adata is None and self.adata is None:
            return self.module.cells
        place = CellPlacer(self.module)
        return torch.cat([place(chunk) for chunk in self._counts(adata).chunks()])
