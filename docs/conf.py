"""Sphinx settings. The build needs no network, and runs no notebook: the tests do that."""

from importlib.metadata import version as installed_version

project = "protrait"
author = "The protrait developers"
project_copyright = author
version = release = installed_version(project)

extensions = [
    "myst_nb",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "sphinx_click",
]
# myst-nb copies the notebooks to a folder beside the output.
exclude_patterns = ["_build", "jupyter_execute", "**/.ipynb_checkpoints"]
default_role = "literal"

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
nb_execution_mode = "off"

autodoc_typehints = "description"
autodoc_typehints_description_target = "documented_params"
napoleon_google_docstring = False
# Our Returns sections are prose, which the NumPy convention would read as a type.
napoleon_custom_sections = [("Returns", "notes_style")]
python_maximum_signature_line_length = 90

html_theme = "sphinx_book_theme"
html_title = f"{project} {release}"
