import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from mudata import MuData
from scipy import sparse

import protrait as pt

TYPES = np.resize(["_b", "a$\\x$"], 60)


@pytest.fixture
def rna():
    """g0 and g1 mark one type, g2 and g3 the other; the rest are flat."""
    rng = np.random.default_rng(0)
    profiles = np.full((60, 12), 4.0)
    profiles[::2, :4], profiles[1::2, :4] = [9, 9, 1, 1], [1, 1, 9, 9]
    rates = profiles * rng.lognormal(0, 0.3, (60, 1))
    obs, var = (
        pd.DataFrame({"type": TYPES}).rename(index=str),
        pd.DataFrame(index=[f"g{i}" for i in range(12)]),
    )
    return ad.AnnData(sparse.csr_matrix(rng.poisson(rates)), obs, var, layers={"denoised": rates})


def images(axes):
    axes[0].figure.canvas.draw()
    return [np.asarray(ax.images[0].get_array()) for ax in axes]


def test_genes_are_sorted_by_group_and_freed_of_depth(rna):
    _, smooth = images(pt.pl.denoised(rna, groupby="type", var_names=["g2", "g0"]))
    np.testing.assert_allclose(smooth[1, :30], smooth[1, 0], rtol=1e-5)
    assert smooth[1, 0] > 2 * smooth[1, 30] and smooth[0, 30] > 2 * smooth[0, 0]


def test_both_panels_share_one_order(rna):
    raw, smooth = images(pt.pl.denoised(rna, rna.X.toarray(), n_cells=20, n_features=5))
    assert raw.shape == (5, 20)
    np.testing.assert_array_equal(raw, smooth)


def test_peaks_show_as_open_or_not_beside_probabilities(rna):
    rna.var_names = [f"chr1:{i}-900" for i in range(12)]
    probabilities = np.random.default_rng(0).random((60, 3), dtype=np.float32)
    options = {"groupby": "type", "var_names": rna.var_names[:3], "mod": "atac"}
    raw, smooth = images(pt.pl.denoised(MuData({"atac": rna}), probabilities, **options))
    order = np.argsort(TYPES, kind="stable")
    np.testing.assert_array_equal(raw.T, rna.X.toarray()[order, :3] > 0)
    np.testing.assert_array_equal(smooth.T, probabilities[order])


def test_the_caller_can_say_what_the_features_are(rna):
    raw, _ = images(pt.pl.denoised(rna, features="peaks", var_names=["g2"], groupby="type"))
    np.testing.assert_array_equal(raw[0], rna.X.toarray()[np.argsort(TYPES, kind="stable"), 2] > 0)
    with pytest.raises(ValueError, match="'peaks', 'genes'"):
        pt.pl.denoised(rna, features="atac")


@pytest.mark.parametrize("name", ["a.h5ad", "a.zarr"])
def test_data_on_disk_give_the_same_picture(name, rna, tmp_path):
    (rna.write_zarr if name.endswith("zarr") else rna.write_h5ad)(tmp_path / name)
    on_disk = pt.read(tmp_path / name, backed=True)
    np.testing.assert_array_equal(*(images(pt.pl.denoised(data, n_cells=30)) for data in (rna, on_disk)))


def test_violins_stand_at_the_log_coefficient_of_variation(rna):
    _, given = plt.subplots()
    assert pt.pl.coefficient_of_variation(rna, var_names=["g0"], ax=given) is given
    shares = rna.X.toarray()[:, 0] / rna.X.toarray().sum(axis=1)
    heights = [
        line.get_ydata()[0] for line in given.lines if line.get_color() == "black" and len(line.get_ydata())
    ]
    assert heights[0] == pytest.approx(np.log10(shares.std() / shares.mean()), abs=1e-4)
    assert heights[-1] == pytest.approx(np.log10(4 / 5), abs=1e-4)
    within = pt.pl.coefficient_of_variation(rna, groupby="type")
    within.figure.canvas.draw()
    assert within.dataLim.y0 == pytest.approx(-3)


def test_gene_pairs_give_their_correlation(rna):
    raw, smooth = pt.pl.gene_pair(rna, ["g0", "g2"], groupby="type")
    raw.figure.canvas.draw()
    assert smooth.get_title() == "Denoised, r = -1.00" and raw.axis() == smooth.axis()
    assert len(smooth.get_legend().get_texts()) == 2
    assert pt.pl.gene_pair(rna, ["g0", "g7"])[1].get_title() == "Denoised, a gene is flat"


def test_bad_input_is_named(rna):
    with pytest.raises(KeyError, match="get_denoised"):
        pt.pl.denoised(rna, layer="smooth")
    with pytest.raises(ValueError, match=r"shape \(60, 3\)"):
        pt.pl.denoised(rna, np.ones((60, 3)))
    with pytest.raises(ValueError, match="scaled data"):
        pt.pl.denoised(rna, -np.ones(rna.shape))
    with pytest.raises(KeyError, match="'CD3E'"):
        pt.pl.gene_pair(rna, ["g0", "CD3E"])
    assert not plt.get_fignums()
