"""DNA as uint8 codes: 0 to 4 stand for A, C, G, T and N."""

import numpy as np

BASES = "ACGT"
N = len(BASES)

_LETTERS = np.frombuffer(b"ACGTN", dtype=np.uint8)
# `find` gives -1 for any other letter, which wraps to N.
_CODES = bytes(BASES.find(chr(byte).upper()) % (N + 1) for byte in range(256))


def encode(letters: str | bytes) -> np.ndarray:
    """Turn letters of either case into codes; anything but A, C, G and T becomes N."""
    raw = letters.encode("ascii", "replace") if isinstance(letters, str) else letters
    return np.frombuffer(bytearray(raw).translate(_CODES), dtype=np.uint8)


def decode(codes: np.ndarray) -> str:
    """Turn one row of codes into upper-case letters."""
    return _LETTERS[codes].tobytes().decode()


def reverse_complement(codes: np.ndarray) -> np.ndarray:
    """Return the other strand of each row."""
    return encode("TGCAN")[codes[..., ::-1]]


def centred(codes: np.ndarray, length: int) -> np.ndarray:
    """Crop one row, or pad it with N, to `length` around its centre."""
    start = len(codes) // 2 - length // 2
    window = np.full(length, N, dtype=np.uint8)
    inside = codes[max(start, 0) : start + length]
    window[max(-start, 0) :][: len(inside)] = inside
    return window
