"""What a user may add to an evaluation: outside files, and a margin."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from hybridcast.core.errors import UserError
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
