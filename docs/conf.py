"""Configures Sphinx, which `make docs` runs with the repository as its source directory.

The README is the home page, and every Markdown file in docs/ is a page. The API reference has a
page for each public name.
"""

import inspect
import re
import shutil
from importlib import import_module
from pathlib import Path

import sharpfit

_API_DIRECTORY = Path(__file__).parent / "api"
_PUBLIC_MODULES = (
    "sharpfit",
    "sharpfit.plot",
    "sharpfit.geo",
    "sharpfit.datasets",
    "sharpfit.storage",
)
#: The first pattern of a section is listed first. A page appears in the first section it matches.
_SECTIONS = {
    "Start": ["docs/getting-started", "docs/choosing", "docs/gallery", "docs/example-*"],
    "Methods": ["docs/*-maths", "docs/paper-*"],
    "Benchmarks": ["docs/benchmarks-*"],
    "Reference": ["docs/api/index", "CHANGELOG", "CONTRIBUTING", "docs/architecture"],
}

project = "sharpfit"
release = sharpfit.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/**"]
exclude_patterns = [".*", "build"]
default_role = "literal"
myst_heading_anchors = 4
autodoc_typehints = "none"
autosummary_generate = False
napoleon_google_docstring = False
napoleon_custom_sections = [("Attributes", "params_style")]
napoleon_use_rtype = False
html_theme = "furo"
html_title = f"sharpfit {release}"
html_copy_source = False
html_show_copyright = False


def write_api_pages(app):
    """Write a page for each public class and function, and an index of them."""
    shutil.rmtree(_API_DIRECTORY, ignore_errors=True)
    _API_DIRECTORY.mkdir()
    index = ["API reference", "=" * 13, ""]
    documented = set()
    for module_name in _PUBLIC_MODULES:
        module = import_module(module_name)
        index += [module_name, "-" * len(module_name), "", f".. currentmodule:: {module_name}", ""]
        index += [".. autosummary::", "   :nosignatures:", "   :toctree:", ""]
        for name in getattr(module, "__all__", None) or _list_definitions(module):
            member = getattr(module, name)
            if callable(member) and member not in documented:
                documented.add(member)
                page = _format_api_page(module_name, name, member)
                (_API_DIRECTORY / f"{module_name}.{name}.rst").write_text(page, encoding="utf-8")
                index.append(f"   {name}")
        index.append("")
    (_API_DIRECTORY / "index.rst").write_text("\n".join(index), encoding="utf-8")


def append_navigation(app, name, source):
    """Append the table of contents to the home page. Pages of no other section go in "Guide"."""
    if name != root_doc:
        return
    pages = sorted(it for it in app.env.found_docs if not it.startswith("docs/api/sharpfit"))
    pages.remove(root_doc)
    sections = {"Start": [], "Guide": pages}
    for caption, patterns in _SECTIONS.items():
        for pattern in patterns:
            matches = [page for page in pages if Path(page).full_match(pattern)]
            sections.setdefault(caption, []).extend(matches)
            pages[:] = [page for page in pages if page not in matches]
    for caption, entries in sections.items():
        lines = ["", "```{toctree}", ":hidden:", f":caption: {caption}", *entries, "```", ""]
        source[0] += "\n".join(lines)


def convert_numpydoc(app, kind, name, member, options, lines):
    """Write references as a numbered list, and keep names such as n_iter_ from becoming links."""
    text = re.sub(r"^\.\. \[(\d)\]", r"\1.", "\n".join(lines), flags=re.MULTILINE)
    text = re.sub(r"(\[\d\])_", r"\1", text)
    code_or_name = r"(`[^`]*`|^ *(?:>>>|\.\.\.) .*)|(?<=[a-zA-Z])_(?!\w)"
    text = re.sub(code_or_name, lambda match: match[1] or r"\_", text, flags=re.MULTILINE)
    lines[:] = text.split("\n")


def copy_home_page(app, error):
    if error is None:
        shutil.copyfile(app.outdir / f"{root_doc}.html", app.outdir / "index.html")


def setup(app):
    app.connect("builder-inited", write_api_pages)
    app.connect("autodoc-process-docstring", convert_numpydoc, priority=600)
    app.connect("source-read", append_navigation)
    app.connect("build-finished", copy_home_page)


def _list_definitions(module):
    members = inspect.getmembers(module, lambda it: inspect.getmodule(it) is module)
    return [name for name, _ in members if not name.startswith("_")]


def _format_api_page(module_name, name, member):
    lines = [name, "=" * len(name), "", f".. currentmodule:: {module_name}", ""]
    if not inspect.isclass(member):
        return "\n".join([*lines, f".. autofunction:: {name}", ""])
    lines += [f".. autoclass:: {name}", ""]
    for attribute, value in inspect.getmembers(member):
        function = getattr(value, "fget", None) or getattr(value, "func", value)
        # scikit-learn documents the methods that it defines or generates.
        is_ours = inspect.isroutine(function) and "sharpfit" in str(
            getattr(function, "__module__", "")
        )
        if is_ours and not attribute.startswith("_") and inspect.getdoc(value):
            directive = "automethod" if function is value else "autoproperty"
            lines += [f"   .. {directive}:: {attribute}", ""]
    return "\n".join(lines)
