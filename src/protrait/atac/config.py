"""PROTRAIT's options and presets."""

from dataclasses import dataclass
from typing import Literal, get_args

EncoderKind = Literal["probdep", "transformer", "longformer", "gru", "none"]
PositionKind = Literal["fixed", "learned", "rotary", "none"]


@dataclass(frozen=True)
class ProtraitConfig:
    """The encoder's parts, and how it is fitted. If None, `n_latent` and `length` come from the data."""

    n_latent: int | None = None
    length: int | None = None
    taxon: str = "vertebrates"
    encoder: EncoderKind = "probdep"
    position: PositionKind = "fixed"
    n_filters: int = 128
    known_filters: float = 0.875
    stem_pool: int = 32
    both_strands: bool = True
    width: int = 32
    n_heads: int = 4
    feed_forward: int = 64
    pools: tuple[int, ...] = (2,)
    sampling_factor: float = 5.0
    embedder_width: int = 32
    dropout: float = 0.1
    direct_path: bool = True
    site_pairs: bool = True
    joint: bool = False
    denoiser: Literal["posterior", "mixture"] = "posterior"
    batch_size: int = 64
    learning_rate: float = 2e-3
    patience: int = 2

    def __post_init__(self) -> None:
        sizes = ("n_latent", "length", "n_filters", "stem_pool", "width", "n_heads", "batch_size")
        for name in (*sizes, "learning_rate", "patience"):
            if (value := getattr(self, name)) is not None and not value > 0:
                raise ValueError(f"`{name}` must be positive, got {value!r}.")
        for name, kinds in (("encoder", EncoderKind), ("position", PositionKind)):
            if getattr(self, name) not in get_args(kinds):
                raise ValueError(f"`{name}` must be one of {get_args(kinds)}, got {getattr(self, name)!r}.")
        if self.width % (2 * self.n_heads):
            raise ValueError(
                f"`width` must be a multiple of twice `n_heads`, got {self.width} and {self.n_heads}."
            )
        if not 0 <= self.dropout < 1:
            raise ValueError(f"`dropout` is a share from 0 to below 1, got {self.dropout!r}.")
        if not 0 <= self.known_filters <= 1:
            raise ValueError(f"`known_filters` is a share from 0 to 1, got {self.known_filters!r}.")
        if self.joint and self.n_latent is None:
            raise ValueError("With `joint=True`, give `n_latent`.")


PRESETS = {
    "default": ProtraitConfig(),
    "paper": ProtraitConfig(
        n_filters=288,
        stem_pool=1,
        both_strands=False,
        width=288,
        n_heads=8,
        feed_forward=576,
        pools=(3, 2, 2, 2, 2, 2),
        embedder_width=256,
        direct_path=False,
        site_pairs=False,
        n_latent=32,
        known_filters=0.0,
        joint=True,
        denoiser="mixture",
        batch_size=16,
        learning_rate=1e-3,
        patience=5,
    ),
}
