import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import anndata as ad
import numpy as np
import pytest

import protrait as pt
from protrait.datasets._published import SOURCES

TABLE = b"samples\ta\tb\tc\ng1\t1\t0\t2\ng2\t0\t5\t3\n"


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A folder that a local server offers in place of the real addresses."""
    folder = tmp_path / "served"
    folder.mkdir()
    monkeypatch.setenv("PROTRAIT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        for key, source in SOURCES.items():
            url = f"http://127.0.0.1:{server.server_port}/{source.name}"
            checksum = source.sha256 and hashlib.sha256(TABLE).hexdigest()
            monkeypatch.setitem(SOURCES, key, source._replace(url=url, sha256=checksum))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield folder
        server.shutdown()


def test_karen_is_downloaded_once_with_cells_as_rows(served):
    (served / "Karen_raw.csv").write_bytes(TABLE)
    assert pt.datasets.karen().X.toarray().tolist() == [[1, 0], [0, 5], [2, 3]]
    (served / "Karen_raw.csv").unlink()
    assert list(pt.datasets.karen().obs_names) == ["a", "b", "c"]


def test_a_missing_or_altered_file_is_refused(served):
    with pytest.raises(OSError, match=r"404.*save the file as"):
        pt.datasets.karen()
    (served / "Karen_raw.csv").write_bytes(TABLE.replace(b"5", b"6"))
    with pytest.raises(OSError, match="SHA256"):
        pt.datasets.karen()
    assert not any((served.parent / "cache/datasets").iterdir())


def test_an_error_page_does_not_stay_in_the_cache(served):
    (served / "buen_ad_sc.h5ad").write_text("<html>Please log in</html>")
    with pytest.raises(OSError, match="did not send the expected file"):
        pt.datasets.buenrostro2018()
    ad.AnnData(np.eye(3)).write_h5ad(served / "buen_ad_sc.h5ad")
    np.testing.assert_array_equal(pt.datasets.buenrostro2018().X, np.eye(3))
