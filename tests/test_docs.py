import inspect
import pkgutil
import re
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
METHODS = {
    f"{model}.{method}": getattr(getattr(pt, model), method)
    for model in ("PROTRAIT", "DGAN")
    for method in re.search(r":members: (.*)", (ROOT / f"docs/api/{model.lower()}.md").read_text("utf-8"))[
        1
    ].split(", ")
}
PUBLIC = FUNCTIONS | {"PROTRAIT": pt.PROTRAIT, "DGAN": pt.DGAN} | METHODS
PUBLIC = {name: member for name, member in PUBLIC.items() if callable(member)}
# The methods that a paper stands behind.
CITING = (
    "PROTRAIT DGAN tl.cluster tl.classify tl.differential_expression tl.tf_activity tl.ism tl.discover_motifs"
)


def sections(member):
    parts = re.split(r"^(\w[\w ]*)\n-+\n", inspect.getdoc(member), flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def names_in(section):
    """Return the names that start its unindented lines, without any type or description."""
    heads = re.findall(r"^(\S[^:\n]*)", section, flags=re.MULTILINE)
    return [name.strip(" *\\") for head in heads for name in head.split(",")]


@pytest.mark.parametrize("name", PUBLIC)
def test_a_docstring_names_every_argument_and_has_its_sections(name):
    member, found = PUBLIC[name], sections(PUBLIC[name])
    arguments = {key: value for key, value in inspect.signature(member).parameters.items() if key != "self"}
    documented = names_in(found.get("Parameters", "") + found.get("Other Parameters", ""))
    assert sorted(documented) == sorted(arguments)
    # Only scvi-tools' setup and Lightning's Trainer are handed options unseen.
    if not re.search(r"\.(setup_\w+|train)$", name):
        assert all(argument.kind != argument.VAR_KEYWORD for argument in arguments.values())
    assert {"See Also", "Examples"} <= set(found)
    assert "Returns" in found or inspect.isclass(member)
    assert "References" in found or name not in CITING.split()
    for other in names_in(found["See Also"]):
        if other.startswith("protrait."):
            assert pkgutil.resolve_name(other.replace(".", ":", 1))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_public_function_is_in_the_reference_with_an_example(name):
    assert name in (ROOT / "docs/api/index.md").read_text(encoding="utf-8").split()
    assert ">>>" in FUNCTIONS[name].__doc__


def test_the_changelog_and_citation_name_this_version():
    assert f"## {pt.__version__}" in (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
    assert f"version: {pt.__version__}\n" in (ROOT / "CITATION.cff").read_text(encoding="utf-8")
