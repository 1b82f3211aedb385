"""DGAN, a variational autoencoder that denoises scRNA-seq counts."""

import logging
import warnings
import zlib
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd
import torch
from anndata import AnnData
from mudata import MuData

from protrait._access import Data, positions
from protrait.data.counts import Chunk
from protrait.engine.run import seeded
from protrait.engine.threads import map_threads
from protrait.model.base import PRESET, CountModel, Preset
from protrait.model.results import block_rows, stack
from protrait.rna.cell_sample import row_blocks, sample_cells
from protrait.rna.fit import DGANJob
from protrait.rna.module import PAPER, DGANConfig, DGANModule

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
    **options
        Each overrides the preset; the paper preset's value stands second.

        - `likelihood`: `"nb"` on counts; `"bernoulli"` on min-max scaled logs.
        - `n_genes`: how many variable genes the encoder reads. 2,000; 1,000.
        - `n_latent`: `None` for a few more than the components that stand above noise, from 3 to 32; 500.
        - `n_hidden`, `activation`: the hidden layers. 64 and `"silu"`; 1,000 and `"tanh"`.
        - `n_pcs`: principal components that the encoder starts from. 32; 0.
        - `n_factors`: width of a linear layer before the genes. 32; 0.
        - `n_components`: Gaussians in the learned prior. 50; 0 for the standard normal.
        - `kl_weight`: the coefficient of the KL term. 1.
        - `input_dropout`: share of genes hidden from the encoder in each step. 0.2; 0.
        - `learning_rate`, `anneal`: 0.02, or up to 1.4 times that in the shorter runs of deep cells,
          with a cosine decay; a constant 0.001.
        - `batch_size`: `None` for a tenth of the cells, from 32 to 128; 100.
        - `epochs`: `None` to follow the number and depth of the cells, and stop early; 50.
        - `max_cells`: above this many cells, training uses a sample that keeps rare ones. 20,000, or
          fewer if cells have over 2,500 genes each.
        - `holdout`: `"molecules"`, `"entries"`, or `"auto"` for molecules if the counts look like UMIs.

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
        return DGANModule(self.config, self.schema.batch.n_categories)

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

        `batch_key` may be a column of the modality or of the MuData.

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

        Examples
        --------
        >>> model.train(cells=adata.obs_names[::2])
        """
        options = {"accelerator": accelerator, "devices": devices, "checkpoint_dir": checkpoint_dir}
        with self._training(max_epochs, **options, **trainer_kwargs) as run:
            sample = self._sample(self._training_rows(cells))
            with seeded(self.seed):
                job = DGANJob(self.module, sample, max_epochs=max_epochs, seed=self.seed)
            run(job.plan, zlib.crc32(sample.counts.data))
            has_gained = job.finish()
        self._report(has_gained, n_cells=len(job.cells))

    def get_latent_representation(self, adata: Data | None = None) -> np.ndarray:
        """Return each cell's posterior mean, as an array of cells x latent dimensions.

        Under the default preset, the dimensions are ordered and weighted by their effect on expression.

        Parameters
        ----------
        adata
            Any cells with the model's genes; by default, the model's own.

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

        Examples
        --------
        >>> model.evaluate(per_gene=True).nlargest(10, "bits_over_shrinkage")
        """
        self._require_trained()
        module = self.module
        n_held, shrinkage, model = module.gene_scores.double().cpu().numpy()
        if per_gene:
            modelled = module.gene_models.structured if self.config.models_counts else module.inputs.genes
            divisor = np.where(n_held > 0, n_held, np.nan)
            columns = {
                "bits": model / divisor,
                "bits_over_shrinkage": (model - shrinkage) / divisor,
                "n_held_out": n_held,
                "structured": np.isin(np.arange(len(n_held)), modelled.cpu().numpy()),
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

    def _sample(self, rows: np.ndarray) -> Chunk:
        counts = self._counts(None)
        if untrained := sorted(
            set(np.unique(counts.design.batches)) - set(np.unique(counts.design.batches[rows]))
        ):
            name = (
                f"batch {self.schema.batch.categories[untrained[0]]!r}"
                if self.schema.batch.categories
                else "the data"
            )
            raise ValueError(f"`cells` holds no cell of {name}; training needs some from every batch.")
        sample = sample_cells(counts, rows, self.config.max_cells, np.random.default_rng(self.seed))
        if len(sample) < 2:
            raise ValueError(f"Training needs at least 2 cells with counts, got {len(sample)}.")
        return sample

    def _batch_code(self, name: Any) -> int:
        if not (self.schema.batch.categories and self.config.models_counts):
            raise ValueError("`transform_batch` needs a `batch_key` at setup, and the default likelihood.")
        return int(self.schema.batch.codes([name])[0])

    def _report(self, has_gained: bool, *, n_cells: int) -> None:
        scores = self.evaluate()
        bits, lead = scores.loc["dgan", ["bits", "bits_over_shrinkage"]]
        if not has_gained:
            outcome = (
                "so `get_denoised` returns that baseline"
                if self.config.models_counts
                else f"{lead:+.3f} bits"
            )
            warnings.warn(
                f"On held-out {scores.attrs['held_out']}, DGAN is no better than shrinking the counts "
                f"towards their gene means, {outcome}.",
                UserWarning,
                stacklevel=3,
            )
        logger.info(
            "Trained on %s cells. Held-out %s gain %.3f bits over gene means, and %.3f over shrinkage.",
            f"{n_cells:,}",
            scores.attrs["held_out"],
            bits,
            lead,
        )
