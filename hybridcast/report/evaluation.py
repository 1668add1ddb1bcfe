"""Running an evaluation, and writing its scores and its report."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from hybridcast.core.writing import SCORES, has_line, write_csv
from hybridcast.evaluation.base import Evaluation
from hybridcast.evaluation.breakdown import GROUPINGS, columns_by
from hybridcast.evaluation.gaps import GapEvaluation
from hybridcast.evaluation.samples import SampleEvaluation
from hybridcast.evaluation.tables import TableEvaluation
from hybridcast.evaluation.windows import WindowEvaluation
from hybridcast.inference.table_rows import TableModel
from hybridcast.tasks.model import Model
from hybridcast.tasks.samples import SampleTask

log = logging.getLogger(__name__)
REPORT = "report.html"


@contextmanager
def catching(what: str, failures: list[str]) -> Iterator[None]:
    """Log any error and add it to the `failures`, so that nothing in a report can end a run."""
    try:
        yield
    except Exception as error:
        failures.append(f"{what} could not be made ({type(error).__name__}: {str(error).strip()[:300]}).")
        log.warning(f"{failures[-1]} The checkpoint and the scores are not affected.")


def evaluation_class(task: object) -> type[Evaluation]:
    if isinstance(task, TableModel):
        return TableEvaluation
    if isinstance(task, Model) and task.settings.data.gaps:
        return GapEvaluation
    return SampleEvaluation if isinstance(task, SampleTask) else WindowEvaluation


def write_breakdowns(tables: Mapping[str, pd.DataFrame], folder: Path) -> None:
    """Write each table as scores_by_GROUPING.csv. They replace an earlier evaluation's, and no other file."""
    for grouping in GROUPINGS:
        path = folder / f"scores_by_{grouping}.csv"
        if path.is_file() and has_line(",".join(columns_by(grouping)))(path):
            path.unlink()
        if grouping in tables and path.exists():
            log.warning(f"{path} is not hybridcast's own, so it is kept, and the scores by {grouping} are left out.")
        elif grouping in tables:
            write_csv([tables[grouping]], path)


def write_evaluation(
    evaluation: Evaluation, folder: Path, report: bool, curves: Path | None, validation: pd.DataFrame | None = None
) -> Path | None:
    """Run the evaluation, write scores.csv and, if asked, the report. Return the report's path, if it was written.

    `curves` is the training's metrics.csv, which need not exist. The `validation` scores come first in scores.csv.
    """
    page = None
    if report:
        with catching(REPORT, []):
            from hybridcast.report.page import Page

            page = Page(evaluation, curves)
    breakdowns = evaluation.score_in_full(*page.sections if page else ())
    write_csv([pd.concat([validation, evaluation.all_scores])], folder / SCORES)
    write_breakdowns(breakdowns, folder)
    if page:
        with catching(REPORT, []):
            page.write(folder)
            return folder / REPORT
    return None
