import pytest
import torch

from protrait.atac.config import ProtraitConfig
from protrait.atac.encoder.build import build_encoder

ONE_STRAND = {"stem_pool": 1, "both_strands": False}


def small_encoder(length, options):
    torch.manual_seed(0)
    return build_encoder(ProtraitConfig(length=length, n_filters=16, known_filters=0, **options), 3)


def random_codes(*shape, n_letters=4):
    return torch.randint(n_letters, shape, dtype=torch.uint8)


@pytest.mark.parametrize(
    ("length", "options"), [(192, {}), (203, {}), (40, {}), (150, {"stem_pool": 7}), (64, ONE_STRAND)]
)
def test_an_edit_equals_encoding_the_edited_sequence(length, options):
    encoder = small_encoder(length, options)
    for weights in encoder.embedder.parameters():
        torch.nn.init.normal_(weights, std=0.2)
    originals = random_codes(3, length, n_letters=5)
    edit = encoder.editor(originals)
    for width in 1, 2, 19, 20, 33:
        starts = torch.arange(length - width + 1)
        rows, inserts = torch.randint(3, starts.shape), random_codes(len(starts), width)
        edited = originals[rows]
        for sequence, start, insert in zip(edited, starts, inserts, strict=True):
            sequence[start : start + width] = insert
        expected = encoder.encode(edited) - encoder.encode(originals)[rows]
        assert expected.std() > 1e-3
        torch.testing.assert_close(edit(rows, starts, inserts), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("options", [{}, ONE_STRAND])
def test_estimates_are_exact_where_the_trunk_is_linear(options):
    # In a new encoder the blocks add nothing, which leaves the weighted count of motifs.
    encoder = small_encoder(150, options)
    originals, weights = random_codes(3, 150), torch.rand(2, 4)
    edits = torch.arange(142) % 3, torch.arange(142), random_codes(142, 9)
    expected = encoder.editor(originals)(*edits) @ weights.T
    assert expected.std() > 0.01
    torch.testing.assert_close(encoder.estimator(originals, weights)(*edits), expected, atol=1e-4, rtol=0)
