"""A simulated multiome with known truth."""

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData
from scipy.sparse import csr_matrix

from protrait._arguments import require_count
from protrait.datasets._simulated_genome import cached_fasta, plant_sites, simulate_peaks
from protrait.io.jaspar import find_motifs, jaspar
from protrait.io.scverse import columns_in_place
from protrait.pp import add_sequences
from protrait.seq.alphabet import encode
from protrait.seq.motif import Motif

# Factor: the cell type in which its sites are open, and how its gene relates to that.
_FACTORS = {
    "GATA1": ("Ery", "activator"),
    "CEBPB": ("Mono", "activator"),
    "EBF1": ("B", "activator"),
    "TBX21": ("NK", "activator"),
    "ZEB1": ("pDC", "repressor"),
    "INVENTED": ("Novel", "activator"),
    "CTCF": ("all", "constant"),
}
_INVENTED_CONSENSUS = "AGTACGCTTA"
_CELL_TYPES = [cell_type for cell_type, role in _FACTORS.values() if role != "constant"]
# A stated limit: the true rates are dense, and take 400 MB at this size.
_MOST_ENTRIES = 100_000_000
# Mean counts of an entry. Most peaks are unseen in any one cell, as in real data.
_FRAGMENTS_PER_PEAK, _MOLECULES_PER_GENE = 0.12, 3.0


def simulated_multiome(
    *,
    n_cells: int = 1000,
    n_peaks: int = 3000,
    n_genes: int = 500,
    batch_effect: float = 0.4,
    rng: int | np.random.Generator | None = 0,
) -> MuData:
    """Simulate paired ATAC and RNA counts, and the genome behind them, offline.

    Each of six cell types opens the peaks that hold one motif: GATA1, CEBPB, EBF1, TBX21 and ZEB1 from
    JASPAR, and one, `INVENTED`, that JASPAR lacks. CTCF sites open peaks in every cell. Each factor's gene
    follows its motif, except that ZEB1 is a repressor: its sites open where its gene is off.

    Parameters
    ----------
    n_cells, n_peaks, n_genes
        Sizes. The true rates are dense, so cells x (peaks + genes) may not exceed 100 million.
    batch_effect
        Standard deviation of the log fold change of a feature between the two batches, which also differ
        in depth and in GC bias.
    rng
        Seed or generator.

    Returns
    -------
    Modalities `atac`, with sequences attached, and `rna`. Both hold counts in `X`, the expected counts in
    `layers["true_rate"]`, and `obs["cell_type"]` and `obs["batch"]`. `uns["genome"]` of the MuData and of
    `atac` is the path of the FASTA, which lies in the cache (`$PROTRAIT_CACHE`). `atac` also has:

    - `obsm["true_activity"]`: cells x planted motifs.
    - `uns["truth"]["motifs"]`: each planted motif's `id`, `family`, `cell_type` and `role`.
    - `uns["truth"]["matrices"]`: their probabilities, width x 4, by name.
    - `uns["truth"]["sites"]`: each site's `peak`, `chrom`, `start`, `end`, `strand` and `motif`.

    See Also
    --------
    protrait.read : Read your own data.

    Examples
    --------
    >>> mdata = pt.datasets.simulated_multiome()
    >>> pt.PROTRAIT.setup_mudata(mdata, mod="atac", batch_key="batch")
    """
    _check_sizes(n_cells, n_peaks, n_genes)
    genome_rng, cell_rng, atac_rng, rna_rng = np.random.default_rng(rng).spawn(4)
    motifs = _planted_motifs()
    peaks, dna = simulate_peaks(n_peaks, genome_rng)
    sites = plant_sites(peaks, dna, motifs, genome_rng)
    cells, activity = _cells(n_cells, cell_rng)

    atac = _atac(cells, activity, peaks, sites, batch_effect, atac_rng)
    atac.uns["genome"] = str(cached_fasta(peaks, dna))
    add_sequences(atac, atac.uns["genome"])
    atac.obsm["true_activity"] = activity
    planted = pd.DataFrame.from_dict(_FACTORS, orient="index", columns=["cell_type", "role"])
    atac.uns["truth"] = {
        "motifs": planted.assign(id=[m.id for m in motifs], family=[m.family for m in motifs]),
        "matrices": {motif.name: motif.probabilities.copy() for motif in motifs},
        "sites": sites,
    }
    with columns_in_place():
        mdata = MuData({"rna": _rna(cells, activity, n_genes, batch_effect, rna_rng), "atac": atac})
    mdata.obs[list(cells)] = cells
    mdata.uns["genome"] = atac.uns["genome"]
    return mdata


def _check_sizes(n_cells: int, n_peaks: int, n_genes: int) -> None:
    require_count("n_cells", n_cells, 12, 100_000)
    require_count("n_peaks", n_peaks, 50, 100_000)
    require_count("n_genes", n_genes, 50, 30_000)
    entries = int(n_cells) * int(n_peaks + n_genes)
    if entries > _MOST_ENTRIES:
        raise ValueError(f"The true rates would hold {entries:,} entries; ask for at most {_MOST_ENTRIES:,}.")


