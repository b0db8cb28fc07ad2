"""Sphinx's settings. `make docs` builds the README and the manual as one site."""

import keras_uda

project, release = "keras_uda", keras_uda.__version__
root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "applications/README.md", "docs/**"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 3
default_role = "code"
html_theme = "furo"
html_show_copyright = False
autodoc_typehints = "none"
autodoc_inherit_docstrings = False
napoleon_use_ivar = True
