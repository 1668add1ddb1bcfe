"""This command ranks the runs in some folders, as in `hybridcast compare runs/`."""

import json
import logging
import os
import statistics
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import Any

from hybridcast.commands.criteria import Criterion
from hybridcast.commands.overrides import flattened, in_sections, key_of
from hybridcast.core.cache import CACHE_KEYS
from hybridcast.core.errors import UserError, did_you_mean, listing
from hybridcast.core.record import CONFIG, ERROR, RECORD, Record, fold_folders, read_config, same_data
from hybridcast.core.score_rows import ERROR_LABELS, headline_rows, summary_rows
from hybridcast.core.sections import Section
from hybridcast.core.settings import Settings
from hybridcast.core.split_settings import ALL_FOLDS, SplitSettings
from hybridcast.core.terminal import console, print_table, show_notices, shown
from hybridcast.core.writing import has_line, refuse_to_replace, write_csv

log = logging.getLogger(__name__)
HELP = """hybridcast compare FOLDER... [key=value ...]

Ranks the runs in these folders, and in the folders below them, by their validation score. Lower is better.

The score is the model's RMSE divided by the climatology's, averaged over the targets. For classes and translations, it
is the shortfall from a perfect score, divided by that of the simplest baseline. Runs that differ only in their seed
share a row, which gives their mean and spread. So do the folds of one cross-validation.

  output=FILE.csv          also write the ranking to a file

These keys rank by a row of scores.csv instead. The best score comes first, and at sites it is the median over them.

  metric=kge               the metric. By default it is rmse
  variable=flow            the target. By default the targets are averaged
  lead=3                   the lead, in time steps. By default the score is over all leads
  split=test               the split. By default it is val, which is the one to choose a model by"""
KEYS = (
    #: Rank by this metric of `scores.csv`. If you give only the other keys, it is `rmse`.
    "metric",
    #: The target to rank by. By default the scores of all targets are averaged, if the metric has no unit.
    "variable",
    #: The lead to rank by, as a number of steps. By default the score is over all leads.
    "lead",
    #: The split to rank by: `val`, which is the default, or `test`. Use the test for reporting, and not for choosing.
    "split",
    #: A CSV file to write the ranking to.
    "output",
)
FOLD = "data.split.fold"
# The test scores that are summarised over seeds, where runs have them.
SUMMARISED = ("rmse", "crps", "nse", "r2", "kge", "acc", "accuracy", "chrf")
# Runs that differ only in these keys are the same experiment.
INCIDENTAL = (
    *("seed", "resume", "logger", "checkpoint_minutes", "trust_checkpoint"),
    *(f"data.{key}" for key in CACHE_KEYS),
    *("data.workers", "trainer.enable_progress_bar", "data.split.refit"),
)
# Scores are comparable only where these keys agree.
COMPARABLE = ("data.horizon", "data.targets", "data.split", "data.start_hours", "data.forecasts.delay")
PLAIN_RMSE = "RMSE (the climatology has no error)"


@dataclass(frozen=True)
class Run:
    folder: Path
    record: Record

    @cached_property
    def config(self) -> dict[str, str]:
        # A run of an earlier release lacks the keys that have been added since, and had their defaults.
        defaults = {name: field.default for name, field in Settings.model_fields.items()}
        sections = {name: each.model_dump(mode="json") for name, each in defaults.items() if isinstance(each, Section)}
        sections["data"] = {"split": SplitSettings().model_dump(mode="json")}
        values = {"model.summaries": False} | dict(flattened(sections)) | dict(flattened(read_config(self.folder)))
        return {key: as_text(value) for key, value in values.items() if value != {}}

    @cached_property
    def overrides(self) -> dict[str, str]:
        return {key_of(word): word.partition("=")[2] for word in self.record.overrides}

    @cached_property
    def validation(self) -> dict[str, dict[str, list[float]]]:
        """Read the validation scores over all sites and leads: by metric and forecast, a value for each variable."""
        scores: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for row in summary_rows((fold_folders(self.folder) or [self.folder])[0]):
            if row.split == "val" and not row.site and not row.lead:
                scores[row.metric][row.forecast].append(row.value)
        return scores

    @cached_property
    def measure(self) -> str:
        """Say what the validation score measures."""
        for metric, shortfall in ERROR_LABELS.items():
            if len(self.validation[metric]) > 1:
                name, (value, *_) = list(self.validation[metric].items())[1]
                if value == {"accuracy": 1, "chrf": 100}[metric]:
                    return f"{shortfall} (the baseline {name} has no error)"
                return f"{shortfall} as a share of the {name} baseline's"
        if self.validation["rmse"].get("mean"):
            return "RMSE as a share of the training mean's"
        errors = self.validation["rmse"]["climatology"]
        return PLAIN_RMSE if errors and not any(errors) else "RMSE as a share of the climatology's"

    @cached_property
    def score(self) -> float | None:
        """The validation score, or None until the run has finished. Older records lack it for a constant target."""
        if self.record.validation_score is None and self.measure == PLAIN_RMSE:
            return statistics.fmean(self.validation["rmse"]["model"])
        return self.record.validation_score

    @property
    def fold(self) -> str:
        return self.config[FOLD]

    def value(self, key: str) -> str:
        """Return the value by which runs are told apart. Single folds are parts of one experiment."""
        if key == FOLD and self.fold != ALL_FOLDS:
            return "single"
        return self.config.get(key) or self.overrides.get(key, "default")


