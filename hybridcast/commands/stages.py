"""The stages of a run: first its parts, which may train side by side, and then a conclusion that needs them all.

An ordinary run has one part, itself, and a cross-validation has one for each fold. The conclusion is any refit, and
the pooling of the folds. Each fold and the refit is a job in a folder of its own, within the run's folder.
"""

import logging
import math
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from hybridcast.commands import work
from hybridcast.commands.compare import last_line
from hybridcast.commands.job import BUDGET, CHANGEABLE, FIXED, Job, resumed_settings, write_error
from hybridcast.commands.overrides import as_typed, in_hydra_grammar, in_sections, key_of, pasteable
from hybridcast.core.errors import UserError
from hybridcast.core.record import (
    CONFIG,
    ERROR,
    FOLDS,
    PREDICTIONS,
    RECORD,
    REFIT,
    ROW_PREDICTIONS,
    Record,
    has_finished,
    is_run,
    write_config,
)
from hybridcast.core.settings import Settings
from hybridcast.core.split_settings import ALL_FOLDS
from hybridcast.core.terminal import shown
from hybridcast.core.writing import SCORES
from hybridcast.training.ranks import find_ranks, restarts, started_ranks

log = logging.getLogger(__name__)
# These keys are the whole run's, and not passed on to a fold.
OF_THE_WHOLE = ("data.split.fold", "data.split.refit", "report")
CONCLUSION = -1
# In a job that the SLURM launcher submitted, this holds the number of the part to train, or CONCLUSION.
submitted_stage: ContextVar[int | None] = ContextVar("submitted_stage", default=None)


def stages_of(job: Job, isolated: bool = False) -> "Stages":
    """Return the job's stages. If `isolated`, each gets a process of its own."""
    kind = CrossValidation if job.settings.data.split.fold == ALL_FOLDS else Stages
    return kind(job, isolated)


def with_split(settings: Settings, **keys: Any) -> Settings:
    split = settings.data.split.model_copy(update=keys)
    return settings.model_copy(update={"data": settings.data.model_copy(update={"split": split})})


def is_outdated(folder: Path, words: Iterable[str], keys: Iterable[str] = BUDGET) -> bool:
    """Tell whether the words give one of the `keys` a value that the run in the folder didn't have."""
    record = Record.read(folder)
    return any(as_typed(word) not in record.arguments for word in words if in_sections(key_of(word), keys))


@dataclass(frozen=True)
class Stages:
    """The stages of an ordinary run: the run itself, and then any refit."""

    job: Job
    isolated: bool

    @property
    def parts(self) -> list[Path]:
        """The folders of the parts."""
        return [self.job.folder]

    @property
    def has_conclusion(self) -> bool:
        return self.job.settings.data.split.refit

    def run(self) -> float:
        """Go through all stages here, and return the validation score."""
        if (ranks := started_ranks()) and ranks.total > 1:
            if not self.has_conclusion:
                return self.train(0)
            raise UserError(
                f"data.split.fold=all and data.split.refit train several times, and these {ranks.total} tasks can "
                "train together only once. Start one task, or use hydra/launcher=slurm."
            )
        scores = [self.train(part) for part in self.begin()]
        return self.conclude() if self.has_conclusion else scores[0]

    def begin(self) -> list[int]:
        """Prepare the run's folder, and return the numbers of the parts that need training."""
        if self.has_conclusion:
            self.refuse_samples()
        if self.job.settings.resume and is_outdated(self.job.folder, self.job.overrides):
            self.drop_refit()
        return [0]

    def train(self, part: int) -> float:
        return self.job.attempt(work.train_run, self.isolated)

    def conclude(self) -> float:
        with self.recording_errors():
            self.refuse_unfinished()
            self.refit()
        return Record.read(self.job.folder).validation_score or 0.0

    def refuse_samples(self) -> None:
        from hybridcast.data.sample_sources import SAMPLE_SOURCES

        if (source := self.job.settings.data.source) in SAMPLE_SOURCES:
            raise UserError(f"data.split.fold=all and data.split.refit are for maps and sites, and not data={source}.")

    def refuse_unfinished(self) -> None:
        reasons = []
        for part in self.parts:
            if (part / ERROR).exists():
                reasons.append(f"{shown(part)} failed: {last_line((part / ERROR).read_text('utf-8'))}")
            elif not has_finished(part):
                reasons.append(f"{shown(part)} has not finished.")
        if reasons:
            more = f" Nor did {len(reasons) - 1} more finish." if len(reasons) > 1 else ""
            again = pasteable("hybridcast", "train", f"resume={shown(self.job.folder)}")
            raise UserError(f"{reasons[0]}{more} To go on: {again}")

    @contextmanager
    def recording_errors(self) -> Iterator[None]:
        """In a sweep, give a part's error to the whole run too, which is what `compare` and the launcher read."""
        try:
            yield
        except Exception as error:
            if self.job.sweep:
                write_error(error, self.job.folder)
            raise

    def words(self) -> list[str]:
        """Return the overrides that make the whole run, with the changes of all its resumptions."""
        arguments = Record.read(self.job.folder).arguments
        words = [in_hydra_grammar(word, sweeping=False) for word in arguments if not word.startswith("-")]
        return [word for word in words if key_of(word) not in OF_THE_WHOLE]

    def changed_settings(self, folder: Path, words: list[str]) -> Settings:
        """Return the stored settings of a part or the refit, changed by the words that a resumed run may take."""
        changes = [word for word in words if in_sections(key_of(word), CHANGEABLE) and key_of(word) not in FIXED]
        return resumed_settings(folder, self.job.settings.model_dump(mode="json"), changes)

    def drop_refit(self) -> None:
        """Remove the refit, whose length was chosen from parts that are about to be trained further."""
        if is_run(folder := self.job.folder / REFIT):
            log.info(f"{shown(folder)} is of the earlier budget, and is removed.")
            shutil.rmtree(folder)

    def refit(self) -> None:
        from hybridcast.training.refit import refit_settings

        folder, resumes = self.job.folder / REFIT, bool(self.job.settings.resume or restarts())
        if resumes and has_finished(folder):
            return
        words = self.words()
        changes = [word for word in words if not in_sections(key_of(word), (*BUDGET, "rivals", "early_stopping"))]
        if resumes and is_run(folder):
            settings = self.changed_settings(folder, changes)
        else:
            scored = self.changed_settings(self.parts[0], changes).model_copy(update={"resume": None})
            settings = refit_settings(with_split(scored, refit=True), self.parts)
        log.info("\nThe refit, on all the data")
        job = replace(self.job, settings=settings, folder=folder, overrides=words)
        job.attempt(partial(work.train_refit, self.parts), self.isolated)


