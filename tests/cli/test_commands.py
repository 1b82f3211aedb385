import os
import signal
import subprocess
import sys
from html.parser import HTMLParser

import anndata as ad
import click
import numpy as np
import pandas as pd
import pytest

import protrait as pt
from protrait.cli.assay import PEAKS
from protrait.cli.console import explained
from protrait.cli.main import cli, main
from protrait.engine.callbacks import StepBar

QUICK = "--max-epochs", 1


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def multiome_results(small, tmp_path_factory):
    out = tmp_path_factory.mktemp("multiome")
    arguments = ["--debug", "multiome", small / "both.h5mu", "--genome", small / "genome.fa", "--out", out]
    arguments += ["--motifs", "GATA1, cebpb", "--groupby", "cell_type", "--batch-key", "batch", *QUICK]
    assert main(list(map(str, arguments))) == 0
    return out


def test_multiome_writes_data_that_its_models_reproduce(multiome_results):
    mdata = pt.read(multiome_results / "multiome.h5mu")
    for mod, kind, name in ("atac", pt.PROTRAIT, "protrait"), ("rna", pt.DGAN, "dgan"):
        model = kind.load(multiome_results / f"{name}_model", mdata)
        np.testing.assert_allclose(mdata[mod].layers["denoised"], model.get_denoised(), rtol=1e-5)
        np.testing.assert_allclose(mdata[mod].obsm[f"X_{name}"], model.get_latent_representation(), rtol=1e-5)
        cells = pd.read_csv(multiome_results / f"{mod}_cells.csv", index_col="cell")
        np.testing.assert_allclose(cells[["umap_1", "umap_2"]], mdata[mod].obsm["X_umap"], rtol=1e-5)
    assert set(pd.read_csv(multiome_results / "tf_links.csv")["gene"]) == {"GATA1", "CEBPB"}


def test_the_report_stands_alone_and_names_stay_text(multiome_results):
    page = Page(multiome_results / "report.html")
    assert "script" not in page.tags
    assert all(link.startswith(("data:image/png;base64,", "#")) for link in page.links)
    assert page.tags.count("img") == len(list((multiome_results / "figures").iterdir()))
    scores = pt.PROTRAIT.load(multiome_results / "protrait_model").evaluate()
    for expected in "<script>alert(1)</script>", "scvi-tools", "cebpb", f"{scores['model'].iloc[0]:.3f}":
        assert expected in page.text
    assert "'=1+1" in set(pd.read_csv(multiome_results / "tf_ranks.csv")["group"])


def test_the_batch_codes_of_setup_are_in_no_result(multiome_results):
    mdata = pt.read(multiome_results / "multiome.h5mu")
    texts = [
        path.read_text("utf-8")
        for path in (*multiome_results.glob("*.csv"), multiome_results / "report.html")
    ]
    for text in *texts, *mdata.obs, *mdata["atac"].obs, *mdata["rna"].obs:
        assert "_protrait_batch" not in text


def test_variants_match_the_function(protrait, multiome_results, small, tmp_path):
    atac = pt.read(multiome_results / "multiome.h5mu")["atac"]
    site = atac.uns["truth"]["sites"].iloc[0]
    rows = [f"{site.chrom},{site.start + 3},{alt},=A{number}" for number, alt in enumerate("AC")]
    (tmp_path / "hits.csv").write_text("\n".join(["chrom,pos,alt,id", *rows, "chrNone,5,A,<script>"]))
    status, lines = protrait("variants", multiome_results, tmp_path / "hits.csv", "--out", tmp_path / "out")
    assert status == 0, lines
    table = pd.read_csv(tmp_path / "out" / "variant_effects.csv")
    assert list(table["variant"].unique()) == ["'=A0", "'=A1", "<script>"]
    model = pt.PROTRAIT.load(multiome_results / "protrait_model", atac)
    with pytest.warns(UserWarning):
        expected = pt.tl.variant_effects(
            atac,
            model,
            tmp_path / "hits.csv",
            genome=small / "genome.fa",
            groupby="cell_type",
            n_background=1,
        )
    np.testing.assert_allclose(table["effect"], expected["effect"], atol=1e-5)
    assert "1 unknown_contig" in Page(tmp_path / "out" / "report.html").text


def test_large_peak_matrices_are_not_stored_and_the_users_columns_stay(
    protrait, small, tmp_path, monkeypatch
):
    monkeypatch.setattr("protrait.cli.assay.PEAKS", PEAKS._replace(most_layer_entries=1000))
    atac = pt.read(small / "atac.h5ad")
    atac.obs["louvain"], atac.obsm["X_umap"] = atac.obs["cell_type"], np.ones((atac.n_obs, 2))
    atac.write_h5ad(tmp_path / "mine.h5ad")
    status, lines = protrait("atac", tmp_path / "mine.h5ad", "--no-sequence", "--out", tmp_path)
    assert status == 0, lines
    result = pt.read(tmp_path / "atac.h5ad")
    assert "denoised" not in result.layers
    assert not list(tmp_path.glob("*.zarr"))
    assert list(result.obs["louvain"]) == list(atac.obs["cell_type"])
    assert (result.obsm["X_umap_input"] == 1).all()


def test_rna_streams_from_disk_to_disk(protrait, small, tmp_path):
    options = "--backed", "--layer", "counts", "--denoised", "zarr", *QUICK
    status, lines = protrait("rna", small / "both.h5mu", "--out", tmp_path, *options)
    assert status == 0, lines
    rna = pt.read(tmp_path / "rna.h5ad")
    assert (rna.X != pt.read(small / "rna.h5ad").X).nnz == 0
    expected = pt.DGAN.load(tmp_path / "dgan_model", rna).get_denoised()
    np.testing.assert_allclose(ad.read_zarr(tmp_path / "rna_denoised.zarr").X, expected, rtol=1e-5)


