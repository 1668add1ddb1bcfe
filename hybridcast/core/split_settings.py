"""The `data.split.*` settings. As in `settings`, a default is what a stored checkpoint means by a key that it lacks."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, model_validator

from hybridcast.core.sections import Section, as_list
from hybridcast.core.trajectories import FACETS, TRAJECTORY

ALL_FOLDS = "all"
Period = tuple[str, str]


def _as_period(value: Any) -> Any:
    """Read [first,last], or a single date, such as a year, that stands for all of itself."""
    dates = as_list(value)
    if len(dates) not in (1, 2) or any(isinstance(date, list | tuple) for date in dates):
        raise ValueError(
            "give [first,last], such as [1980,2021] or [1980-01-01,2021-06-30], or several periods, such as "
            "[[1980,1989],[2003],[2007]]. Trajectories go by their labels, such as [member7,member8,member9]"
        )
    return [str(dates[0]), str(dates[-1])]


def _is_label(value: Any) -> bool:
    """Tell a trajectory's label from a date, or from a period."""
    return isinstance(value, str) and not re.fullmatch(r"\d[\d\s:./TZ+-]*|", value.strip())


def _as_periods(value: Any) -> Any:
    """Read one period, or a list that holds several. Labels of trajectories may stand beside them."""
    if labels := [each for each in as_list(value) if _is_label(each)]:
        dates = [each for each in as_list(value) if not _is_label(each)]
        periods = _as_periods(dates) if dates else []
        return [*labels, *([periods] if periods and isinstance(periods[0], str) else periods)]
    if any(isinstance(each, list | tuple) for each in as_list(value)):
        return [_as_period(each) for each in value]
    return _as_period(value)


def _as_fold(value: Any) -> Any:
    if value != ALL_FOLDS and not str(value).isdecimal():
        raise ValueError(f"give the number of a fold, from 0, or {ALL_FOLDS}")
    return value


Periods = Annotated[Period | tuple[str | Period, ...], BeforeValidator(_as_periods)]


class SplitSettings(Section):
    #: The training period, as `[1980,2010]` or `[1980-10-01,2010-09-30]`. It may be several periods, as
    #: `[[1980,1989],[2003]]`, or labels of climate runs, as `[historical,ssp585]`.
    train: Periods | None = None
    #: The validation period, which chooses the best weights. It is written as `data.split.train` is.
    val: Periods | None = None
    #: The test period, which is only scored. It is written as `data.split.train` is.
    test: Periods | None = None
    #: A file that gives each site its own periods, in the columns `train_start`, `train_end`, `test_start` and
    #: `test_end`.
    table: str | None = None
    #: What is held out: periods of time, whole sites, or whole runs of maps. `null` means sites if you give `group` or
    #: `distance_km`, or `folds` without `block`, and otherwise time.
    by: Literal["time", "site", "trajectory", "model", "scenario", "member", "run"] | None = None
    #: Divide time into blocks of this length, such as `30D` or `1year`, and deal the blocks out to the splits.
    block: str | None = None
    #: An attribute of the sites, or a column of a table. All that share its value stay in one split.
    group: str | None = None
    #: Sites within this distance of each other stay in one split.
    distance_km: PositiveFloat | None = None
    #: The number of folds for cross-validation.
    folds: Annotated[int, Field(ge=2)] | None = None
    #: The fold to test on, counted from 0. `all` trains every fold and pools their predictions.
    fold: Annotated[int | Literal["all"], BeforeValidator(_as_fold)] = 0
    #: Whether to train one more model on all the data at the end, in the run's folder `refit/`.
    refit: bool = False

    @property
    def by_site(self) -> bool:
        """Whether each split has sites or trajectories of its own, as folds do unless another key says otherwise."""
        if self.by:
            return self.by != "time"
        return self.groups_sites or bool(self.folds and not self.block)

    @property
    def names_trajectories(self) -> bool:
        """Whether it holds trajectories out, by their labels or by a facet."""
        return self.by in (TRAJECTORY, *FACETS) or any(map(self.labels, ("train", "val", "test")))

    @property
    def groups_sites(self) -> bool:
        return bool(self.group or self.distance_km)

    @property
    def tested_fold(self) -> int:
        """The fold that one model is tested on. Where a single one is asked of `fold=all`, it is the first."""
        return self.fold if isinstance(self.fold, int) else 0

    def periods(self, split: str) -> list[Period]:
        """Return the periods that a split is given, which may be none."""
        dates: Any = [each for each in getattr(self, split) or () if not _is_label(each)]
        return [tuple(dates)] if dates and isinstance(dates[0], str) else dates

    def labels(self, split: str) -> list[str]:
        """Return the labels of the trajectories that a split is given, which may be none."""
        return [each for each in getattr(self, split) or () if _is_label(each)]

    @model_validator(mode="after")
    def _check_keys_agree(self) -> Self:
        if self.table and (self.train or self.val or self.test):
            raise ValueError("table gives each site its periods, so set train, val and test to null")
        if self.block and self.by_site:
            raise ValueError("block divides time, so it can't go with by=site, group or distance_km")
        if self.groups_sites and not self.by_site:
            raise ValueError("group and distance_km divide sites, so they can't go with by=time")
        if self.folds and self.test and not self.by_site:
            raise ValueError("each fold of time is tested in its turn, so set data.split.test=null")
        if self.fold == ALL_FOLDS and not self.folds:
            raise ValueError("fold=all needs their number. Add data.split.folds=5, say")
        if self.tested_fold >= (self.folds or 1):
            raise ValueError(f"fold={self.fold} counts from 0 and must be less than data.split.folds={self.folds}")
        return self
