"""What a model of a table relies on: each predictor's importance, its effect, and a hybrid's parameters."""

import math
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from hybridcast.core.categories import code_of
from hybridcast.core.errors import UserError
from hybridcast.core.terminal import console, print_table
from hybridcast.data.tables.samples import Samples
from hybridcast.explain.explanation import TITLE, Explanation, Figures
from hybridcast.explain.figures import importance_figure, titled_figure
from hybridcast.explain.importance import MEASURES
from hybridcast.explain.tables import COLUMNS, DEPENDENCE, PARAMETERS, csv_tables, print_ranking
from hybridcast.explain.windows import MAX_TARGETS, refuse_several
from hybridcast.inference.table_inputs import TableInputs
from hybridcast.inference.table_rows import prediction_attributes
from hybridcast.report.style import BLUE, FULL, file_stem, labelled, short
from hybridcast.tasks.tables.hybrid import TableHybridTask
from hybridcast.tasks.tables.task import TableTask

ROWS, REPEATS = 2000, 5
ROUNDING = 1e-5  # An output may differ by this share with its place in a batch.
# A partial dependence is averaged over EFFECT_ROWS rows. It is computed for the EFFECTS most important predictors of
# each output, and for the EFFECT_CLASSES commonest classes of a category.
EFFECT_ROWS, EFFECTS, EFFECT_CLASSES, PANELS_ACROSS = 300, 6, 10, 3


def explain_rows(inputs: TableInputs, at: Any, rows: int | None) -> Explanation:
    """Explain a model on at most so many `rows`, drawn at random."""
    refuse_several(len(inputs.task.tasks))
    if at is not None:
        raise UserError("at chooses whose attention is shown, and a model of a table has none. Leave it out.")
    (task,), (available, split) = inputs.task.tasks, inputs.scored_samples(needs_targets=False)
    samples = available.only(np.random.default_rng(0).permutation(len(available))[: rows or ROWS])
    if len(samples) < 2:
        raise UserError("Shuffling a predictor takes at least two rows. Give more of them.")
    outputs, names = task.outputs(samples.values), [*task.info.roles.targets, *task.diagnostics]
    importance = permutation_importance(task, samples, outputs)
    # A hybrid's parameters are explained as its targets are, where they depend on the row.
    importance = importance.assign_coords(target=names).isel(target=_explained(task))
    effects = partial_dependence(task, samples.values[:EFFECT_ROWS], importance)
    tables = csv_tables(importance, xr.Dataset()) | {DEPENDENCE: effects}
    if isinstance(task, TableHybridTask):
        tables[PARAMETERS] = _parameters(task, dict(zip(names, outputs.T, strict=True)))
    figures: Figures = {"importance": partial(importance_figure, importance)}
    for name, own in effects.groupby("target", sort=False):
        figures[f"dependence_{file_stem(str(name))}"] = partial(dependence_figure, task, own)
    subject = f"{len(samples):,} {'test ' if split == 'test' else ''}rows"
    subject += " (simulated data)" if task.info.synthetic else ""

    def show() -> None:
        console().print(f"Explained {subject}, of {len(available):,}. windows=N sets their number.")
        for position in range(min(importance.sizes["target"], MAX_TARGETS)):
            print_ranking(importance.isel(target=position))
        if PARAMETERS in tables:
            cells = [
                [row.name, row.kind, " to ".join(dict.fromkeys([f"{row.least:.4g}", f"{row.most:.4g}"])), row.unit]
                for row in tables[PARAMETERS].itertuples()
            ]
            print_table(["", "kind", "value", "unit"], cells, "Parameters")
        console().print("\nPredictors that go together share their importance, and none of it proves a cause.")

    importance = importance.assign_attrs(prediction_attributes(task, TITLE), rows=len(samples), repeats=REPEATS)
    return Explanation({"importance": importance}, tables, figures, subject, show)


def _explained(task: TableTask) -> list[int]:
    """Return the positions among the outputs of the targets, and of the parameters that a network predicts."""
    parameters, count = task.settings.physics.parameters, len(task.info.roles.targets)
    predicted = [
        k for k, name in enumerate(task.diagnostics, count) if name in parameters and parameters[name].predictors
    ]
    return [*range(count), *predicted]


def _units(task: TableTask, name: str) -> str:
    return task.diagnostics[name].get("units", "") if name in task.diagnostics else task.info.units(name)


def _root_mean(squares: np.ndarray) -> np.ndarray:
    """Return the root of the mean over the first axis of the values that are there."""
    with np.errstate(invalid="ignore"):
        return np.sqrt(np.nansum(squares, axis=0) / np.isfinite(squares).sum(axis=0))


def _error_of_root(terms: np.ndarray, root: np.ndarray) -> np.ndarray:
    """Return the standard error that the mean of (row, output) terms gives to a root of a mean of squares."""
    with np.errstate(all="ignore"):
        counts = np.isfinite(terms).sum(axis=0)
        deviation = _root_mean((terms - np.nansum(terms, axis=0) / counts) ** 2)
        return np.where(root == 0, 0, deviation / np.sqrt(counts - 1) / (2 * root))


