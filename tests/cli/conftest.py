import pytest

import protrait as pt
from protrait.cli.main import main


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    """A folder with a small simulation, whose names would be markup and formulas if they could."""
    folder = tmp_path_factory.mktemp("inputs")
    mdata = pt.datasets.simulated_multiome(n_cells=150, n_peaks=300, n_genes=100)
    risky = {"Ery": "<script>alert(1)</script>", "Mono": "=1+1", "B": r"$\nope$", "NK": "NK/T"}
    for name, adata in mdata.mod.items():
        adata.obs["cell_type"] = adata.obs["cell_type"].cat.rename_categories(risky)
        adata.layers["counts"] = adata.X.copy()
        adata.write_h5ad(folder / f"{name}.h5ad")
    mdata.write_h5mu(folder / "both.h5mu")
    (folder / "genome.fa").symlink_to(mdata.uns["genome"])
    return folder


@pytest.fixture
def protrait(capsys):
    """Run a command in this process, and return its exit status and its lines on stderr."""

    def run(*arguments):
        capsys.readouterr()
        return main(list(map(str, arguments))), capsys.readouterr().err.splitlines()

    return run
