"""The terms on which a model is scored: its thresholds, its cells, and what it is set beside."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from hybridcast.core.errors import UserError
from hybridcast.core.settings import DataSettings
from hybridcast.tasks.baselines.base import WindowBaseline, baseline_classes


@dataclass(frozen=True)
class Outside:
    """`margin` is the cells at the edge that aren't scored. The others are files, and `baselines` by their names."""

    climatology: str | None = None
    baselines: Mapping[str, str] = field(default_factory=dict)
    margin: int = 0

    def __post_init__(self) -> None:
        for name in self.baselines:
            if name == "model" or name in baseline_classes(WindowBaseline):
                raise UserError(f"baselines.{name}: scores.csv has a forecast of that name already. Choose another.")
        if self.margin < 0:
            raise UserError(f"margin={self.margin} must be 0 or more.")

    @property
    def files(self) -> list[str]:
        return [*filter(None, [self.climatology]), *self.baselines.values()]


@dataclass(frozen=True)
class EvaluationConfig:
    thresholds: Mapping[str, Sequence[float]]
    neighbourhoods: Sequence[int]
    outside: Outside
    region: np.ndarray | None = None  # (y, x): which of the model's cells are scored, if not all.

    @classmethod
    def of(
        cls, data: DataSettings, outside: Outside | None = None, region: np.ndarray | None = None
    ) -> "EvaluationConfig":
        return cls(data.thresholds, data.neighbourhoods, outside or Outside(), region)

    def caveats(self, boundary: int) -> list[str]:
        """What a reader of the scores must know. `rim` is the model's."""
        said = {
            f"A rim of {boundary} cells was prescribed from the data at every lead, so these forecasts use the future. "
            "The rim is left out of the scores.": boundary,
            f"The outer {self.outside.margin} cells are left out of the scores.": self.outside.margin > boundary,
            "The model forecast its whole grid, and only the cells of data.region are scored.": self.region is not None,
            f"The climatology, as a baseline and for the ACC, is {self.outside.climatology}.": self.outside.climatology,
            "All forecasts are scored on the values that every file of baselines has.": self.outside.baselines,
        }
        return [sentence for sentence, holds in said.items() if holds]
