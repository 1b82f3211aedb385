import os
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

TUTORIALS = sorted((Path(__file__).parents[1] / "tutorials").glob("*.ipynb"))
each_tutorial = pytest.mark.parametrize("path", TUTORIALS, ids=lambda path: path.stem)


@each_tutorial
def test_is_stored_without_outputs_and_says_how_to_use_real_data(path):
    cells = nbformat.read(path, as_version=4).cells
    assert not any(cell.get("outputs") for cell in cells)
    assert sum("# Your own data:" in cell.source for cell in cells) == 1


@pytest.mark.slow
@each_tutorial
def test_runs_and_leaves_no_file_behind(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=900).execute(cwd=tmp_path)
    assert not list(tmp_path.iterdir())
    if folder := os.environ.get("PROTRAIT_EXECUTED_TUTORIALS"):
        nbformat.write(notebook, Path(folder) / path.name)
