"""Train an assay's model, and store what it says of the cells."""

import logging
from pathlib import Path

import protrait as pt
from protrait.cli.assay import Assay, free_name
from protrait.cli.report.tables import write_table
from protrait.stats.layout import umap_layout

logger = logging.getLogger(__name__)


def model_cells(assay: Assay, folder: Path) -> None:
    """Train, annotate the data, and write the model, the table of cells and any Zarr store."""
    kind, options, model = assay.kind, assay.options, assay.model
    logger.info("Training %s on %s.", kind.model_name, assay.size)
    model.train(
        options.max_epochs,
        accelerator="cpu" if options.cpu else "auto",
        checkpoint_dir=options.checkpoint_dir and options.checkpoint_dir / kind.name,
    )
    model.save(folder / f"{kind.model_name.lower()}_model")
    _embed(assay)
    _write_cells(assay, folder / f"{kind.name}_cells.csv")
    if assay.denoised_key:
        assay.adata.layers[assay.denoised_key] = model.get_denoised()
    elif assay.streams_denoised:
        logger.info("Streaming the denoised %s to disk.", kind.features)
        model.get_denoised(out=folder / f"{kind.name}_denoised.zarr")


def _embed(assay: Assay) -> None:
    adata, key, options = assay.adata, assay.embedding_key, assay.options
    adata.obsm[key] = assay.model.get_latent_representation()
    pt.tl.cluster(
        adata, use_rep=key, resolution=options.resolution, key_added=assay.cluster_key, rng=options.seed
    )
    if "X_umap" in adata.obsm:
        adata.obsm[free_name("X_umap_input", adata.obsm)] = adata.obsm["X_umap"]
    logger.info("Laying out the UMAP.")
    adata.obsm["X_umap"] = umap_layout(adata.obsm[key], adata.obsp["distances"], seed=options.seed)


def _write_cells(assay: Assay, path: Path) -> None:
    cells = assay.adata.obs[assay.label_keys].copy()
    cells.insert(0, free_name("cell", cells), cells.index)
    for axis, values in enumerate(assay.adata.obsm["X_umap"].T, 1):
        cells[free_name(f"umap_{axis}", cells)] = values
    write_table(cells, path)
