"""Gives each of torch's threads a job of its own.

Our operations are too small for torch to split, and its idle threads spin on the cores that ours need.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import pairwise
from typing import Any, TypeVar

import torch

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


def thread_parts(n_items: int, *, most_parts: int) -> list[slice]:
    """Cut `range(n_items)` into a slice for each thread."""
    n_threads = shared[1] if (shared := _thread_pool.get()) else torch.get_num_threads()
    n_parts = max(min(n_threads, most_parts), 1)
    return [slice(*ends) for ends in pairwise(n_items * i // n_parts for i in range(n_parts + 1))]


def threaded_loss(
    losses: Sequence[Callable[[], torch.Tensor]], weights: Sequence[torch.Tensor]
) -> torch.Tensor:
    """Return the sum of losses, each of which one thread computes and differentiates by `weights`."""
    return losses[0]() if len(losses) == 1 else _ThreadedLoss.apply(losses, *weights)


class _ThreadedLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, losses: Sequence[Callable[[], torch.Tensor]], *weights: torch.Tensor
    ) -> torch.Tensor:
        seeds = torch.randint(2**62, (len(losses),)).tolist()

        @torch.enable_grad()
        def differentiated(part: int) -> tuple[torch.Tensor, ...]:
            token = job_generator.set(torch.Generator().manual_seed(seeds[part]))
            loss = losses[part]()
            job_generator.reset(token)
            return loss.detach(), *torch.autograd.grad(loss, weights)

        totals, *others = map_threads(differentiated, range(len(losses)))
        for other in others:
            totals = torch._foreach_add(totals, other)
        ctx.gradients = totals[1:]
        return totals[0]

    @staticmethod
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[torch.Tensor | None, ...]:  # type: ignore[override]
        return None, *torch._foreach_mul(ctx.gradients, upstream)
