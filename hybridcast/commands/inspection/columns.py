"""Figures in aligned columns."""

from collections.abc import Iterator

from hybridcast.data.screening import Range


def number(value: float) -> str:
    value += 0.0  # No minus before a zero.
    return f"{value:.0f}" if 1e4 <= abs(value) < 1e7 else f"{value:.4g}"


def missing_share(ranges: list[Range]) -> str:
    """Write the share of missing values, never rounding it to 0% or 100%."""
    percent = 100 * sum(each.missing for each in ranges) / len(ranges)
    if 0 < percent < 0.1:
        return "<0.1%"
    return ">99.9%" if 99.9 < percent < 100 else f"{round(percent, 1):g}%"


def aligned(rows: list[list[str]], numbers: range) -> Iterator[str]:
    """Align columns, with the `numbers` to the right. A table of rich's would cut names to fit the terminal."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = [cell.rjust(widths[k]) if k in numbers else cell.ljust(widths[k]) for k, cell in enumerate(row)]
        yield "  ".join(cells).rstrip()
