import mudata
import numpy as np
import pandas as pd
import pytest
from pyfaidx import Fasta

import protrait as pt
from protrait.io.jaspar import jaspar
from protrait.seq.alphabet import decode, encode
from protrait.seq.motif import Motif
from protrait.seq.similarity import similarity

SMALL = {"n_cells": 61, "n_peaks": 53, "n_genes": 50}


def test_the_seed_decides_everything():
    first, again, other = (pt.datasets.simulated_multiome(**SMALL, rng=seed) for seed in (1, 1, 2))
    assert first["atac"].shape == (61, 53)
    for mod in first.mod:
        assert (first[mod].X != again[mod].X).nnz == 0 < (first[mod].X != other[mod].X).nnz
    assert first.uns["genome"] == again.uns["genome"] != other.uns["genome"]


def test_the_listed_sites_are_in_the_fasta(multiome, tmp_path):
    atac, truth = multiome["atac"], multiome["atac"].uns["truth"]
    with Fasta(multiome.uns["genome"], indexname=tmp_path / "index") as genome:
        for name, sites in truth["sites"].groupby("motif"):
            found = [
                genome.get_seq(s.chrom, s.start + 1, s.end, rc=s.strand == "-") for s in sites.itertuples()
            ]
            frequencies = np.eye(4)[[encode(site.seq) for site in found]].mean(axis=0)
            assert similarity([Motif("", "", frequencies)], [Motif("", "", truth["matrices"][name])]) > 0.95
        peak = atac.var.iloc[7]
        assert genome[peak.chrom][peak.start : peak.end].seq == decode(atac.varm["sequence"][7, 422:922])


def test_the_invented_motif_is_not_in_jaspar(multiome):
    assert (
        similarity([Motif("", "", multiome["atac"].uns["truth"]["matrices"]["INVENTED"])], jaspar()).max()
        < 0.7
    )


def test_each_type_opens_the_peaks_with_its_motif(multiome):
    atac, truth = multiome["atac"], multiome["atac"].uns["truth"]
    shares = (
        atac.to_df().groupby(atac.obs["cell_type"], observed=True).sum().apply(lambda r: r / r.sum(), axis=1)
    )
    peaks = truth["sites"].groupby("motif")["peak"].unique()
    for name, cell_type in truth["motifs"].query("role != 'constant'")["cell_type"].items():
        assert shares[peaks[name]].sum(axis=1).idxmax() == cell_type


def test_genes_follow_their_motifs_by_role(multiome):
    expression = multiome["rna"].to_df()
    r = expression.div(expression.sum(axis=1), axis=0).drop(columns="CTCF")
    r = r.corrwith(multiome["atac"].obsm["true_activity"]).dropna()
    assert r["ZEB1"] < -0.2
    assert (r.drop("ZEB1") > 0.3).all()


@pytest.mark.parametrize("mod", ["atac", "rna"])
def test_counts_follow_the_true_rates_and_batches_differ(multiome, mod):
    adata = multiome[mod]
    assert adata.X.sum() == pytest.approx(adata.layers["true_rate"].sum(), rel=0.01)
    by_batch = np.log(adata.to_df("true_rate").groupby(adata.obs["batch"], observed=True).mean())
    assert by_batch.diff().iloc[1].std() == pytest.approx(0.4, abs=0.06)


def test_the_truth_survives_a_file(tmp_path):
    mdata = pt.datasets.simulated_multiome(**SMALL)
    mdata.write_h5mu(tmp_path / "simulated.h5mu")
    back = mudata.read_h5mu(tmp_path / "simulated.h5mu")
    assert back.uns["genome"] == mdata.uns["genome"]
    for table in "sites", "motifs":
        written, read = (data["atac"].uns["truth"][table] for data in (mdata, back))
        pd.testing.assert_frame_equal(read, written, check_dtype=False, check_index_type=False)


@pytest.mark.parametrize("sizes", [{"n_cells": 0}, {"n_peaks": 60.5}, {"n_cells": 90_000, "n_peaks": 90_000}])
def test_impossible_sizes_are_refused(sizes):
    with pytest.raises(ValueError, match=r"whole number|at most"):
        pt.datasets.simulated_multiome(**sizes)
