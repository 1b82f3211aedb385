"""Each motif's activity against the expression of the factors that bind it."""

import re

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData
from scipy import sparse
from scipy.stats import false_discovery_control

from protrait._access import modality, stored
from protrait._arguments import require_count
from protrait.data.counts import NotCountsError
from protrait.get._tf_activity import latent_effects, motif_table
from protrait.interpret.ranking import SIGNIFICANCE_LEVEL, spreads
from protrait.stats.pooling import neighbour_pools, pooled_correlation
from protrait.tl._counts import checked_counts, summed_counts
from protrait.tl._readout import warn_if_baseline

# The pools x genes table is dense, and with so many pools r = 0.09 is already significant.
_MOST_POOLS = 500
# Part of what `role` means, since with many pools even a faint trend is significant.
_WEAKEST_CORRELATION = 0.3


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

    See Also
    --------
    protrait.pl.link_tfs : Draw the table.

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
    symbols = genes.var_names if gene_symbols is None else stored(genes, "var", gene_symbols)
    links = _motif_gene_pairs(motif_table(peaks, key).reset_index(), pd.Index(symbols).astype(str))

    atac_rows = peaks.obs_names.get_indexer(genes.obs_names)
    rna_rows = np.flatnonzero(atac_rows >= 0)
    if len(rna_rows) < 3 * pool_size:
        raise ValueError(
            f"{len(rna_rows):,} cells are in both modalities, and a correlation needs three pools of "
            f"{pool_size}. Check that both name their cells alike, or lower `pool_size`."
        )
    weights = weights[atac_rows[rna_rows]]
    pools = neighbour_pools(weights, min(len(weights) // pool_size, _MOST_POOLS))
    pooling = sparse.csr_matrix((np.ones(len(pools)), (rna_rows, pools)), (genes.n_obs, pools.max() + 1))
    counts = _pooled_counts(genes, layer, pooling)
    activity = (pooling[rna_rows].T @ weights / np.bincount(pools)[:, None]) @ effects.means[links["row"]].T

    decoy_spreads = spreads(effects.null, weights)
    spread = spreads(effects.per_root_width, weights)[links["row"]]
    links["expression"] = 1e6 * counts.sum(axis=0)[links["column"]] / max(counts.sum(), 1)
    links["correlation"], links["p_value"] = pooled_correlation(activity, counts, links["column"].to_numpy())
    links["strength"] = spread / np.sqrt(np.mean(decoy_spreads**2))
    links["is_strong"] = spread > np.quantile(decoy_spreads, 1 - SIGNIFICANCE_LEVEL)
    return _with_roles(links[links["expression"] > 0].drop(columns=["row", "column"]))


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
    return pd.DataFrame(pairs, columns=["motif", "id", "family", "gene", "row", "column"]).drop_duplicates()


def _pooled_counts(genes: AnnData, layer: str | None, pooling: sparse.csr_matrix) -> np.ndarray:
    """Return pools x genes."""
    try:
        return summed_counts(checked_counts(genes, layer, allow_fractional=False), pooling.T).toarray()
    except NotCountsError as error:
        raise NotCountsError(
            "The RNA holds fractions, so it was normalised or denoised, which would inflate the "
            f"correlations. Pass `layer=` as the layer of raw counts; there are {list(genes.layers)}."
        ) from error


def _with_roles(links: pd.DataFrame) -> pd.DataFrame:
    links = links.assign(fdr=false_discovery_control(links["p_value"]))
    size = links["correlation"].abs()
    is_clear = links.pop("is_strong") & (links["fdr"] < SIGNIFICANCE_LEVEL) & (size >= _WEAKEST_CORRELATION)
    roles = np.where(is_clear, np.where(links["correlation"] > 0, "activator", "repressor"), "unclear")
    links["role"] = pd.Categorical(roles, ["activator", "repressor", "unclear"])
    links = links.iloc[np.lexsort((-size, ~is_clear))].reset_index(drop=True)
    links["best_in_family"] = (links["role"] != "unclear") & ~links.duplicated("family")
    return links
