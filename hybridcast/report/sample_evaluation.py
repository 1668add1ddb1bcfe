"""Scoring samples, and telling the outcome in the terminal and in the report."""

from pathlib import Path

import pandas as pd
from rich import box
from rich.table import Table
from rich.text import Text

from hybridcast.core.terminal import console
from hybridcast.evaluation.sample_metrics import SampleMetrics
from hybridcast.evaluation.summary import TITLES
from hybridcast.evaluation.verdict import in_words
from hybridcast.io.collection import Collection
from hybridcast.report.evaluation import REPORT, survived
from hybridcast.scores.bootstrap import CONFIDENCE
from hybridcast.tasks.samples import SampleTask

HEADINGS = {"accuracy": "accuracy", "balanced_accuracy": "balanced accuracy", "chrf": "chrF", "bleu": "BLEU"}


class SampleEvaluation:
    """Call `score` once, store what it returns, and then call `show` and `write`."""

    def __init__(self, report: bool) -> None:
        self.report = report

    def score(self, task: SampleTask, samples: Collection, split: str) -> pd.DataFrame:
        self.task, self.marks = task, SampleMetrics(task, samples, split)
        self.scores = self.marks.rows()
        self.gains = self.marks.gains(self.scores)
        self.error = "error rate" if task.info.classes else "shortfall from a chrF of 100"
        return self.scores

    def table(self) -> tuple[list[str], list[list[str]]]:
        """The headings and the rows of the overall scores."""
        values = self.scores.set_index(["forecast", "metric"])["value"].to_dict()
        metrics = [metric for metric in HEADINGS if ("model", metric) in values]
        form = ".3f" if self.task.info.classes else ".1f"
        rows = [[name, *(format(values[name, metric], form) for metric in metrics)] for name in self.marks.answers]
        return ["", *(HEADINGS[metric] for metric in metrics)], rows

    def defeats(self) -> list[str]:
        own = self.marks.score("model")
        return [
            f"By {HEADINGS[self.marks.metric]} the model is worse than {name}"
            + ", though that may be chance" * (name in self.gains and self.gains[name].outcome == "unclear")
            + "."
            for name in self.marks.baselines
            if (self.gains[name].value < 0 if name in self.gains else own < self.marks.score(name))
        ]

    def show(self) -> None:
        screen, (headings, rows) = console(), self.table()
        screen.print(f"\n{TITLES[self.marks.split]} scores, of {len(self.marks.samples):,} samples\n", style="bold")
        table = Table(*headings, box=box.SIMPLE_HEAD, show_edge=False)
        for row in rows:
            table.add_row(*map(Text, row))
        screen.print(table, soft_wrap=False)
        claims = [f"{gain.size} {name}" + f" ({gain.bounds})" * bool(gain.bounds) for name, gain in self.gains.items()]
        if claims:
            screen.print(f"\nThe {self.error} ({CONFIDENCE:.0%} intervals): {in_words(claims)}.", style="bold")
        for defeat in self.defeats():
            screen.print(defeat, style="yellow")

    def write(self, folder: Path, curves: Path | None) -> Path | None:
        if self.report:
            with survived(REPORT, []):
                from hybridcast.report.sample_page import write_report

                write_report(self, folder, curves)
                return folder / REPORT
        return None
