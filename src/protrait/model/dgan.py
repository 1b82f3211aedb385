"""DGAN, a variational autoencoder that denoises scRNA-seq counts."""

import logging
import warnings
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd
import torch
from anndata import AnnData
from mudata import MuData

from protrait._access import Data, positions
from protrait.data.counts import Chunk
from protrait.engine.threads import map_threads
from protrait.model.base import PRESET, CountModel, Preset
from protrait.model.results import block_rows, stack
from protrait.rna.module import DGANConfig, DGANModule
from protrait.rna.paper.module import PAPER, PaperModule
from protrait.rna.totals import row_blocks
from protrait.rna.train import train_module
from protrait.stats.held_out import Score

logger = logging.getLogger(__name__)


class DGAN(CountModel):
    """Denoise and embed scRNA-seq counts with a variational autoencoder (Pandey and Onkara).

    Parameters
    ----------
    adata
        Data that :meth:`setup_anndata` or :meth:`setup_mudata` has registered.
    preset
        `"default"` models counts and leaves genes without structure flat. `"paper"` is the published method.
    seed
        Defaults to `scvi.settings.seed`, then 0.
    likelihood
        `"nb"` on counts, or the paper's `"bernoulli"` on min-max scaled logs. This and each option below
        overrides the preset. The default preset's value stands first, and the paper's second.
    n_genes
        How many variable genes the encoder reads: 2,000; 1,000.
    n_latent
        `None` for a few more than the components that stand above noise, from 3 to 32; 500.
    n_hidden, activation
        The hidden layers: 64 and `"silu"`; 1,000 and `"tanh"`.
    n_pcs
        Principal components that the encoder starts from: 32; 0.
    n_factors
        The width of a linear layer before the genes: 32; 0.
    n_components
        Gaussians in the learned prior: 50; 0 for the standard normal.
    kl_weight
        The coefficient of the KL term: 1 in both.
    input_dropout
        The share of genes hidden from the encoder in each step: 0.2; 0.
    learning_rate, anneal
        0.02, or up to 1.4 times that in the shorter runs of deep cells, with a cosine decay; a flat 0.001.
    batch_size
        `None` for a tenth of the cells, up to 128; 100.
    epochs
        `None` to follow the number and depth of the cells, and stop early; 50.
    max_cells
        Above this many cells, training uses a sample that keeps rare ones: 20,000 in both, or fewer if cells
        have over 2,500 genes each.
    holdout
        `"molecules"`, `"entries"`, or in both presets `"auto"`: molecules if the counts look like UMIs.

    See Also
    --------
    PROTRAIT : The model of scATAC-seq counts.
    protrait.tl.cluster, protrait.tl.classify

    References
    ----------
    Pandey and Onkara, Deep Generative Autoencoder Network (DGAN), https://github.com/dikshap11/DGAN.

    Examples
    --------
    >>> pt.DGAN.setup_anndata(adata, batch_key="donor")
    >>> model = pt.DGAN(adata)
    >>> model.train()
    >>> adata.layers["denoised"] = model.get_denoised()
    """

    presets: ClassVar[dict[str, Any]] = {"default": DGANConfig(), "paper": PAPER}
    module: DGANModule

    def __init__(
        self,
        adata: Data,
        *,
        preset: Literal["default", "paper"] = "default",
        seed: int | None = None,
        likelihood: Literal["nb", "bernoulli"] | Preset = PRESET,
        n_genes: int | Preset = PRESET,
        n_latent: int | Preset | None = PRESET,
        n_hidden: int | Preset = PRESET,
        n_pcs: int | Preset = PRESET,
        n_factors: int | Preset = PRESET,
        n_components: int | Preset = PRESET,
        activation: Literal["silu", "tanh"] | Preset = PRESET,
        kl_weight: float | Preset = PRESET,
        input_dropout: float | Preset = PRESET,
        learning_rate: float | Preset = PRESET,
        anneal: bool | Preset = PRESET,
        batch_size: int | Preset | None = PRESET,
        epochs: int | Preset | None = PRESET,
        max_cells: int | Preset = PRESET,
        holdout: Literal["auto", "molecules", "entries"] | Preset = PRESET,
    ) -> None:
        super().__init__(adata, preset=preset, seed=seed, options=locals())

    def _build_module(self) -> DGANModule:
        return {"nb": DGANModule, "bernoulli": PaperModule}[self.config.likelihood](self.config)

    @classmethod
    def setup_anndata(
        cls,
        adata: AnnData,
        *,
        layer: str | None = None,
        batch_key: str | None = None,
        mask_layer: str | None = None,
        allow_fractional: bool = False,
    ) -> None:
        """Check every count, and register where the counts, batches and missing entries are.

        Parameters
        ----------
        adata
            Cells x genes, in memory or backed.
        layer
            The layer of raw counts, or `None` for `X`.
        batch_key
            The column of `obs` that names each cell's batch.
        mask_layer
            A layer that is true, or non-zero, where a value is missing. Whatever the counts hold
            there, even NaN, reaches neither the encoder nor the loss, and is imputed.
        allow_fractional
            Admit estimated, fractional counts. Normalised values are never right.

        Returns
        -------
        None. Writes scvi-tools' keys to `uns`, and the batch codes to `obs["_protrait_batch"]`.

        See Also
        --------
        setup_mudata

        Examples
        --------
        >>> pt.DGAN.setup_anndata(adata, layer="counts", batch_key="donor")
        """
        cls._setup(
            adata, layer=layer, batch_key=batch_key, mask_layer=mask_layer, allow_fractional=allow_fractional
        )

    @classmethod
    def setup_mudata(
        cls,
        mdata: MuData,
        *,
        mod: str,
        layer: str | None = None,
        batch_key: str | None = None,
        mask_layer: str | None = None,
        allow_fractional: bool = False,
    ) -> None:
        """Do as :meth:`setup_anndata` for the modality `mod`, paired or not.

        Parameters
        ----------
        mdata, mod
            The MuData, and the name of its genes.
        layer, batch_key, mask_layer, allow_fractional
            As for :meth:`setup_anndata`. `batch_key` may be a column of the modality or of the MuData.

        Returns
        -------
        None.

        See Also
        --------
        setup_anndata

        Examples
        --------
        >>> pt.DGAN.setup_mudata(mdata, mod="rna")
        """
        cls._setup(
            mdata,
            mod=mod,
            layer=layer,
            batch_key=batch_key,
            mask_layer=mask_layer,
            allow_fractional=allow_fractional,
        )

    def train(
        self,
        max_epochs: int | None = None,
        *,
        cells: Any = None,
        accelerator: str = "auto",
        devices: Any = "auto",
        checkpoint_dir: str | Path | None = None,
        **trainer_kwargs: Any,
    ) -> None:
        """Train the VAE, keep its best weights, fit every gene to it and score the result.

        Parameters
        ----------
        max_epochs
            The most passes over the training cells. By default it follows their number and depth.
        cells
            Train on these cells only, given as names or as a boolean mask. Getters still serve all cells.
        accelerator, devices
            As for :class:`lightning.Trainer`.
        checkpoint_dir
            Write a checkpoint there after each epoch, and carry on from one that is there.
        **trainer_kwargs
            For :class:`lightning.Trainer`, such as `max_time` or `enable_progress_bar`.

        Returns
        -------
        None. If training fails, the model stays as it was.

        See Also
        --------
        evaluate, history

        Examples
        --------
        >>> model.train(cells=adata.obs_names[::2])
        """
        options = {"accelerator": accelerator, "devices": devices, "checkpoint_dir": checkpoint_dir}
        with self._training(max_epochs, **options, **trainer_kwargs) as run:
            counts, rows = self._counts(None), self._training_rows(cells)
            self._require_every_batch(counts.design.batches, rows)
            score = train_module(
                self.module, counts, rows=rows, max_epochs=max_epochs, seed=self.seed, run=run
            )
        self._report(score)

    def get_latent_representation(self, adata: Data | None = None) -> np.ndarray:
        """Return each cell's posterior mean.

        Under the default preset, the dimensions are ordered and weighted by their effect on expression.

        Parameters
        ----------
        adata
            Any cells with the model's genes; by default, the model's own.

        Returns
        -------
        A float32 array of cells x latent dimensions, in the order of `adata`.

        See Also
        --------
        get_denoised, protrait.tl.cluster

        Examples
        --------
        >>> adata.obsm["X_dgan"] = model.get_latent_representation()
        """
        self._require_trained()
        counts, sizes = self._counts(adata), self.module.vae.sizes
        chunks = counts.chunks(block_rows(sizes.n_genes))
        with torch.no_grad():
            blocks = ((chunk.rows, self.module.latent(chunk).cpu().numpy()) for chunk in chunks)
            return stack(
                blocks, (counts.shape[0], sizes.n_latent), ways_out="Embed a part of the cells at a time."
            )

    def get_denoised(
        self,
        adata: Data | None = None,
        *,
        var_names: Any = None,
        groupby: str | None = None,
        out: str | Path | None = None,
        overwrite: bool = False,
        library_size: float | None = None,
        transform_batch: Any = None,
    ) -> np.ndarray | pd.DataFrame | Path:
        """Return expected counts, at each cell's own depth and in its own batch.

        Parameters
        ----------
        adata
            Any cells with the model's genes; by default, the model's own.
        var_names
            The genes to return; by default, all.
        groupby
            A column of `obs`. Return each group's mean, with all cells at one depth: `library_size`, or
            else the training cells' median.
        out, overwrite
            Stream the result to a Zarr store at this path, which :func:`anndata.read_zarr` opens.
        library_size
            Scale each cell so that all its genes add up to this.
        transform_batch
            Return every cell as it would look in this batch.

        Returns
        -------
        A float32 array of cells x genes in the order of `adata`, a DataFrame of groups x genes, or `out`.

        See Also
        --------
        evaluate, get_latent_representation

        Examples
        --------
        >>> model.get_denoised(var_names=["CD3E", "MS4A1"], groupby="cell_type")
        """
        self._require_trained()
        if library_size is not None and not 0 < library_size < np.inf:
            raise ValueError(f"`library_size` must be a positive number, got {library_size!r}.")
        if library_size is None and groupby is not None:
            library_size = float(self.module.inputs.typical_depth * self.module.inputs.reads_per_molecule)
        batch = None if transform_batch is None else self._batch_code(transform_batch)

        def denoise(chunk: Chunk, columns: np.ndarray) -> np.ndarray:
            result = np.empty((len(chunk), len(columns)), np.float32)

            def fill(rows: slice) -> None:
                cells = chunk[rows]
                expected = self.module.denoise(cells, batch)
                if library_size is not None:
                    expected.mul_(library_size / expected.sum(dim=0).clamp(min=1e-20))
                elif cells.missing is None:
                    expected[:, np.flatnonzero(np.diff(cells.counts.indptr) == 0)] = 0
                result[rows] = expected.cpu().numpy()[columns].T

            map_threads(fill, row_blocks(chunk))
            return result

        return self._gather_denoised(
            denoise, adata, var_names=var_names, groupby=groupby, out=out, overwrite=overwrite
        )

    def evaluate(self, *, per_gene: bool = False) -> pd.DataFrame:
        """Return how well the denoised counts predict counts that training never saw.

        Gains are log2 likelihood ratios per held-out molecule, so 0 is no better and 1 is twice as likely.
        The baselines are each gene's mean, and the raw counts shrunk towards it by the best amount for each
        gene. If the counts are not UMIs, whole entries are held out, so copying the input earns nothing.

        Parameters
        ----------
        per_gene
            Return one row for each gene.

        Returns
        -------
        Rows `gene_means`, `shrinkage` and `dgan`, with `bits` (the gain over the gene means),
        `bits_over_shrinkage`, and the standard error of each. By gene: those two gains, `n_held_out`, and
        `structured`, which is false for genes that do not follow the model. `attrs["held_out"]` is
        `"molecules"` or `"entries"`.

        See Also
        --------
        get_denoised, history

        Examples
        --------
        >>> model.evaluate(per_gene=True).nlargest(10, "bits_over_shrinkage")
        """
        self._require_trained()
        module = self.module
        n_held, shrinkage, model = module.gene_scores.double().cpu().numpy()
        if per_gene:
            divisor = np.where(n_held > 0, n_held, np.nan)
            columns = {
                "bits": model / divisor,
                "bits_over_shrinkage": (model - shrinkage) / divisor,
                "n_held_out": n_held,
                "structured": np.isin(np.arange(len(n_held)), module.structured_genes.cpu().numpy()),
            }
            table = pd.DataFrame(columns, index=self.modality.features)
        else:
            bits = np.array([0, shrinkage.sum(), model.sum()]) / max(n_held.sum(), 1)
            shrinkage_error, model_error, lead_error = module.standard_errors.tolist()
            columns = {
                "bits": bits,
                "bits_se": np.array([0, shrinkage_error, model_error]),
                "bits_over_shrinkage": bits - bits[1],
                "bits_over_shrinkage_se": np.array([shrinkage_error, 0, lead_error]),
            }
            table = pd.DataFrame(columns, index=["gene_means", "shrinkage", "dgan"])
        table.attrs["held_out"] = "entries" if module.holds_out_entries else "molecules"
        return table

    def _training_rows(self, cells: Any) -> np.ndarray:
        names = self.modality.anndata(self._data(None)).obs_names
        if cells is None:
            return np.arange(len(names))
        if np.asarray(cells).dtype != bool:
            return np.unique(positions(names, cells, what="cells", where="the data"))
        if len(cells) != len(names):
            raise ValueError(
                f"`cells` is a mask of {len(cells):,} values, but there are {len(names):,} cells."
            )
        if isinstance(cells, pd.Series) and cells.index.isin(names).all():
            cells = cells.reindex(names)
        return np.flatnonzero(cells)

    def _require_every_batch(self, batches: np.ndarray, rows: np.ndarray) -> None:
        if len(untrained := np.setdiff1d(batches, batches[rows])):
            batch = self.schema.batch
            name = "the data" if batch.key is None else f"batch {batch.categories[untrained[0]]!r}"
            raise ValueError(f"`cells` holds no cell of {name}; training needs some from every batch.")

    def _batch_code(self, name: Any) -> int:
        if self.schema.batch.key is None:
            raise ValueError("`transform_batch` needs a `batch_key` at setup.")
        return int(self.schema.batch.codes([name])[0])

    def _report(self, score: Score) -> None:
        scores = self.evaluate()
        (bits, lead), unit = scores.loc["dgan", ["bits", "bits_over_shrinkage"]], scores.attrs["held_out"]
        if not score.beats_baseline:
            outcome = f"{lead:+.3f} bits" if lead else "so `get_denoised` returns that baseline"
            warnings.warn(
                f"On held-out {unit}, DGAN is no better than shrinking the counts towards their gene means, "
                f"{outcome}.",
                stacklevel=3,
            )
        logger.info("Held-out %s gain %.3f bits over gene means, and %.3f over shrinkage.", unit, bits, lead)