def _planted_motifs() -> list[Motif]:
    invented = Motif("INVENTED", "INVENTED", np.eye(4)[encode(_INVENTED_CONSENSUS)] + 0.04, "INVENTED")
    return [invented if name == invented.name else find_motifs([name])[0] for name in _FACTORS]


def _cells(n_cells: int, rng: np.random.Generator) -> tuple[pd.DataFrame, pd.DataFrame]:
    order = rng.permutation(n_cells)
    cells = pd.DataFrame(
        {
            "cell_type": pd.Categorical.from_codes(order % len(_CELL_TYPES), _CELL_TYPES),
            "batch": pd.Categorical.from_codes(order // len(_CELL_TYPES) % 2, ["batch1", "batch2"]),
        },
        index=[f"cell{number}" for number in range(n_cells)],
    )
    strength = rng.uniform(0.6, 1.2, n_cells)
    activity = {
        name: np.full(n_cells, 0.4) if role == "constant" else strength * (cells["cell_type"] == cell_type)
        for name, (cell_type, role) in _FACTORS.items()
    }
    return cells, pd.DataFrame(activity, index=cells.index, dtype=np.float32)


def _atac(
    cells: pd.DataFrame,
    activity: pd.DataFrame,
    peaks: pd.DataFrame,
    sites: pd.DataFrame,
    batch_effect: float,
    rng: np.random.Generator,
) -> AnnData:
    n_sites = pd.crosstab(sites["motif"], sites["peak"]).reindex(
        index=activity.columns, columns=peaks.index, fill_value=0
    )
    gc = (peaks["gc_excess"] - peaks["gc_excess"].mean()).to_numpy()
    log_rate = activity.to_numpy() @ (1.3 * n_sites.to_numpy() ** 0.7) + 4 * gc + rng.normal(0, 0.3, len(gc))
    # No model can read all of accessibility from sequence.
    log_rate += rng.normal(0, 0.25, (len(_CELL_TYPES), len(gc)))[cells["cell_type"].cat.codes]
    batch_shift = batch_effect * (0.9 * rng.standard_normal(len(gc)) + 8 * gc)
    rate = _expected_counts(cells, log_rate, batch_shift, _FRAGMENTS_PER_PEAK, rng)
    return _counted(rng.poisson(rate), rate, cells, peaks.index)


def _rna(
    cells: pd.DataFrame, activity: pd.DataFrame, n_genes: int, batch_effect: float, rng: np.random.Generator
) -> AnnData:
    genes = _gene_names(n_genes)
    is_target = rng.random((activity.shape[1], n_genes)) < 0.08
    loadings = is_target * rng.normal(0.8, 1.0, is_target.shape)
    level = rng.normal(0, 1.2, n_genes)
    is_factor = ~genes.str.startswith("gene")
    loadings[:, is_factor] = 0
    for index, (_, role) in enumerate(_FACTORS.values()):
        level[index], loadings[index, index] = {"activator": (-1.5, 3), "repressor": (1, -3)}.get(
            role, (1, 0)
        )
    log_rate = activity.to_numpy() @ loadings + level
    batch_shift = batch_effect * rng.standard_normal(n_genes)
    rate = _expected_counts(cells, log_rate, batch_shift, _MOLECULES_PER_GENE, rng)
    return _counted(rng.poisson(rate * rng.gamma(10, 0.1, rate.shape)), rate, cells, genes)


def _gene_names(n_genes: int) -> pd.Index:
    """Name the planted factors, then bystanders: their relatives and other factors, which follow nothing."""
    families = {motif.family for motif in _planted_motifs()}
    relatives = [motif for motif in jaspar() if motif.family in families]
    bystanders = [motif.name.upper() for motif in relatives + jaspar()[::10] if "::" not in motif.name]
    factors = list(dict.fromkeys([*_FACTORS, *bystanders]))[: n_genes // 5]
    return pd.Index(factors + [f"gene{number}" for number in range(n_genes - len(factors))])


def _expected_counts(
    cells: pd.DataFrame, log_rate: np.ndarray, batch_shift: np.ndarray, mean: float, rng: np.random.Generator
) -> np.ndarray:
    side = cells["batch"].cat.codes.to_numpy()[:, None] - 0.5
    rate = np.exp(log_rate + side * batch_shift)
    depth = mean * np.exp(rng.normal(0, 0.45, side.shape) + 0.4 * side)
    return (rate * depth / rate.mean(axis=1, keepdims=True)).astype(np.float32)


def _counted(counts: np.ndarray, rate: np.ndarray, cells: pd.DataFrame, features: pd.Index) -> AnnData:
    return AnnData(
        csr_matrix(counts, dtype=np.float32),
        obs=cells.copy(),
        var=pd.DataFrame(index=features),
        layers={"true_rate": rate},
    )
