"""Time every public function, model method, plot and command, with its peak memory, on one thread.

    python -m benchmarks.everything.run [PATTERN] [--sizes small cells features MuData first] [--cpu-time]

Each job runs on a small simulated multiome, on ten times the cells, on ten times the features, and on the
small one through a MuData. It runs in a forked process, with libraries imported and our kernels compiled, and
its memory is the most that it adds. Other libraries' kernels come from numba's cache, if they are there.
`first` times whole new processes with an empty numba cache. Needs Linux.
"""

import argparse
import cProfile
import inspect
import logging
import os
import re
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from ctypes import CDLL
from functools import partial
from io import StringIO
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NoReturn

# The libraries read these as they load. One thread also makes forking safe.
os.environ |= {f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS", "NUMBA")}
os.environ["MPLBACKEND"] = "agg"

import matplotlib.pyplot as plt

import protrait as pt
from benchmarks.everything.inputs import EPOCHS, MODELS, Inputs
from benchmarks.everything.jobs import FEWER_SIZES, FIRST_CALLS, JOBS, NOT_TIMED, Call, command_line
from protrait.cli.main import cli

SIZES = {
    "small": (730, 830, 210),
    "MuData": (730, 830, 210),
    "cells": (7_300, 830, 210),
    "features": (730, 8_300, 2_100),
}
Cost = tuple[float, float]


def public_names() -> Iterator[str]:
    yield "read"
    for package in "pp", "tl", "pl", "get", "datasets":
        yield from (f"{package}.{name}" for name in getattr(pt, package).__all__)
    for model in MODELS.values():
        for name, method in inspect.getmembers(getattr(pt, model), inspect.isroutine):
            is_ours = not name.startswith("_") and method.__module__.startswith("protrait.")
            if is_ours and method.__annotations__.get("return") is not NoReturn:
                yield f"{model}.{name}"
    yield from (f"protrait {name}" for name in cli.commands)


def peak_megabytes() -> float:
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def forked(call: Call, clock: Callable[[], float], profile: Path | None) -> Cost:
    """Return the seconds and megabytes that a call takes in a child process."""
    # Otherwise the child would reuse memory that this process has freed, and seem to need none.
    CDLL(None).malloc_trim(0)
    with ProcessPoolExecutor(1, get_context("fork"), initializer=_inherited.append, initargs=[call]) as child:
        return child.submit(_measure, clock, profile).result()


# A fork hands over calls that could not be pickled.
_inherited: list[Call] = []


def _measure(clock: Callable[[], float], profile: Path | None) -> Cost:
    profiler, (call,) = cProfile.Profile(), _inherited
    before, start = peak_megabytes(), clock()
    profiler.runcall(call) if profile else call()
    cost = clock() - start, peak_megabytes() - before
    if profile:
        profiler.dump_stats(profile)
    return cost


def in_new_process(script: str, folder: Path, *, cpu_time: bool) -> Cost:
    ending = "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0], time.process_time())"
    with TemporaryDirectory() as cache:
        start = time.perf_counter()
        done = subprocess.run(
            [sys.executable, "-c", f"import time, protrait as pt\n{script}\n{ending}"],
            cwd=folder,
            env=os.environ | {"NUMBA_CACHE_DIR": cache},
            capture_output=True,
            text=True,
        )
    if done.returncode:
        raise RuntimeError(done.stderr)
    kilobytes, cpu_seconds = map(float, done.stdout.split()[-2:])
    return cpu_seconds if cpu_time else time.perf_counter() - start, kilobytes / 1024


def first_calls(inputs: Inputs) -> dict[str, str]:
    inputs.saved("atac")
    commands = {"--help": ["--help"], **{name: command_line(name, inputs) for name in ("atac", "rna")}}
    script = "from protrait.cli.main import main; assert not main({})"
    return FIRST_CALLS | {f"protrait {name}": script.format(words) for name, words in commands.items()}


def warm_up(folder: Path) -> None:
    """Load the libraries, fonts and kernels that children would otherwise each load."""
    tiny = Inputs(150, 120, 60, folder)
    for name in "pl.denoised, peaks", "pl.history":
        JOBS[name](tiny)()
    plt.close("all")


def cell(cost: Cost | None, small: Cost | None = None) -> str:
    if cost is None:
        return ""
    # The growth of a few milliseconds is noise.
    growth = f" (x{cost[0] / small[0]:.1f})" if small and cost[0] > 0.05 else ""
    return f"{cost[0]:.2f}{growth} / {cost[1]:,.0f}"


def print_table(costs: dict[str, dict[str, Cost]]) -> None:
    print("| Job | Small | As MuData | 10 x cells | 10 x features |\n|---|---|---|---|---|")
    for name in filter(costs.get, JOBS):
        row = [cell(costs[name].get(size)) for size in ("small", "MuData")]
        row += [cell(costs[name].get(size), costs[name].get("small")) for size in ("cells", "features")]
        print(f"| {' | '.join([name, *row])} |", flush=True)


def run_jobs(arguments: argparse.Namespace, folder: Path) -> dict[str, dict[str, Cost]]:
    clock = time.process_time if arguments.cpu_time else time.perf_counter
    costs: dict[str, dict[str, Cost]] = {name: {} for name in JOBS if re.search(arguments.pattern, name)}
    for size in (size for size in SIZES if size in arguments.sizes):
        (folder / size).mkdir()
        inputs = Inputs(*SIZES[size], folder / size, as_mudata=size == "MuData")
        for name in (name for name in costs if size in FEWER_SIZES.get(name, SIZES)):
            profile = arguments.profiles and arguments.profiles / f"{name}, {size}.prof"
            costs[name][size] = forked(JOBS[name](inputs), clock, profile)
            print(f"{name} [{size}]: {cell(costs[name][size])}", file=sys.__stderr__, flush=True)
    return costs


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("pattern", nargs="?", default="", help="run the jobs whose names match this regex")
    parser.add_argument("--sizes", nargs="+", choices=[*SIZES, "first"], default=[*SIZES, "first"])
    parser.add_argument("--cpu-time", action="store_true", help="count CPU seconds, for a busy machine")
    parser.add_argument("--profiles", type=Path, help="a folder for each job's cProfile output")
    arguments = parser.parse_args()
    if missing := set(public_names()) - {name.split(",")[0] for name in JOBS} - set(NOT_TIMED):
        sys.exit(f"These public names have no job: {sorted(missing)}")
    warnings.simplefilter("ignore")
    logging.disable()

    shapes = "; ".join(f"{size} {' x '.join(map('{:,}'.format, shape))}" for size, shape in SIZES.items())
    print(f"Seconds (growth) / MB. Cells x peaks x genes: {shapes}. Models have max_epochs={EPOCHS}, and")
    print(f"commands score 2 motifs; the demo has its defaults. Not timed: {', '.join(NOT_TIMED)}.\n")
    with TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["PROTRAIT_CACHE"] = name
        with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
            warm_up(folder)
            costs = run_jobs(arguments, folder)
            scripts = first_calls(Inputs(*SIZES["small"], folder)) if "first" in arguments.sizes else {}
        print_table(costs)
        print("\n| New process, empty numba cache | Small |\n|---|---|")
        for job in filter(partial(re.search, arguments.pattern), scripts):
            cost = in_new_process(scripts[job], folder, cpu_time=arguments.cpu_time)
            print(f"| {job} | {cell(cost)} |", flush=True)


if __name__ == "__main__":
    main()
