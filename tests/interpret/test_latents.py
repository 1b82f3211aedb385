import numpy as np
import pytest
import torch

from protrait.atac.encoder.network import Architecture, SequenceEncoder
from protrait.interpret.latents import SequenceReader
from protrait.seq.alphabet import reverse_complement


@pytest.mark.parametrize(
    ("length", "shape"),
    [(192, {}), (203, {}), (40, {}), (150, {"stem_pool": 7}), (64, {"stem_pool": 1, "both_strands": False})],
)
def test_an_edit_equals_encoding_the_edited_sequence(length, shape):
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    encoder = SequenceEncoder(Architecture(n_filters=16, **shape), length=length, n_latent=3)
    with torch.no_grad():
        for weights in encoder.embedder.parameters():
            weights.normal_(std=0.2)
    reader = SequenceReader(encoder)
    originals = rng.integers(5, size=(3, length), dtype=np.uint8)
    edit = reader.editor(originals)
    for width in 1, 2, 19, 20, 33:
        starts = np.arange(length - width + 1)
        rows, inserts = (
            rng.integers(3, size=len(starts)),
            rng.integers(4, size=(len(starts), width), dtype=np.uint8),
        )
        edited = originals[rows]
        for sequence, start, insert in zip(edited, starts, inserts, strict=True):
            sequence[start : start + width] = insert
        expected = reader.latents(edited) - reader.latents(originals)[rows]
        np.testing.assert_allclose(edit(rows, starts, inserts), expected, atol=1e-4)
    if length % encoder.stem.pool == 0:
        np.testing.assert_allclose(
            reader.latents(reverse_complement(edited)), reader.latents(edited), atol=1e-4
        )


@pytest.mark.parametrize("shape", [{}, {"stem_pool": 1, "both_strands": False}])
def test_estimates_are_exact_where_the_trunk_is_linear(shape):
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    # In a new encoder the blocks add nothing, which leaves the weighted count of motifs.
    reader = SequenceReader(SequenceEncoder(Architecture(n_filters=16, **shape), length=150, n_latent=3))
    originals, weights = rng.integers(4, size=(3, 150), dtype=np.uint8), rng.random((2, 4), dtype=np.float32)
    edits = np.arange(142) % 3, np.arange(142), rng.integers(4, size=(142, 9), dtype=np.uint8)
    expected = reader.editor(originals)(*edits) @ weights.T
    assert expected.std() > 0.01
    np.testing.assert_allclose(reader.estimator(originals, weights=weights)(*edits), expected, atol=1e-4)


def test_estimates_follow_the_substitutions_of_a_trained_model(trained_protrait):
    reader, rng = SequenceReader(trained_protrait.encoder), np.random.default_rng(0)
    peaks = trained_protrait.adata.varm["sequence"][:8]
    weights = np.eye(reader.encoder.n_latent + 1, dtype=np.float32)
    edits = np.arange(800) % 8, rng.integers(572, 772, 800), rng.integers(4, size=(800, 1), dtype=np.uint8)
    estimates = reader.estimator(peaks, weights=weights)(*edits)
    assert np.corrcoef(estimates.ravel(), reader.editor(peaks)(*edits).ravel())[0, 1] > 0.9
