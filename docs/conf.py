"""Sphinx configuration. `python3 dev.py docs` builds the site, without network access."""

import re
import sys
from pathlib import Path

import hsa

sys.path.insert(0, str(Path(__file__).parent / "_ext"))

project = "hsa"
release = hsa.__version__
copyright = "2027, the hsa developers"
extensions = [
    "model_cards",
    "myst_parser",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.viewcode",
    "sphinx_copybutton",
    "sphinx_gallery.gen_gallery",
]
exclude_patterns = ["examples", "_templates"]
templates_path = ["_templates"]
default_role = "py:obj"
smartquotes = False  # Quoted words are mostly Python strings.
myst_heading_anchors = 3

autodoc_member_order = "bysource"
autodoc_typehints = "none"  # The docstrings state the types.
autosummary_filename_map = {"hsa.Posterior": "hsa.Posterior-class"}  # Some file systems ignore case.
numpydoc_show_class_members = False
# A docstring must exist, list exactly the parameters of the signature, and describe the return value.
numpydoc_validation_checks = {"GL06", "GL07", "GL08", "PR01", "PR02", "RT01"}
numpydoc_validation_exclude = {r"\.noise\.(?!Noise)\w+\.std$"}  # These inherit their docstring.
# Results list their fields as attributes, and noise models refer to the keywords of their base class.
numpydoc_validation_overrides = {"PR01": [r"Attributes\n", r"keywords of `Noise`"]}
# The other methods of public classes are the interface of the compiled sweep.
PUBLIC_MEMBERS = {"acceptance_rate", "energy", "interval", "probability", "run", "state", "std"}

sphinx_gallery_conf = {
    "examples_dirs": "examples",
    "gallery_dirs": "gallery",
    "backreferences_dir": "gallery/backreferences",
    "doc_module": ("hsa",),
    "download_all_examples": False,
    "run_stale_examples": True,  # A picture depends on hsa, not only on its script.
    "show_signature": False,
    "min_reported_time": float("inf"),
    "thumbnail_size": (480, 260),
    "within_subsection_order": "ExampleTitleSortKey",
    "write_computation_times": False,
}

html_theme = "pydata_sphinx_theme"
html_title = f"hsa {release}"
html_static_path = ["_static"]
html_css_files = ["custom.css"]
html_show_sourcelink = False
html_sidebars = {"benchmarks": [], "install": []}
html_theme_options = {"header_links_before_dropdown": 6, "secondary_sidebar_items": ["page-toc"]}


def skip_internal_member(app, what, name, member, skip, options):
    if what != "class":
        return None
    is_method_or_property = callable(member) or isinstance(member, property)
    return name not in PUBLIC_MEMBERS or not is_method_or_property


def link_examples_to_gallery(app, docname, source):
    """A Markdown page links to an example's script, which works in a clone too. The site links to its page."""
    source[0] = re.sub(r"\]\(examples/(\w+)\.py\)", r"](gallery/\1.rst)", source[0])


def setup(app):
    app.connect("autodoc-skip-member", skip_internal_member)
    app.connect("source-read", link_examples_to_gallery)
