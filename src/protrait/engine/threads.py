"""Gives each of torch's threads a job of its own.

Our operations are too small for torch to split, and its idle threads spin on the cores that ours need.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import reduce
from typing import Any, TypeVar

import torch
from torch import Tensor

Item = TypeVar("Item")
Result = TypeVar("Result")

_thread_pool: ContextVar[tuple[ThreadPoolExecutor, int] | None] = ContextVar("thread_pool", default=None)
# What a job draws from, since the threads would reach torch's own generator in no fixed order.
job_generator: ContextVar[torch.Generator | None] = ContextVar("job_generator", default=None)


@contextmanager
def own_threads() -> Iterator[None]:
    """Take over torch's threads for `map_threads`; torch itself has one meanwhile."""
    n_threads = torch.get_num_threads()
    if n_threads == 1:
        yield
        return
    with ThreadPoolExecutor(n_threads) as pool:
        token = _thread_pool.set((pool, n_threads))
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(n_threads)
            _thread_pool.reset(token)


def map_threads(job: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Return `job` of each item, in the caller's gradient mode."""
    if len(items) > 1:
        with own_threads():
            if shared := _thread_pool.get():
                in_mode = torch.enable_grad() if torch.is_grad_enabled() else torch.no_grad()
                return list(shared[0].map(in_mode(job), items))
    return [job(item) for item in items]


def thread_count() -> int:
    """Return how many threads `map_threads` has."""
    return shared[1] if (shared := _thread_pool.get()) else torch.get_num_threads()


def threaded_loss(loss: Callable[[int], Tensor], n_parts: int, weights: Sequence[Tensor]) -> Tensor:
    """Return the sum of each part's `loss`, which one thread computes and differentiates by `weights`."""
    return loss(0) if n_parts == 1 else _ThreadedLoss.apply(loss, n_parts, *weights)


class _ThreadedLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, loss: Callable[[int], Tensor], n_parts: int, *weights: Tensor) -> Tensor:
        seeds = torch.randint(2**62, (n_parts,)).tolist()

        @torch.enable_grad()
        def differentiated(part: int) -> tuple[Tensor, ...]:
            token = job_generator.set(torch.Generator().manual_seed(seeds[part]))
            value = loss(part)
            job_generator.reset(token)
            return value.detach(), *torch.autograd.grad(value, weights)

        total, *ctx.gradients = reduce(torch._foreach_add, map_threads(differentiated, range(n_parts)))
        return total

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        return None, None, *torch._foreach_mul(ctx.gradients, upstream)
