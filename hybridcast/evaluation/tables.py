"""The evaluation of models of tables, on one split or out of fold."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from hybridcast.core.errors import UserError, listing
from hybridcast.core.score_rows import model_scores
from hybridcast.core.settings import RIVAL_NAMES
from hybridcast.core.terminal import console, print_table
from hybridcast.data.tables.datamodule import TableDataModule
from hybridcast.data.tables.samples import Samples, TableInfo
from hybridcast.evaluation.base import Evaluation, ScoringOptions
from hybridcast.evaluation.summary import MAX_VARIABLES, TITLES, number
from hybridcast.evaluation.table import COLUMNS
from hybridcast.evaluation.verdict import DIGITS, Comparison, Gain, Verdict, interval, resampled_counts
from hybridcast.inference.table_inputs import TableInputs
from hybridcast.inference.table_rows import TableModel
from hybridcast.tasks.tables.task import TableBlendTask, TableTask

log = logging.getLogger(__name__)
# The bootstrap resamples at most this many parts, each of whole groups.
PARTS = 500
HEADINGS = {"r2": "R²", "rmse": "RMSE", "mae": "MAE", "bias": "bias", "ccc": "CCC"}
TARGETS_IN_FOLD_TABLE = 2
Predictions = Mapping[str, np.ndarray]  # (row, target), by forecast.
Cells = tuple[list[str], list[list[str]]]  # The headings and the rows of a table.


def regression_scores(predicted: np.ndarray, observed: np.ndarray) -> dict[str, float]:
    """Score some rows. R² is 1 − MSE / the observations' variance, and CCC is Lin's (1989) concordance."""
    error = predicted - observed
    covariance = np.mean((predicted - predicted.mean()) * (observed - observed.mean()))
    # The variance of a constant may not round to 0.
    variance, own_variance = (each.var() if np.ptp(each) else np.float64(0) for each in (observed, predicted))
    with np.errstate(all="ignore"):
        return {
            "rmse": np.sqrt(np.mean(error**2)),
            "mae": np.abs(error).mean(),
            "bias": error.mean(),
            "r2": 1 - np.mean(error**2) / variance,
            "correlation": covariance / np.sqrt(variance * own_variance),
            "ccc": 2 * covariance / (variance + own_variance + error.mean() ** 2),
            "count": len(observed),
        }


class RegressionMetrics:
    """An aggregator of the rows' observations and predictions. A value is scored only if every forecast has it."""

    def __init__(self, info: TableInfo, split: str, unit: str) -> None:
        self.targets, self.split, self.unit = info.roles.targets, split, unit
        self.batches: list[Samples] = []
        self.by_batch: dict[str, list[np.ndarray]] = defaultdict(list)

    def update(self, batch: Samples, predictions: Predictions) -> None:
        self.batches.append(batch)
        for name, values in predictions.items():
            self.by_batch[name].append(values)

    @cached_property
    def predicted(self) -> dict[str, np.ndarray]:
        """The (row, target) values of the forecasts that every batch has."""
        whole = {name: parts for name, parts in self.by_batch.items() if len(parts) == len(self.batches)}
        return {name: np.concatenate(parts, dtype=float) for name, parts in whole.items()}

    @cached_property
    def truth(self) -> np.ndarray:
        truth = np.concatenate([batch.truth for batch in self.batches], dtype=float)
        return np.where(np.isfinite(list(self.predicted.values())).all(axis=0), truth, np.nan)

    def compute(self) -> pd.DataFrame:
        """Return the rows of scores.csv. An undefined score, such as a constant's correlation, has no row."""
        rows, scored = [], ~np.isnan(self.truth)
        if not scored.any():
            raise UserError(f"Nothing in `{self.split}` can be scored: no row has both a target and a prediction.")
        if unscored := sum(int((~np.isnan(batch.truth)).sum()) for batch in self.batches) - scored.sum():
            log.warning(f"In `{self.split}`, {unscored:,} observations lack a prediction, and are not scored.")
        if lacking := [name for name, seen in zip(self.targets, scored.T, strict=True) if not seen.any()]:
            log.warning(f"`{self.split}` has no value of {listing(lacking)} to score.")
        for forecast, values in self.predicted.items():
            for target in np.flatnonzero(scored.any(axis=0)):
                seen = scored[:, target]
                for metric, value in regression_scores(values[seen, target], self.truth[seen, target]).items():
                    rows.append((self.split, forecast, self.targets[target], "", pd.NA, metric, value))
        table = pd.DataFrame(rows, columns=COLUMNS).astype({"lead": "Int64", "value": float})
        return table[np.isfinite(table["value"])]

    def verdict(self) -> Verdict:
        """Compare the model's RMSE with each baseline's, in resamples of whole groups of rows."""
        groups = np.unique(np.concatenate([batch.groups for batch in self.batches]), return_inverse=True)[1]
        part_of, parts = groups % PARTS, min(PARTS, int(groups.max()) + 1)
        counts, observations = resampled_counts(parts, 1), (~np.isnan(self.truth)).sum(axis=0)
        errors, resampled = {}, {}
        for name, values in self.predicted.items():
            squares = np.stack([np.bincount(part_of, each) for each in np.nan_to_num(values - self.truth).T ** 2], 1)
            errors[name], resampled[name] = np.sqrt(squares.sum(axis=0) / observations.clip(1)), counts @ squares
        comparisons = []
        for name in list(errors)[1:]:
            with np.errstate(all="ignore"):
                ratios, draws = errors["model"] / errors[name], np.sqrt(resampled["model"] / resampled[name])
                valid = np.flatnonzero((errors["model"] > 0) & (errors[name] > 0))
                gains = {self.targets[k]: _gain(ratios[[k]], draws[:, [k]], parts) for k in valid}
                overall = _gain(ratios[valid], draws[:, valid], parts) if len(valid) else None
            pairs = {self.targets[k]: (errors["model"][k], errors[name][k]) for k in np.flatnonzero(observations)}
            comparisons.append(Comparison("rmse", name, pairs, gains, overall))
        return Verdict(tuple(comparisons), int(groups.max()) + 1, 1, self.unit)


