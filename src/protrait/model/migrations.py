"""Brings what an earlier format saved to the present one, in place, with the same outputs."""

from typing import Any

import torch


def migrate(contents: dict[str, Any], version: int) -> None:
    """Change a saved model's `settings` and `state`."""
    settings, state, is_protrait = contents["settings"], contents["state"], contents["model"] == "PROTRAIT"
    if version < 2 and is_protrait:
        # Format 1 had neither the option `site_pairs` nor the correction for saturated counts.
        settings["config"]["site_pairs"] = False
        state["embedder.knot_saturation"] = torch.ones_like(state["embedder.knots"])
    if version < 3:
        # Format 2 had one modality and one covariate in a flat schema.
        counts = settings["schema"]
        batch = {"key": counts.pop("batch_key"), "categories": counts.pop("batch_names")}
        settings["schema"] = {"modalities": {"X": counts}, "covariates": {"batch": batch}}
        if is_protrait:
            # It also packed `w` and `b`. An untrained model has neither.
            cells = state.pop("cells")
            state["w"], state["b"] = (cells[:, :-1], cells[:, -1]) if len(cells) else (cells, cells)
