import numpy as np
import pytest
import torch

from protrait.interpret.insertion import Insertions
from protrait.interpret.latents import SequenceReader
from protrait.interpret.mutagenesis import mutagenesis
from protrait.seq.alphabet import encode
from protrait.seq.motif import Motif

WORD = encode("AGATAAGC")


class WordCounter:
    """The `Encoder` interface and nothing else. z is the number of times that a word occurs, and a level."""

    length, n_latent = 60, 1

    def __init__(self, level=0.0):
        self._level = level

    def encode(self, codes):
        counts = (codes.unfold(1, len(WORD), 1) == torch.from_numpy(WORD)).all(2).sum(1).float()
        return torch.stack([counts, torch.full_like(counts, self._level)], dim=1)

    def editor(self, codes):
        def edit(rows, starts, inserts):
            edited = codes[rows].scatter(1, starts[:, None] + torch.arange(inserts.shape[1]), inserts)
            return self.encode(edited) - self.encode(codes[rows])

        return edit

    def estimator(self, codes, weights):
        return lambda *edits: self.editor(codes)(*edits) @ weights.T


@pytest.fixture
def backgrounds():
    return np.random.default_rng(0).integers(4, size=(5, WordCounter.length), dtype=np.uint8)


def test_mutagenesis_needs_only_the_interface(backgrounds):
    window = backgrounds[0]
    window[20:28] = WORD
    changes = mutagenesis(SequenceReader(WordCounter()).editor, window, 10, 40)
    expected = np.zeros((30, 4, 2))
    expected[10:18, :, 0] = np.eye(4)[WORD] - 0.25
    np.testing.assert_allclose(changes, expected)


def test_motif_insertion_needs_only_the_interface(backgrounds):
    reader, weights = SequenceReader(WordCounter()), np.array([[3, 1]], np.float32)
    insertions = Insertions(
        lambda codes: reader.estimator(codes, weights=weights), backgrounds, np.random.default_rng(0)
    )
    for word, effect in (WORD, 3), (encode("CCGCTTGA"), 0):
        np.testing.assert_allclose(insertions.effects(Motif("word", "word", np.eye(4)[word])), effect)


def test_the_checksum_follows_what_the_encoder_gives():
    first, same, other = (SequenceReader(WordCounter(level)).checksum() for level in (0, 0, 1))
    assert first == same != other


def test_estimates_follow_the_substitutions_of_a_trained_model(trained_protrait):
    reader, rng = SequenceReader(trained_protrait.encoder), np.random.default_rng(0)
    peaks = trained_protrait.adata.varm["sequence"][:8]
    weights = np.eye(reader.encoder.n_latent + 1, dtype=np.float32)
    edits = np.arange(800) % 8, rng.integers(572, 772, 800), rng.integers(4, size=(800, 1), dtype=np.uint8)
    estimates = reader.estimator(peaks, weights=weights)(*edits)
    assert np.corrcoef(estimates.ravel(), reader.editor(peaks)(*edits).ravel())[0, 1] > 0.9
