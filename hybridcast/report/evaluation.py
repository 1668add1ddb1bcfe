"""Scoring that also reaches a verdict and, if asked, writes the report."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from hybridcast.core.terminal import console
from hybridcast.data.store import ArrayStore
from hybridcast.data.windows import Windows
from hybridcast.evaluation.config import EvaluationConfig
from hybridcast.evaluation.scoring import Comparison, Conditions, score
from hybridcast.evaluation.summary import print_scores, print_verdict
from hybridcast.evaluation.verdict import Tally, Verdict
from hybridcast.tasks.window import WindowTask

if TYPE_CHECKING:
    from hybridcast.report.page import Page

log = logging.getLogger(__name__)
REPORT, FIGURES = "report.html", "figures"


@contextmanager
def survived(what: str, failures: list[str]) -> Iterator[None]:
    """Whatever goes wrong in a report, the run goes on."""
    try:
        yield
    except Exception as error:
        failures.append(f"{what} could not be made ({type(error).__name__}: {str(error).strip()[:300]}).")
        log.warning(f"{failures[-1]} The checkpoint and the scores are not affected.")


class Evaluation:
    """Call `score` once, store what it returns, and then call `show` and `write`."""

    scores: pd.DataFrame
    verdict: Verdict

    def __init__(self, report: bool) -> None:
        self.report = report
        self.page: Page | None = None

    def score(
        self, task: WindowTask, store: ArrayStore, windows: Windows, split: str, conditions: Conditions | None = None
    ) -> pd.DataFrame:
        terms = conditions.terms if conditions else EvaluationConfig.of(task.settings.data)
        self.caveats = terms.caveats(task.info.window.boundary)
        self.task, self.split, tally = task, split, Tally(store.index, windows)
        if self.report:
            with survived(REPORT, []):
                from hybridcast.report import page, subject

                self.page = page.Page(subject.Subject(task, store, windows, split, self.caveats))

        def watch(comparison: Comparison) -> None:
            tally.add(comparison)
            if self.page:
                self.page.watch(comparison)

        self.scores = score(task, store, windows, split, conditions, watch)
        self.verdict = tally.verdict()
        return self.scores

    def show(self) -> None:
        print_scores(self.scores, self.task.info, self.split)
        print_verdict(self.verdict)
        for caveat in self.caveats:
            console().print(caveat, style="yellow")

    def write(self, folder: Path, curves: Path | None) -> Path | None:
        """The page's path, if there is one. `curves` is the training's metrics.csv, which need not exist."""
        if self.page:
            with survived(REPORT, []):
                self.page.write(folder, self.scores, self.verdict, curves)
                return folder / REPORT
        return None
