"""The contents of the manual. docs/index.md lists the pages, and the sidebar and the README follow from it."""

import posixpath
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
README, FRONT_PAGE = ROOT / "README.md", ROOT / "docs" / "index.md"
LISTED_PAGE = re.compile(r"^\| \[(.+?)\]\((\S+\.md)\) \|", re.MULTILINE)
TABLE = re.compile(r"(?<=<!-- pages -->\n).*?(?=<!-- /pages -->)", re.DOTALL)


def groups() -> dict[str, dict[str, str]]:
    """Return the sections of the front page that list pages, each as titles by path in the repository."""
    found = {}
    for section in FRONT_PAGE.read_text(encoding="utf-8").split("\n## ")[1:]:
        pages = {posixpath.normpath(f"docs/{path}"): title for title, path in LISTED_PAGE.findall(section)}
        if pages:
            found[section.partition("\n")[0]] = pages
    return found


def readme() -> str:
    """Return the README with its table of pages brought up to date."""
    table = "| Part | Pages |\n|---|---|\n"
    for group, pages in groups().items():
        links = [f"[{title}]({path})" for path, title in pages.items() if path != README.name]
        if links:
            table += f"| {group} | {' · '.join(links)} |\n"
    return TABLE.sub(lambda _: f"\n{table}\n", README.read_text(encoding="utf-8"))


if __name__ == "__main__":
    README.write_text(readme(), encoding="utf-8")
