"""Shuffles that keep a sequence's composition."""

import numpy as np

from protrait.seq.alphabet import BASES, N

_C, _G = BASES.index("C"), BASES.index("G")
# With one try, 3.7% of the tests of unrelated motifs pass the FDR in the simulation, and with 32, 2.4%.
_TRIES = 32


def dinucleotide_shuffle(codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw uniformly among the sequences with the same dinucleotide counts and ends (Altschul and Erickson).

    Each such sequence is a walk along every edge of the graph of neighbouring letters. A walk completes
    exactly when the letters' last exits form a tree that leads to the final letter.
    """
    if len(codes) < 3:
        return codes.copy()
    exits = [codes[1:][codes[:-1] == letter].tolist() for letter in range(N + 1)]
    last_exits = _random_tree(exits, int(codes[-1]), rng)
    queues = []
    for letter, targets in enumerate(exits):
        last = [targets.pop(last_exits[letter])] if letter in last_exits else []
        queues.append(iter(rng.permutation(targets).tolist() + last))
    walk = [int(codes[0])]
    for _ in range(len(codes) - 1):
        walk.append(next(queues[walk[-1]]))
    return np.array(walk, dtype=np.uint8)


def _random_tree(exits: list[list[int]], root: int, rng: np.random.Generator) -> dict[int, int]:
    """Choose one exit for each letter but the root, uniformly among trees (Wilson's loop-erased walks)."""
    chosen: dict[int, int] = {}
    in_tree = {root}
    for first in (letter for letter, targets in enumerate(exits) if targets):
        letter = first
        while letter not in in_tree:
            chosen[letter] = int(rng.integers(len(exits[letter])))
            letter = exits[letter][chosen[letter]]
        letter = first
        while letter not in in_tree:
            in_tree.add(letter)
            letter = exits[letter][chosen[letter]]
    return chosen


def scrambling_orders(sites: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return for each row a random order of its positions, which keeps its CpG count where a few tries allow.

    Vertebrate genomes lack CpG outside promoters, so a scramble that gained some would be no fair control.
    """
    orders = rng.random((len(sites), _TRIES, sites.shape[1])).argsort(axis=2)
    scrambles = np.take_along_axis(sites[:, None], orders, axis=2)
    best = np.abs(_cpg_counts(scrambles) - _cpg_counts(sites)[:, None]).argmin(axis=1)
    return orders[np.arange(len(sites)), best]


def _cpg_counts(codes: np.ndarray) -> np.ndarray:
    return ((codes[..., :-1] == _C) & (codes[..., 1:] == _G)).sum(axis=-1)