class CrossValidation(Stages):
    """The stages of `data.split.fold=all`: the folds, and then any refit and their pooling."""

    @property
    def parts(self) -> list[Path]:
        return [self.job.folder / FOLDS / str(fold) for fold in range(self.job.settings.data.split.folds or 0)]

    @property
    def has_conclusion(self) -> bool:
        return True

    def begin(self) -> list[int]:
        job, folder = self.job, self.job.folder
        self.refuse_samples()
        job.refuse_to_overwrite(leads=True)
        predictions = ROW_PREDICTIONS if job.settings.data.is_table else PREDICTIONS
        if (folder / predictions).exists() and not job.settings.resume:
            raise UserError(f"A run would overwrite {shown(folder / predictions)}. Choose another hydra.run.dir.")
        settings = job.trust.call(self.located_settings)
        with job.locked_folder(ranks=0):
            write_config(settings, folder)
            if not job.settings.resume:
                return list(range(len(self.parts)))
            words, begun = self.words(), list(filter(is_run, self.parts))
            if any(is_outdated(part, words) for part in begun):
                self.drop_refit()
            for part in begun:
                if is_outdated(part, words, (*BUDGET, "rivals")):
                    mark_unfinished(part)
            pending = [number for number, part in enumerate(self.parts) if not has_finished(part)]
            mark_unfinished(folder)
            for name in (SCORES, predictions) if pending else ():
                (folder / name).unlink(missing_ok=True)
            return pending

    def located_settings(self) -> Settings:
        """Return the settings to store, whose files are named in full so that a fold may start from any folder."""
        from hybridcast.data.sources import Source
        from hybridcast.data.tables.source import table_source

        settings = self.job.settings
        data = settings.data
        if data.path:
            data = table_source(data).data if data.is_table else Source(data).located()
        return settings.model_copy(update={"data": data, "resume": None})

    def train(self, part: int) -> float:
        job, folder, words = self.job, self.parts[part], self.words()
        if (job.settings.resume or restarts()) and is_run(folder):
            settings = self.changed_settings(folder, words)
        else:
            settings = with_split(job.settings, fold=part, refit=False)
            settings = settings.model_copy(update={"resume": None, "report": False})
        overrides = [*words, f"++data.split.fold={part}", "++data.split.refit=false", "report=false"]
        log.info(f"\nFold {part}, of 0 to {len(self.parts) - 1}")
        try:
            with self.recording_errors():
                fold = replace(job, settings=settings, folder=folder, overrides=overrides)
                return fold.attempt(work.train_fold, self.isolated)
        except Exception:
            self.clear_if_refused()
            raise

    def clear_if_refused(self) -> None:
        """Remove the files and the folder of a new run whose first fold was refused."""
        if not self.job.sweep and not self.job.settings.resume and not any(map(is_run, self.parts)):
            for name in (CONFIG, RECORD):
                (self.job.folder / name).unlink(missing_ok=True)
            for folder in (self.job.folder / FOLDS, self.job.folder):
                with suppress(OSError):
                    folder.rmdir()

    def conclude(self) -> float:
        job = self.job
        with self.recording_errors():
            self.refuse_unfinished()
            # The refit is first, since the other ranks would have to wait for the leader's pooling.
            if job.settings.data.split.refit:
                self.refit()
        if not find_ranks(job.settings.trainer).leads:
            return math.nan
        log.info("\nThe folds together")
        resumed = job.settings.model_copy(update={"resume": str(job.folder)})
        return replace(job, settings=resumed).attempt(partial(work.pool, self.parts), self.isolated)


def mark_unfinished(folder: Path) -> None:
    Record.read(folder).model_copy(update={"validation_score": None}).write(folder)
