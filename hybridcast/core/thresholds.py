"""The entries of `data.thresholds`, each of which defines an event."""

import math
import re
from typing import Literal, NamedTuple

BELOW = "below_"
FORMS = "give a value such as 2.5, a quantile such as q0.98, a return period such as 2years, or below_q0.1 or below_0"


class Threshold(NamedTuple):
    """A value in the files' units, or a site's own quantile or return period in years.

    An event is a value at or above it or, if it is `low`, at or below it.
    """

    kind: Literal["value", "quantile", "years"]
    number: float
    low: bool = False

    @classmethod
    def of(cls, written: float | str) -> "Threshold":
        match = re.fullmatch(rf"({BELOW})?(q)?(.*?) ?(years?)?", str(written).strip().lower(), re.DOTALL)
        assert match
        low, quantile, digits, years = match.groups()
        try:
            number = float(digits)
        except ValueError:
            number = math.nan
        if not math.isfinite(number) or (years and (quantile or low)):
            raise ValueError(FORMS)
        if quantile and not 0 < number < 1:
            raise ValueError("a quantile lies between 0 and 1, as in q0.98")
        if years and number <= 1:
            raise ValueError("a return period is longer than 1 year, as in 2years")
        return cls("quantile" if quantile else "years" if years else "value", number, bool(low))

    @property
    def is_fitted(self) -> bool:
        """Whether each site has a level of its own."""
        return self.kind != "value"

    @property
    def label(self) -> str:
        """Its spelling in the names of metrics, and in a checkpoint."""
        spelling = {"value": "{:g}", "quantile": "q{:g}", "years": "{:g}years"}[self.kind]
        return (BELOW if self.low else "") + spelling.format(self.number)

    def describe(self, units: str) -> str:
        """Put the event in words that follow a variable's name."""
        words = {
            "value": f"{self.number:g} {units}".strip(),
            "quantile": f"its {self.number:g} quantile",
            "years": f"its {self.number:g}-year level",
        }
        return f"{'≤' if self.low else '≥'} {words[self.kind]}"


def checked_threshold(written: object) -> float | str:
    """Return an entry as the settings keep it: a plain value as a number, and any other by its label."""
    threshold = Threshold.of(str(written))
    return threshold.label if threshold.is_fitted or threshold.low else threshold.number
