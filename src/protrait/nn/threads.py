"""Runs kernels that release the GIL on as many threads as torch uses."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from os import getpid
from typing import TypeVar

import torch

Result = TypeVar("Result")


def in_parts(job: Callable[[slice], Result], n_items: int, *, most_parts: int) -> list[Result]:
    """Cut `range(n_items)` into slices, and return `job` of each."""
    n_parts = max(min(torch.get_num_threads(), most_parts), 1)
    first, *others = (slice(*ends) for ends in pairwise(n_items * i // n_parts for i in range(n_parts + 1)))
    running = [_workers(getpid()).submit(job, part) for part in others]
    return [job(first), *(future.result() for future in running)]


@cache
def _workers(process: int) -> ThreadPoolExecutor:
    """Return one pool for each process, since threads do not survive a fork."""
    return ThreadPoolExecutor()
