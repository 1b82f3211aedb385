"""What the experiments share: options, a file of finished runs, a cap on training and the cluster scores."""

import argparse
import json
import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from lightning import Callback, Trainer
from sklearn.decomposition import PCA

import protrait as pt
from protrait.stats.layout import umap_layout
from protrait.stats.neighbors import as_graph, nearest_neighbors


def common_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="h5ad file with raw counts in X, and labels")
    parser.add_argument("--label-key", default="cell_type")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--cap", type=float, help="stop each training after this many CPU seconds")
    parser.add_argument("--results", type=Path, help="append runs to this file, and skip those that it holds")
    return parser


class Ledger:
    """Prints each run as a line of JSON, and keeps it in the results file if there is one."""

    def __init__(self, args: argparse.Namespace, **shared: Any) -> None:
        logging.getLogger("protrait").setLevel(logging.WARNING)
        self.path = args.results
        self.shared = {"data": args.data.stem, "label_key": args.label_key, **shared}
        self.runs = read_runs(self.path) if self.path and self.path.exists() else []

    def once(self, measure: Callable[[], dict[str, Any]], **settings: Any) -> None:
        """Measure, unless a run with these settings is on file. Settings that are None are left out."""
        settings = {name: value for name, value in (self.shared | settings).items() if value is not None}
        run = next((run for run in self.runs if run["settings"] == settings), None)
        if run is None:
            run = {"settings": settings, "scores": measure()}
            self.runs.append(run)
            if self.path:
                with self.path.open("a") as file:
                    print(json.dumps(run, default=float), file=file)
        scores = {name: round(float(value), 4) for name, value in run["scores"].items()}
        print(json.dumps(settings | scores), flush=True)


def read_runs(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text().splitlines()]


class CpuCap(Callback):
    """Stops training after so many CPU seconds. Unlike `max_time`, it ignores the machine's other work."""

    def __init__(self, seconds: float | None) -> None:
        self.seconds, self.reached, self.steps, self.spent = seconds, False, 0, 0.0

    def on_train_batch_start(self, *_: Any) -> None:
        """Start the clock at the first step."""
        if not self.steps:
            self._start = time.process_time()

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        """Count the step, and stop if the time is up."""
        self.steps, self.spent = self.steps + 1, time.process_time() - self._start
        if self.seconds is not None and self.spent > self.seconds:
            self.reached = trainer.should_stop = True

    def notes(self) -> dict[str, float]:
        """Return what a run should record of its training."""
        return {"capped": self.reached, "steps": self.steps, "training_seconds": self.spent}


def principal_components(matrix: np.ndarray) -> np.ndarray:
    return PCA(50, svd_solver="randomized", random_state=0).fit_transform(matrix)


def umap(points: np.ndarray, seed: int = 0) -> np.ndarray:
    return umap_layout(points, as_graph(*nearest_neighbors(points, 14)), seed=seed)


def cluster_scores(embedding: np.ndarray, labels: np.ndarray, seed: int) -> dict[str, float]:
    """Score an embedding, with as many Louvain clusters as there are labels."""
    cells = AnnData(obs=pd.DataFrame({"label": labels}).rename(index=str), obsm={"points": embedding})
    scores = pt.tl.score_embedding(cells, use_rep="points", label_key="label", resolution="match", rng=seed)
    return scores.to_dict()
