import numpy as np
import pytest
import torch
from torch.optim.swa_utils import update_bn

from protrait.atac.config import ProtraitConfig
from protrait.atac.encoder.build import build_encoder
from protrait.atac.encoder.stem import MotifStem
from protrait.seq.alphabet import reverse_complement


def random_codes(shape, seed=0):
    return np.random.default_rng(seed).choice(5, shape, p=[0.245] * 4 + [0.02]).astype(np.uint8)


@pytest.mark.parametrize(("n_rows", "length", "pool"), [(1, 32, 32), (5, 100, 7), (40, 1344, 32)])
def test_fused_stem_has_the_values_and_gradients_of_a_dense_convolution(n_rows, length, pool):
    stem = MotifStem(11, pool=pool).double().eval()
    padded = stem.padded(torch.from_numpy(random_codes((n_rows, length))))
    fused, dense = stem.best_scores(padded), stem.dense_best_scores(padded)
    torch.testing.assert_close(fused, dense)
    upstream = torch.randn_like(dense)
    torch.testing.assert_close(
        *(torch.autograd.grad(scores, stem.filters, upstream) for scores in (fused, dense))
    )


@pytest.mark.parametrize("pool", [7, 32, 100])
def test_coarse_scores_in_training_stay_close_even_for_a_perfect_match(pool):
    torch.manual_seed(0)
    stem, codes = MotifStem(32, pool=pool), torch.from_numpy(random_codes((8, 700)))
    codes[0, 100:115], codes[1, :] = stem.filters[0].argmax(1), 4
    padded = stem.padded(codes)
    coarse, dense = stem.best_scores(padded), stem.dense_best_scores(padded)
    torch.testing.assert_close(coarse, dense, atol=0.01, rtol=0)
    gradients = [
        torch.autograd.grad(each.square().sum(), stem.filters)[0].flatten() for each in (coarse, dense)
    ]
    assert torch.cosine_similarity(*gradients, dim=0) > 0.999


def test_a_filter_finds_its_motif_on_either_strand():
    motif, stem = np.array([0, 2, 0, 3, 0, 0, 2, 1], np.uint8), MotifStem(1, pool=32)
    stem.start_from([torch.eye(4)[motif.astype(int)]])
    codes = np.ones((2, 320), np.uint8)
    codes[0, 100:108], codes[1, 200:208] = motif, reverse_complement(motif)
    assert stem.best_scores(stem.padded(torch.from_numpy(codes)))[..., 0].argmax(1).tolist() == [3, 6]


@pytest.mark.parametrize(
    ("options", "length"),
    [
        ({}, 1344),
        ({}, 600),
        ({"encoder": "gru", "position": "learned"}, 200),
        ({"encoder": "none", "position": "none"}, 200),
        ({"encoder": "longformer", "position": "rotary"}, 1000),
        ({"stem_pool": 1, "both_strands": False, "direct_path": False}, 101),
        ({"stem_pool": 1, "both_strands": False, "direct_path": False}, 5000),
    ],
)
def test_encoding_is_the_mean_of_both_strands_whatever_the_batch(options, length):
    torch.manual_seed(0)
    encoder = build_encoder(ProtraitConfig(length=length, n_filters=16, **options), 3)
    torch.nn.init.normal_(encoder.embedder[4].weight, std=0.1)
    codes = random_codes((6, length))
    strands = [torch.from_numpy(strand) for strand in (codes, reverse_complement(codes))]
    update_bn([strands[0]], encoder)
    found = encoder.encode(strands[0])
    assert found.shape == (6, 4) and found[:, 0].std() > 0
    torch.testing.assert_close(found, (encoder(strands[0]) + encoder(strands[1])) / 2, atol=1e-4, rtol=0)
    torch.testing.assert_close(found[2:3], encoder.encode(strands[1][2:3]), atol=1e-4, rtol=0)


def test_an_unknown_part_is_named():
    with pytest.raises(ValueError, match=r"`encoder` must be one of.*'lstm'"):
        ProtraitConfig(encoder="lstm")
