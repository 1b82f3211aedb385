"""Everything that can refuse an analysis, so that a mistake shows before any training."""

from functools import partial

from anndata import AnnData

import protrait as pt
from protrait._access import Data, layer_matrix, modality, obs_column, obs_groups
from protrait.cli.assay import MOST_GROUPS, Assay, Kind, free_name
from protrait.cli.options import Options
from protrait.data.memory import require_memory
from protrait.genome.regions import is_peak

# A stated limit: fewer leave nothing to hold out or to cluster.
_FEWEST_CELLS = 10


def checked_assay(kind: Kind, data: Data, options: Options, *, mod: str | None, layer: str | None) -> Assay:
    """Check the counts and the options, and return them with an untrained model."""
    adata = modality(data, mod)
    layer_matrix(adata, layer)
    if adata.n_obs < _FEWEST_CELLS:
        raise ValueError(f"There are {adata.n_obs} cells, and an analysis needs at least {_FEWEST_CELLS}.")
    for what, names in ("cells", adata.obs_names), (kind.features, adata.var_names):
        if not names.is_unique:
            raise ValueError(f"Two {what} are named {names[names.duplicated()][0]!r}. Pass --make-unique.")
    if options.batch_key:
        adata.obs[options.batch_key] = obs_column(data, options.batch_key, mod)
    if options.groupby:
        take_groups(data, options.groupby, mod)
    denoised, entries = options.denoised, adata.n_obs * adata.n_vars
    if denoised == "auto":
        denoised = "layer" if entries <= kind.most_layer_entries else kind.large_denoised
    if denoised == "layer":
        require_memory(4 * entries, f"A layer of denoised {kind.features}", "Pass --denoised zarr.")

    model_class = getattr(pt, kind.model_name)
    setup = model_class.setup_anndata if mod is None else partial(model_class.setup_mudata, mod=mod)
    shared = {"layer": layer, "batch_key": options.batch_key, "allow_fractional": options.allow_fractional}
    if kind.features == "peaks":
        if options.genome is not None:
            _add_sequences(adata, options)
        setup(data, **shared, use_sequence=options.genome is not None)
        model = model_class(data, seed=options.seed, taxon=options.taxon)
    else:
        _refuse_peaks(adata)
        setup(data, **shared)
        model = model_class(data, seed=options.seed)
    denoised_key = free_name("denoised", adata.layers) if denoised == "layer" else None
    cluster_key, streams = free_name("louvain", adata.obs), denoised == "zarr"
    return Assay(kind, data, mod, layer, options, model, cluster_key, denoised_key, streams)


def take_groups(data: Data, key: str, mod: str | None) -> None:
    """Give the modality a column of labels, if figures and rankings can use that many groups."""
    column, n_groups = obs_column(data, key, mod), len(obs_groups(data, key, mod).categories)
    if not 2 <= n_groups <= min(MOST_GROUPS, column.count() - 1):
        raise ValueError(
            f"--groupby needs from 2 to {MOST_GROUPS} groups of cells, and {key!r} has {n_groups:,}."
        )
    modality(data, mod).obs[key] = column


def _add_sequences(adata: AnnData, options: Options) -> None:
    n_motifs = len(pt.get.motifs(options.motif_source, taxon=options.taxon))
    require_memory(4 * adata.n_obs * n_motifs, "TF activity", "Name fewer --motifs.")
    pt.pp.add_sequences(adata, str(options.genome), strict=options.strict)
    if not adata.var["has_sequence"].any():
        raise ValueError("No peak has sequence. Check the genome, or pass --no-sequence.")


def _refuse_peaks(adata: AnnData) -> None:
    if peak := next(filter(is_peak, adata.var_names), None):
        raise ValueError(
            f"Expected genes, but there are peaks, such as {peak!r}. Use `protrait atac` for peaks, and "
            "keep each kind of feature in a file or modality of its own."
        )
