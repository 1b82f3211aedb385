import matplotlib
import matplotlib.pyplot as plt
import pytest

import protrait as pt

matplotlib.use("agg")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PROTRAIT_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="session")
def multiome():
    """The default simulation, shared by all tests: copy it before writing to it."""
    return pt.datasets.simulated_multiome()


@pytest.fixture(scope="session")
def trained_protrait(multiome):
    """PROTRAIT with default settings on a copy of the simulated peaks (`.adata`). Do not train it further."""
    atac = multiome["atac"].copy()
    pt.PROTRAIT.setup_anndata(atac, batch_key="batch")
    model = pt.PROTRAIT(atac, seed=0)
    model.train(enable_progress_bar=False)
    return model
