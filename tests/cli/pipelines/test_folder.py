import json
from pathlib import Path

import pytest

from protrait.cli.pipelines.folder import ResultFolder

NAMES = "report.html", "rna.h5ad", "figures/umap.png", "rna_denoised.zarr/X/0"


def write(path, text, names=NAMES, *, command="rna", during=lambda: None, **options):
    with ResultFolder(path, command, **{"overwrite": True, **options}).drafting({}) as draft:
        for name in names:
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_text(text)
        during()


def contents(path):
    return {file.relative_to(path).as_posix(): file.read_text() for file in path.rglob("*") if file.is_file()}


def interrupt():
    raise KeyboardInterrupt


@pytest.fixture
def out(tmp_path):
    write(tmp_path / "out", "old")
    return tmp_path / "out"


def test_overwriting_replaces_and_removes_only_our_files(out):
    theirs = {"notes.txt": "mine", "figures/poster.png": "mine"}
    for name, text in theirs.items():
        (out / name).write_text(text)
    write(out, "new", NAMES[:3])
    found = contents(out)
    assert json.loads(found.pop("protrait.json"))["command"] == "rna"
    assert found == theirs | dict.fromkeys(NAMES[:3], "new")
    assert {path.name for path in out.iterdir() if path.is_dir()} == {"figures"}


@pytest.mark.parametrize(
    ("options", "message"),
    [({"overwrite": False}, "--overwrite"), ({"command": "atac"}, "results of `protrait rna`")],
)
def test_earlier_results_stay_unless_asked(out, options, message):
    before = contents(out)
    with pytest.raises(FileExistsError, match=message):
        write(out, "new", **options)
    assert contents(out) == before


@pytest.mark.parametrize("name", ["report.html", "rna.h5ad", "figures", "protrait.json"])
def test_a_file_of_the_user_is_never_replaced(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises((FileExistsError, ValueError), match=name):
        ResultFolder(tmp_path, "rna", overwrite=True)


def test_the_input_is_never_replaced_even_through_a_link(out, tmp_path):
    (tmp_path / "link.h5ad").symlink_to(out / "rna.h5ad")
    for source in out / "rna.h5ad", tmp_path / "link.h5ad", out / "rna_denoised.zarr":
        with pytest.raises(FileExistsError, match="replace the input"):
            write(out, "new", inputs=[source])


def test_a_record_cannot_name_files_elsewhere(out, tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    record = json.loads((out / "protrait.json").read_text())
    record["files"] += ["../thesis.tex", str(tmp_path / "thesis.tex")]
    (out / "protrait.json").write_text(json.dumps(record))
    write(out, "new")
    assert (tmp_path / "thesis.tex").read_text() == "mine"


def test_an_interrupted_run_changes_nothing(out, tmp_path):
    before = contents(tmp_path)
    for path in out, tmp_path / "new" / "deep":
        with pytest.raises(KeyboardInterrupt):
            write(path, "new", during=interrupt)
    assert contents(tmp_path) == before
    assert list(tmp_path.iterdir()) == [out]


@pytest.mark.parametrize("failing_move", range(1, 1 + 2 * (len(NAMES) + 1)))
def test_a_failure_at_any_move_restores_the_old_results(out, monkeypatch, failing_move):
    before, replace, moves = contents(out), Path.replace, iter(range(100))

    def flaky(source, target):
        if next(moves) == failing_move:
            raise OSError("The disk failed.")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", flaky)
    with pytest.raises(OSError, match="new results are kept"):
        write(out, "new")
    assert {name: text for name, text in contents(out).items() if ".partial" not in name} == before


def test_a_clash_that_arises_in_training_loses_neither_side(tmp_path):
    with pytest.raises(OSError, match="new results are kept"):
        write(tmp_path, "new", during=lambda: (tmp_path / "report.html").write_text("mine"))
    assert (tmp_path / "report.html").read_text() == "mine"
    assert next(tmp_path.glob(".*.partial/rna.h5ad")).read_text() == "new"
