from types import SimpleNamespace

import pandas as pd
import pytest

import protrait as pt

TABLE = pd.DataFrame(
    {"train_loss": [3, 2, 1], "validation_loss": [5, 4, 6], "auroc": [0.5, None, 0.7]}, dtype=object
)
MODEL = SimpleNamespace(history={name: TABLE[[name]] for name in TABLE})


def test_losses_are_drawn_and_the_best_epoch_is_marked():
    train, validation = pt.pl.history(MODEL)
    assert train.lines[0].get_xydata().tolist() == [[1, 3], [2, 2], [3, 1]]
    assert list(validation.lines[1].get_xdata()) == [2, 2]


def test_other_metrics_by_name():
    assert pt.pl.history(MODEL.history, metrics=["auroc"]).lines[0].get_xydata().tolist() == [
        [1, 0.5],
        [3, 0.7],
    ]
    with pytest.raises(KeyError, match=r"auroc.*'elbo'"):
        pt.pl.history(MODEL, metrics=["elbo"])


def test_an_untrained_model_is_refused():
    with pytest.raises(ValueError, match="train"):
        pt.pl.history(SimpleNamespace(history={}))
