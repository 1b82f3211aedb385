import anndata as ad
import numpy as np
import pandas as pd
import pytest
from mudata import MuData

import protrait as pt
from protrait.seq.alphabet import decode

BASES = decode(np.random.default_rng(0).integers(0, 4, 5_000))


@pytest.fixture
def genome(tmp_path):
    path = tmp_path / "genome.fa"
    path.write_text(f">chr1\n{BASES.lower()}\n>chrM\n{'N' * 10}{'R' * 10}{BASES[:180]}\n")
    return path


def peaks(names, **columns):
    return ad.AnnData(np.ones((2, len(names))), var=pd.DataFrame(columns, index=list(names)))


def texts(adata):
    return [decode(row) for row in adata.varm["sequence"]]


def test_every_spelling_gives_the_same_window_and_keeps_its_name(genome, tmp_path):
    names = ["chr1:1000-1601", "chr1-1000-1601", "chr1_1000_1601", "chr1:1,000-1,601", "1:1000-1601"]
    adata = peaks(names)
    pt.pp.add_sequences(adata, genome)
    adata.write_h5ad(tmp_path / "a.h5ad")
    adata = ad.read_h5ad(tmp_path / "a.h5ad")
    assert texts(adata) == [BASES[628:1972]] * 5
    assert list(adata.var_names) == names
    assert adata.var.iloc[0].to_dict() == {"chrom": "chr1", "start": 1000, "end": 1601, "has_sequence": True}
    assert adata.uns["sequence"]["params"] == {"genome": str(genome), "length": 1344}


@pytest.mark.parametrize(
    "columns",
    [
        {"chrom": ["chr1"], "start": [1000], "end": [1600]},
        {"Chromosome": [1], "Start": [1000.0], "End": [1600.0]},
        {"seqnames": pd.Categorical(["1"]), "chromStart": ["1,000"], "chromEnd": ["1600"]},
    ],
)
def test_coordinates_from_columns(columns, genome):
    mdata = MuData({"atac": peaks(["peak 1"], **columns)})
    pt.pp.add_sequences(mdata, genome, length=5, mod="atac")
    assert texts(mdata["atac"]) == [BASES[1298:1303]]


def test_columns_win_over_names_that_only_look_like_regions(genome):
    adata = peaks(["peak_1_2"], chrom=["chr1"], start=[1000], end=[1600])
    pt.pp.add_sequences(adata, genome, length=5)
    assert texts(adata) == [BASES[1298:1303]]


def test_renamed_peaks_are_not_read_from_the_columns_of_an_earlier_call(genome):
    adata = peaks(["chr1:100-110"])
    pt.pp.add_sequences(adata, genome, length=10)
    adata.var_names = ["chr1:200-210"]
    pt.pp.add_sequences(adata, genome, length=10)
    assert texts(adata) == [BASES[200:210]]


def test_windows_over_an_edge_are_padded_and_still_centred(genome):
    adata = peaks(["chr1:0-20", "chr1:4980-5000"])
    pt.pp.add_sequences(adata, genome, length=100)
    assert texts(adata) == ["N" * 40 + BASES[:60], BASES[-60:] + "N" * 40]
    assert adata.var["has_sequence"].all()


def test_has_sequence_at_its_limits(genome):
    adata = peaks(["MT:10-110", "MT:9-109", "MT:198-200", "MT:199-201"])
    with pytest.warns(UserWarning, match="2 of 4 peaks lack sequence"):
        pt.pp.add_sequences(adata, genome, length=100, strict=False)
    assert adata.var["has_sequence"].tolist() == [True, False, True, False]


def test_a_few_peaks_on_absent_scaffolds_are_kept(genome, caplog):
    adata = peaks([f"chr1:{i}-{i + 500}" for i in range(40)] + ["GL1.1:5-50", "chrUn_x_5_50"])
    pt.pp.add_sequences(adata, genome)
    assert adata.var["has_sequence"].tolist() == [True] * 40 + [False] * 2
    assert sum("GL1.1, chrUn_x" in message for message in caplog.messages) == 1


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (["chr1:5000-5100"], "start past their contig's end.*build"),
        ([f"chr9:{i}-900" for i in range(3)], "3 of 43 peaks lack sequence.*build"),
        (["GATA1"], "'GATA1' is not a region"),
        (["chr1:600-100"], "its end must lie after"),
    ],
)
def test_a_failed_call_says_why_and_changes_nothing(extra, message, genome):
    adata = peaks([f"chr1:{i}-{i + 500}" for i in range(40)] + extra)
    with pytest.raises(ValueError, match=message):
        pt.pp.add_sequences(adata, genome)
    assert not adata.varm and not adata.uns and adata.var.columns.empty


def test_peaks_as_rows_and_bad_columns_are_explained(genome):
    with pytest.raises(ValueError, match="Transpose"):
        pt.pp.add_sequences(peaks(["chr1:1-9"]).T, genome)
    with pytest.raises(ValueError, match="Peak 'b'"):
        pt.pp.add_sequences(peaks("ab", chrom=["1", "1"], start=[1, None], end=[5, 9]), genome)


def test_a_view_gets_sequences_and_its_parent_does_not(genome):
    parent = peaks(["chr1:100-110", "chr1:200-210"])
    view = parent[:, 1:]
    pt.pp.add_sequences(view, genome, length=10)
    assert texts(view) == [BASES[200:210]] and not parent.varm


@pytest.mark.parametrize("peak_gc", [0.45, 0.35], ids=["GC-rich", "AT-rich"])
def test_shifted_peaks_betray_the_wrong_build(peak_gc, tmp_path):
    rng, n_peaks = np.random.default_rng(0), 1_001
    gc = np.full((n_peaks + 1, 3_000), 0.4, dtype=np.float32)
    gc[:, 1_250:1_750] = peak_gc
    strong, second = rng.random(gc.shape, dtype=np.float32) < gc, rng.integers(0, 2, gc.shape)
    path = tmp_path / "genome.fa"
    path.write_text(f">chr1\n{decode(np.where(strong, 1 + second, 3 * second).ravel())}\n")

    def shifted(shift):
        return peaks([f"chr1:{start}-{start + 500}" for start in 3_000 * np.arange(n_peaks) + 1_250 + shift])

    pt.pp.add_sequences(shifted(0), path, length=20)
    with pytest.raises(ValueError, match=r"same 3-mer composition.*build"):
        pt.pp.add_sequences(shifted(1_500), path, length=20)
    with pytest.warns(UserWarning, match="build"):
        pt.pp.add_sequences(shifted(1_500), path, length=20, strict=False)
