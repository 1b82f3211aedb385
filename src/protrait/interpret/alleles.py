"""What variants do to a sequence's latent vector."""

from collections.abc import Sequence
from os.path import commonprefix
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from protrait.seq.alphabet import N

if TYPE_CHECKING:
    from protrait.interpret.latents import SequenceReader

ALLELE_COLUMNS = ["chrom", "pos", "ref", "alt"]

# With the background only at peak centres, or of one-base indels, up to 8% of random variants pass the 95th
# percentile.
_BACKGROUND_REACH, _LONGEST_BACKGROUND_INDEL = 100, 4


class Change(NamedTuple):
    """Two alleles between shared flanks, all as codes. An allele may be empty."""

    left: np.ndarray
    ref: np.ndarray
    alt: np.ndarray
    right: np.ndarray


def trimmed(ref: str, alt: str) -> tuple[int, str, str]:
    """Drop the bases that both alleles share, so that padding changes no score; say how many led."""
    n_leading = len(commonprefix([ref, alt]))  # noqa: RUF071 (these are no paths)
    ref, alt = ref[n_leading:], alt[n_leading:]
    n_trailing = len(commonprefix([ref[::-1], alt[::-1]]))  # noqa: RUF071
    return n_leading, ref[: len(ref) - n_trailing], alt[: len(alt) - n_trailing]


def flank_length(length: int, shifts: Sequence[int]) -> int:
    """Return how many bases each flank of a change needs."""
    return length // 2 + 1 + max(map(abs, shifts))


def window(change: Change, allele: np.ndarray, length: int, shift: int = 0) -> np.ndarray:
    """Return `length` bases whose centre lies `shift` to the right of the allele's."""
    start = len(change.left) + len(allele) // 2 - length // 2 + shift
    return np.concatenate([change.left, allele, change.right])[start : start + length]


def allele_latents(reader: "SequenceReader", changes: Sequence[Change], shifts: Sequence[int]) -> np.ndarray:
    """Return changes x (ref, alt) x latent, averaged over the shifts."""
    windows = [
        window(change, allele, reader.length, shift)
        for change in changes
        for allele in (change.ref, change.alt)
        for shift in shifts
    ]
    return reader.latents(np.stack(windows)).reshape(len(changes), 2, len(shifts), -1).mean(axis=2)


def random_changes(peaks: np.ndarray, flank: int, rng: np.random.Generator, *, indels: bool) -> list[Change]:
    """Return one random substitution, or short indel, near the centre of each peak."""
    reach = min(_BACKGROUND_REACH, peaks.shape[1] // 4)
    changes = []
    for peak in np.pad(peaks, ((0, 0), (flank, flank)), constant_values=N):
        start = len(peak) // 2 + rng.integers(-reach, reach + 1)
        if indels:
            size = int(rng.integers(1, _LONGEST_BACKGROUND_INDEL + 1))
            n_removed, n_added = (size, 0) if rng.random() < 0.5 else (0, size)
            alt = rng.integers(N, size=n_added, dtype=np.uint8)
        else:
            n_removed, alt = 1, (peak[start : start + 1] + rng.integers(1, N, dtype=np.uint8)) % N
        end = start + n_removed
        changes.append(Change(peak[start - flank : start], peak[start:end], alt, peak[end : end + flank]))
    return changes
