"""What a motif does to a sequence's latent vector, against scrambled copies of itself."""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from protrait.seq.alphabet import encode
from protrait.seq.motif import Motif
from protrait.seq.shuffle import dinucleotide_shuffle, scrambling_orders
from protrait.seq.similarity import similarity

if TYPE_CHECKING:
    from protrait.interpret.latents import SequenceReader

_DECOY_CANDIDATES = 4


class Insertions:
    """Dinucleotide-shuffled peaks, with sites inserted at their centres.

    A motif's sites depend on the seed and on the motif alone, never on which others are scored.
    """

    def __init__(self, reader: "SequenceReader", peaks: np.ndarray, rng: np.random.Generator) -> None:
        self.backgrounds = np.stack([dinucleotide_shuffle(peak, rng) for peak in peaks])
        self._editor = reader.editor(self.backgrounds)
        self._seed = int(rng.integers(2**32))

    def sites(self, motif: Motif) -> tuple[np.ndarray, np.ndarray]:
        """Return one site for each background, and the same bases in a random order."""
        rng = self._rng(motif)
        sites = motif.sample(len(self.backgrounds), rng)
        return sites, np.take_along_axis(sites, scrambling_orders(sites, rng), axis=1)

    def effects(self, motif: Motif, decoy_orders: Sequence[np.ndarray] = ()) -> np.ndarray:
        """Return site minus control, as (1 + decoys) x backgrounds x latent: the motif, then its decoys."""
        sites, controls = self.sites(motif)
        inserts = np.concatenate([controls, sites, *(sites[:, order] for order in decoy_orders)])
        n_backgrounds, length = self.backgrounds.shape
        rows = np.arange(len(inserts)) % n_backgrounds
        latents = self._editor(rows, np.full(len(rows), length // 2 - len(motif) // 2), inserts)
        latents = latents.reshape(-1, n_backgrounds, latents.shape[1])
        return latents[1:] - latents[0]

    def decoy_orders(self, motifs: Sequence[Motif], n_each: int, known: Sequence[Motif]) -> list[np.ndarray]:
        """Return `n_each` orders of each motif's columns, which make motifs that no factor is known to bind.

        A scramble that happens to be a real motif would be no null, so each is the least like `known` of a
        few.
        """
        candidates = [
            scrambling_orders(np.tile(encode(m.consensus), (n_each * _DECOY_CANDIDATES, 1)), self._rng(m))
            for m in motifs
        ]
        decoys = [
            replace(motif, probabilities=motif.probabilities[order])
            for motif, orders in zip(motifs, candidates, strict=True)
            for order in orders
        ]
        likeness = similarity(decoys, known).max(axis=1).reshape(len(motifs), n_each, _DECOY_CANDIDATES)
        return [
            orders.reshape(n_each, _DECOY_CANDIDATES, -1)[np.arange(n_each), least]
            for orders, least in zip(candidates, likeness.argmin(axis=2), strict=True)
        ]

    def _rng(self, motif: Motif) -> np.random.Generator:
        return np.random.default_rng([self._seed, zlib.crc32(motif.consensus.encode())])
