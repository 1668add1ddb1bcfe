"""Many maps in one figure, with their colour bars.

The panels' positions are computed here, which is far quicker than matplotlib's constrained layout.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple, cast

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import BoundaryNorm, Colormap, ListedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from hybridcast.core.domain import Grid, Places
from hybridcast.core.points import Points
from hybridcast.report import cartography, style
from hybridcast.report.point_pictures import PointPicture, picture_of

# Lengths in inches: the margins, the gap between maps, and the room for a line of words and for a colour bar.
LEFT, RIGHT, GAP, LINE, TICKS, BAR, BAR_LABELS = 0.55, 0.2, 0.12, 0.19, 0.34, 0.13, 0.52
TALLEST = 4.2
MAX_ACROSS = 4
BANDS = 14
# The darkest colours are left out, so that coastlines and contours show on all of them.
SEQUENTIAL = ListedColormap(colormaps["viridis"](np.linspace(0.25, 1, 192)))
DIVERGING = ListedColormap(colormaps["RdBu_r"](np.linspace(0.06, 0.94, 192)))
TEMPERATURE = ListedColormap(colormaps["RdYlBu_r"](np.linspace(0.04, 0.96, 192)))
RAIN = ListedColormap(["white", *colormaps["YlGnBu"](np.linspace(0.12, 0.9, 191))])
MAGNITUDE = ListedColormap(colormaps["YlOrBr"](np.linspace(0, 0.85, 192)))
SKILL = ListedColormap(colormaps["PuOr"](np.linspace(0.08, 0.92, 192)))


@dataclass(frozen=True, eq=False)
class Scale:
    """A colour bar, with a colour between each two `levels`. It has an arrow where values lie beyond them."""

    label: str
    colours: Colormap
    levels: np.ndarray
    extend: Any

    @classmethod
    def between(cls, label: str, colours: Colormap, levels: np.ndarray, values: np.ndarray) -> "Scale":
        beyond = bool((values < levels[0]).any()), bool((values > levels[-1]).any())
        extend = {(True, True): "both", (True, False): "min", (False, True): "max"}.get(beyond, "neither")
        return cls(label, colours.with_extremes(bad=style.MISSING), levels, extend)

    @classmethod
    def spanning(cls, label: str, colours: Colormap, values: np.ndarray, low: float | None = None) -> "Scale":
        """Span the values, or from `low` to the largest."""
        least, most = bulk(values)
        return cls.between(label, colours, round_levels(least if low is None else low, most), values)

    @classmethod
    def diverging(cls, label: str, colours: Colormap, values: np.ndarray, most: float = np.inf) -> "Scale":
        """Span as far below zero as above."""
        half = round_levels(0, min(bulk(np.abs(values), 0.3)[1], most), 10)
        levels = np.concatenate([-half[:0:-1], half])
        scale = cls.between(label, colours, levels, values)
        # An arrow at one end alone would move the middle colour away from zero.
        return scale if scale.extend == "neither" else cls(label, scale.colours, levels, "both")

    @classmethod
    def of_rain(cls, label: str, values: np.ndarray) -> "Scale":
        """Step by 1, 2, 5 up to the heaviest rain, and leave the lightest white."""
        heaviest = bulk(values[values > 0])[1] or 1.0
        steps = np.outer(10.0 ** (np.floor(np.log10(heaviest)) + np.arange(-3, 2)), [1, 2, 5]).ravel()
        levels = steps[: np.searchsorted(steps, heaviest) + 1][-8:]
        return cls.between(label, RAIN, np.concatenate([[0], levels]), values)

    @property
    def norm(self) -> BoundaryNorm:
        return BoundaryNorm(self.levels, self.colours.N, extend=self.extend)


def bulk(values: np.ndarray, percent: float = 0.1) -> tuple[float, float]:
    """Return the range of the values without this percentage at each end, so that outliers don't set the colours."""
    known = values[np.isfinite(values)]
    low, high = np.percentile(known, [percent, 100 - percent]) if known.size else (0, 0)
    return float(low), float(high)


def round_levels(low: float, high: float, most: int = BANDS) -> np.ndarray:
    if high - low <= 1e-6 * abs(high):
        high = low + max(1.0, abs(low) / 100)
    return np.asarray(MaxNLocator(most, steps=[1, 2, 4, 5, 10]).tick_values(low, high))


class Panel(NamedTuple):
    """A map with a `note` under its title. The colours of a `smooth` one are interpolated between the cells."""

    title: str
    values: np.ndarray
    scale: Scale
    note: str = ""
    smooth: bool = False
    mark: tuple[int, int] | None = None
    contours: tuple[np.ndarray, np.ndarray] | None = None  # Their values and their levels.
    hatched: np.ndarray | None = None


# A column is a list of panels that share a colour scale. A sheet is a list of columns that stand side by side.
Column = Sequence[Panel]
Sheet = Sequence[Column]


class Block(NamedTuple):
    """Panels in rows, and under them each colour bar with the number of columns that it spans."""

    panels: list[Panel]
    bars: list[tuple[Scale, int]]

    @property
    def across(self) -> int:
        return sum(count for _, count in self.bars)


