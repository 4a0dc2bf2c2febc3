"""Sphinx's settings. The source folder is the repository's, so that the README is checked too."""

import re

project = "pyro_qep"
extensions = ["myst_parser", "sphinx.ext.autodoc"]
root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "docs/*.rst"]
myst_heading_anchors = 3
autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_inherit_docstrings = False
html_theme = "furo"
html_title = project
html_show_copyright = False


def list_attributes(app, what, name, thing, options, lines):
    """Sphinx's own ``:ivar`` drops a trailing underscore, and takes one of two names for a type."""
    for number, line in enumerate(lines):
        if found := re.match(r":ivar (.+?):(.*)", line):
            names = re.sub(r"\w+", r"``\g<0>``", found[1])
            lines[number] = f"-   {names}:{found[2]}"


def setup(app):
    app.connect("autodoc-process-docstring", list_attributes)