def _gain(ratios: np.ndarray, resampled: np.ndarray, parts: int) -> Gain:
    """Return the gain of the geometric mean of (target,) ratios of errors, given (resample, target) ones too."""
    value, draws = (1 - np.exp(np.log(each).mean(axis=-1)) for each in (ratios, resampled))
    return Gain(round(float(value), DIGITS), *interval(draws, parts))


class TableEvaluation(Evaluation):
    """A model and its baselines on some rows of a table."""

    task: TableModel
    table: RegressionMetrics

    def __init__(self, model: TableModel, samples: Samples, split: str) -> None:
        self.task, self.split, self.parts = model, split, [(model, samples)]
        self.table = RegressionMetrics(
            model.info, split, "groups" if model.settings.data.split.groups_sites else "rows"
        )
        if model.info.synthetic:
            self.caveats = ["This model was trained on simulated data. Its scores say nothing about real samples."]

    @classmethod
    def fit_baselines(cls, task: TableTask, datamodule: TableDataModule) -> bool:
        return task.fit_baselines(datamodule)

    @classmethod
    def of_split(cls, task: TableTask, datamodule: TableDataModule, split: str) -> Self:
        return cls(task, datamodule.splits[split], split)

    @classmethod
    @contextmanager
    def of_inputs(cls, inputs: TableInputs, scoring: ScoringOptions) -> Iterator[Self]:
        if scoring != ScoringOptions():
            raise UserError("A model of a table is scored beside its own baselines alone. Leave the other keys out.")
        yield cls(inputs.task, *inputs.scored_samples())

    def batches(self) -> Iterator[tuple[Samples, Predictions]]:
        """Yield all of a model's rows at once, since it predicts them in batches itself."""
        for model, samples in self.parts:
            predicted = model.outputs(samples.values)[:, : samples.truth.shape[1]]
            yield samples, {"model": predicted, **model.baselines(samples.values)}

    @cached_property
    def verdict(self) -> Verdict:
        return self.table.verdict().advised(RIVAL_NAMES, self.task.settings.model.kind == "mlp")

    def score_tables(self) -> Iterator[tuple[str, Cells]]:
        """Yield the title and the cells of a table for each target, with the baselines from the best."""
        for name, rows in self.scores.groupby("variable", sort=False):
            values = rows.pivot(index="forecast", columns="metric", values="value").sort_values("rmse")
            values = values.reindex(index=["model", *values.index.drop("model")], columns=[*HEADINGS, "count"])
            cells = [
                [str(forecast), *(_number(row[metric], metric) for metric in HEADINGS)]
                for forecast, row in values.iterrows()
            ]
            units = f" [{self.task.info.units(str(name))}]".removesuffix(" []")
            yield f"{name}{units}, in {values['count'].iloc[0]:,.0f} rows", (["", *HEADINGS.values()], cells)

    def blend_table(self) -> Cells | None:
        if not isinstance(task := self.task, TableBlendTask) or len(self.parts) > 1:
            return None
        weights = zip(task.info.roles.targets, task.weights.tolist(), strict=True)
        return ["", *task.PARTS], [[name, *(f"{weight:.2f}" for weight in each)] for name, each in weights]

    def print_scores(self) -> None:
        console().print(f"\n{TITLES[self.split]} scores", style="bold")
        for title, cells in list(self.score_tables())[:MAX_VARIABLES]:
            print_table(*cells, title, whole=True, numbers=True)
        if (more := len(self.table.targets) - MAX_VARIABLES) > 0:
            console().print(f"The other {more} targets are in scores.csv.")
        if blend := self.blend_table():
            print_table(*blend, "The blend's weights, which validation chose", numbers=True)


def _number(value: float, metric: str) -> str:
    return number(value, metric if metric in ("r2", "ccc") else "rmse")


class OutOfFoldTableEvaluation(TableEvaluation):
    """The test rows of all folds, each with its own model and baselines. The `folds` are keyed by their folders."""

    def __init__(self, folds: Mapping[Path, tuple[TableTask, Samples]]) -> None:
        super().__init__(*next(iter(folds.values())), "test")
        self.folds, self.parts = folds, list(folds.values())

    def fold_table(self) -> Cells:
        targets = self.task.info.roles.targets[:TARGETS_IN_FOLD_TABLE]
        keys, rows = [(name, metric) for name in targets for metric in ("r2", "rmse")], []
        for position, (folder, (task, _)) in enumerate(self.folds.items()):
            own = model_scores(folder, "test")
            sizes = (f"{size:,}" for size in task.info.sizes.values())
            rows.append([str(position), *sizes, *(_number(own.get(key, np.nan), key[1]) for key in keys)])
        return ["fold", *self.task.info.sizes, *(f"{HEADINGS[metric]} of {name}" for name, metric in keys)], rows

    def print_scores(self) -> None:
        print_table(*self.fold_table(), title="Each fold by itself", numbers=True)
        console().print(f"\nBelow, the {len(self.folds)} folds' test rows are scored together, out of fold.")
        super().print_scores()
