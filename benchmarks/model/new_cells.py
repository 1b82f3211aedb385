"""Score cells that a saved model never saw, beside those that it trained on.

    python -m benchmarks.model.new_cells PROTRAIT|DGAN COUNTS.h5ad [--label-key cell_type] [--batch-key KEY]

Each fifth of the cells is left out in turn, and embedded by the saved model. The label score is the share of
a cell's 50 nearest training cells that have its label. PROTRAIT runs without sequence, which its embedding
ignores.
"""

import argparse
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold
from sklearn.neighbors import NearestNeighbors

import protrait as pt
from benchmarks.simulation import report

N_NEIGHBOURS = 50


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", choices=["PROTRAIT", "DGAN"])
    parser.add_argument("counts")
    parser.add_argument("--label-key", default="cell_type")
    parser.add_argument("--batch-key")
    arguments = parser.parse_args()
    kind, adata = getattr(pt, arguments.model), pt.read(arguments.counts)
    labels = pd.factorize(adata.obs[arguments.label_key])[0]
    setup = {"use_sequence": False} if kind is pt.PROTRAIT else {}
    trained_scores, new_scores = [], []
    for trained, new in KFold(5, shuffle=True, random_state=0).split(labels):
        cells = adata[trained].copy()
        kind.setup_anndata(cells, batch_key=arguments.batch_key, **setup)
        model = kind(cells)
        model.train(enable_progress_bar=False)
        with TemporaryDirectory() as folder:
            model.save(folder)
            places = kind.load(folder, adata[new].copy()).get_latent_representation()
        search = NearestNeighbors(n_neighbors=N_NEIGHBOURS).fit(model.get_latent_representation())
        for scores, rows, queries in ((trained_scores, trained, None), (new_scores, new, places)):
            scores.append(labels[trained][search.kneighbors(queries)[1]] == labels[rows, None])
    report({"trained": np.concatenate(trained_scores).mean(), "new": np.concatenate(new_scores).mean()})


if __name__ == "__main__":
    main()
