"""The DGAN paper's seven classifiers, each tuned by grid search, and their ROC curves."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score, roc_curve
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from protrait.stats.sampling import MOST_SAMPLED_CELLS, stratified_sample

# Each fold costs a fit of every setting, and each label needs a cell in every fold.
N_FOLDS = 3
# Denser near zero, where good classifiers differ.
FALSE_POSITIVE_RATES = np.linspace(0, 1, 101) ** 2
# The search fits each classifier up to 18 times; on so many cells an accuracy's standard error is 0.01.
_MOST_TUNING_CELLS = 3_000
# scikit-learn 1.10 replaces C with alpha, which is 1 / (C x cells).
_PENALTIES = (
    {"alpha": [0.1, 0.01, 1e-3, 1e-4]}
    if hasattr(LogisticRegression(), "alpha")
    else {"C": [0.01, 0.1, 1, 10]}
)

CLASSIFIERS: dict[str, tuple[Callable[[], Any], dict[str, list]]] = {
    "LR": (lambda: LogisticRegression(max_iter=2_000), _PENALTIES),
    "SVM": (SVC, {"C": [0.3, 1, 3, 10]}),
    "RF": (RandomForestClassifier, {"min_samples_leaf": [1, 5]}),
    "NB": (GaussianNB, {"var_smoothing": [1e-9, 1e-3, 1e-2]}),
    "KNN": (lambda: KNeighborsClassifier(weights="distance"), {"n_neighbors": [3, 10, 30]}),
    "DT": (DecisionTreeClassifier, {"max_depth": [6, 12, None], "min_samples_leaf": [1, 10]}),
    "GB": (
        lambda: HistGradientBoostingClassifier(
            max_bins=64, max_features=0.3, min_samples_leaf=5, l2_regularization=1, early_stopping=False
        ),
        {"max_depth": [2, 4]},
    ),
}


def fit_classifier(
    name: str, features: np.ndarray, labels: np.ndarray, seed: int
) -> tuple[Any, dict[str, Any]]:
    """Return a fitted classifier that gives probabilities, and the settings that cross-validation chose."""
    make, grid = CLASSIFIERS[name]
    model, rng = make(), np.random.default_rng(seed)
    if "random_state" in model.get_params():
        model.set_params(random_state=seed)
    tuning = stratified_sample(labels, _MOST_TUNING_CELLS / len(labels), rng, fewest=N_FOLDS)
    if name == "KNN":
        grid = {"n_neighbors": sorted({min(k, len(tuning) // 2) for k in grid["n_neighbors"]})}
    folds = StratifiedKFold(N_FOLDS, shuffle=True, random_state=seed)
    search = GridSearchCV(model, grid, cv=folds, refit=False, error_score="raise")
    chosen = search.fit(features[tuning], labels[tuning]).best_params_
    model.set_params(**chosen)
    if name == "SVM":
        model = CalibratedClassifierCV(model, cv=folds, ensemble=False)
        # A kernel SVM's cost grows with the square of the cells, or faster.
        rows = stratified_sample(labels, MOST_SAMPLED_CELLS / len(labels), rng, fewest=N_FOLDS)
        features, labels = features[rows], labels[rows]
    return model.fit(features, labels), chosen


def one_vs_rest(labels: np.ndarray, probabilities: np.ndarray) -> tuple[float, dict[int, np.ndarray]]:
    """Return the mean auROC over the labels present, and each one's curve at `FALSE_POSITIVE_RATES`."""
    areas, curves = [], {}
    for label in np.unique(labels).tolist():
        false_rates, true_rates, _ = roc_curve(labels == label, probabilities[:, label])
        areas.append(roc_auc_score(labels == label, probabilities[:, label]))
        curves[label] = np.interp(FALSE_POSITIVE_RATES, false_rates, true_rates)
    return float(np.mean(areas)), curves
