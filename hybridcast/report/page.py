"""The sections as one HTML file that needs no other, and their figures as PNG."""

import base64
import io
from collections.abc import Mapping
from datetime import date
from functools import partial
from importlib.metadata import version
from itertools import count, groupby
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from matplotlib.figure import Figure
from PIL import Image, features
from PIL.PngImagePlugin import PngInfo

from hybridcast.core.writing import atomically
from hybridcast.evaluation.gaps import GapEvaluation
from hybridcast.evaluation.samples import SampleEvaluation
from hybridcast.evaluation.tables import TableEvaluation
from hybridcast.report.evaluation import REPORT, catching
from hybridcast.report.sections import SAMPLE_SECTIONS, SECTIONS
from hybridcast.report.sections.base import Part, Plate, Section
from hybridcast.report.sections.gaps import GAP_SECTIONS
from hybridcast.report.sections.tables import TABLE_SECTIONS
from hybridcast.report.style import FULL, HALF, file_stem, in_palette, save, styled

FIGURES = "figures"
# This is in each PNG's metadata, so that an earlier report's figures can be told from the user's own.
MAKER = "hybridcast report"
# If the pictures have more bytes than this in all, the page shows those over the second size with lossy compression.
PAGE_BYTES, PICTURE_BYTES = 1_500_000, 120_000
WEBP_QUALITY = 60


def png(figure: Figure, maker: str) -> bytes:
    buffer, metadata = io.BytesIO(), PngInfo()
    metadata.add_text("Software", maker)
    in_palette(figure).save(buffer, "png", pnginfo=metadata, dpi=(figure.dpi, figure.dpi))
    return buffer.getvalue()


def inlined(image: bytes, saves_space: bool) -> str:
    """Turn a PNG into a data URL. To save space, a detailed one, such as a large grid's map, becomes a WebP."""
    forms = {"png": image}
    if saves_space and len(image) > PICTURE_BYTES and features.check("webp"):
        Image.open(io.BytesIO(image)).convert("RGB").save(buffer := io.BytesIO(), "webp", quality=WEBP_QUALITY)
        forms["webp"] = buffer.getvalue()
    kind = min(forms, key=lambda kind: len(forms[kind]))
    return f"data:image/{kind};base64,{base64.b64encode(forms[kind]).decode()}"


class Picture(NamedTuple):
    """A drawn `Plate`, as PNG. A wide one has a second image for narrow screens."""

    name: str
    caption: str
    image: bytes
    narrow: bytes | None = None

    @classmethod
    def of(cls, plate: Plate) -> "Picture":
        widths = (FULL, HALF) if plate.wide else (HALF,)
        return cls(plate.name, plate.caption, *(png(plate.draw(width), MAKER) for width in widths))


class GuardedSection:
    """A section that can't end a run. If it or a figure fails, that is left out, and the page says so in its place."""

    def __init__(self, kind: type[Section], evaluation: Any, training_log: Path | None) -> None:
        self.title = kind.title
        self.parts: list[Part | Picture] = []
        self.failures: list[str] = []
        self.guard = partial(catching, f"The report's section “{kind.title}”", self.failures)
        self.section: Section | None = None
        with self.guard():
            if (section := kind(evaluation, training_log)).suits():
                section.setup()
                self.section = section

    def update(self, batch: Any, predictions: Mapping[str, Any]) -> None:
        if self.section and not self.failures:
            with self.guard():
                self.section.update(batch, predictions)

    def compute(self) -> None:
        """Gather the section's `parts`, with its figures drawn."""
        if self.section and not self.failures:
            with self.guard(), styled():
                for part in self.section.compute():
                    with catching(f"The figure {getattr(part, 'name', '')}", self.failures):
                        self.parts.append(Picture.of(part) if isinstance(part, Plate) else part)

    @property
    def groups(self) -> list[tuple[str, list[Part | Picture]]]:
        """The runs of parts of one class, each with the name of that class."""
        return [(name, list(run)) for name, run in groupby(self.parts, lambda part: type(part).__name__)]


class Page:
    """The report on an evaluation. Its `sections` are aggregators, which must see the batches before it is written."""

    def __init__(self, evaluation: Any, training_log: Path | None) -> None:
        kinds: Any = SAMPLE_SECTIONS if isinstance(evaluation, SampleEvaluation) else SECTIONS
        if isinstance(evaluation, TableEvaluation):
            kinds = TABLE_SECTIONS
        if isinstance(evaluation, GapEvaluation):
            kinds = GAP_SECTIONS
        self.heading = kinds[0](evaluation, training_log).heading()
        self.sections = [GuardedSection(kind, evaluation, training_log) for kind in kinds]

    def write(self, folder: Path) -> None:
        for section in self.sections:
            section.compute()
        sections = [section for section in self.sections if section.parts or section.failures]
        pictures = [part for section in sections for part in section.parts if isinstance(part, Picture)]
        size = sum(len(picture.image) + len(picture.narrow or b"") for picture in pictures)
        environment = jinja2.Environment(
            loader=jinja2.FileSystemLoader(Path(__file__).parent),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.filters["inlined"] = partial(inlined, saves_space=size > PAGE_BYTES)
        html = environment.get_template("page.html").render(
            self.heading._asdict(), sections=sections, version=version("hybridcast"), today=date.today()
        )
        with atomically(folder / REPORT) as draft:
            draft.write_text(html, encoding="utf-8", errors="replace")
        with catching(f"{folder / FIGURES}", []):
            save_figures(pictures, folder / FIGURES)


def save_figures(pictures: list[Picture], folder: Path) -> None:
    """Save the pictures, which replace an earlier report's figures, and no other file."""
    for path in folder.glob("*.png"):
        with path.open("rb") as file:
            earlier = MAKER.encode() in file.read(2048)  # The metadata may follow the palette.
        if earlier:
            path.unlink()
    for picture in pictures:
        stem = file_stem(picture.name)
        paths = (folder / (f"{stem}_{copy}.png" if copy > 1 else f"{stem}.png") for copy in count(1))
        save(picture.image, next(path for path in paths if not path.exists()))
