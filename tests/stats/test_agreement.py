import numpy as np
import pytest

from protrait.stats import agreement as scores


def test_agreement_on_a_worked_example():
    found = scores.cluster_agreement(np.array([0, 0, 1, 1]), np.array([0, 0, 1, 2]))
    assert found == pytest.approx({"ari": 4 / 7, "ami": 4 / 7, "v_score": 0.8, "fmi": 0.5**0.5})


def test_label_score_and_silhouette_on_a_line():
    points, labels = np.array([[0.0], [1], [10], [11]]), np.array([0, 0, 1, 1])
    assert scores.label_score(points, labels, 1) == 1
    assert scores.label_score(points, labels, 2) == 0.5
    assert scores.silhouette(points, labels) == pytest.approx(1 - (1 / 10.5 + 1 / 9.5) / 2)


def test_a_sample_estimates_the_full_scores(monkeypatch):
    rng = np.random.default_rng(0)
    labels = np.repeat(np.arange(4), 400)
    points = rng.normal(size=(1600, 4)) + 2.5 * np.eye(4)[labels]
    full = scores.label_score(points, labels), scores.silhouette(points, labels)
    monkeypatch.setattr(scores, "MOST_SAMPLED_CELLS", 500)
    sampled = scores.label_score(points, labels), scores.silhouette(points, labels)
    assert sampled != full
    assert sampled == pytest.approx(full, abs=0.03)
