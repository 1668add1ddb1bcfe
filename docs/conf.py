"""How Sphinx builds the manual as a site: `make docs` writes it to build/site.

The source folder is the whole repository, so a relative link means the same on the site as on a git host.
"""

from pathlib import Path

from sphinx.application import Sphinx

from scripts.reference.contents import groups

project = html_title = "hybridcast"
extensions = ["myst_parser"]

root_doc = "docs/index"
include_patterns = ["README.md", "CONTRIBUTING.md", "data/README.md", "docs/**.md"]
# Without these, Sphinx would walk through the environment, the user's data and every run.
exclude_patterns = [".*", "build", "data/*/*", "runs", "wandb"]

myst_heading_anchors = 4
highlight_language = "text"
smartquotes = False  # They would turn the two hyphens of a flag into a dash.

html_theme = "furo"
html_static_path, html_css_files = ["theme"], ["tables.css"]
html_search_scorer = str(Path(__file__).parent / "theme" / "search_scorer.js")
html_copy_source = html_show_copyright = html_use_index = False


def add_navigation(app: Sphinx, name: str, source: list[str]) -> None:
    """Make the sidebar from the front page: each of its sections that has a table of pages becomes a group."""
    if name != root_doc:
        return
    for caption, pages in groups().items():
        entries = "".join(f"{title} </{path}>\n" for path, title in pages.items())
        source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{entries}```\n"


def add_entrance(app: Sphinx, error: Exception | None) -> None:
    """Lead from the top of the site to the front page, which lies in docs/ as it does in the repository."""
    redirect = f'<!doctype html><meta http-equiv="refresh" content="0; url={root_doc}.html"><title>{project}</title>'
    Path(app.outdir, "index.html").write_text(redirect, encoding="utf-8")


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_navigation)
    app.connect("build-finished", add_entrance)