def arranged(sheet: Sheet, ratio: float, width: float) -> list[Block]:
    """Keep a sheet's columns side by side as far as they fit. The panels of a lone column fill rows instead."""
    is_wide_map = ratio < 0.6
    most = 2 if width < style.FULL or (is_wide_map and len(sheet[0]) == 1) else MAX_ACROSS
    # Two long columns of large maps would fill several screens, and do better as two rows.
    lies_down = most > 2 and not is_wide_map and len(sheet) == 2 and len(sheet[0]) > 2
    parts: list[list[Column]] = [[]]
    for _, same_scale in groupby(sheet, lambda column: column[0].scale):
        group = list(same_scale)
        if parts[-1] and (lies_down or len(parts[-1]) + len(group) > most):
            parts.append([])
        parts[-1] += group
    blocks = []
    for columns in parts:
        panels = [panel for row in zip(*columns, strict=True) for panel in row]
        bars = [(scale, len(list(run))) for scale, run in groupby(column[0].scale for column in columns)]
        if not 1 < len(columns) <= most:
            across = min(most, len(panels), 2 if is_wide_map else 3 if len(panels) % 4 else 4)
            bars = [(panels[0].scale, across)]
        blocks.append(Block(panels, bars))
    return blocks


def draw_panels(places: Places, caption: style.Caption, sheets: Sequence[Sheet], width: float) -> Figure:
    """Draw sheets of maps, one below the other."""
    picture = picture_of(places) if isinstance(places, Points) else None
    grid = picture.grid if picture else cast(Grid, places)
    ratio, room = cartography.height_to_width(grid), width - LEFT - RIGHT
    arrangements = [arranged(sheet, ratio, width) for sheet in sheets]
    # A sheet's maps are all of the size that suits its fullest row.
    blocks = [(block, max(each.across for each in parts)) for parts in arrangements for block in parts]
    top = caption.height(width)
    # Each box is the left and top edges, the width and the height.
    maps: list[tuple[Panel, bool, bool, list[float]]] = []
    bars: list[tuple[Scale, list[float]]] = []
    for block, fullest in blocks:
        pitch = min((room + GAP) / fullest, max(TALLEST / ratio + GAP, 2.2))
        size = min(pitch - GAP, TALLEST / ratio)
        left = LEFT + (room + GAP - pitch * block.across) / 2
        words = LINE * (2 if any(panel.note for panel in block.panels) else 1) + GAP
        for position, panel in enumerate(block.panels):
            column = position % block.across
            if column == 0:
                top += words + size * ratio
            is_lowest = position + block.across >= len(block.panels)
            maps.append(
                (panel, column == 0, is_lowest, [left + column * pitch, top - size * ratio, size, size * ratio])
            )
        top += TICKS
        for scale, count in block.bars:
            bars.append((scale, [left + 0.15, top, count * pitch - GAP - 0.3, BAR]))
            left += count * pitch
        top += BAR + BAR_LABELS
    figure = caption.figure(width, top)
    figure.set_layout_engine("none")

    def add_axes(left: float, upper: float, across: float, down: float) -> Axes:
        return figure.add_axes((left / width, 1 - (upper + down) / top, across / width, down / top))

    for panel, is_leftmost, is_lowest, box in maps:
        axes = add_axes(*box)
        _draw_panel(axes, grid, _in_pixels(panel, picture) if picture else panel, box[2], is_leftmost, is_lowest)
        if picture:
            picture.draw_dots(axes)
    for scale, box in bars:
        _draw_bar(add_axes(*box), scale, box[2])
    return figure


def _in_pixels(panel: Panel, picture: PointPicture) -> Panel:
    contours = panel.contours and (picture.smooth(panel.contours[0]), panel.contours[1])
    mark = panel.mark and picture.pixel(panel.mark[1])
    return panel._replace(values=picture.cells(panel.values), smooth=False, mark=mark, contours=contours)


def _draw_panel(axes: Axes, grid: Grid, panel: Panel, inches: float, is_leftmost: bool, is_lowest: bool) -> None:
    colours = {"cmap": panel.scale.colours, "norm": panel.scale.norm}
    cartography.draw_cells(axes, grid, panel.values, **colours)
    if panel.smooth:
        cartography.fill_contours(axes, grid, panel.values, panel.scale.levels, extend=panel.scale.extend, **colours)
    if panel.contours:
        is_pale = np.mean(panel.scale.colours(0.5)[:3]) > 0.7
        cartography.draw_contours(axes, grid, *panel.contours, colour="#444444" if is_pale else "white")
    if panel.hatched is not None:
        cartography.hatch_cells(axes, grid, panel.hatched)
    if panel.mark:
        cartography.mark_cell(axes, grid, *panel.mark)
    cartography.draw_coordinates(axes, grid, north=is_leftmost, east=is_lowest)
    # A given `y` saves matplotlib from measuring the axes to place the title.
    size = min(9.5, 125 * inches / max(len(panel.title), 1))
    axes.set_title(panel.title, size=max(size, 7), y=1, pad=4 + (72 * LINE - 1) * bool(panel.note))
    if panel.note:
        size = max(6, min(8.5, 125 * inches / len(panel.note)))
        axes.annotate(panel.note, (0, 1), (0, 4), "axes fraction", "offset points", size=size, color=style.MUTED)


def _draw_bar(axes: Axes, scale: Scale, inches: float) -> None:
    labels = [f"{level:z.6g}".replace("-", "−") for level in scale.levels]
    every = 1 + int(len(labels) * (0.075 * max(map(len, labels)) + 0.08) / inches)
    zero = int(np.abs(scale.levels).argmin())
    shown = slice(zero % every, None, every)
    bar = axes.figure.colorbar(ScalarMappable(scale.norm, scale.colours), cax=axes, orientation="horizontal")
    bar.set_ticks(scale.levels[shown].tolist(), labels=labels[shown])
    bar.minorticks_off()
    bar.set_label(scale.label)
