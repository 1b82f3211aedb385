import math

import numpy as np
import pytest
import torch
from scipy.special import logsumexp, softmax
from scipy.stats import spearmanr

from protrait.atac.config import ProtraitConfig
from protrait.atac.encoder.attention import ProbDep
from protrait.atac.encoder.build import build_encoder


def first_block(**options):
    """A block for 40 tokens of width 8."""
    torch.manual_seed(0)
    return build_encoder(ProtraitConfig(length=40 * 32, width=8, n_heads=2, **options), 3).blocks[0]


def naive_probdep(queries, keys, values, factor, probes, bias):
    """Equations 5 and 6 for one head."""
    length, width = queries.shape
    scores = np.array([[query @ key / math.sqrt(width) for key in keys] for query in queries])
    measure = [row[probes].max() - row[probes].mean() for row in scores]
    dominant = np.argsort(measure)[::-1][: math.ceil(factor * math.log(length))]
    sparse_queries = np.zeros_like(queries)
    sparse_queries[dominant] = queries[dominant]
    return softmax(sparse_queries @ keys.T / math.sqrt(width) + bias, axis=1) @ values


@pytest.mark.parametrize("biased", [False, True])
@pytest.mark.parametrize("sample_keys", [False, True])
@pytest.mark.parametrize("length", [3, 42, 100])
def test_probdep_equals_equations_5_and_6(length, sample_keys, biased):
    bias = biased * np.random.default_rng(0).normal(size=(2, length, length))
    heads = np.random.default_rng(length).normal(size=(3, 2, 2, length, 8))
    torch.manual_seed(0)
    probes = torch.randperm(length)[: math.ceil(2 * math.log(length))].numpy() if sample_keys else None
    torch.manual_seed(0)
    found = ProbDep(2).train(sample_keys)(
        *torch.from_numpy(heads), torch.from_numpy(bias) if biased else None
    )
    for index in np.ndindex(2, 2):
        np.testing.assert_allclose(
            found[index], naive_probdep(*(x[index] for x in heads), 2, probes, bias[index[1]]), atol=1e-10
        )


def test_the_queries_that_attend_are_those_that_equation_4_ranks_first():
    rng = np.random.default_rng(0)
    queries, keys, values = rng.normal(size=(3, 200, 16))
    queries *= rng.lognormal(0, 0.7, (200, 1))
    scores = queries @ keys.T / 4
    divergence = logsumexp(scores, axis=1) - scores.mean(1)
    assert spearmanr(divergence, scores.max(1) - scores.mean(1))[0] > 0.95
    inputs = (torch.from_numpy(x)[None, None] for x in (queries, keys, values))
    found = ProbDep(5).eval()(*inputs, None)[0, 0].numpy()
    attended = np.flatnonzero(~np.isclose(found, values.mean(0)).all(1))
    assert len(attended) == math.ceil(5 * math.log(200))
    assert np.isin(attended, np.argsort(-divergence)[:40]).all()


def test_pooling_equals_equation_7():
    block, tokens = first_block(pools=(3,)), torch.randn(2, 40, 8)
    attended = tokens + block.mixer(block.mixer_norm(tokens))
    attended = attended + block.feed_forward(attended)
    kernel = block.convolution.weight.view(8, 3, 8).transpose(1, 2)
    convolved = torch.nn.functional.conv1d(attended.mT, kernel, block.convolution.bias, padding=1)
    torch.testing.assert_close(block(tokens), torch.nn.functional.max_pool1d(convolved, 3, ceil_mode=True).mT)


def test_position_embedding_equals_equations_1_and_2():
    positions = build_encoder(ProtraitConfig(length=1344, site_pairs=False), 4).positions
    for at, pair in np.ndindex(42, 16):
        angle = at / 42 ** (2 * pair / 32)
        assert positions[at, 2 * pair : 2 * pair + 2].tolist() == pytest.approx(
            [math.sin(angle), math.cos(angle)], abs=1e-5
        )


@pytest.mark.parametrize(
    ("kind", "sees_far"), [("longformer", False), ("transformer", True), ("probdep", True)]
)
def test_only_the_longformer_is_local(kind, sees_far):
    layer = first_block(encoder=kind, sampling_factor=2, site_pairs=False).mixer
    tokens = torch.randn(1, 40, 8)
    changed = tokens.clone()
    changed[0, -1] += 1
    assert torch.equal(layer(tokens)[0, 0], layer(changed)[0, 0]) != sees_far


@pytest.mark.parametrize("position", ["none", "rotary"])
def test_only_rotary_attention_knows_the_order(position):
    layer = first_block(encoder="transformer", position=position, site_pairs=False).mixer
    tokens = torch.randn(1, 9, 8)
    assert torch.allclose(layer(tokens.roll(1, 1)), layer(tokens).roll(1, 1), atol=1e-5) == (
        position == "none"
    )


@pytest.mark.parametrize("kind", ["probdep", "transformer", "longformer"])
def test_a_distance_bias_keeps_each_head_within_its_reach(kind):
    layer = first_block(encoder=kind, sampling_factor=10).mixer
    layer.distance_bias.by_distance.data[:] = torch.where(torch.arange(40) <= 3, 0, -30.0)
    tokens = torch.randn(1, 40, 8, generator=torch.Generator().manual_seed(0), requires_grad=True)
    layer(tokens)[0, 20].sum().backward()
    assert (tokens.grad[0].norm(dim=1) > 1e-9).nonzero()[:, 0].tolist() == list(range(17, 24))
