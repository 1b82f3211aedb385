"""Draw the results of the papers' experiments and of scaling, or the PROTRAIT paper's UMAPs (figure 3a).

python -m benchmarks.paper_figures results RESULTS.jsonl FOLDER
python -m benchmarks.paper_figures scaling RESULTS.jsonl FOLDER
python -m benchmarks.paper_figures umaps COUNTS.h5ad GENOME FOLDER [--methods lsi protrait]
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.atac.methods import METHODS, fit
from benchmarks.atac.scores import read_labelled, take_labels
from benchmarks.experiment import read_runs, umap
from protrait.stats.classifiers import CLASSIFIERS

NAMES = {
    "raw": "Raw",
    "lsi": "LSI",
    "snapatac2": "SnapATAC2",
    "magic": "MAGIC",
    "peakvi": "PeakVI",
    "scvi": "scVI",
    "protrait": "PROTRAIT",
    "protrait_no_sequence": "PROTRAIT",
    "dgan": "DGAN",
    "dgan_paper": "DGAN, paper preset",
}
COLORS = {
    "PROTRAIT": "C3",
    "PROTRAIT, mixture": "C1",
    "PROTRAIT, no search": "C5",
    "DGAN": "C3",
    "DGAN, paper preset": "C1",
    "Raw": "C7",
    "LSI": "C7",
    "MAGIC": "C0",
    "SnapATAC2": "C2",
    "scVI": "C2",
}


def grid(n_rows: int, n_columns: int, height: float = 2.5) -> tuple[Figure, np.ndarray]:
    size = (2.7 * n_columns + 1.6, height * n_rows)
    return plt.subplots(n_rows, n_columns, figsize=size, squeeze=False, layout="constrained")


def save(figure: Figure, path: Path) -> None:
    legend = {}
    for ax in figure.axes:
        ax.spines[["top", "right"]].set_visible(False)
        handles, labels = ax.get_legend_handles_labels()
        legend |= dict(zip(labels, handles, strict=True))
    figure.legend(legend.values(), legend, loc="outside right center", frameon=False)
    figure.savefig(path, dpi=80)


def sweep(runs: pd.DataFrame, x: str, x_label: str, metrics: dict[str, str]) -> Figure:
    """Draw a row of panels for each data set, with a line for each name: the mean over seeds."""
    figure, axes = grid(runs["data"].nunique(), len(metrics))
    for row, (data, table) in zip(axes, runs.groupby("data"), strict=True):
        for ax, (metric, title) in zip(row, metrics.items(), strict=True):
            for name, line in table.groupby("name"):
                means = line.groupby(x)[metric].mean()
                ax.plot(100 * means.index, means, "o-", ms=3, color=COLORS.get(name), label=name)
            ax.set(xlabel=x_label, ylabel=title)
        row[0].set_title(data, loc="left", fontsize="medium")
    return figure


def draw_peaks(runs: pd.DataFrame) -> Figure:
    return sweep(runs, "peaks_kept", "Peaks kept (%)", {"ari": "ARI", "ami": "AMI", "v_score": "v-score"})


def draw_corruption(runs: pd.DataFrame) -> Figure:
    metrics = {f"label_score_{k}": f"Label score, k = {k}" for k in (50, 75, 100)}
    ours, parts = runs[runs["name"] == "PROTRAIT"], [runs]
    for suffix, name in (("_search", "PROTRAIT, mixture"), ("_no_search", "PROTRAIT, no search")):
        parts.append(ours.assign(name=name, **{metric: ours[metric + suffix] for metric in metrics}))
    return sweep(pd.concat(parts), "dropped", "Open entries dropped (%)", metrics)


def dots(ax: Axes, runs: pd.DataFrame, columns: Sequence[str]) -> None:
    means = runs.groupby("name")[list(columns)].mean()
    for shift, (name, values) in zip(np.linspace(-0.2, 0.2, len(means)), means.iterrows(), strict=True):
        ax.plot(np.arange(len(columns)) + shift, values, "o", ms=4, color=COLORS.get(name), label=name)


def draw_classifiers(runs: pd.DataFrame) -> Figure:
    figure, axes = grid(runs["data"].nunique(), 2)
    figure.set_figwidth(9.7)
    for row, (data, table) in zip(axes, runs.groupby("data"), strict=True):
        for ax, (metric, title) in zip(row, {"accuracy": "Accuracy", "auroc": "auROC"}.items(), strict=True):
            dots(ax, table, [f"{metric}_{name}" for name in (*CLASSIFIERS, "ensemble")])
            ax.set_xticks(range(len(CLASSIFIERS) + 1), [*CLASSIFIERS, "vote"])
            ax.set_ylabel(title)
        row[0].set_title(data, loc="left", fontsize="medium")
    return figure


def draw_results(args: argparse.Namespace) -> None:
    runs = pd.DataFrame([run["settings"] | run["scores"] for run in read_runs(args.results)])
    runs["name"] = runs["method"].replace(NAMES)
    drawings = {
        "clusters": (draw_peaks, "protrait_peaks.png"),
        "denoising": (draw_corruption, "protrait_corruption.png"),
        "dgan": (draw_classifiers, "dgan_classifiers.png"),
    }
    for experiment, table in runs[runs["experiment"].isin(drawings)].groupby("experiment"):
        draw, name = drawings[experiment]
        save(draw(table), args.folder / name)


def draw_scaling(args: argparse.Namespace) -> None:
    runs = pd.DataFrame(read_runs(args.results))
    panels = {
        "Minutes": runs["seconds"] / 60,
        "Peak memory (GB)": runs["peak_gb"],
        "Parameters (thousands)": runs["network_parameters"] / 1000,
    }
    figure, (axes,) = grid(1, len(panels), height=2.8)
    for ax, (title, values) in zip(axes, panels.items(), strict=True):
        for name, table in runs.groupby("model"):
            color = "C0" if name == "DGAN" else COLORS[name]
            ax.semilogx(table["cells"], values[table.index], "o-", ms=4, color=color, label=name)
        ax.set(xlabel="Cells", ylabel=title, ylim=(0, 1.1 * values.max()))
    save(figure, args.folder / "scaling.png")


def draw_umaps(args: argparse.Namespace) -> None:
    atac = read_labelled(args)
    types = pd.factorize(atac.obs[args.label_key], sort=True)[1]
    labels = take_labels(atac, args.label_key)
    figure, (axes,) = grid(1, len(args.methods), height=2.8)
    colors = plt.colormaps["tab10" if len(types) <= 10 else "tab20"]
    for ax, method in zip(axes, args.methods, strict=True):
        points = umap(fit(method, atac, seed=0, cap=args.cap).embedding)
        for label, name in enumerate(types):
            ax.scatter(*points[labels == label].T, s=6, color=colors(label % colors.N), label=name)
        ax.set(title=NAMES.get(method, method), xticks=[], yticks=[])
    save(figure, args.folder / "protrait_umaps.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    results, scaling, umaps = (commands.add_parser(name) for name in ("results", "scaling", "umaps"))
    for command, draw in ((results, draw_results), (scaling, draw_scaling)):
        command.add_argument("results", type=Path)
        command.set_defaults(draw=draw)
    umaps.add_argument("data", type=Path)
    umaps.add_argument("genome")
    umaps.add_argument("--label-key", default="cell_type")
    umaps.add_argument("--cap", type=float, help="stop each training after this many CPU seconds")
    defaults = ["protrait_no_sequence", "lsi", "snapatac2", "magic"]
    umaps.add_argument("--methods", nargs="+", choices=METHODS, default=defaults)
    umaps.set_defaults(draw=draw_umaps, sequenced_only=False, most_peaks=None)
    for command in (results, scaling, umaps):
        command.add_argument("folder", type=Path)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    args.draw(args)


if __name__ == "__main__":
    main()
