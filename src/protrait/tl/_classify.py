"""How well known labels can be predicted from counts."""

import warnings
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler, normalize

from protrait._access import Data, modality, obs_groups, positions
from protrait.data.counts import CountMatrix
from protrait.data.memory import require_memory
from protrait.stats.classifiers import (
    CLASSIFIERS,
    FALSE_POSITIVE_RATES,
    N_FOLDS,
    fit_classifier,
    one_vs_rest,
)
from protrait.stats.sampling import as_seed, stratified_sample
from protrait.tl._counts import checked_counts

# Counts per ten thousand, as is customary.
_DEPTH = 1e4
# Scaling would blow a flat gene's rounding error up to a signal.
_SMALLEST_SPREAD = 0.05


def classify(
    adata: Data,
    label_key: str,
    *,
    layer: str | None = None,
    classifiers: Sequence[str] = tuple(CLASSIFIERS),
    ensemble: bool = False,
    test_size: float = 0.3,
    test_cells: Sequence[str] | None = None,
    n_genes: int = 2_000,
    n_pcs: int = 50,
    rng: int | np.random.Generator = 0,
    mod: str | None = None,
) -> pd.DataFrame:
    """Train the DGAN paper's classifiers on most cells, and score them on the rest.

    Counts are log-normalised. The choice of genes, scaling, PCA and the grid search see training cells only.

    Parameters
    ----------
    adata
        Raw or denoised counts. It is not changed.
    label_key
        Column of `obs` to predict. Unlabelled cells are left out, and so are labels with too few cells.
    layer
        Where the counts are; None is `X`.
    classifiers
        Any of `LR` (logistic regression), `SVM`, `RF` (random forest), `NB` (naive Bayes), `KNN`,
        `DT` (decision tree) and `GB` (gradient boosting).
    ensemble
        Add a row, `ensemble`, for the vote that averages their probabilities.
    test_size
        Share of each label's cells to test on.
    test_cells
        Names of the cells to test on instead, such as those that a denoiser never saw.
    n_genes, n_pcs
        Use so many principal components of so many of the most variable genes.
    rng
        Seed or generator.
    mod
        The modality, if `adata` is a MuData.

    Returns
    -------
    One row per classifier, with `accuracy` and `auroc` (one-vs-rest, the mean over labels) on the test cells.
    `attrs` holds the ROC curves for :func:`~protrait.pl.classification`, and the chosen `params`.

    See Also
    --------
    protrait.pl.classification : Draw the scores.

    References
    ----------
    Pandey and Onkara, DGAN, github.com/dikshap11/DGAN.

    Examples
    --------
    >>> scores = pt.tl.classify(rna, "cell_type", layer="denoised", ensemble=True)
    >>> pt.pl.classification(scores)
    """
    groups, adata = obs_groups(adata, label_key, mod), modality(adata, mod)
    known = pd.Index(list(CLASSIFIERS))
    names = known[positions(known, classifiers, what="classifiers", where=str(list(known)))]
    if names.empty:
        raise ValueError(f"`classifiers` must name at least one of {list(known)}.")
    seed = as_seed(rng)
    is_test = np.zeros(adata.n_obs, bool)
    if test_cells is not None:
        is_test[positions(adata.obs_names, test_cells, what="cells", where="the data")] = True
    elif 0 < test_size < 1:
        is_test[stratified_sample(groups.codes, test_size, np.random.default_rng(seed), fewest=1)] = True
    else:
        raise ValueError(f"`test_size` must lie between 0 and 1, got {test_size}.")
    groups = _learnable(groups, is_test, label_key)
    labels = groups.codes
    train, test = (labels >= 0) & ~is_test, (labels >= 0) & is_test
    features = _components(checked_counts(adata, layer, allow_fractional=True), train, n_genes, n_pcs, seed)

    probabilities, params = {}, {}
    for name in names:
        model, params[name] = fit_classifier(name, features[train], labels[train], seed)
        probabilities[name] = model.predict_proba(features[test])
    if ensemble:
        probabilities["ensemble"] = np.mean(list(probabilities.values()), axis=0)
    scores, roc = {}, {}
    for name, predicted in probabilities.items():
        auroc, curves = one_vs_rest(labels[test], predicted)
        scores[name] = {"accuracy": np.mean(predicted.argmax(axis=1) == labels[test]), "auroc": auroc}
        roc[name] = {str(groups.categories[label]): curve.tolist() for label, curve in curves.items()}
    table = pd.DataFrame(scores).T.rename_axis("classifier")
    table.attrs = {"params": params, "roc": roc, "false_positive_rates": FALSE_POSITIVE_RATES.tolist()}
    return table


def _learnable(groups: pd.Categorical, is_test: np.ndarray, label_key: str) -> pd.Categorical:
    """Drop the labels with too few training cells to cross-validate."""
    sizes = groups[~is_test].value_counts()
    rare = list(sizes.index[sizes < N_FOLDS])
    groups = groups.remove_categories(rare)
    if len(groups[is_test].remove_unused_categories().categories) < 2:
        raise ValueError(
            f"obs[{label_key!r}] needs two labels or more that have {N_FOLDS} training cells and a test cell."
        )
    if rare:
        message = f"Left out {len(rare)} labels with fewer than {N_FOLDS} training cells: {rare[:10]}."
        warnings.warn(message, stacklevel=3)
    return groups


def _components(counts: CountMatrix, train: np.ndarray, n_genes: int, n_pcs: int, seed: int) -> np.ndarray:
    """Return every cell's place on the training cells' principal components."""
    moments = StandardScaler(with_mean=False)
    for rows, logs in _log_normalised(counts):
        if train[rows].any():
            moments.partial_fit(logs[train[rows]].astype(float))
    means, spreads = moments.mean_, np.sqrt(moments.var_)
    genes = np.sort(np.argsort(-spreads, kind="stable")[:n_genes])

    ways_out = "Lower `n_genes`, or subset the cells."
    require_memory(12 * len(train) * len(genes), "Classifying these cells", ways_out)
    scaled = np.vstack([logs[:, genes].toarray() for _, logs in _log_normalised(counts)])
    scaled -= means[genes]
    scaled /= np.maximum(spreads[genes], _SMALLEST_SPREAD)
    np.clip(scaled, -10, 10, out=scaled)
    pca = PCA(min(n_pcs, len(genes), train.sum() - 1), svd_solver="randomized", random_state=seed)
    return pca.fit(scaled[train]).transform(scaled).astype(float)


def _log_normalised(counts: CountMatrix) -> Iterator[tuple[slice, sparse.csr_matrix]]:
    for chunk in counts.chunks():
        yield chunk.rows, (_DEPTH * normalize(chunk.counts, "l1")).log1p()
