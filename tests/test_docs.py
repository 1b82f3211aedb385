from pathlib import Path

import pytest

import protrait as pt

ROOT = Path(__file__).parents[1]
PACKAGES = "pp", "tl", "pl", "get", "datasets"
FUNCTIONS = {"read": pt.read} | {
    f"{package}.{name}": getattr(getattr(pt, package), name)
    for package in PACKAGES
    for name in getattr(pt, package).__all__
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_public_function_is_in_the_reference_with_an_example(name):
    assert name in (ROOT / "docs/api/index.md").read_text(encoding="utf-8").split()
    assert ">>>" in FUNCTIONS[name].__doc__


def test_the_changelog_and_citation_name_this_version():
    assert f"## {pt.__version__}" in (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
    assert f"version: {pt.__version__}\n" in (ROOT / "CITATION.cff").read_text(encoding="utf-8")
