"""Draw the figure of the README and the manual's front page, from simulated data.

python scripts/overview_figure.py docs/_static/overview.png
"""

import sys
from io import BytesIO

import matplotlib.pyplot as plt
from PIL import Image

import protrait as pt
from protrait.pl._groups import groups_on_umap
from protrait.stats.layout import umap_layout


def main(path: str) -> None:
    atac = pt.datasets.simulated_multiome()["atac"].copy()
    pt.PROTRAIT.setup_anndata(atac, batch_key="batch")
    model = pt.PROTRAIT(atac)
    model.train()
    atac.obsm["X_protrait"] = model.get_latent_representation()
    pt.tl.cluster(atac, use_rep="X_protrait")
    atac.obsm["X_umap"] = umap_layout(atac.obsm["X_protrait"], atac.obsp["distances"])
    pt.tl.tf_activity(atac, model, ["GATA1"], n_reference=0)
    site = atac.uns["truth"]["sites"].query("motif == 'GATA1'").iloc[0]
    scores = pt.tl.ism(atac, model, f"{site.chrom}:{site.start - 50}-{site.end + 50}", groupby="cell_type")

    figure = plt.figure(figsize=(13, 5.6), layout="constrained")
    top, bottom = figure.subfigures(2, height_ratios=[3, 2])
    cells, activity, *heatmaps = top.subplots(1, 4)
    groups_on_umap(atac, ["cell_type"], ax=cells)
    cells.set_title("Simulated cells")
    pt.pl.tf_activity(atac, "GATA1", ax=activity)
    activity.set_title("GATA1 activity")
    pt.pl.denoised(atac, model.get_denoised(), groupby="cell_type", n_cells=180, n_features=120, ax=heatmaps)
    pt.pl.ism(scores, groups=["Ery", "Mono"], heatmap=False, ax=bottom.subplots(2))

    png = BytesIO()
    figure.savefig(png, dpi=120)
    # A palette cuts the file to a third.
    Image.open(png).convert("RGB").quantize(256, Image.Quantize.FASTOCTREE).save(path, optimize=True)


if __name__ == "__main__":
    main(sys.argv[1])
