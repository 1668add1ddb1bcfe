"""The criterion by which `compare` ranks runs, which may be any row of scores.csv."""

import statistics
from dataclasses import dataclass
from pathlib import Path

from hybridcast.core.errors import UserError, did_you_mean, listing
from hybridcast.core.record import fold_folders
from hybridcast.core.score_rows import ScoreRow, headline_rows

SPLIT_NAMES = {"val": "Validation", "test": "Test"}
# A metric is known by the start of its name. All others are perfect at 0.
PERFECT_AT_ONE = (
    *("nse", "log_nse", "kge", "r", "acc", "spread_error_ratio", "csi", "fss", "pod"),
    *("accuracy", "balanced_accuracy", "precision", "recall"),
    *("r2", "correlation", "ccc"),
)
PERFECT_AT_HUNDRED = ("chrf", "bleu")
COVERAGES = ("coverage", "sum_coverage")  # They are perfect at the nominal coverage.
# These other metrics don't have the unit of their variable, so they may be averaged over variables.
UNITLESS = ("nmse", *COVERAGES, "far", "fhv", "fms", "flv", "peak_timing", "missed_peaks")


def is_among(metric: str, names: tuple[str, ...]) -> bool:
    return any(f"{metric}_".startswith(f"{name}_") for name in names)


def scores_of(folder: Path, split: str) -> list[ScoreRow]:
    """Return a run's headline scores. A cross-validation's validation scores are read from its folds."""
    return headline_rows(folder, split) or [row for fold in fold_folders(folder) for row in headline_rows(fold, split)]


@dataclass(frozen=True)
class Criterion:
    """The model's score by one metric, for one variable or as the mean of all, and at one lead or over all."""

    metric: str
    variable: str | None
    lead: int
    split: str

    @classmethod
    def of(cls, keys: dict[str, str], folders: list[Path]) -> "Criterion":
        """Check the command's keys against the scores that these runs have."""
        split, metric, lead = keys.get("split", "val"), keys.get("metric", "rmse").lower(), keys.get("lead", "0")
        if split not in SPLIT_NAMES:
            raise UserError(f"split={split}: give val or test.")
        rows = [row for folder in folders for row in scores_of(folder, split) if row.forecast == "model"]
        if metric not in (metrics := sorted({row.metric for row in rows})):
            raise UserError(f"metric={metric}: these runs have no such score. {did_you_mean(metric, metrics)}")
        rows = [row for row in rows if row.metric == metric]
        variable, variables = keys.get("variable"), sorted({row.variable for row in rows})
        if variable is not None and variable not in variables:
            raise UserError(
                f"variable={variable}: these runs have no {metric} of it. {did_you_mean(variable, variables)}"
            )
        has_units = not is_among(metric, (*PERFECT_AT_ONE, *PERFECT_AT_HUNDRED, *UNITLESS))
        if variable is None and len(variables) > 1 and has_units:
            raise UserError(
                f"The {metric} of {listing(variables)} can't be averaged. Add variable={variables[0]}, say."
            )
        last = max(row.lead for row in rows)
        if not lead.isdecimal() or int(lead) > last:
            leads = f"Give a number of steps from 1 to {last}" if last else "These runs have no leads. Leave it out"
            raise UserError(f"lead={lead}: {leads}.")
        return cls(metric, variable or (variables[0] if len(variables) == 1 else None), int(lead), split)

    def __str__(self) -> str:
        variable = f"of {self.variable}" if self.variable else "averaged over the variables"
        return f"{SPLIT_NAMES[self.split]} {self.metric} {variable}" + (f" at lead {self.lead}" if self.lead else "")

    def score(self, folder: Path) -> float | None:
        return self._mean(folder, self.metric)

    def shortfall(self, score: float, folder: Path) -> float:
        """Return how far the score of the run in this folder is from a perfect one."""
        if self.metric in COVERAGES:
            return abs(score - (self._mean(folder, "nominal_coverage") or 0.0))
        if is_among(self.metric, PERFECT_AT_HUNDRED):
            return abs(score - 100)
        return abs(score - is_among(self.metric, PERFECT_AT_ONE))

    def _mean(self, folder: Path, metric: str) -> float | None:
        rows = [row for row in scores_of(folder, self.split) if (row.forecast, row.metric) == ("model", metric)]
        values = [row.value for row in rows if row.lead == self.lead and self.variable in (None, row.variable)]
        return statistics.fmean(values) if values else None
