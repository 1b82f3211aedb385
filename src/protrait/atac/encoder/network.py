"""The sequence encoder: a stem that scans for motifs, and a trunk that maps its tokens to z."""

from functools import partial

import torch
from torch import Tensor, nn

from protrait.atac.encoder.edits import TokenCache, in_batches, overwritten, spans
from protrait.atac.encoder.layers import DirectPath
from protrait.atac.encoder.stem import MotifStem
from protrait.atac.interfaces import Edits

# Batches of about this many activations stay in the CPU's cache; one of 1,500 peaks takes half as long again.
_BATCH_VALUES = 2**19


class SequenceEncoder(nn.Module):
    """An `Encoder` of DNA codes, batch x `length`, made of the parts that `build_encoder` chooses.

    The stem's tokens take two paths, whose outputs add up: through `project`, `positions`, `blocks` and
    `embedder`, and through `direct`.
    """

    def __init__(
        self,
        *,
        length: int,
        n_latent: int,
        stem: MotifStem,
        project: nn.Linear,
        positions: Tensor,
        blocks: nn.Sequential,
        embedder: nn.Sequential,
        direct: DirectPath | None,
    ) -> None:
        super().__init__()
        self.length, self.n_latent = length, n_latent
        self.stem, self.project, self.positions = stem, project, positions
        self.blocks, self.embedder, self.direct = blocks, embedder, direct
        n_tokens = len(positions)
        self.batch_size = max(_BATCH_VALUES // (n_tokens * max(project.in_features, n_tokens)), 1)

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return self.positions.device

    @property
    def motif_filters(self) -> list[Tensor]:
        """The parameters that hold motifs, which train at a rate and under a prior of their own."""
        return [self.stem.filters]

    def forward(self, codes: Tensor) -> Tensor:
        """Return z of the given strand, as training does."""
        tokens = self.stem(codes)
        return self._through_blocks(self.project(tokens)) + self._direct(tokens)

    def encode(self, codes: Tensor) -> Tensor:
        """Return z, as the mean over both strands, for any number of rows."""
        if not len(codes):
            return torch.empty(0, self.n_latent + 1, device=self.device)
        return in_batches(self._both_strands, self.batch_size, self.device, codes)

    def editor(self, codes: Tensor) -> Edits:
        """Return the changes in z that edits make, scanning again only the windows that see one."""
        cache, before = TokenCache(self.stem, codes.to(self.device)), self.encode(codes)

        def edit(rows: Tensor, starts: Tensor, inserts: Tensor) -> Tensor:
            tokens = overwritten(cache.tokens[rows], *cache.rescan(rows, starts, inserts))
            return self._trunk(tokens) - before[rows]

        return partial(in_batches, edit, self.batch_size, self.device)

    def estimator(self, codes: Tensor, weights: Tensor) -> Edits:
        """Return the changes in `z @ weights.T`, with the trunk replaced by its slopes before the edits."""
        cache = TokenCache(self.stem, codes.to(self.device))
        slopes = self._slopes(cache.tokens, weights.to(self.device))

        def estimate(rows: Tensor, starts: Tensor, inserts: Tensor) -> Tensor:
            first, changed = cache.rescan(rows, starts, inserts)
            where = spans(rows, first, changed.shape[1])
            return torch.einsum("etf,etwf->ew", changed - cache.tokens[where], slopes[where])

        # An estimate holds two or three tokens, where a row holds them all.
        return partial(in_batches, estimate, self.batch_size * cache.tokens.shape[1] // 3 + 1, self.device)

    def _both_strands(self, codes: Tensor) -> Tensor:
        return self._trunk(self.stem(codes))

    def _trunk(self, tokens: Tensor) -> Tensor:
        """Return the mean z of both strands; the other strand has these tokens in reverse order."""
        projected = self.project(tokens)
        by_strand = self._through_blocks(torch.cat([projected, projected.flip(1)]))
        return by_strand.unflatten(0, (2, -1)).mean(0) + self._direct(tokens)

    def _through_blocks(self, projected: Tensor) -> Tensor:
        return self.embedder(self.blocks(projected + self.positions))

    def _direct(self, tokens: Tensor) -> Tensor | float:
        return 0.0 if self.direct is None else self.direct(tokens)

    @torch.enable_grad()
    def _slopes(self, tokens: Tensor, weights: Tensor) -> Tensor:
        """Return rows x tokens x weights x filters."""
        tokens = tokens.detach().requires_grad_()
        logits = weights @ self._trunk(tokens).sum(0)
        return torch.stack([torch.autograd.grad(one, tokens, retain_graph=True)[0] for one in logits], dim=2)
