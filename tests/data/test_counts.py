import anndata
import h5py
import numpy as np
import pytest
from scipy import sparse

import protrait as pt
from protrait.data import counts as counts_module
from protrait.data.counts import CountMatrix, NotCountsError
from protrait.io.atomic import replacing

DENSE = np.random.default_rng(0).poisson(0.6, (23, 9))


def untidy(dense):
    """Unsorted indices, stored zeros, and each value split in two."""
    n_rows, n_columns = dense.shape
    values = np.hstack([dense // 2, (dense - dense // 2)[:, ::-1]])
    indices = np.tile(np.r_[np.arange(n_columns), np.arange(n_columns)[::-1]], n_rows)
    return sparse.csr_matrix((values.ravel(), indices, np.arange(n_rows + 1) * 2 * n_columns), dense.shape)


def whole(matrix):
    return sparse.vstack([chunk.counts for chunk in matrix.chunks()])


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    monkeypatch.setattr(counts_module, "CHUNK_ENTRIES", 20)


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.float64])
@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sparse.csr_array, sparse.csc_matrix, untidy])
def test_every_storage_reads_the_same(form, dtype):
    stored = form(DENSE.astype(dtype))
    size = stored.size
    read = whole(CountMatrix(stored, columns=np.array([4, 0, 8])))
    np.testing.assert_array_equal(read.toarray(), DENSE[:, [4, 0, 8]])
    assert read.dtype == np.float32 and read.data.all() and stored.size == size


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix, sparse.csc_matrix])
def test_backed_matrices_read_the_same(form, tmp_path):
    anndata.AnnData(form(DENSE)).write_h5ad(tmp_path / "counts.h5ad")
    backed = anndata.read_h5ad(tmp_path / "counts.h5ad", backed="r")
    np.testing.assert_array_equal(whole(CountMatrix(backed.X)).toarray(), DENSE)


@pytest.mark.parametrize(
    ("value", "error"), [(np.nan, ValueError), (np.inf, ValueError), (-1, ValueError), (0.25, NotCountsError)]
)
def test_a_bad_value_is_named_unless_it_is_declared_missing(value, error):
    values = DENSE.astype(float)
    values[21, 3] = value
    with pytest.raises(error, match=f"cell 21 has {value} for feature 'd'"):
        whole(CountMatrix(values, feature_names=list("abcdefghi")))
    missing = np.zeros(DENSE.shape, bool)
    missing[21, 3] = missing[2] = True
    np.testing.assert_array_equal(whole(CountMatrix(values, missing=missing)).toarray(), DENSE * ~missing)


@pytest.mark.parametrize("inside", ["", "part"])
def test_a_failed_write_leaves_the_old_file_or_folder(inside, tmp_path):
    def write(text, path):
        (path / inside).parent.mkdir(exist_ok=True)
        (path / inside).write_text(text)

    target = tmp_path / "result"
    write("old", target)
    with pytest.raises(KeyboardInterrupt), replacing(target) as draft:
        write("half", draft)
        raise KeyboardInterrupt
    assert (target / inside).read_text() == "old"
    with replacing(target) as draft:
        write("new", draft)
    assert (target / inside).read_text() == "new" and list(tmp_path.iterdir()) == [target]


def test_rows_past_two_billion_stored_values_are_read(tmp_path):
    first = 2**31 + 5
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        file.attrs.update({"encoding-type": "csr_matrix", "encoding-version": "0.1.0", "shape": (2, 9)})
        file["indptr"] = np.array([0, first, first + 2])
        # Chunks that are never written take no space.
        for name, values in (("data", [3, 4]), ("indices", [1, 7])):
            file.create_dataset(name, (first + 2,), np.int32, chunks=(1024,))[first:] = values
        last = CountMatrix(anndata.io.sparse_dataset(file)).read(1, 2).counts
    assert last.toarray().tolist() == [[0, 3, 0, 0, 0, 0, 0, 4, 0]]


@pytest.mark.parametrize("flaw", ["none", "stored zero", "unsorted", "other columns"])
def test_patterns_of_a_file_are_the_same_on_every_pass(flaw, tmp_path, monkeypatch):
    monkeypatch.setattr("protrait.data.counts.CHUNK_ENTRIES", 100)
    counts = sparse.csr_matrix(np.random.default_rng(0).poisson(1, (40, 12)))
    if flaw == "stored zero":
        counts.data[150] = 0
    elif flaw == "unsorted":
        counts.indices[:2] = counts.indices[1::-1].copy()
    columns = np.arange(12)[:: -1 if flaw == "other columns" else 1]
    anndata.AnnData(counts).write_h5ad(tmp_path / "counts.h5ad")
    matrix = CountMatrix(pt.read(tmp_path / "counts.h5ad", backed=True).X, columns=columns)
    for _ in range(2):
        for rows, starts, indices in matrix.patterns():
            expected = sparse.csr_matrix(counts.toarray()[rows, columns])
            np.testing.assert_array_equal(starts, expected.indptr)
            np.testing.assert_array_equal(indices, expected.indices)
