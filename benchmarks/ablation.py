"""What the ablations share: switches that change the package's code in memory, and the table of losses.

A switch's loss is the mean over seeds of how much worse each score is than with no switch. Its noise is the
standard deviation of that score over the seeds, each of which draws its own split and start.
"""

import argparse
import inspect
import json
import logging
import pkgutil
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import CodeType
from typing import Any
from unittest.mock import patch

import pandas as pd

# Takes a seed, and returns scores for which higher is better.
Case = Callable[[int], dict[str, float]]
# Each change is `("module:NAME", value)`, or `("module:function", "old source", "new source")`.
Switch = list[tuple[str, Any] | tuple[str, str, str]]


@contextmanager
def switched(switch: Switch) -> Iterator[None]:
    with ExitStack() as stack:
        for target, *change in switch:
            name = f"protrait.{target}"
            if len(change) == 1:
                stack.enter_context(patch(name.replace(":", "."), change[0]))
            else:
                function = pkgutil.resolve_name(name)
                function = inspect.unwrap(getattr(function, "__func__", function))
                stack.callback(setattr, function, "__code__", function.__code__)
                function.__code__ = _edited(function, *change)
        yield


def ablation_parser(description: str | None, switches: dict[str, Switch]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--switches", nargs="*", choices=switches, default=list(switches), metavar="NAME")
    parser.add_argument("--cases", nargs="+", metavar="NAME", help="by default, all")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--results", type=Path, help="append runs to this file, and skip those that it holds")
    return parser


def ablate(args: argparse.Namespace, cases: dict[str, Case], switches: dict[str, Switch]) -> None:
    """Run each case with each switch, and print the losses. A star marks one beyond the noise."""
    logging.getLogger("protrait").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")
    kept = args.results.read_text().splitlines() if args.results and args.results.exists() else []
    runs = {(run["switch"], run["case"], run["seed"]): run for run in map(json.loads, kept)}
    for name in ["none", *args.switches]:
        keys = [(name, case, seed) for case in args.cases or cases for seed in args.seeds]
        for _, case, seed in (key for key in keys if key not in runs):
            with switched(switches.get(name, [])):
                start = time.process_time()
                scores = cases[case](seed)
            scores = {"seconds": time.process_time() - start} | scores
            runs[name, case, seed] = run = {"switch": name, "case": case, "seed": seed, "scores": scores}
            if args.results:
                with args.results.open("a") as file:
                    print(json.dumps(run, default=float), file=file)
        scores = pd.DataFrame({key[1:]: runs[key]["scores"] for key in keys}).T
        if name == "none":
            unswitched = scores
        _report(name, scores, unswitched)


def _report(name: str, scores: pd.DataFrame, unswitched: pd.DataFrame) -> None:
    means, noise = scores.groupby(level=0, sort=False).mean(), unswitched.groupby(level=0).std()
    losses = unswitched.groupby(level=0).mean() - means
    print(name)
    for case, row in means.iterrows():
        cells = [f"{row.pop('seconds'):.1f} s"]
        for score, mean in row.dropna().items():
            loss, spread = losses.loc[case, score], noise.loc[case, score]
            shown = (
                f"{mean:.4f} ({spread:.4f})"
                if name == "none"
                else f"{loss:+.4f}{'*' if loss > spread else ''}"
            )
            cells.append(f"{score} {shown}")
        print(f"  {case}: {', '.join(cells)}", flush=True)


def _edited(function: Callable, old: str, new: str) -> CodeType:
    own = inspect.getsource(function)
    if old not in own:
        raise ValueError(f"{function.__qualname__} does not hold {old!r}.")
    path = inspect.getfile(function)
    found = [compile(Path(path).read_text("utf-8").replace(own, own.replace(old, new)), path, "exec")]
    for code in found:
        found += [each for each in code.co_consts if isinstance(each, CodeType)]
    return next(code for code in found if code.co_qualname == function.__qualname__)
