import anndata as ad
import numpy as np
import pandas as pd
import pytest

import protrait as pt

TABLE = pd.DataFrame(
    {
        "group": "B",
        "reference": "rest",
        "log2FoldChange": [3, -2, 0.1, np.nan],
        "stat": [50, -4, 0.2, np.nan],
        "pvalue": [0, 1e-4, 0.1, np.nan],
        "padj": [0, 2e-4, 0.1, np.nan],
    },
    index=["$\\up$", "down", "flat", "untested"],
)


def test_the_scatter_shows_tested_genes_and_names_the_hits():
    ax = pt.pl.differential_expression(TABLE)
    ax.figure.canvas.draw()
    np.testing.assert_allclose(ax.collections[0].get_offsets(), [[3, 300], [-2, 4], [0.1, 1]])
    assert len(ax.texts) == 2 and "2 genes with padj < 0.05" in ax.get_title()


def test_whiskers_set_results_side_by_side():
    changes, _ = pt.pl.differential_expression_whiskers(
        {"raw": TABLE, "other": TABLE.assign(log2FoldChange=7)}
    )
    assert [label.get_text() for label in changes.get_xticklabels()] == ["raw: B", "other: B"]
    assert (changes.dataLim.y0, changes.dataLim.y1) == (-2, 7)


def test_the_heatmap_shows_both_ends_from_the_layer_asked_for():
    obs = pd.DataFrame({"type": ["B", "A"] * 5}).rename(index=str)
    denoised = np.tile([[9.0, 1, 5, 0], [1, 9, 5, 0]], (5, 1))
    rna = ad.AnnData(np.ones((10, 4)), obs, TABLE[[]], layers={"denoised": denoised})
    with pytest.raises(ValueError, match="groupby"):
        pt.pl.differential_expression_heatmap(rna, TABLE)
    ax = pt.pl.differential_expression_heatmap(rna, TABLE, groupby="type", layer="denoised", n_genes=2)
    ax.figure.canvas.draw()
    np.testing.assert_allclose(ax.images[0].get_array(), np.repeat([[-1, 1], [1, -1]], 5, axis=1), rtol=1e-5)
