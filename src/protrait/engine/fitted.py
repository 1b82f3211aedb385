"""The base of modules that hold fitted arrays."""

from itertools import chain
from typing import Any

import torch
from torch import nn


class FittedModule(nn.Module):
    """A module whose buffers take their shapes from the data, and so from whatever state is loaded."""

    def __init__(self, *fitted: str) -> None:
        super().__init__()
        for name in fitted:
            self.register_buffer(name, torch.empty(0))

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return next(chain(self.parameters(), self.buffers())).device

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:  # type: ignore[override]
        for name, buffer in self.named_buffers(recurse=False):
            if prefix + name in state_dict:
                setattr(self, name, torch.empty_like(state_dict[prefix + name], device=buffer.device))
        super()._load_from_state_dict(state_dict, prefix, *args)
