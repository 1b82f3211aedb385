"""The data contract, as scvi-tools' own registry and loaders see it."""

import json
from dataclasses import asdict

import anndata
import mudata
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from scvi.dataloaders import AnnDataLoader

import protrait as pt
from protrait.model.fields import SchemaManager
from protrait.model.schema import Covariate, Modality, Schema

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
SETUP = {pt.PROTRAIT: {"use_sequence": False}, pt.DGAN: {}}


def cells(batches, n_features=5, prefix="gene"):
    counts = np.random.default_rng(n_features).poisson(2, (len(batches), n_features)).astype(np.float32)
    obs = pd.DataFrame({"batch": list(batches)}, index=[f"cell{i}" for i in range(len(batches))])
    return anndata.AnnData(
        sparse.csr_matrix(counts), obs, pd.DataFrame(index=[f"{prefix}{i}" for i in range(n_features)])
    )


def loaded(manager):
    parts = list(AnnDataLoader(manager, batch_size=4))
    return {key: torch.cat([part[key] for part in parts]).numpy().squeeze() for key in parts[0]}


@pytest.mark.parametrize("kind", SETUP)
@pytest.mark.parametrize("form", ["anndata", "mudata"])
@pytest.mark.parametrize("batch_key", ["batch", None])
def test_scvis_loader_gives_the_counts_and_the_batch_codes(kind, form, batch_key):
    data = adata = cells("cabbac")
    adata.obs["_scvi_batch"] = 7
    if form == "anndata":
        kind.setup_anndata(adata, batch_key=batch_key, **SETUP[kind])
    else:
        data = mudata.MuData({"mine": adata, "other": cells("cabbac", 3, "other")})
        data.obs["batch"] = adata.obs.pop("batch")
        kind.setup_mudata(data, mod="mine", batch_key=batch_key, **SETUP[kind])
    found = loaded(kind(data).adata_manager)
    np.testing.assert_array_equal(found["X"], adata.X.toarray())
    assert list(found["batch"]) == ([2, 0, 1, 1, 0, 2] if batch_key else [0] * 6)
    assert (adata.obs["_scvi_batch"] == 7).all()


def test_new_categories_are_refused_or_come_last():
    reference, query = cells("dbdb"), cells("adcb")
    pt.DGAN.setup_anndata(reference, batch_key="batch")
    manager = pt.DGAN(reference).adata_manager
    with pytest.raises(ValueError, match="'a' was not seen"):
        manager.transfer_fields(query)
    grown = manager.transfer_fields(query, extend_categories=True)
    assert list(loaded(grown)["batch"]) == [2, 1, 3, 0] and grown.summary_stats.n_batch == 4
    before, after = (each.schema.counts(reference).design.matrix() for each in (manager, grown))
    np.testing.assert_array_equal(after, np.pad(before, ((0, 0), (0, 2))))


def test_several_modalities_share_one_design():
    mdata = mudata.MuData({"rna": cells("aabb"), "atac": cells("aabb", 7, "peak")})
    mdata.obs["sample"], mdata.obs["sex"] = list("yxyz"), list("mffm")
    modalities = {mod: Modality.of(mdata, mod) for mod in mdata.mod}
    schema = Schema(modalities, {"batch": Covariate("sample"), "sex": Covariate("sex")}).grown(mdata)
    assert Schema.from_dict(json.loads(json.dumps(asdict(schema)))) == schema
    found = loaded(SchemaManager(mdata, schema, {}))
    assert list(found["batch"]) == [1, 0, 1, 2] and list(found["sex"]) == [1, 0, 0, 1]
    for mod in modalities:
        chunk = next(schema.counts(mdata, mod).chunks())
        np.testing.assert_array_equal(chunk.counts.toarray(), found[mod])
        np.testing.assert_array_equal(chunk.design.matrix(), pd.get_dummies(mdata.obs[["sex", "sample"]]))


def test_a_batch_that_looks_like_markup_is_shown_as_it_is(capsys):
    adata = cells(["[/b]", "x"])
    pt.DGAN.setup_anndata(adata, batch_key="batch")
    pt.DGAN(adata).view_anndata_setup()
    assert "[/b]" in capsys.readouterr().out
