"""What a motif does to a sequence's latent vector, against scrambled copies of itself."""

import zlib
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from protrait.seq.alphabet import encode
from protrait.seq.motif import Motif
from protrait.seq.shuffle import dinucleotide_shuffle, scrambling_orders

if TYPE_CHECKING:
    from protrait.interpret.latents import Editor


class Summary(NamedTuple):
    """A motif's mean effect over the backgrounds, that mean's covariance, and its decoy's mean effect."""

    mean: np.ndarray
    covariance: np.ndarray
    decoy_mean: np.ndarray


class Insertions:
    """Dinucleotide-shuffled peaks, with sites inserted at their centres.

    A motif's sites depend on the seed and on the motif alone, never on which others are scored.
    """

    def __init__(
        self, make_editor: Callable[[np.ndarray], "Editor"], peaks: np.ndarray, rng: np.random.Generator
    ) -> None:
        self.backgrounds = np.stack([dinucleotide_shuffle(peak, rng) for peak in peaks])
        self._editor = make_editor(self.backgrounds)
        self.seed = int(rng.integers(2**32))

    def inserts(self, motif: Motif) -> list[np.ndarray]:
        """Return controls, sites and decoys: each is backgrounds x width codes, with the same bases.

        Each control is its site in an order of its own. The decoys share one order, which makes them the
        sites of a motif that no factor binds.
        """
        rng = np.random.default_rng([self.seed, zlib.crc32(motif.consensus.encode())])
        sites = motif.sample(len(self.backgrounds), rng)
        controls = np.take_along_axis(sites, scrambling_orders(sites, rng), axis=1)
        return [controls, sites, sites[:, scrambling_orders(encode(motif.consensus)[None], rng)[0]]]

    def effects(self, motif: Motif, *, with_decoys: bool = False) -> np.ndarray:
        """Return sites less controls, then decoys less controls, as (1 or 2) x backgrounds x outputs."""
        inserts = np.concatenate(self.inserts(motif)[: 2 + with_decoys])
        n_backgrounds, length = self.backgrounds.shape
        rows = np.arange(len(inserts)) % n_backgrounds
        changes = self._editor(rows, np.full(len(rows), length // 2 - len(motif) // 2), inserts)
        changes = changes.reshape(-1, n_backgrounds, changes.shape[1])
        return changes[1:] - changes[0]

    def summary(self, motif: Motif) -> Summary:
        """Return the effects of the motif and its decoy, averaged over the backgrounds."""
        sites, decoys = self.effects(motif, with_decoys=True)
        return Summary(sites.mean(axis=0), np.cov(sites, rowvar=False) / len(sites), decoys.mean(axis=0))
