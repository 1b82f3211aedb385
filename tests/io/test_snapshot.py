"""A backed Zarr store survives being written over, whoever writes."""

import copy
import errno
import gc
import os
import shutil
import subprocess
import sys
import time

import anndata as ad
import mudata
import numpy as np
import pytest
import zarr
from mudata import MuData
from scipy import sparse

import protrait as pt
from protrait.data.counts import CountMatrix

pytestmark = pytest.mark.filterwarnings("ignore")

COUNTS = np.random.default_rng(0).poisson(2.0, (6, 5))
EVERYTHING, SUBSET = np.s_[:, :], np.s_[1:, :3]
ROUTES = {
    "method": (lambda data, path: data.write_zarr(path), EVERYTHING),
    "subset": (lambda data, path: data[SUBSET].write_zarr(str(path)), SUBSET),
    "mudata's function": (lambda data, path: mudata.write_zarr(path, data), EVERYTHING),
    "anndata's function": (lambda data, path: ad.io.write_zarr(path, rna(data)), EVERYTHING),
    "copy": (lambda data, path: rna(data)[SUBSET].to_memory().write_zarr(path), SUBSET),
    "new MuData": (lambda data, path: MuData({"rna": rna(data)}).write_zarr(path), EVERYTHING),
}


def rna(data):
    return data["rna"] if isinstance(data, MuData) else data


def assert_counts(data, expected=COUNTS):
    for factor, matrix in enumerate([rna(data).X, rna(data).layers["double"]], 1):
        np.testing.assert_array_equal(CountMatrix(matrix).read(0, 6).counts.toarray(), factor * expected)


def counts(form=sparse.csr_matrix):
    return ad.AnnData(form(COUNTS), layers={"double": form(2 * COUNTS)})


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("PROTRAIT_CACHE", str(tmp_path / "cache"))
    counts().write_zarr(path := tmp_path / "data" / "a.zarr")
    return path


@pytest.fixture
def snapshots(tmp_path):
    def remaining(*, wait=False):
        # Zarr's threads may hold a request until the next one, and on a busy machine a little longer.
        for _ in range(50 if wait else 1):
            zarr.group()
            gc.collect()
            if not any(tmp_path.glob("cache/snapshots/*")):
                break
            time.sleep(0.1)
        return list(tmp_path.glob("cache/snapshots/*"))

    return remaining


@pytest.mark.parametrize(
    ("route", "multimodal", "form"),
    [
        (route, False, sparse.csr_matrix)
        for route in ("method", "subset", "anndata's function", "copy", "new MuData")
    ]
    + [(route, True, np.asarray) for route in ("method", "subset", "mudata's function")],
)
def test_writing_over_the_store(route, multimodal, form, store):
    (MuData({"rna": counts(form)}) if multimodal else counts(form)).write_zarr(store)
    backed, (write, part) = pt.read(store, backed=True), ROUTES[route]
    write(backed, store)
    assert_counts(pt.read(store), COUNTS[part])
    assert_counts(backed)


def test_writing_over_the_folder_that_holds_the_store(store):
    backed = pt.read(store, backed=True)
    backed.write_zarr(store.parent)
    assert_counts(pt.read(store.parent))
    assert_counts(backed)


def test_no_method_of_another_library_is_replaced(store):
    pt.read(store, backed=True)
    for kind in ad.AnnData, MuData:
        assert "protrait" not in kind.write_zarr.__code__.co_filename.rpartition("site-packages")[2]


def test_a_snapshot_takes_no_space_and_goes_with_its_last_reader(store, snapshots):
    backed = pt.read(store, backed=True)
    (snapshot,) = snapshots()
    assert all(file.stat().st_nlink == 2 for file in snapshot.glob("store/**/*") if file.is_file())
    backed.obs["new"] = 1
    backed.write_zarr(store)
    matrix = copy.deepcopy(backed.X)
    del backed
    assert snapshots()
    np.testing.assert_array_equal(matrix[:].toarray(), COUNTS)
    del matrix
    assert not snapshots(wait=True) and list(store.parent.iterdir()) == [store]