def as_text(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(as_text, value))}]"
    return json.dumps(value) if value is None or isinstance(value, bool) else str(value)


def main(words: list[str]) -> None:
    if not words or {"--help", "-h"} & set(words):
        print(HELP)
        return
    show_notices()
    output, folders, keys = None, [], {}
    for word in words:
        key, equals, value = word.partition("=")
        if (folder := Path(word).expanduser()).exists():
            folders.append(folder)
        elif key == "output" and value.lower().endswith(".csv"):
            output = Path(value).expanduser()
            refuse_to_replace(output, "ranking", has_line("rank,score,std,"))
        elif key == "output":
            raise UserError(f"{word}: the ranking is written as CSV. Give a name such as output=ranking.csv.")
        elif equals and key in KEYS:
            keys[key] = value
        elif equals and key.isidentifier():
            raise UserError(f"There is no key {key}. {did_you_mean(key, KEYS)}")
        else:
            raise UserError(f"There is no folder {word}. Give the folders of runs or of sweeps.")
    runs = find_runs(folders)
    finished = [run.folder for run in runs if run.score is not None]
    rows = print_ranking(runs, Criterion.of(keys, finished) if keys and finished else None)
    for run in runs:
        if (run.folder / ERROR).exists():
            console().print(f"{shown(run.folder)} failed: {last_line((run.folder / ERROR).read_text('utf-8'))}")
        elif run.score is None:
            console().print(f"{shown(run.folder)} has not finished.")
    if not rows:
        raise UserError(f"There is no finished run in {', '.join(map(str, folders)) or 'a folder: name one'}.")
    if output:
        import pandas as pd

        write_csv([pd.DataFrame(row | {"runs": "; ".join(map(str, row["runs"]))} for row in rows)], output)
        console().print(f"Wrote {output}")


def find_runs(folders: list[Path]) -> list[Run]:
    found = {}
    for top in folders:
        for parent, children, names in os.walk(top):
            # A run's own folder may hold much, and no other run.
            children[:] = [] if RECORD in names else sorted(children, key=lambda name: (len(name), name))
            if {RECORD, CONFIG} <= set(names) or names == [ERROR]:
                found[Path(parent).resolve()] = Run(Path(parent), Record.read(Path(parent)))
    return list(found.values())


def varying_keys(runs: list[Run], keys: set[str]) -> list[str]:
    return sorted(key for key in keys if not in_sections(key, INCIDENTAL) and len({run.value(key) for run in runs}) > 1)


def grouped(runs: list[Run], keys: list[str]) -> dict[tuple[str, ...], list[Run]]:
    groups = defaultdict(list)
    for run in runs:
        groups[tuple(map(run.value, keys))].append(run)
    return groups


def experiments(runs: list[Run]) -> list[tuple[dict[str, str], list[Run]]]:
    """Group the runs that differ only in their seed or fold, each with the values that set it apart."""
    keys = varying_keys(runs, {key for run in runs for key in run.overrides})
    # The same command means other settings once a preset has been edited, and such runs must not be averaged.
    for group in grouped(runs, keys).values():
        keys += [key for key in varying_keys(group, {key for run in group for key in run.config}) if key not in keys]
    return [(dict(zip(keys, values, strict=True)), group) for values, group in grouped(runs, keys).items()]


def folds_of(runs: list[Run]) -> list[str]:
    return sorted({run.fold for run in runs}, key=lambda fold: (len(fold), fold))


def repetitions(group: list[Run]) -> list[list[Run]]:
    """Divide an experiment's runs into repetitions. The folds of one seed are one, and so is any other single run."""
    return list(grouped(group, ["seed"]).values()) if len(folds_of(group)) > 1 else [[run] for run in group]


def mean_and_spread(group: list[Run], scores: Mapping[Path, float]) -> tuple[float, float | None]:
    """Return the mean of the runs' scores, by their folders, and its standard deviation over the repetitions."""
    means = [statistics.fmean(scores[run.folder] for run in runs) for runs in repetitions(group)]
    return statistics.fmean(means), statistics.stdev(means) if len(means) > 1 else None


