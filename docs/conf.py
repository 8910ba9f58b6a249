"""Sphinx configuration. The pages under reference/ are generated from the code on every build."""

from importlib.metadata import version as get_version
from pathlib import Path

from docs.generate_reference import write_reference

project = "dropscope"
release = get_version("dropscope")
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_show_copyright = False
myst_heading_anchors = 3
autodoc_member_order = "bysource"
autodoc_typehints = "description"
suppress_warnings = ["misc.highlighting_failure"]

write_reference(Path(__file__).parent / "reference")
