"""The jobs of `run`.

A job's name is the public name that it times, then a comma and what sets it apart. Its function prepares what
is needed, and returns the call to time.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import matplotlib.pyplot as plt

import protrait as pt
from benchmarks.everything.inputs import EPOCHS, FACTORS, MODELS, N_VARIANTS, TRAINING, Inputs
from protrait.cli.main import main
from protrait.stats.layout import umap_layout
from protrait.stats.neighbors import as_graph, nearest_neighbors

Call = Callable[[], object]
Job = Callable[[Inputs], Call]

NOT_TIMED = {"datasets.buenrostro2018": "a download", "datasets.karen": "a download"}
BY_TYPE = {"groupby": "cell_type"}
ONE_GROUP = {**BY_TYPE, "groups": ["Ery"]}
CAPPED = f"--max-epochs {EPOCHS} --batch-key batch"
WITH_GENOME = f"{CAPPED} --genome {{genome}} --motifs {','.join(FACTORS)}"
COMMANDS = {
    "atac": f"atac {{files}}/atac.h5ad {WITH_GENOME}",
    "rna": f"rna {{files}}/rna.h5ad {CAPPED}",
    "multiome": f"multiome {{files}}/multiome.h5mu {WITH_GENOME}",
    "variants": "variants {files}/atac_results {files}/variants.csv",
    "demo": "demo",
}


def command_line(name: str, d: Inputs) -> list[str]:
    line = f"{COMMANDS[name]} --out {{files}}/{name}_results --overwrite"
    return [word.format(files=d.files, genome=d.genome) for word in line.split()]


def run_command(arguments: list[str]) -> None:
    if main(["--debug", *arguments]):
        raise RuntimeError(f"protrait {arguments[0]} failed.")


def command(name: str, d: Inputs) -> Call:
    if name == "variants" and not (d.files / "atac_results").exists():
        run_command(command_line("atac", d))
    return partial(run_command, command_line(name, d))


def drawn(plot: Callable, *arguments: Any, **options: Any) -> Call:
    def draw() -> None:
        plot(*arguments, **options)
        plt.gcf().canvas.draw()

    return draw


def on_peaks(tool: Callable, d: Inputs, *arguments: Any, **options: Any) -> Call:
    return partial(tool, d.data("atac"), d.protrait, *arguments, **options, **d.mod("atac"))


def ism(d: Inputs, **options: Any) -> Call:
    return on_peaks(pt.tl.ism, d, d.mdata["atac"].var_names[7], **options)


def variant_effects(d: Inputs, n: int, **options: Any) -> Call:
    return on_peaks(pt.tl.variant_effects, d, d.variants[:n], genome=d.genome, **BY_TYPE, **options)


def variant_ism(d: Inputs) -> Call:
    return on_peaks(pt.tl.variant_ism, d, d.variants[:1], genome=d.genome, **BY_TYPE)


def rank_tfs(d: Inputs) -> Call:
    return partial(pt.tl.rank_tfs, d.scored, "cell_type", **d.mod("atac"))


def link_tfs(d: Inputs) -> Call:
    _ = d.scored
    return partial(pt.tl.link_tfs, d.mdata)


def classify(d: Inputs, **options: Any) -> Call:
    return partial(pt.tl.classify, d.data("rna"), "cell_type", **options, **d.mod("rna"))


def layout(d: Inputs) -> Call:
    points = d.protrait.get_latent_representation()
    return partial(umap_layout, points, as_graph(*nearest_neighbors(points, 14)))


def model_jobs(mod: str) -> dict[str, Job]:
    kind = getattr(pt, MODELS[mod])
    jobs: dict[str, Job] = {
        "setup_anndata": lambda d: partial(kind.setup_anndata, d.mdata[mod], batch_key="batch"),
        "setup_mudata": lambda d: partial(kind.setup_mudata, d.mdata, mod=mod, batch_key="batch"),
        f"train, max_epochs={EPOCHS}": lambda d: partial(d.untrained(mod).train, **TRAINING),
        "get_latent_representation": lambda d: d.model(mod).get_latent_representation,
        "get_denoised": lambda d: d.model(mod).get_denoised,
        "get_denoised, by group": lambda d: partial(d.model(mod).get_denoised, **BY_TYPE),
        "get_denoised, to Zarr": lambda d: partial(d.model(mod).get_denoised, out=d.folder / f"{mod}.zarr"),
        "evaluate": lambda d: d.model(mod).evaluate,
        "save": lambda d: partial(d.model(mod).save, d.folder / f"{mod}_saved"),
        "load": lambda d: partial(kind.load, d.saved(mod), d.data(mod)),
        "load_registry": lambda d: partial(kind.load_registry, d.saved(mod)),
        "view_anndata_setup": lambda d: d.model(mod).view_anndata_setup,
        "view_registry": lambda d: d.model(mod).view_registry,
        "view_setup_args": lambda d: partial(kind.view_setup_args, d.saved(mod)),
    }
    return {f"{MODELS[mod]}.{name}": job for name, job in jobs.items()}


JOBS: dict[str, Job] = {
    "datasets.simulated_multiome": lambda d: d.simulate,
    "read": lambda d: partial(pt.read, d.files / ("multiome.h5mu" if d.as_mudata else "atac.h5ad")),
    "read, CSV": lambda d: partial(pt.read, d.files / "rna.csv"),
    "pp.add_sequences": lambda d: partial(pt.pp.add_sequences, d.data("atac"), d.genome, **d.mod("atac")),
    **model_jobs("atac"),
    "PROTRAIT.get_denoised, mixture": lambda d: partial(d.protrait.get_denoised, method="mixture"),
    "PROTRAIT.cell_weights": lambda d: partial(d.protrait.cell_weights, d.protrait.adata),
    "PROTRAIT.predict, 310 sequences": lambda d: partial(d.protrait.predict, ["AGATAAGC" * 168] * 310),
    **model_jobs("rna"),
    "tl.cluster": lambda d: partial(pt.tl.cluster, d.embedded, use_rep="X_protrait", **d.mod("atac")),
    "tl.score_embedding, matched": lambda d: partial(
        pt.tl.score_embedding,
        d.embedded,
        use_rep="X_protrait",
        label_key="cell_type",
        resolution="match",
        **d.mod("atac"),
    ),
    "tl.classify": classify,
    "tl.differential_expression, one group": lambda d: partial(
        pt.tl.differential_expression,
        d.data("rna"),
        "cell_type",
        sample_key="donor",
        group="B",
        n_jobs=1,
        **d.mod("rna"),
    ),
    "tl.tf_activity, 2 motifs": lambda d: on_peaks(pt.tl.tf_activity, d, FACTORS),
    "tl.rank_tfs": rank_tfs,
    "tl.link_tfs": link_tfs,
    "tl.ism": ism,
    "tl.discover_motifs, one group": lambda d: on_peaks(pt.tl.discover_motifs, d, **ONE_GROUP),
    "tl.write_meme": lambda d: partial(pt.tl.write_meme, None, d.folder / "jaspar.meme"),
    f"tl.variant_effects, {N_VARIANTS:,}": lambda d: variant_effects(d, N_VARIANTS),
    "tl.variant_ism": variant_ism,
    "get.motifs": lambda d: pt.get.motifs,
    "get.tf_activity": lambda d: partial(pt.get.tf_activity, d.scored, **d.mod("atac")),
    "pl.classification": lambda d: drawn(pt.pl.classification, classify(d, classifiers=["NB"], n_genes=90)()),
    "pl.coefficient_of_variation": lambda d: drawn(
        pt.pl.coefficient_of_variation, d.denoised("rna"), **BY_TYPE, **d.mod("rna")
    ),
    "pl.denoised, peaks": lambda d: drawn(pt.pl.denoised, d.denoised("atac"), **BY_TYPE, **d.mod("atac")),
    "pl.denoised, genes": lambda d: drawn(pt.pl.denoised, d.denoised("rna"), **d.mod("rna")),
    "pl.gene_pair": lambda d: drawn(pt.pl.gene_pair, d.denoised("rna"), FACTORS, **BY_TYPE, **d.mod("rna")),
    "pl.differential_expression": lambda d: drawn(pt.pl.differential_expression, d.expression_table),
    "pl.differential_expression_heatmap": lambda d: drawn(
        pt.pl.differential_expression_heatmap, d.data("rna"), d.expression_table, **d.mod("rna")
    ),
    "pl.differential_expression_whiskers": lambda d: drawn(
        pt.pl.differential_expression_whiskers, d.expression_table
    ),
    "pl.history": lambda d: drawn(pt.pl.history, d.dgan),
    "pl.ism": lambda d: drawn(pt.pl.ism, ism(d, **BY_TYPE)()),
    "pl.link_tfs": lambda d: drawn(pt.pl.link_tfs, link_tfs(d)()),
    "pl.motifs": lambda d: drawn(pt.pl.motifs, list(pt.get.motifs())[:13]),
    "pl.rank_tfs": lambda d: drawn(pt.pl.rank_tfs, rank_tfs(d)()),
    "pl.tf_activity": lambda d: drawn(pt.pl.tf_activity, d.scored, **d.mod("atac")),
    "pl.tf_activity, heatmap": lambda d: drawn(pt.pl.tf_activity, d.scored, **BY_TYPE, **d.mod("atac")),
    "pl.tf_activity, violins": lambda d: drawn(
        pt.pl.tf_activity, d.scored, kind="violin", **BY_TYPE, **d.mod("atac")
    ),
    "pl.variant_effect": lambda d: drawn(pt.pl.variant_effect, variant_effects(d, 3, n_background=9)()),
    "pl.variant_effect, logos": lambda d: drawn(pt.pl.variant_effect, variant_ism(d)()),
    "tl.cluster, 21 times the cells": lambda d: partial(pt.tl.cluster, d.atlas, use_rep="X_atlas"),
    "The commands' UMAP": layout,
    **{f"protrait {name}": partial(command, name) for name in COMMANDS},
}

# Where the input is the same, or the work is that of other jobs, only these sizes run.
FEWER_SIZES = {
    **dict.fromkeys(["tl.cluster, 21 times the cells", "The commands' UMAP"], ("small", "cells")),
    **dict.fromkeys(["protrait atac", "protrait rna"], ("small", "cells", "features")),
    **dict.fromkeys(["protrait multiome", "protrait variants", "protrait demo"], ("small",)),
    **dict.fromkeys(["get.motifs", "tl.write_meme"], ("small",)),
}

_RNA = "rna = pt.read('rna.h5ad'); "
_MODEL = "atac = pt.read('atac.h5ad'); model = pt.PROTRAIT.load('PROTRAIT', atac); "
# Scripts for a new process, which starts in the folder of the small input.
FIRST_CALLS = {
    "import protrait": "",
    "read and pp.add_sequences": "atac = pt.read('atac.h5ad'); pt.pp.add_sequences(atac, atac.uns['genome'])",
    "tl.cluster": _RNA + "pt.tl.cluster(rna, use_rep='X')",
    "pl.motifs": "pt.pl.motifs('GATA1').figure.canvas.draw()",
    "PROTRAIT.load and tl.ism": _MODEL + "pt.tl.ism(atac, model, atac.var_names[7])",
    "PROTRAIT.load and tl.discover_motifs": _MODEL + f"pt.tl.discover_motifs(atac, model, **{ONE_GROUP})",
}