def ranking(runs: list[Run], scores: Mapping[Path, float], criterion: Criterion | None) -> list[dict[str, Any]]:
    """Return a row for each experiment, best first."""
    rows: list[dict[str, Any]] = []
    for values, group in experiments(runs):
        score, spread = mean_and_spread(group, scores)
        seeds = " ".join(str(each[0].record.seed) for each in repetitions(group))
        folds = {"folds": " ".join(folds_of(group))} if len(folds_of(runs)) > 1 else {}
        folders = [run.folder for run in group]
        rows.append({"score": score, "std": spread, **values, "seeds": seeds, **folds, "runs": folders})
    rows.sort(key=lambda row: criterion.shortfall(row["score"], row["runs"][0]) if criterion else row["score"])
    return [{"rank": rank} | row for rank, row in enumerate(rows, 1)]


def scored_runs(runs: list[Run], criterion: Criterion | None) -> dict[Path, float]:
    """Return the scores of the finished runs by their folders, and warn of runs that lack the criterion's score."""
    finished = {run.folder: run.score for run in runs if run.score is not None}
    if criterion is None:
        return finished
    scores = {folder: score for folder in finished if (score := criterion.score(folder)) is not None}
    if lacking := [str(shown(folder)) for folder in finished if folder not in scores]:
        log.warning(f"The ranking leaves out {listing(lacking)}, for lack of that score.")
    return scores


def print_ranking(runs: list[Run], criterion: Criterion | None = None) -> list[dict[str, Any]]:
    """Print the ranking of the runs that have finished, warn if their scores aren't comparable, and return its rows."""
    scores = scored_runs(runs, criterion)
    finished = [run for run in runs if run.folder in scores]
    if not finished:
        return []
    rows = ranking(finished, scores, criterion)
    measures = [str(criterion)] if criterion else sorted({run.measure for run in finished})
    parent = Path(os.path.commonpath([run.folder.absolute().parent for run in finished]))
    cells = [as_cells(row, parent) for row in rows]
    title = f"{criterion or 'Validation ' + ' or '.join(measures)}, of the runs in {shown(parent)}"
    # Cutting a cell short would hide the very value that sets a run apart.
    print_table(cells[0], [list(row.values()) for row in cells], title, whole=True)
    differing = varying_keys(finished, {key for run in finished for key in run.config if in_sections(key, COMPARABLE)})
    if not all(same_data(*pair) for pair in combinations({run.record.data_fingerprint for run in finished}, 2)):
        differing.append("their data")
    if len({tuple(folds_of(runs)) for _, group in experiments(finished) for runs in repetitions(group)}) > 1:
        differing.append("the folds that have finished")
    if len(measures) > 1:
        differing.append("what their score measures")
    if differing:
        log.warning(f"These runs differ in {', '.join(differing)}, so their scores may not be comparable.")
    if criterion and criterion.split == "test" and len(rows) > 1:
        log.warning("Choose settings by validation. The best of several test scores flatters.")
    if len(rows) == 1 and len(repetitions(finished)) > 1:
        print_test_scores(finished)
    return rows


def print_test_scores(group: list[Run]) -> None:
    """Print one experiment's test scores as their mean and spread over its seeds."""
    found: dict[tuple[str, str], dict[str, dict[Path, float]]] = defaultdict(lambda: defaultdict(dict))
    for run in group:
        for row in headline_rows(run.folder, "test"):
            if row.metric in SUMMARISED and not row.lead:
                found[row.variable, row.metric][row.forecast][run.folder] = row.value
    forecasts = list(dict.fromkeys(name for by_forecast in found.values() for name in by_forecast))
    rows = []
    for (variable, metric), by_forecast in found.items():
        whole = {name: scores for name, scores in by_forecast.items() if len(scores) == len(group)}
        summaries = {name: mean_and_spread(group, scores) for name, scores in whole.items()}
        cells = {name: with_spread(mean, spread or None) for name, (mean, spread) in summaries.items()}
        rows.append([variable, metric, *(cells.get(name, "") for name in forecasts)])
    title = f"Test scores: the mean and standard deviation over {len(repetitions(group))} seeds"
    print_table(["variable", "metric", *forecasts], rows, title, whole=True)


def with_spread(mean: float, spread: float | None) -> str:
    form = ".3e" if 0 < abs(mean) < 0.001 else ".4f"
    return f"{mean:{form}}" + ("" if spread is None else f" ± {spread:{form}}")


def as_cells(row: dict[str, Any], parent: Path) -> dict[str, str]:
    """Write a row of the ranking for the terminal, with its runs named from their `parent` folder."""
    score = with_spread(row["score"], row["std"])
    names = " ".join(str(folder.absolute().relative_to(parent)) for folder in row["runs"])
    return {name: str(cell) for name, cell in row.items() if name != "std"} | {"score": score, "runs": names}


def last_line(text: str) -> str:
    """Return the last line of a traceback, or the whole of a message on one line."""
    lines = text.strip().splitlines() or [""]
    return lines[-1] if lines[0].startswith("Traceback") else " ".join(lines)
