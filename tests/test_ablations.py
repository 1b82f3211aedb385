from importlib import import_module

import numpy as np
import pytest

from benchmarks.ablation import switched
from protrait.stats.held_out import Score


def test_a_switch_changes_the_code_for_a_while():
    with switched([("stats.held_out:Score.paired", "len(model) < 2", "len(model) < 9")]):
        assert Score.paired(np.arange(3), 0) == Score()
    assert Score.paired(np.arange(3), 0).model == 1


@pytest.mark.parametrize(
    "name", ["atac.ablation", "atac.encoder_ablation", "rna.ablation", "interpret.ablation"]
)
def test_every_switch_still_finds_its_heuristic(name):
    switches = import_module(f"benchmarks.{name}").SWITCHES
    if name == "interpret.ablation":
        switches = {
            (subject, key): each for subject, group in switches.items() for key, each in group.items()
        }
    assert switches
    for switch in switches.values():
        # Raises if the constant or the source that it names is gone.
        with switched(switch):
            pass