@pytest.fixture(scope="module")
def flawed(small):
    rna = pt.read(small / "rna.h5ad")
    rna[:5].copy().write_h5ad(small / "few.h5ad")
    ad.concat([rna, pt.read(small / "atac.h5ad")], axis=1).write_h5ad(small / "mixed.h5ad")
    counts = rna.to_df().iloc[:, :20]
    counts.set_axis(["CD4"] * 20, axis=1).to_csv(small / "twice.csv")
    counts.set_axis([f"x{number}" for number in range(rna.n_obs)]).add_prefix("y").to_csv(small / "vague.csv")
    rna.X, rna.obs["one"] = rna.X.log1p(), "same"
    rna.write_h5ad(small / "logged.h5ad")
    rna.obs_names += "-1"
    rna.write_h5ad(small / "renamed.h5ad")
    (small / "other.fa").write_text(">chr1\nACGT\n")
    (small / "cut.h5ad").write_bytes((small / "rna.h5ad").read_bytes()[:5000])
    return small


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("rna absent.csv", "does not exist"),
        ("rna cut.h5ad", "Is it whole"),
        ("rna few.h5ad", "at least 10"),
        ("rna logged.h5ad", "--layer 'counts'"),
        ("rna logged.h5ad --layer counts --groupby one", "'one' has 1"),
        ("rna rna.h5ad --layer raw", "No layers['raw']"),
        ("rna rna.h5ad --batch-key donor", "No obs['donor']"),
        ("rna rna.h5ad --resolution nan", "not a positive number"),
        ("rna rna.h5ad --epochs 3", "No such option"),
        ("rna atac.h5ad", "Use `protrait atac`"),
        ("rna mixed.h5ad", "there are peaks"),
        ("multiome atac.h5ad vague.csv --no-sequence --cells rows --backed", "No cell is in both"),
        ("rna twice.csv", "--make-unique"),
        ("rna vague.csv", '--cells "rows"'),
        ("rna both.h5mu --mod gex", "Pass --mod as one of"),
        ("atac atac.h5ad", "--genome"),
        ("atac atac.h5ad --genome other.fa", "--no-strict"),
        ("atac atac.h5ad --genome genome.fa --motifs GATTA1", "GATA1"),
        ("atac atac.h5ad --genome genome.fa --taxon mouse", "vertebrates"),
        ("multiome atac.h5ad --genome genome.fa", "holds one matrix"),
        ("multiome atac.h5ad logged.h5ad --genome genome.fa", "--rna-layer 'counts'"),
        ("multiome atac.h5ad renamed.h5ad --genome genome.fa", "No cell is in both"),
        ("multiome both.h5mu --genome genome.fa --gene-symbols name", "No var['name']"),
        ("variants . twice.csv", "no model of sequence"),
    ],
)
def test_a_mistake_gets_one_line_before_any_training(
    protrait, flawed, tmp_path, monkeypatch, command, message
):
    monkeypatch.chdir(flawed)
    for kind in pt.PROTRAIT, pt.DGAN:
        monkeypatch.setattr(kind, "train", lambda *_, **__: pytest.fail("Training began."))
    status, lines = protrait(*command.split(), "--out", tmp_path / "out")
    assert status != 0
    (error,) = (line for line in lines if not line.startswith(("Read ", "Indexing ")))
    assert error.startswith("Error: ")
    assert message in error
    assert not (tmp_path / "out").exists()


def test_a_message_stays_whole_and_is_followed_by_the_flags_that_it_means():
    message = "Pass `layer='counts'` or `strict=False`, but not `mask_layer=`."
    with pytest.raises(click.ClickException) as caught, explained(cli.commands["atac"]):
        raise KeyError(message)
    assert caught.value.message == f"{message} (On the command line: --layer 'counts', --no-strict.)"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_in_training_writes_nothing(protrait, small, tmp_path, monkeypatch, number):
    monkeypatch.setattr(StepBar, "on_train_batch_end", lambda *_, **__: os.kill(os.getpid(), number))
    with pytest.raises(SystemExit) as stop:
        protrait("rna", small / "rna.h5ad", "--out", tmp_path)
    assert stop.value.code == 128 + number
    assert not list(tmp_path.iterdir())


def test_help_loads_no_scientific_library():
    code = (
        "import sys; from protrait.cli.main import cli, main\n"
        "assert not any(main([name, '--help']) for name in cli.commands)\n"
        "assert not {'numpy', 'pandas', 'torch', 'matplotlib'} & set(sys.modules)"
    )
    printed = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
    assert printed.count("Usage:") == len(cli.commands)


@pytest.mark.slow
def test_the_demo_recovers_the_truth(tmp_path, capsys):
    assert main(["--debug", "demo", "--out", str(tmp_path)]) == 0
    rows = {words[0]: words[1:] for words in map(str.split, capsys.readouterr().out.splitlines()) if words}
    for model in "PROTRAIT", "DGAN":
        ari, raw, denoised = map(float, rows[model])
        assert ari > 0.9
        assert denoised > raw + 0.1
    for motif in "GATA1", "CEBPB", "ZEB1":
        _, rank, r, true_role, role = rows[motif]
        assert (rank, role) == ("1", true_role)
        assert float(r) > 0.8
    assert (
        main(["variants", *map(str, (tmp_path, tmp_path / "variants.vcf", "--out", tmp_path / "hits"))]) == 0
    )
    effects = pd.read_csv(tmp_path / "hits" / "variant_effects.csv")
    assert effects.query("variant.str.startswith('GATA1') and group == 'Ery'")["effect"].mean() < -0.1
