"""Sphinx's settings. The source folder is the repository's, so that the README is checked too."""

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
