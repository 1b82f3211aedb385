"""Cluster an embedding, and score it against known labels."""

import logging
from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from protrait._access import Data, layer_matrix, modality, obs_groups, stored
from protrait.stats.agreement import cluster_agreement, label_score, silhouette
from protrait.stats.louvain import louvain, louvain_with_count
from protrait.stats.neighbors import as_graph, connectivities, nearest_neighbors
from protrait.stats.sampling import as_seed

logger = logging.getLogger(__name__)


def cluster(
    adata: Data,
    *,
    use_rep: str,
    n_neighbors: int = 15,
    resolution: float = 1.0,
    key_added: str = "louvain",
    rng: int | np.random.Generator = 0,
    mod: str | None = None,
) -> None:
    """Find Louvain clusters on the cells' neighbour graph.

    Parameters
    ----------
    adata
        Cells x features.
    use_rep
        The embedding's key in `obsm`, or `"X"`.
    n_neighbors
        Size of each neighbourhood, counting the cell itself, as in scanpy.
    resolution
        Higher values give more clusters.
    key_added
        Column of `obs` to write.
    rng
        Seed or generator.
    mod
        The modality, if `adata` is a MuData.

    Returns
    -------
    Sets `obs[key_added]` (categorical; `"0"` is the largest cluster), `uns[key_added]["params"]` and
    scanpy's neighbour graph: `obsp["distances"]`, `obsp["connectivities"]` and `uns["neighbors"]`.

    See Also
    --------
    protrait.tl.score_embedding : Compare such clusters with known labels.

    References
    ----------
    Blondel et al. (2008), J. Stat. Mech. P10008, arXiv:0803.0476.

    Examples
    --------
    >>> pt.tl.cluster(atac, use_rep="X_protrait")
    >>> sc.tl.umap(atac)
    """
    adata = modality(adata, mod)
    seed = as_seed(rng)
    indices, distances = _neighborhoods(_embedding(adata, use_rep), n_neighbors, seed)
    graph = connectivities(indices, distances)
    clusters = louvain(graph, resolution=resolution, seed=seed)

    names = pd.Index([str(number) for number in range(clusters.max() + 1)], dtype=object)
    adata.obs[key_added] = pd.Categorical.from_codes(clusters, names)
    adata.obsp["distances"], adata.obsp["connectivities"] = as_graph(indices, distances), graph
    shared = {"use_rep": use_rep, "n_neighbors": indices.shape[1] + 1, "random_state": seed}
    adata.uns["neighbors"] = {
        "connectivities_key": "connectivities",
        "distances_key": "distances",
        "params": {**shared, "method": "umap", "metric": "euclidean"},
    }
    adata.uns[key_added] = {"params": {**shared, "resolution": resolution}}
    logger.info("Added obs[%r] with %d clusters, and the neighbour graph.", key_added, len(names))


def score_embedding(
    adata: Data,
    *,
    use_rep: str,
    label_key: str,
    k: int = 50,
    n_neighbors: int = 15,
    resolution: float | Literal["match"] = 1.0,
    rng: int | np.random.Generator = 0,
    mod: str | None = None,
) -> pd.Series:
    """Score how well an embedding separates known labels. Unlabelled cells are left out.

    Parameters
    ----------
    adata
        Cells x features. It is not changed.
    use_rep
        The embedding's key in `obsm`, or `"X"`.
    label_key
        Column of `obs` with the known labels.
    k
        Neighbours for the label score.
    n_neighbors, resolution
        As in :func:`cluster`. `"match"` seeks the resolution that gives as many clusters as there are labels.
    rng
        Seed or generator.
    mod
        The modality, if `adata` is a MuData.

    Returns
    -------
    `ari`, `ami`, `v_score` and `fmi` of Louvain clusters against the labels; the labels' `silhouette`; and
    `label_score`, the share of each cell's `k` nearest neighbours that carry its label. Above 10,000 cells
    the last two are means over a random 10,000.

    See Also
    --------
    protrait.tl.cluster : Store the clusters.

    References
    ----------
    Wang et al. (2023), Int. J. Mol. Sci. 24(5):4784, doi:10.3390/ijms24054784.

    Examples
    --------
    >>> pt.tl.score_embedding(atac, use_rep="X_protrait", label_key="cell_type")["ari"]
    """
    groups = obs_groups(adata, label_key, mod)
    if len(groups.categories) < 2:
        raise ValueError(
            f"obs[{label_key!r}] holds only {groups.categories[0]!r}; scores need two labels or more."
        )
    labelled = groups.codes >= 0
    points, labels = _embedding(modality(adata, mod), use_rep, labelled), groups.codes[labelled]
    seed = as_seed(rng)
    graph = connectivities(*_neighborhoods(points, n_neighbors, seed))
    if resolution == "match":
        clusters = louvain_with_count(graph, len(groups.categories), seed=seed)
    else:
        clusters = louvain(graph, resolution=resolution, seed=seed)
    scores = cluster_agreement(labels, clusters)
    scores["silhouette"] = silhouette(points, labels, seed=seed)
    scores["label_score"] = label_score(points, labels, min(k, len(points) - 1), seed=seed)
    return pd.Series(scores, name=use_rep)


def _neighborhoods(points: np.ndarray, n_neighbors: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    if n_neighbors < 2:
        raise ValueError(f"`n_neighbors` counts the cell itself, so it must be 2 or more; got {n_neighbors}.")
    return nearest_neighbors(points, min(n_neighbors, len(points)) - 1, seed=seed)


def _embedding(adata: AnnData, use_rep: str, cells: np.ndarray | slice = slice(None)) -> np.ndarray:
    if use_rep == "X" and "X" not in adata.obsm:
        values = layer_matrix(adata, None)[:]
    else:
        made_by = f"`obsm[{use_rep!r}] = model.get_latent_representation()`"
        values = stored(adata, "obsm", use_rep, made_by=made_by)
    values = values.toarray() if sparse.issparse(values) else np.asarray(values)
    points = values.reshape(adata.n_obs, -1)[cells]
    points = points.astype(np.result_type(points.dtype, np.float32), copy=False)
    finite = np.isfinite(points).all(axis=1)
    if not finite.all():
        cell = adata.obs_names[cells][np.argmin(finite)]
        raise ValueError(f"{use_rep!r} holds NaN or infinity for cell {cell!r}; remove such cells first.")
    return points