def test_a_write_that_fails_halfway_leaves_the_old_store_in_plain_sight(store, snapshots, caplog):
    backed = pt.read(store, backed=True)
    backed.uns["unwritable"] = object()
    with pytest.raises(Exception, match="No method registered"):
        backed.write_zarr(store)
    assert_counts(backed)
    del backed
    assert not snapshots(wait=True)
    (old,) = store.parent.glob("a.zarr.*.old")
    assert old.name in caplog.text
    assert_counts(pt.read(old))


def test_an_old_store_that_cannot_be_moved_stays_where_a_warning_says(store, snapshots, caplog, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(shutil, "move", refuse)
    backed = pt.read(store, backed=True)
    zarr.open_group(store, mode="w")
    del backed
    (snapshot,) = snapshots()
    assert str(snapshot / "store") in caplog.text
    assert_counts(pt.read(snapshot / "store"))


def test_what_a_killed_writer_left_is_cleared_without_losing_counts(store, snapshots):
    counts().write_zarr(other := store.with_name("b.zarr"))
    mine = pt.read(store, backed=True)
    code = (
        "import os, sys, zarr, protrait as pt; held = [pt.read(path, backed=True) for path in sys.argv[1:]];"
        "zarr.open_group(sys.argv[1], mode='w'); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", code, store, other], check=True)
    assert len(snapshots()) == 3
    pt.read(other)
    assert len(snapshots()) == 1
    (old,) = store.parent.glob("*.old")
    assert_counts(pt.read(old))
    assert_counts(mine)


@pytest.mark.parametrize("links_work", ["beside the store", "nowhere"])
def test_other_file_systems(links_work, store, snapshots, monkeypatch):
    def link(source, target, link=os.link):
        if links_work == "nowhere" or not target.is_relative_to(store.parent):
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        link(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "link", link)
        backed = pt.read(store, backed=True)
    assert len(snapshots()) == (links_work == "nowhere")
    backed.write_zarr(store)
    assert_counts(pt.read(store))
    del backed
    assert not snapshots(wait=True) and list(store.parent.iterdir()) == [store]


def test_a_store_that_can_be_neither_linked_nor_copied_is_explained(store, snapshots, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "link", fail)
    monkeypatch.setattr(shutil, "copyfile", fail)
    with pytest.raises(OSError, match=r"No space left.*PROTRAIT_CACHE"):
        pt.read(store, backed=True)
    assert not snapshots(wait=True)


def test_a_linked_part_is_kept_when_its_target_goes(store):
    for part in "X", "layers/double/data/.zarray", "layers/double/data/zarr.json":
        if (store / part).exists():
            (store / part).symlink_to((store / part).rename(store.with_name(part.replace("/", "_"))))
    backed = pt.read(store, backed=True)
    shutil.rmtree(store.parent)
    assert_counts(backed)


def test_a_read_only_store_is_read_in_place_and_never_as_zeros(store, snapshots, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os, "access", lambda *_: False)
        backed = pt.read(store, backed=True)
    assert not snapshots(wait=True)
    assert_counts(backed)
    counts()[:2].write_zarr(store)
    with pytest.raises(RuntimeError, match="changed or removed while in use"):
        backed.X[:]


@pytest.mark.parametrize("part", ["store", "store/X/data"])
@pytest.mark.parametrize("pipeline", ["BatchedCodecPipeline", "FusedCodecPipeline"])
def test_a_removed_snapshot_is_never_read_as_zeros(pipeline, part, store, snapshots):
    if not hasattr(zarr.core.codec_pipeline, pipeline):
        pytest.skip(f"This version of Zarr has no {pipeline}.")
    with zarr.config.set({"codec_pipeline.path": f"zarr.core.codec_pipeline.{pipeline}"}):
        backed = pt.read(store, backed=True)
        assert_counts(backed)
        shutil.rmtree(snapshots()[0] / part)
        with pytest.raises(RuntimeError, match="changed or removed while in use"):
            backed.X[:]
