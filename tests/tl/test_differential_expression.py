import sys
from functools import partial

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from mudata import MuData
from scipy import sparse

import protrait as pt

pytestmark = pytest.mark.filterwarnings("ignore:.*(dispersion trend|residual degrees):UserWarning")

UP = ["g0", "g1", "g2"]
differential_expression = partial(pt.tl.differential_expression, n_jobs=1)


def simulate(*, mean=3.0, donor_effect=0.5, n_genes=40):
    """Four donors x three types x 30 cells. B has four times the `UP` genes, at half the depth."""
    rng = np.random.default_rng(0)
    donors, types = np.repeat(np.arange(4), 90), np.tile(np.repeat(["A", "B", "C"], 30), 4)
    rates = mean * rng.lognormal(0, donor_effect, (4, n_genes))[donors] * rng.lognormal(0, 0.3, (360, 1))
    rates[types == "B"] *= np.where(np.arange(n_genes) < 3, 2, 0.5)
    rates[:, -1] = 0
    obs = pd.DataFrame({"donor": donors, "type": types}).rename(index=str)
    var = pd.DataFrame(index=[f"g{i}" for i in range(n_genes)])
    return ad.AnnData(sparse.csr_matrix(rng.poisson(rates)), obs, var)


def assert_finds_the_planted_genes(table):
    assert sorted(table.index[table["padj"] < 0.01]) == UP
    np.testing.assert_allclose(table.loc[UP, "log2FoldChange"], 2, atol=0.5)


def test_the_paired_test_equals_pydeseq2_on_sums_made_by_hand():
    from pydeseq2.dds import DeseqDataSet
    from pydeseq2.ds import DeseqStats

    rna = simulate()
    table = differential_expression(rna, "type", sample_key="donor", group="B")
    assert table.attrs["design"] == {"B": "~ sample + group"}
    assert_finds_the_planted_genes(table)
    assert table.index[-1] == "g39" and np.isnan(table["pvalue"].iloc[-1])

    sides = [rna.obs["donor"].astype(str), (rna.obs["type"] == "B").astype(str)]
    sums = rna.to_df().iloc[:, :-1].groupby(sides).sum()
    metadata = sums.index.to_frame(index=False).rename(index=str)
    data = DeseqDataSet(
        counts=sums.set_axis(metadata.index), metadata=metadata, design="~donor+type", n_cpus=1
    )
    data.deseq2()
    stats = DeseqStats(data, ["type", "True", "False"], n_cpus=1)
    stats.summary()
    expected = stats.results_df
    np.testing.assert_allclose(table.loc[expected.index, expected.columns], expected, rtol=1e-3, atol=1e-6)


def test_nested_samples_are_not_paired_and_two_groups_mirror():
    rna = simulate(donor_effect=0.02)
    rna = rna[rna.obs["type"] == np.where(rna.obs["donor"] < 2, "A", "B")].copy()
    table = differential_expression(MuData({"rna": rna}), "type", sample_key="donor", mod="rna")
    assert set(table.attrs["design"].values()) == {"~ group"}
    a, b = (table[table["group"] == group] for group in "AB")
    assert_finds_the_planted_genes(b)
    pd.testing.assert_series_equal(a["stat"], -b["stat"])


def test_sparse_cells_as_replicates_are_not_fooled_by_depth():
    rna = simulate(mean=0.8, donor_effect=0)
    rna.X = rna.X.multiply(np.arange(360)[:, None] > 0).tocsr()
    table = differential_expression(rna, "type", sample_key=None, group="B", reference="A")
    assert_finds_the_planted_genes(table)
    assert set(table["reference"]) == {"A"}


def test_samples_on_one_side_only_are_left_out_of_a_paired_test():
    rna = simulate(n_genes=20)
    rna.obs.loc[(rna.obs["donor"] == 0) & (rna.obs["type"] == "B"), "type"] = None
    with pytest.warns(UserWarning, match="leaves out 60 cells"):
        assert_finds_the_planted_genes(differential_expression(rna, "type", sample_key="donor", group="B"))


def test_bad_requests_are_refused():
    rna = simulate()
    with pytest.raises(TypeError, match="sample_key"):
        differential_expression(rna, "type")
    with pytest.raises(ValueError, match="two replicates on each side, but there are 1 and 2"):
        differential_expression(rna, "type", sample_key="type")
    with pytest.raises(ValueError, match="two replicates"):
        differential_expression(rna[:90], "type", sample_key="donor")
    with pytest.raises(KeyError, match="'Z'"):
        differential_expression(rna, "type", sample_key="donor", reference="Z")
    rna.layers["counts"], rna.X = rna.X, rna.X.log1p()
    with pytest.raises(ValueError, match=r"(?s)Expected raw counts.*'counts'"):
        differential_expression(rna, "type", sample_key="donor")
    rna.obs["donor"] = rna.obs["donor"].replace(0, np.nan)
    with pytest.raises(ValueError, match="missing for 90 cells"):
        differential_expression(rna, "type", sample_key="donor", layer="counts")


def test_without_pydeseq2_the_install_command_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pydeseq2", None)
    with pytest.raises(ImportError, match="pip install pydeseq2"):
        differential_expression(simulate(), "type", sample_key="donor")
