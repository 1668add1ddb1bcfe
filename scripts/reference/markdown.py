"""The pieces of Markdown that the generated pages share."""

import re
import textwrap
from collections.abc import Iterable, Sequence

from scripts.reference.contents import groups

GENERATED = "<!-- Generated from the code. Edit the descriptions there, and run: python -m scripts.reference -->"
# A line that began with one of these signs would start a list, a quotation or a heading.
BLOCK_SIGN = re.compile(r" (?=[-+*>#]+ |\d+\. )")
NO_BREAK = "\N{NO-BREAK SPACE}"


def with_links(text: str) -> str:
    """Turn each path of a page, such as docs/time.md, into a link that has the page's title."""
    titles = {path: title for pages in groups().values() for path, title in pages.items()}
    return re.sub(r"docs/([\w/-]+\.md)(#[\w-]+)?", lambda at: f"[{titles[f'docs/{at[1]}']}](../{at[0][5:]})", text)


def paragraph(text: str, bullet: str = "") -> str:
    whole = BLOCK_SIGN.sub(NO_BREAK, with_links(" ".join(text.split())))
    indents = {"initial_indent": bullet, "subsequent_indent": " " * len(bullet)}
    return textwrap.fill(whole, 120, break_long_words=False, break_on_hyphens=False, **indents).replace(NO_BREAK, " ")


def table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(map(with_links, row))} |" for row in (columns, *rows)]
    return "\n".join([lines[0], "|---" * len(columns) + "|", *lines[1:]])


def link_to_heading(heading: str) -> str:
    anchor = re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-"))
    return f"[{heading}](#{anchor})"


def page(title: str, introduction: str, *blocks: str) -> str:
    opening = [paragraph(each) for each in introduction.strip().split("\n\n")]
    return "\n\n".join([f"# {title}", GENERATED, *opening, *filter(None, blocks)]) + "\n"
