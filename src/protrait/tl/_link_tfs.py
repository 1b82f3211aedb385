"""Each motif's activity against the expression of the factors that bind it."""

import re

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData
from scipy import sparse
from scipy.special import stdtr
from scipy.stats import false_discovery_control

from protrait._access import modality, stored
from protrait._arguments import require_count
from protrait.data.counts import NotCountsError
from protrait.get._tf_activity import latent_effects, motif_table
from protrait.interpret.ranking import spreads
from protrait.stats.pooling import neighbour_pools
from protrait.tl._counts import checked_counts, summed_counts
from protrait.tl._readout import warn_if_baseline

_FEWEST_POOLS, _MOST_POOLS, _FEWEST_COMMON_GENES = 5, 500, 30
_LARGEST_FDR, _WEAKEST_CORRELATION, _DECOY_QUANTILE = 0.05, 0.3, 0.95


def link_tfs(
    mdata: MuData,
    *,
    atac: str = "atac",
    rna: str = "rna",
    layer: str | None = None,
    gene_symbols: str | None = None,
    pool_size: int = 25,
    key: str = "tf_activity",
) -> pd.DataFrame:
    """Correlate each motif's activity with its factor's expression, over pools of neighbouring cells.

    Pools come from the ATAC embedding alone and share no cells, and expression comes from raw counts, so no
    smoothing inflates the correlation. A dimer such as `FOS::JUN` gets a row for each of its genes.

    Parameters
    ----------
    mdata
        Both modalities, after :func:`tf_activity`. Only the cells that are in both are used.
    atac, rna
        The modalities' names.
    layer
        The RNA layer of raw counts, or None for `X`.
    gene_symbols
        The column of the RNA's `var` with gene symbols, if its names are not. Letter case is ignored.
    pool_size
        Cells per pool; more where that would make over 500 pools.
    key
        The `key_added` of :func:`tf_activity`.

    Returns
    -------
    One row per motif and detected gene, with the clear links first.

    - `motif`, `id`, `family`, `gene`, `expression` (counts per million).
    - `correlation`, `p_value`, `fdr`: Pearson's r between mean activity and log expression over pools.
    - `strength`: how much the motif's activity varies among cells, as a multiple of a scrambled motif's.
    - `role`: `activator` or `repressor` by the sign, where FDR < 0.05, abs(r) >= 0.3, and the motif is
      stronger than 95% of scrambled ones; else `unclear`. A correlation suggests a role; it does not prove
      one.
    - `best_in_family`: among a family's links with a role, this one's gene follows the activity most closely.

    Examples
    --------
    >>> pt.tl.tf_activity(mdata, model, mod="atac")
    >>> pt.tl.link_tfs(mdata).query("best_in_family")
    """
    if not isinstance(mdata, MuData):
        raise TypeError(f"Pass a MuData with ATAC and RNA of the same cells, got {type(mdata).__name__}.")
    require_count("pool_size", pool_size, 1, 1_000_000)
    peaks, genes = modality(mdata, atac), modality(mdata, rna)
    effects, weights = latent_effects(peaks, key)
    warn_if_baseline(peaks.uns[key]["beats_baseline"])
    links = _motif_gene_pairs(motif_table(peaks, key).reset_index(), _symbols(genes, gene_symbols))

    atac_rows = peaks.obs_names.get_indexer(genes.obs_names)
    rna_rows = np.flatnonzero(atac_rows >= 0)
    if len(rna_rows) < _FEWEST_POOLS * pool_size:
        raise ValueError(
            f"{len(rna_rows):,} cells are in both modalities, too few for {_FEWEST_POOLS} pools of "
            f"{pool_size}. "
            "Check that both name their cells alike, or lower `pool_size`."
        )
    weights = weights[atac_rows[rna_rows]]
    pools = neighbour_pools(weights, max(pool_size, len(weights) // _MOST_POOLS))
    pooling = sparse.csr_matrix((np.ones(len(pools)), (rna_rows, pools)), (genes.n_obs, pools.max() + 1))
    counts = _pooled_counts(genes, layer, pooling)
    activity = (pooling[rna_rows].T @ weights / np.bincount(pools)[:, None]) @ effects.means[links["row"]].T
    expression = np.log1p(counts[:, links["column"]] / _size_factors(counts)[:, None])

    decoy_spreads = spreads(effects.null, weights)
    spread = spreads(effects.per_root_width, weights)[links["row"]]
    links["expression"] = 1e6 * counts.sum(axis=0)[links["column"]] / max(counts.sum(), 1)
    links["correlation"], links["p_value"] = _correlate(activity, expression)
    links["strength"] = spread / np.sqrt(np.mean(decoy_spreads**2))
    links["is_strong"] = spread > np.quantile(decoy_spreads, _DECOY_QUANTILE)
    return _with_roles(links[links["expression"] > 0].drop(columns=["row", "column"]))


def _symbols(genes: AnnData, column: str | None) -> pd.Index:
    return pd.Index(genes.var_names if column is None else stored(genes, "var", column)).astype(str)


def _motif_gene_pairs(motifs: pd.DataFrame, symbols: pd.Index) -> pd.DataFrame:
    # Fly genes can differ by case alone, so the exact spelling goes first.
    exact, folded = {}, {}
    for column, symbol in reversed(list(enumerate(symbols))):
        exact[symbol] = folded[str(symbol).casefold()] = column
    pairs = []
    for row, motif in enumerate(motifs.itertuples()):
        for factor in motif.name.split("::"):
            # HOMER adds the class and the source, as in "Gata1(Zf)/K562"; "Su(H)" is a gene as it stands.
            names = factor, re.split(r"[(/]", factor)[0]
            found = [exact.get(name, folded.get(name.casefold())) for name in names]
            if (column := next((c for c in found if c is not None), None)) is not None:
                pairs.append((motif.motif, motif.id, motif.family, symbols[column], row, column))
    if not pairs:
        raise ValueError(
            f"No gene is named after a motif: genes look like {symbols[0]!r}, and motifs like "
            f"{motifs['name'].iloc[0]!r}. Pass `gene_symbols=` as the column of `var` that holds symbols."
        )
    return pd.DataFrame(
        dict.fromkeys(pairs).keys(), columns=["motif", "id", "family", "gene", "row", "column"]
    )


def _pooled_counts(genes: AnnData, layer: str | None, pooling: sparse.csr_matrix) -> np.ndarray:
    """Return pools x genes."""
    try:
        return summed_counts(checked_counts(genes, layer, allow_fractional=False), pooling.T).toarray()
    except NotCountsError as error:
        raise NotCountsError(
            "The RNA holds fractions, so it was normalised or denoised, which would inflate the "
            "correlations. "
            f"Pass `layer=` as the layer of raw counts; there are {list(genes.layers)}."
        ) from error


def _size_factors(counts: np.ndarray) -> np.ndarray:
    """Return each pool's depth, near 1. Totals alone would let a few marker genes push all others down."""
    logs = np.log(counts[:, (counts > 0).all(axis=0)])
    if logs.shape[1] < _FEWEST_COMMON_GENES:
        logs = np.log(np.maximum(counts.sum(axis=1, keepdims=True), 1))
    return np.exp(np.median(logs - logs.mean(axis=0), axis=1))


def _correlate(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    first, second, freedom = first - first.mean(axis=0), second - second.mean(axis=0), len(first) - 2
    norms = np.linalg.norm(first, axis=0) * np.linalg.norm(second, axis=0)
    r = (first * second).sum(axis=0) / np.maximum(norms, 1e-12)
    return r, 2 * stdtr(freedom, -np.abs(r) * np.sqrt(freedom / np.maximum(1 - r**2, 1e-12)))


def _with_roles(links: pd.DataFrame) -> pd.DataFrame:
    links = links.assign(fdr=false_discovery_control(links["p_value"]))
    size = links["correlation"].abs()
    is_clear = links.pop("is_strong") & (links["fdr"] < _LARGEST_FDR) & (size >= _WEAKEST_CORRELATION)
    roles = np.where(is_clear, np.where(links["correlation"] > 0, "activator", "repressor"), "unclear")
    links["role"] = pd.Categorical(roles, ["activator", "repressor", "unclear"])
    links = links.iloc[np.lexsort((-size, ~is_clear))].reset_index(drop=True)
    links["best_in_family"] = (links["role"] != "unclear") & ~links.duplicated("family")
    return links
