import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy.special import logit

import protrait as pt
from protrait.seq.motif import Motif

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


@pytest.fixture(scope="session")
def scored_multiome(multiome, trained_protrait):
    """A copy of the simulation with the activity of its planted motifs, GATA2 and a sample of JASPAR."""
    mdata = multiome.copy()
    truth = mdata["atac"].uns["truth"]
    planted = [name for name in truth["motifs"].index if name != "INVENTED"]
    others = [label for label in list(pt.get.motifs())[::9] if label not in [*planted, "GATA2"]]
    invented = Motif("INVENTED", "INVENTED", truth["matrices"]["INVENTED"])
    pt.tl.tf_activity(
        mdata, trained_protrait, [*planted, invented, "GATA2", *others], n_backgrounds=24, mod="atac"
    )
    return mdata


@pytest.fixture(scope="session")
def predicted_logits(trained_protrait):
    """Brute force: the logits of `predict`, cells x sequences."""
    return lambda sequences: logit(np.asarray(trained_protrait.predict(list(sequences)), dtype=np.float64))
