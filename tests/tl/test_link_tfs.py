import numpy as np
import pytest
import scanpy as sc
from mudata import MuData

import protrait as pt


@pytest.fixture(scope="module")
def links(scored_multiome):
    return pt.tl.link_tfs(scored_multiome)


def with_rna(mdata, rna):
    return MuData({"atac": mdata["atac"], "rna": rna})


def test_the_simulated_roles_and_family_members_are_recovered(links, multiome):
    best = links[links["best_in_family"]]
    planted = multiome["atac"].uns["truth"]["motifs"].query("role != 'constant'")
    assert dict(zip(best["gene"][:6], best["role"][:6], strict=True)) == planted["role"].to_dict()
    assert (links["role"] != "unclear")[~links["gene"].isin(planted.index)].sum() <= 1
    assert not links.query("gene == 'GATA2'")["best_in_family"].item()


def test_expression_of_other_cells_links_nothing(scored_multiome):
    rna, rng, p_values = scored_multiome["rna"].copy(), np.random.default_rng(0), []
    for _ in range(10):
        rna.obs_names = rng.permutation(rna.obs_names)
        p_values += list(pt.tl.link_tfs(with_rna(scored_multiome, rna))["p_value"])
    assert np.mean(np.array(p_values) < 0.05) < 0.1


def test_cells_pair_by_name_and_genes_by_symbol_in_any_case(links, scored_multiome):
    rna = scored_multiome["rna"][::-1].copy()
    rna.var["symbol"], rna.var_names = rna.var_names.str.capitalize(), [f"ENSG{i}" for i in range(rna.n_vars)]
    with pytest.raises(ValueError, match="gene_symbols"):
        pt.tl.link_tfs(with_rna(scored_multiome, rna))
    again = pt.tl.link_tfs(with_rna(scored_multiome, rna), gene_symbols="symbol")
    assert list(again["gene"].str.upper()) == list(links["gene"])
    np.testing.assert_allclose(again["correlation"], links["correlation"], atol=1e-5)


def test_a_dimer_has_a_row_for_each_gene(multiome, trained_protrait):
    atac, rna = multiome["atac"].copy(), multiome["rna"][100:].copy()
    rna.var_names = rna.var_names.str.replace("CTCF", "Tal1")
    pt.tl.tf_activity(atac, trained_protrait, "GATA1::TAL1", n_backgrounds=8, n_reference=8)
    assert list(pt.tl.link_tfs(MuData({"atac": atac, "rna": rna}))["gene"]) == ["GATA1", "Tal1"]


def test_normalised_expression_and_unpaired_cells_are_refused(scored_multiome):
    rna = scored_multiome["rna"].copy()
    sc.pp.log1p(rna)
    with pytest.raises(ValueError, match="layer of raw counts"):
        pt.tl.link_tfs(with_rna(scored_multiome, rna))
    rna.obs_names += "-1"
    with pytest.raises(ValueError, match="0 cells are in both"):
        pt.tl.link_tfs(with_rna(scored_multiome, rna))
