import numpy as np
import pytest
import torch

from protrait.interpret.latents import SequenceReader
from protrait.nn.encoder import Architecture, SequenceEncoder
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
        np.testing.assert_allclose(edit(rows, starts, inserts), reader.latents(edited), atol=1e-4)
    if length % encoder.stem.pool == 0:
        np.testing.assert_allclose(
            reader.latents(reverse_complement(edited)), reader.latents(edited), atol=1e-4
        )
