"""A search for the settings with the lowest validation score, by Optuna.

Hydra's own Optuna plugin is tied to Optuna 2, whose storage fails with SQLAlchemy 2, so it can't continue a study.
"""

import logging
import math
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from filelock import FileLock, Timeout
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep
from hydra.core.utils import JobReturn, JobStatus
from pydantic import NonNegativeInt, PositiveInt

from hybridcast.commands.job import holds_results
from hybridcast.commands.overrides import key_of, pasteable
from hybridcast.commands.sweep import Sweep, conclude, outcome, planned
from hybridcast.core.errors import UserError
from hybridcast.core.record import Record
from hybridcast.core.settings import Section, parse
from hybridcast.core.terminal import console, shown

log = logging.getLogger(__name__)
STUDY = "study.log"
# A search may go on with other values of these, which leave a trial's score as it is.
INCIDENTAL = ("logger", "data.cache", "data.workers", "checkpoint_minutes", "trainer.devices", "trainer.num_nodes")


class SearchSettings(Section):
    n_trials: PositiveInt
    n_jobs: PositiveInt
    n_startup_trials: NonNegativeInt
    spaces: dict[str, dict[str, str]]


class Search(Sweep):
    def __init__(self, **options: Any) -> None:
        self.options = parse(SearchSettings, options, "hydra.sweeper.")

    def sweep(self, arguments: list[str]) -> None:
        assert self.config
        folder = Path(self.config.hydra.sweep.dir)
        try:
            fixed, ranges = self.divided(arguments)
            space = {key: distribution(override) for key, override in ranges.items()}
            folder.mkdir(parents=True, exist_ok=True)
            with FileLock(folder / ".lock", blocking=False):
                self.search(folder, fixed, space)
        except Timeout:
            raise UserError(f"Another search is running in {shown(folder)}. Stop it, or let it finish.") from None
        finally:
            with suppress(OSError):
                folder.rmdir()

    def divided(self, arguments: list[str]) -> tuple[list[str], dict[str, Override]]:
        """The fixed overrides, and the space: the command's own ranges, or else the model's less what is fixed."""
        assert self.hydra_context and self.config
        parser = OverridesParser.create(config_loader=self.hydra_context.config_loader)
        given = dict(zip(arguments, parser.parse_overrides(arguments), strict=True))
        fixed = [word for word, override in given.items() if not override.is_sweep_override()]
        ranges = [override for override in given.values() if override.is_sweep_override()]
        if not ranges:
            kind = planned(self.hydra_context, self.config, [fixed])[0].settings.model.kind
            preset = self.options.spaces.get(kind, {})
            keys = [key for key in preset if key not in map(key_of, fixed)]
            ranges = parser.parse_overrides([f"++{key}={preset[key]}" for key in keys])
        if not ranges:
            example = pasteable("optimizer.lr=tag(log,interval(1e-4,1e-2))", "model.depth=2,4")
            raise UserError(f"There is nothing to search. Give some ranges, such as {example}.")
        return fixed, {override.get_key_element(): override for override in ranges}

    def search(self, folder: Path, fixed: list[str], space: dict[str, Any]) -> None:
        assert self.config and self.launcher
        study = self.opened(folder, fixed, space)
        again = pasteable(f"hydra.sweep.dir={shown(folder)}")
        log.info(
            f"Searching {', '.join(key_of(key) for key in space)}, up to {self.options.n_trials} trials. This command "
            f"chooses each trial, so the search pauses if it ends. To go on, repeat it with {again}."
        )
        results: dict[int, JobReturn] = {}
        while (count := min(self.options.n_jobs, self.options.n_trials - len(study.trials))) > 0:
            trials = [study.ask(space) for _ in range(count)]
            runs = [[*fixed, *(f"{key}={written(trial.params[key])}" for key in space)] for trial in trials]
            self.validate_batch_is_legal(runs)
            for trial, result in zip(trials, self.launcher.launch(runs, trials[0].number), strict=True):
                tell(study, trial.number, outcome(result) if result.status == JobStatus.COMPLETED else None)
                results[trial.number] = result
        finished = [trial for trial in study.trials if trial.value is not None]
        try:
            conclude([folder], results)
        finally:
            if finished:
                best = [f"{key}={written(value)}" for key, value in study.best_params.items()]
                command = pasteable("hybridcast", "train", *fixed, *best)
                console().print(f"\nThe best trial is {shown(folder / str(study.best_trial.number))}:\n  {command}")

    def opened(self, folder: Path, fixed: list[str], distributions: dict[str, Any]) -> Any:
        """The folder's study. A journal file needs no database, and is safe on network disks."""
        optuna = imported_optuna()
        if not (folder / STUDY).exists() and any(map(holds_results, folder.iterdir())):
            raise UserError(f"{shown(folder)} holds runs that are no search's. Choose another hydra.sweep.dir.")
        journal, path = optuna.storages.journal, str(folder / STUDY)
        # The default lock is a symbolic link, which takes privileges on Windows, and which some disks lack.
        storage = optuna.storages.JournalStorage(journal.JournalFileBackend(path, journal.JournalFileOpenLock(path)))
        study = optuna.create_study(storage=storage, study_name="hybridcast", direction="minimize", load_if_exists=True)
        question = sorted(word for word in fixed if not key_of(word).startswith(INCIDENTAL))
        question += [f"{key}={each}" for key, each in sorted(distributions.items())]
        # A trial whose job outlived the last command has left its score in its folder.
        for trial in study.get_trials(states=[optuna.trial.TrialState.RUNNING]):
            tell(study, trial.number, Record.read(folder / str(trial.number)).validation_score)
        changed = set(question) ^ set(study.user_attrs.get("question", []))
        if changed and any(trial.value is not None for trial in study.trials):
            raise UserError(
                f"The search in {shown(folder)} had another {key_of(min(changed))}, so its scores say nothing about "
                "this one's. Repeat its command, or choose another hydra.sweep.dir."
            )
        study.set_user_attr("question", question)
        # With the same seed, a study that goes on would draw its first trials again.
        study.sampler = optuna.samplers.TPESampler(
            seed=len(study.trials), n_startup_trials=self.options.n_startup_trials
        )
        return study


def imported_optuna() -> Any:
    try:
        import optuna
    except ImportError as error:
        raise UserError("hydra/sweeper=optuna needs Optuna: pip install 'hybridcast[search]'") from error
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    return optuna


def tell(study: Any, number: int, score: float | None) -> None:
    if score is not None and math.isfinite(score):
        study.tell(number, score)
    else:
        study.tell(number, state=imported_optuna().trial.TrialState.FAIL)


def distribution(override: Override) -> Any:
    """interval(a,b) is continuous, or whole with int(); tag(log, ...) samples its logarithm. The rest are choices."""
    kinds, sweep = imported_optuna().distributions, override.value()
    try:
        if isinstance(sweep, IntervalSweep):
            kind = kinds.IntDistribution if isinstance(sweep.start, int) else kinds.FloatDistribution
            return kind(sweep.start, sweep.end, log="log" in sweep.tags)
        if isinstance(sweep, RangeSweep) and isinstance(sweep.step, int) and sweep.step > 0:
            values = cast(range, sweep.range())
            return kinds.IntDistribution(values[0], values[-1], step=sweep.step)
        return kinds.CategoricalDistribution(list(override.sweep_string_iterator()))
    except (ValueError, IndexError) as error:
        raise UserError(f"{override.input_line} is no range to search: {error}") from error


def written(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)
