"""Choosing the kind of figure, and writing it in the format that the output's suffix names."""

from collections.abc import Iterable
from pathlib import Path

from matplotlib.figure import Figure

from hybridcast.core.errors import UserError
from hybridcast.core.writing import atomically, refuse_to_replace
from hybridcast.plot.forecasts import MapForecasts
from hybridcast.plot.maps import MapFigures
from hybridcast.plot.series import SeriesFigure
from hybridcast.plot.subjects import Subject
from hybridcast.report.style import in_palette, styled

# This is in each file's metadata, so that an earlier figure can be told from the user's own.
MAKER = "hybridcast plot"
# The field of the metadata that holds it, by format.
STILLS = {".png": "Software", ".pdf": "Creator", ".svg": "Creator"}
ANIMATION = ".gif"
STILL_DPI, FRAME_DPI = 200, 128
FRAME_MILLISECONDS, PAUSE_MILLISECONDS = 400, 1500


def check_output(output: Path) -> None:
    if output.suffix.lower() not in (*STILLS, ANIMATION):
        raise UserError(f"output={output} must end in {', '.join(STILLS)} or, for an animation, {ANIMATION}.")
    refuse_to_replace(output, "figure", lambda path: path.is_file() and MAKER.encode() in path.read_bytes())


def figures_of(subject: Subject, animated: bool) -> MapFigures | SeriesFigure:
    """Return maps or charts, and refuse a key that means nothing for them."""
    choices, on_grid = subject.choices, isinstance(subject.forecasts, MapForecasts)
    if choices.leads and not subject.forecasts.has_leads:
        raise UserError("leads: a simulation has none. Choose its times with starts.")
    if on_grid and choices.sites:
        raise UserError("sites: this forecast is of maps. For a chart at one cell, give at=[latitude,longitude].")
    if not on_grid and choices.at is not None:
        raise UserError("at chooses a cell of a map, and this forecast is of sites. Choose among them with sites.")
    if on_grid and choices.at is None:
        return MapFigures(subject, animated)
    for key in ("contours", "members"):
        if getattr(choices, key):
            raise UserError(f"{key} is for maps, and this figure is of time series. Leave it out.")
    return SeriesFigure(subject)


def write_figure(subject: Subject, output: Path) -> None:
    suffix = output.suffix.lower()
    with styled():
        figures = figures_of(subject, animated=suffix == ANIMATION)
        if suffix in STILLS:
            with atomically(output) as draft:
                figures.still().savefig(draft, dpi=STILL_DPI, metadata={STILLS[suffix]: MAKER})
        elif isinstance(figures, MapFigures):
            _write_animation(figures.frames(), output)
        else:
            raise UserError(f"output={output}: only maps are animated. For time series, end it in {', '.join(STILLS)}.")


def _write_animation(figures: Iterable[Figure], output: Path) -> None:
    frames = []
    for figure in figures:
        figure.set_dpi(FRAME_DPI)
        frames.append(in_palette(figure))
    times = [FRAME_MILLISECONDS] * (len(frames) - 1) + [PAUSE_MILLISECONDS]
    with atomically(output) as draft:
        frames[0].save(draft, save_all=True, append_images=frames[1:], duration=times, loop=0, comment=MAKER)
