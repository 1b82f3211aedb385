"""PROTRAIT and its peers behind one interface. MAGIC needs magic-impute, and SnapATAC2 snapatac2."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import scvi
import torch
from anndata import AnnData
from scipy import sparse
from scvi.external import SCBASSET
from sklearn.decomposition import TruncatedSVD
from sklearn.preprocessing import normalize

import protrait as pt
from benchmarks.experiment import CpuCap, principal_components

N_COMPONENTS = 30


@dataclass
class Fitted:
    """What a method offers: `denoise` gives cells x peaks, and `predict` cells x rows of base codes."""

    embedding: np.ndarray | None = None
    denoise: Callable[..., np.ndarray] | None = None
    predict: Callable[[np.ndarray], np.ndarray] | None = None
    notes: dict[str, float] = field(default_factory=dict)


def fit(method: str, atac: AnnData, *, seed: int, cap: float | None = None, **options: Any) -> Fitted:
    """Fit a method to a copy of the data, and note its CPU time."""
    scvi.settings.seed = seed
    atac, start = atac.copy(), time.process_time()
    fitted = METHODS[method](atac, CpuCap(cap), **options)
    fitted.notes["cpu_seconds"] = time.process_time() - start
    return fitted


def binarised(atac: AnnData) -> sparse.csr_matrix:
    return (atac.X > 0).astype(np.float32)


def fit_raw(atac: AnnData, _: CpuCap) -> Fitted:
    return Fitted(denoise=binarised(atac).toarray)


def fit_depth(atac: AnnData, _: CpuCap) -> Fitted:
    """Know each cell's depth, and of a sequence only its GC content."""
    depths = atac.X.getnnz(axis=1) / atac.n_vars
    return Fitted(predict=lambda codes: np.outer(depths, np.isin(codes, (1, 2)).mean(axis=1)))


def fit_lsi(atac: AnnData, _: CpuCap) -> Fitted:
    """Take the SVD of log TF-IDF, drop the first component and scale rows to length 1: both remove depth."""
    is_open = binarised(atac)
    rarity = atac.n_obs / is_open.getnnz(axis=0).clip(min=1)
    weighted = (normalize(is_open, norm="l1") @ sparse.diags(1e4 * rarity)).log1p()
    svd = TruncatedSVD(N_COMPONENTS, algorithm="arpack", random_state=scvi.settings.seed)
    return Fitted(normalize(svd.fit_transform(weighted)[:, 1:]))


def fit_snapatac2(atac: AnnData, _: CpuCap) -> Fitted:
    import snapatac2

    seen = AnnData(binarised(atac)[:, atac.X.getnnz(axis=0) > 0])
    snapatac2.tl.spectral(
        seen,
        N_COMPONENTS,
        features=None,
        random_state=scvi.settings.seed,
        num_threads=torch.get_num_threads(),
    )
    return Fitted(seen.obsm["X_spectral"])


def fit_magic(atac: AnnData, _: CpuCap) -> Fitted:
    """Diffuse the square roots of normalised counts, as MAGIC's authors advise; embed by PCA."""
    import magic

    roots = normalize(binarised(atac), norm="l1").sqrt().toarray()
    step = magic.MAGIC(random_state=scvi.settings.seed, verbose=0).fit(roots).diff_op
    smooth = step @ (step @ (step @ roots))
    return Fitted(principal_components(smooth), denoise=lambda: smooth)


def fit_peakvi(atac: AnnData, cap: CpuCap) -> Fitted:
    atac.X = binarised(atac)
    scvi.model.PEAKVI.setup_anndata(atac)
    model = scvi.model.PEAKVI(atac)
    model.train(callbacks=[cap], enable_progress_bar=False)
    denoise = partial(model.get_normalized_accessibility, normalize_regions=True, return_numpy=True)
    return Fitted(model.get_latent_representation(), denoise, notes=cap.notes())


def scbasset_model(atac: AnnData) -> SCBASSET:
    """Return an untrained SCBASSET. It has no code for N, so it reads A there."""
    if not atac.var["has_sequence"].all():
        raise ValueError("SCBASSET can use only peaks that have sequence. Pass --sequenced-only.")
    by_peak = AnnData(binarised(atac).T.tocsr(), obsm={"dna": atac.varm["sequence"].astype(np.int64) % 4})
    SCBASSET.setup_anndata(by_peak, dna_code_key="dna")
    return SCBASSET(by_peak)


def fit_scbasset(atac: AnnData, cap: CpuCap) -> Fitted:
    model = scbasset_model(atac)
    model.train(callbacks=[cap], enable_progress_bar=False)
    module = model.module.eval()

    @torch.no_grad()
    def predict(codes: np.ndarray) -> np.ndarray:
        batches = torch.from_numpy(codes.astype(np.int64) % 4).split(32)
        logits = [module.generative(**module.inference(batch))["reconstruction_logits"] for batch in batches]
        return torch.cat(logits).sigmoid().numpy().T

    return Fitted(model.get_latent_representation(), predict=predict, notes=cap.notes())


def fit_protrait(
    atac: AnnData,
    cap: CpuCap,
    *,
    use_sequence: bool = True,
    batch_key: str | None = None,
    epochs: int | None = None,
    **options: Any,
) -> Fitted:
    pt.PROTRAIT.setup_anndata(atac, batch_key=batch_key, use_sequence=use_sequence)
    model = pt.PROTRAIT(atac, **options)
    model.train(epochs, callbacks=[cap], enable_progress_bar=False)
    embedding = model.get_latent_representation()
    if not use_sequence:
        return Fitted(embedding, model.get_denoised)

    def predict(codes: np.ndarray) -> np.ndarray:
        return model.predict(row.tobytes().decode() for row in np.frombuffer(b"ACGTN", np.uint8)[codes])

    peaks_seen = model.history["peaks_seen"]["peaks_seen"]
    notes = {**cap.notes(), "epochs_run": len(peaks_seen), "peaks_seen": peaks_seen.sum()}
    return Fitted(embedding, model.get_denoised, predict, notes)


METHODS: dict[str, Callable[..., Fitted]] = {
    "raw": fit_raw,
    "depth": fit_depth,
    "lsi": fit_lsi,
    "snapatac2": fit_snapatac2,
    "magic": fit_magic,
    "peakvi": fit_peakvi,
    "scbasset": fit_scbasset,
    "protrait": fit_protrait,
    "protrait_no_sequence": partial(fit_protrait, use_sequence=False),
    "protrait_paper": partial(fit_protrait, preset="paper"),
    # The paper's way of training, on an encoder of the default's size.
    "protrait_joint": partial(
        fit_protrait, joint=True, n_latent=32, known_filters=0, direct_path=False, patience=5
    ),
}
