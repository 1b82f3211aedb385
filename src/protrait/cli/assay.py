"""One count matrix with its model: what the pipelines work on, and the report describes."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from anndata import AnnData

from protrait._access import Data, modality
from protrait.cli.options import Options

# A stated limit: figures by group cannot show more.
MOST_GROUPS = 100


class Kind(NamedTuple):
    """What differs between peaks and genes.

    Up to `most_layer_entries`, the denoised matrix is by default a layer; above, it goes to `large_denoised`.
    """

    name: str
    features: Literal["peaks", "genes"]
    model_name: str
    most_layer_entries: int
    large_denoised: str


PEAKS = Kind("atac", "peaks", "PROTRAIT", 50_000_000, "none")
GENES = Kind("rna", "genes", "DGAN", 500_000_000, "zarr")


@dataclass(frozen=True)
class Assay:
    """`cluster_key` is a column of `obs`, and `denoised_key` a layer or None, that the input did not have."""

    kind: Kind
    data: Data
    mod: str | None
    layer: str | None
    options: Options
    model: Any
    cluster_key: str
    denoised_key: str | None
    streams_denoised: bool

    @property
    def adata(self) -> AnnData:
        """The cells of this assay."""
        return modality(self.data, self.mod)

    @property
    def groupby(self) -> str:
        """The user's labels, or else the clusters."""
        return self.options.groupby or self.cluster_key

    @property
    def embedding_key(self) -> str:
        """The model's embedding in `obsm`."""
        return f"X_{self.kind.model_name.lower()}"

    @property
    def label_keys(self) -> list[str]:
        """The columns of `obs` with clusters, labels and batches."""
        return list(dict.fromkeys(filter(None, (self.cluster_key, self.groupby, self.options.batch_key))))

    @property
    def size(self) -> str:
        """The matrix's shape, in words."""
        return f"{self.adata.n_obs:,} cells x {self.adata.n_vars:,} {self.kind.features}"


def free_name(name: str, taken: Any) -> str:
    """Return a name that replaces nothing of the user's."""
    while name in taken:
        name += "_new"
    return name
