"""Raw and denoised values of a sample of cells, on one scale, for the plots that compare them."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from protrait._access import Data, layer_matrix, modality, obs_groups, positions, stored
from protrait.data.counts import CHUNK_ENTRIES
from protrait.genome.regions import match_region
from protrait.stats.sampling import stratified_sample

Features = Literal["peaks", "genes"]

# About one cell to each pixel across a heatmap.
CELLS_SHOWN = 500


class Comparison:
    """A sample of cells. Peaks stay probabilities; genes are scaled to the cells' median depth."""

    def __init__(
        self,
        data: Data,
        values: Any,
        layer: str,
        raw_layer: str | None,
        var_names: Sequence[str] | None,
        groupby: str | None,
        n_cells: int,
        rng: np.random.Generator,
        mod: str | None,
        features: Features | None = None,
    ) -> None:
        self.adata = adata = modality(data, mod)
        if features not in (None, *get_args(Features)):
            raise ValueError(f"`features` must be one of {get_args(Features)}, got {features!r}.")
        looks_like_peaks = "sequence" in adata.varm or all(map(match_region, adata.var_names[:50]))
        self.is_peaks = looks_like_peaks if features is None else features == "peaks"
        self.named = None
        if var_names is not None:
            self.named = positions(adata.var_names, var_names, what="features", where="the data")
        self._raw = layer_matrix(adata, raw_layer)
        self._denoised = _denoised_matrix(adata, values, layer, self.named)
        everyone = pd.Categorical.from_codes(np.zeros(adata.n_obs, int), [""])
        groups = everyone if groupby is None else obs_groups(data, groupby, mod)
        self.cells = sample_cells(groups, n_cells, rng)
        self.groups = groups[self.cells]

    def detected_features(self, least_share: float, most: int, rng: np.random.Generator) -> np.ndarray:
        """Return the features asked for, or else a random choice of those that enough sampled cells show."""
        if self.named is not None:
            return self.named
        n_detected = sum(np.ravel((block > 0).sum(axis=0)) for block in _row_blocks(self._raw, self.cells))
        detected = np.flatnonzero(n_detected >= min(least_share * len(self.cells), np.max(n_detected)))
        return np.sort(rng.permutation(detected)[:most])

    def values(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the raw and the denoised values, sampled cells x `features`."""
        raw, depths = read_cells(self._raw, self.cells, features)
        if self._denoised.shape[1] == self.adata.n_vars:
            denoised, denoised_depths = read_cells(self._denoised, self.cells, features)
        else:
            denoised, denoised_depths = read_cells(self._denoised, self.cells, slice(None))[0], depths
        if self.is_peaks:
            return (raw > 0).astype(np.float32), denoised
        depth = float(np.median(depths))
        return at_depth(raw, depths, depth), at_depth(denoised, denoised_depths, depth)


def sample_cells(groups: pd.Categorical, most: int, rng: np.random.Generator) -> np.ndarray:
    """Return up to about `most` labelled cells in ascending order, with a few of even the rarest group."""
    if most < 2:
        raise ValueError(f"`n_cells` must be 2 or more, got {most}.")
    return stratified_sample(groups.codes, most / groups.notna().sum(), rng, fewest=5)


def read_cells(matrix: Any, cells: np.ndarray, features: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return dense values, with missing ones as 0, and the cells' sums over all features."""
    values, depths = [], []
    for block in _row_blocks(matrix, cells):
        block = np.nan_to_num(block.toarray() if sparse.issparse(block) else block).astype(np.float32)
        if block.min() < 0:
            raise ValueError(
                f"Expected counts or probabilities, but found {block.min():.3g}, as in scaled data."
            )
        values.append(block[:, features])
        depths.append(block.sum(axis=1))
    return np.vstack(values), np.concatenate(depths)


def at_depth(values: np.ndarray, depths: np.ndarray, depth: float) -> np.ndarray:
    """Scale each cell to one depth; an empty cell stays empty."""
    return values * (depth / np.where(depths > 0, depths, 1))[:, None]


def _row_blocks(matrix: Any, cells: np.ndarray) -> Iterator[Any]:
    if sparse.issparse(matrix):
        matrix, cells = matrix[cells].tocsr(), np.arange(len(cells))
    n_blocks = min(len(cells), len(cells) * matrix.shape[1] // CHUNK_ENTRIES + 1)
    for rows in np.array_split(cells, n_blocks):
        block = matrix[rows]
        yield block if sparse.issparse(block) else np.asarray(block)


def _denoised_matrix(adata: AnnData, values: Any, layer: str, named: np.ndarray | None) -> Any:
    if values is None:
        return stored(adata, "layers", layer, made_by=f"`layers[{layer!r}] = model.get_denoised()`")
    shape = getattr(values, "shape", None)
    if shape != adata.shape and (named is None or shape != (adata.n_obs, len(named))):
        raise ValueError(
            f"The denoised values have shape {shape}, but the data {adata.shape}. Pass the array from "
            "`model.get_denoised(adata)`, and the same `var_names` if you gave any."
        )
    return values.to_numpy() if isinstance(values, pd.DataFrame) else values
