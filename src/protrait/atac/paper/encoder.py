"""The paper's own parts of the encoder: stems that read one strand, and the embedder of equation 8."""

import math
from functools import partial

from torch import Tensor, nn
from torch.nn import functional

from protrait.atac.encoder.edits import in_batches, overwritten
from protrait.atac.encoder.network import SequenceEncoder
from protrait.atac.encoder.stem import MotifStem, base_channels, other_strand
from protrait.atac.interfaces import Edits

# Longer inputs get the deep stem, since attention's cost grows faster than the number of tokens.
LONGEST_UNPOOLED = 1344
# The paper preset's layers, which its saved models depend on.
_DEEP_POOLS, _DEEP_WIDTH = (2, 4, 4, 4), 5


class OneStrandStem(MotifStem):
    """A motif stem that scans the given strand alone."""

    def best_scores(self, padded: Tensor) -> Tensor:
        """Return each filter's best raw score in each window."""
        return self._pooled_convolution(padded, self.filters).contiguous()


class DeepStem(nn.Module):
    """Alternating convolution and pooling, which shortens long inputs 128 times."""

    pool = math.prod(_DEEP_POOLS)

    def __init__(self, n_filters: int) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for depth, pool in enumerate(_DEEP_POOLS):
            self.layers.append(nn.Conv1d(n_filters if depth else 4, n_filters, _DEEP_WIDTH, padding="same"))
            self.layers.extend([nn.MaxPool1d(pool, ceil_mode=True), nn.ELU()])

    def forward(self, codes: Tensor) -> Tensor:
        """Return batch x tokens x filters."""
        return self.layers(base_channels(codes, next(self.parameters()).dtype)).mT


class EluWithoutLevel(nn.Module):
    """The end of equation 8, which knows no overall level of a peak."""

    def forward(self, embedding: Tensor) -> Tensor:
        """Return z, with a level of 0."""
        return functional.pad(functional.elu(embedding), (0, 1))


class OneStrandEncoder(SequenceEncoder):
    """An encoder with either of these stems. It reads each strand, and each edited row, from the start."""

    @property
    def motif_filters(self) -> list[Tensor]:
        """The parameters that hold motifs; the deep stem has none."""
        return super().motif_filters if isinstance(self.stem, MotifStem) else []

    def editor(self, codes: Tensor) -> Edits:
        """Return the changes in z that edits make."""
        originals, before = codes.to(self.device), self.encode(codes)

        def edit(rows: Tensor, starts: Tensor, inserts: Tensor) -> Tensor:
            return self._both_strands(overwritten(originals[rows], starts, inserts)) - before[rows]

        return partial(in_batches, edit, self.batch_size, self.device)

    def estimator(self, codes: Tensor, weights: Tensor) -> Edits:
        """Return the exact changes in `z @ weights.T`."""
        exact, weights = self.editor(codes), weights.to(self.device)
        return lambda *edits: exact(*edits) @ weights.T

    def _both_strands(self, codes: Tensor) -> Tensor:
        return (self(codes) + self(other_strand(codes))) / 2
