"""The sections as one HTML file that needs no other, and their figures as PNG."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from functools import partial
from importlib.metadata import version
from itertools import count, groupby
from pathlib import Path
from typing import Any

import jinja2

from hybridcast.core.writing import atomically
from hybridcast.evaluation.samples import SampleEvaluation
from hybridcast.report.evaluation import REPORT, catching
from hybridcast.report.parts import Part, Plate, Section
from hybridcast.report.sections import SAMPLE_SECTIONS, SECTIONS
from hybridcast.report.sections.opening import heading
from hybridcast.report.sections.samples import sample_heading
from hybridcast.report.style import FULL, HALF, file_stem, png, save, styled
from hybridcast.report.subject import SampleSubject, Subject

FIGURES = "figures"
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


class Chapter:
    """A section as the page has it. If it or a figure fails, that is left out, and the page says so in its place."""

    def __init__(self, kind: type[Section[Any]], subject: Any) -> None:
        self.title = kind.title
        self.failures: list[str] = []
        self.guard = partial(catching, f"The report's section “{kind.title}”", self.failures)
        self.section: Section[Any] | None = None
        with self.guard():
            if kind.suits(subject):
                self.section = kind(subject)

    def update(self, batch: Any, predictions: Mapping[str, Any]) -> None:
        if self.section and not self.failures:
            with self.guard():
                self.section.update(batch, predictions)

    def compute(self) -> list[Part | Picture]:
        """Return the section's parts, with its figures drawn."""
        parts: list[Part | Picture] = []
        if self.section and not self.failures:
            with self.guard():
                for part in self.section.compute():
                    with catching(f"The figure {getattr(part, 'name', '')}", self.failures):
                        parts.append(Picture.of(part) if isinstance(part, Plate) else part)
        return parts


class Page:
    """The report on an evaluation. Its `chapters` are aggregators, which must see the batches before it is written."""

    def __init__(self, evaluation: Any, curves: Path | None) -> None:
        if isinstance(evaluation, SampleEvaluation):
            samples = SampleSubject(evaluation, curves)
            self.heading, self.chapters = sample_heading(samples), [Chapter(kind, samples) for kind in SAMPLE_SECTIONS]
        else:
            subject = Subject(evaluation, curves)
            self.heading, self.chapters = heading(subject), [Chapter(kind, subject) for kind in SECTIONS]

    def write(self, folder: Path) -> None:
        with styled():
            contents = [chapter.compute() for chapter in self.chapters]
        sections = [
            {
                "title": chapter.title,
                "groups": [(name, list(run)) for name, run in groupby(parts, lambda part: type(part).__name__)],
                "failures": chapter.failures,
            }
            for chapter, parts in zip(self.chapters, contents, strict=True)
            if parts or chapter.failures
        ]
        html = _template().render(
            self.heading._asdict(), sections=sections, version=version("hybridcast"), today=date.today()
        )
        with atomically(folder / REPORT) as draft:
            draft.write_text(html, encoding="utf-8", errors="replace")
        with catching(f"{folder / FIGURES}", []):
            save_figures([part for parts in contents for part in parts if isinstance(part, Picture)], folder / FIGURES)


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["inlined"] = lambda image: f"data:image/png;base64,{base64.b64encode(image).decode()}"
    return environment.get_template("page.html")


def save_figures(pictures: list[Picture], folder: Path) -> None:
    """Save the pictures, which replace an earlier report's figures, and no other file."""
    for path in folder.glob("*.png"):
        with path.open("rb") as file:
            earlier = MAKER.encode() in file.read(256)
        if earlier:
            path.unlink()
    for picture in pictures:
        paths = (folder / f"{file_stem(picture.name)}{f'_{n}' * (n > 1)}.png" for n in count(1))
        save(picture.image, next(path for path in paths if not path.exists()))