def permutation_importance(task: TableTask, samples: Samples, outputs: np.ndarray) -> xr.Dataset:
    """Give each row another's value of one predictor, and measure the rise of the RMSE and each output's change."""
    names, random = task.info.roles.statics, np.random.default_rng(0)
    truth = np.pad(samples.truth, ((0, 0), (0, len(task.diagnostics))), constant_values=np.nan).astype(float)
    squares = (outputs - truth) ** 2
    measured = np.full((len(MEASURES), 2, outputs.shape[1], len(names)), np.nan)
    for column, name in enumerate(names):
        values = np.tile(samples.values, (REPEATS, 1))
        donors = np.flatnonzero(~np.isnan(samples.values[:, column]) | (name not in task.required))
        for repeat in values.reshape(REPEATS, *samples.values.shape):
            repeat[donors, column] = repeat[random.permutation(donors), column]
        changed = task.outputs(values).reshape(REPEATS, *outputs.shape).astype(float)
        changed = np.where(np.isclose(changed, outputs, rtol=ROUNDING, atol=0), outputs, changed)
        errors, changes = (((changed - other) ** 2).mean(axis=0) for other in (truth, outputs))
        rmse, change = _root_mean(errors), _root_mean(changes)
        measured[0, :, :, column] = rmse - _root_mean(squares), _error_of_root(errors - squares, rmse)
        measured[1, :, :, column] = change, _error_of_root(changes, change)
    variables = {"rmse": xr.Variable("target", _root_mean(squares), {"long_name": "RMSE with nothing shuffled"})}
    for (name, meaning), (value, error) in zip(MEASURES.items(), measured, strict=True):
        variables[name] = xr.Variable(("target", "variable"), value, {"long_name": meaning})
        variables[f"{name}_error"] = xr.Variable(
            ("target", "variable"), error, {"long_name": f"standard error of {name}"}
        )
    roles = ["category" if task.info.statistics[name].classes else "input" for name in names]
    units = [_units(task, name) for name in (*task.info.roles.targets, *task.diagnostics)]
    return xr.Dataset(variables, {"variable": list(names), "role": ("variable", roles), "units": ("target", units)})


def partial_dependence(task: TableTask, values: np.ndarray, importance: xr.Dataset) -> pd.DataFrame:
    """Set one predictor to the same value in all rows, and average each output (Friedman 2001).

    The values are the predictor's quantiles in training, but for its extremes, or its commonest classes.
    """
    info, outputs, rows = task.info, [*task.info.roles.targets, *task.diagnostics], []
    for target, changes in zip(importance["target"].to_numpy(), importance["change"].to_numpy(), strict=True):
        for column in (each for each in np.argsort(-changes)[:EFFECTS] if changes[each] > 0):
            name = info.roles.statics[column]
            classes = info.statistics[name].classes
            commonest = sorted(classes, key=classes.__getitem__, reverse=True)[:EFFECT_CLASSES]
            levels = {label: code_of(label) for label in commonest} or {
                f"{each:.6g}": each for each in info.quantiles[column, 1:-1]
            }
            changed = np.tile(values, (len(levels), 1, 1))
            changed[:, :, column] = np.array(list(levels.values()))[:, None]
            found = task.outputs(changed.reshape(-1, values.shape[1]))[:, outputs.index(target)]
            means = np.nanmean(found.reshape(len(levels), -1), axis=1)
            rows += [
                (target, name, level, mean, _units(task, target)) for level, mean in zip(levels, means, strict=True)
            ]
    return pd.DataFrame(rows, columns=COLUMNS[DEPENDENCE])


def dependence_figure(task: TableTask, effects: pd.DataFrame) -> Figure:
    """Draw a panel for the effect of each predictor on one output."""
    target, by_name = effects["target"].iloc[0], list(effects.groupby("variable", sort=False))
    rows = math.ceil(len(by_name) / PANELS_ACROSS)
    figure = titled_figure(FULL, 0.6 + 2.5 * rows, f"The mean of {short(target)} with one predictor set to each value")
    panels = figure.subplots(rows, min(len(by_name), PANELS_ACROSS), sharey=True, squeeze=False)
    for axes in panels.ravel()[len(by_name) :]:
        axes.remove()
    for axes, (name, own) in zip(panels.ravel(), by_name, strict=False):
        if task.info.statistics[str(name)].classes:
            axes.plot(range(len(own)), own["mean"], "o", color=BLUE)
            axes.set_xticks(range(len(own)), [short(label, 14) for label in own["value"]], rotation=30, ha="right")
            axes.margins(x=0.1)
        else:
            axes.plot(own["value"].astype(float), own["mean"], ".-", color=BLUE)
        axes.set_xlabel(labelled(short(str(name)), task.info.units(str(name))))
    for axes in panels[:, 0]:
        axes.set_ylabel(labelled(short(target, 20), _units(task, target), 26))
    return figure


def _parameters(task: TableHybridTask, outputs: dict[str, np.ndarray]) -> pd.DataFrame:
    """Return a row for each parameter, with its mean, least and greatest value in the explained rows."""
    rows = [
        {"name": name, "kind": chosen.kind, "unit": task.process.parameters[name].unit}
        | {"value": np.nanmean(outputs[name]), "least": np.nanmin(outputs[name]), "most": np.nanmax(outputs[name])}
        | {"lower": chosen.lower, "upper": chosen.upper}
        for name, chosen in task.settings.physics.parameters.items()
    ]
    return pd.DataFrame(rows).reindex(columns=COLUMNS[PARAMETERS])
