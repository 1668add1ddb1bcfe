"""The sections as one HTML file that needs no other, and their figures as PNG."""

import base64
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import date
from functools import partial
from importlib.metadata import version
from itertools import count, groupby
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from hybridcast.core.atomic import atomically
from hybridcast.evaluation.scoring import Comparison
from hybridcast.evaluation.verdict import Verdict
from hybridcast.report.evaluation import FIGURES, REPORT, survived
from hybridcast.report.parts import Part, Plate, Section
from hybridcast.report.sections import SECTIONS
from hybridcast.report.sections.opening import heading
from hybridcast.report.style import FULL, HALF, file_stem, png, save, styled
from hybridcast.report.subject import Results, Subject

# In each PNG's metadata, so that an earlier report's figures can be told from the user's own.
MAKER = "hybridcast report"


@dataclass(frozen=True)
class Picture:
    name: str
    caption: str
    image: bytes
    narrow: bytes | None

    @classmethod
    def of(cls, plate: Plate) -> "Picture":
        images = [png(plate.draw(width), MAKER) for width in ((FULL, HALF) if plate.wide else (HALF,))]
        return cls(plate.name, plate.caption, images[0], images[1] if plate.wide else None)


@dataclass(frozen=True)
class Chapter:
    """A section as the page has it. If it or a figure fails, that is left out, and the page says so in its place."""

    title: str
    parts: Callable[[], Iterable[Part]]
    failures: list[str] = field(default_factory=list)

    def drawn(self) -> list[Any]:
        made: list[Any] = []
        with survived(f"The report's section “{self.title}”", self.failures):
            for part in () if self.failures else self.parts():
                with survived(f"The figure {getattr(part, 'name', '')}", self.failures):
                    made.append(Picture.of(part) if isinstance(part, Plate) else part)
        return made


class Page:
    """The sections on maps and sites, which watch the scoring."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.failures: dict[type[Section], list[str]] = defaultdict(list)
        self.sections: dict[type[Section], Section] = {}
        for kind in SECTIONS:
            with self.guard(kind):
                if kind.suits(subject):
                    self.sections[kind] = kind(subject)

    def guard(self, kind: type[Section]) -> Any:
        return survived(f"The report's section “{kind.title}”", self.failures[kind])

    def watch(self, comparison: Comparison) -> None:
        for kind, section in self.sections.items():
            if not self.failures[kind]:
                with self.guard(kind):
                    section.watch(comparison)

    def write(self, folder: Path, scores: pd.DataFrame, verdict: Verdict, curves: Path | None) -> None:
        results = Results(scores, verdict, curves)
        chapters = [Chapter(kind.title, partial(self.parts, kind, results), self.failures[kind]) for kind in SECTIONS]
        write_page(folder, heading(self.subject), chapters)

    def parts(self, kind: type[Section], results: Results) -> Iterable[Part]:
        return self.sections[kind].parts(results) if kind in self.sections else ()


def write_page(folder: Path, heading: dict[str, Any], chapters: list[Chapter]) -> None:
    """`heading` has the title, the subtitle and the caveats."""
    with styled():
        contents = [chapter.drawn() for chapter in chapters]
    sections = [
        {
            "title": chapter.title,
            "groups": [(name, list(run)) for name, run in groupby(parts, lambda part: type(part).__name__)],
            "failures": chapter.failures,
        }
        for chapter, parts in zip(chapters, contents, strict=True)
        if parts or chapter.failures
    ]
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["inlined"] = lambda image: f"data:image/png;base64,{base64.b64encode(image).decode()}"
    html = environment.get_template("page.html").render(
        heading, sections=sections, version=version("hybridcast"), today=date.today()
    )
    with atomically(folder / REPORT) as draft:
        draft.write_text(html, encoding="utf-8", errors="replace")
    with survived(f"{folder / FIGURES}", []):
        save_figures([part for parts in contents for part in parts if isinstance(part, Picture)], folder / FIGURES)


def save_figures(pictures: list[Picture], folder: Path) -> None:
    """They replace an earlier report's figures, and no other file."""
    for path in folder.glob("*.png"):
        with path.open("rb") as file:
            earlier = MAKER.encode() in file.read(256)
        if earlier:
            path.unlink()
    for picture in pictures:
        paths = (folder / f"{file_stem(picture.name)}{f'_{n}' * (n > 1)}.png" for n in count(1))
        save(picture.image, next(path for path in paths if not path.exists()))
