"""Hydra sweepers: a grid of runs, and a search by Optuna. A run that fails is reported, and the others go on."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

from filelock import FileLock, Timeout
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.launcher import Launcher
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf, open_dict
from pydantic import NonNegativeInt, PositiveInt

from hybridcast.commands.compare import find_runs, last_line, print_ranking
from hybridcast.commands.inheritance import without_inheritance_notice
from hybridcast.commands.job import LOCK, Job, error_text, holds_results, removed_if_empty
from hybridcast.commands.overrides import key_of, pasteable
from hybridcast.core.errors import UserError, require_extra
from hybridcast.core.record import Record
from hybridcast.core.settings import Section, parse
from hybridcast.core.terminal import console, shown
from hybridcast.training.ranks import started_ranks

log = logging.getLogger(__name__)
STUDY = "study.log"
# A search may continue with other values of these keys, because they don't affect a trial's score.
INCIDENTAL = ("logger", "data.cache", "data.workers", "checkpoint_minutes", "trainer.devices", "trainer.num_nodes")


class Sweep(Sweeper):
    """A sweep of one run for each combination of values, all of which are checked before any starts."""

    config: DictConfig
    hydra_context: HydraContext
    launcher: Launcher

    def __init__(self, params: dict[str, str] | None = None) -> None:
        self.preset = [f"{key}={values}" for key, values in (params or {}).items()]

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self.hydra_context, self.config = hydra_context, config
        self.launcher = Plugins.instance().instantiate_launcher(hydra_context, task_function, config)
        self.parser = OverridesParser.create(config_loader=hydra_context.config_loader)

    def sweep(self, arguments: list[str]) -> None:
        (runs,) = BasicSweeper.split_arguments(self.parser.parse_overrides([*self.preset, *arguments]), None)
        folder = Path(self.config.hydra.sweep.dir)
        with removed_if_empty(folder):
            jobs = plan_jobs(self.hydra_context, self.config, runs)
            for job in jobs:
                job.refuse_to_overwrite(leads=True)
            results = self.launcher.launch(runs, initial_job_idx=0)
        conclude([job.folder for job in jobs if job.settings.resume] or [folder], dict(enumerate(results)))


class SearchSettings(Section):
    #: The number of trials in all, including those that `hydra.sweep.dir` already holds.
    n_trials: PositiveInt
    #: The number of trials that are submitted to SLURM together.
    n_jobs: PositiveInt
    #: The number of trials that are drawn at random, before the scores guide the choice.
    n_startup_trials: NonNegativeInt
    #: The ranges to search, for each `model.kind`. Ranges on the command line replace them.
    spaces: dict[str, dict[str, str]]


class Search(Sweep):
    """A search for the settings with the lowest validation score.

    Hydra's own Optuna plugin is tied to Optuna 2, whose storage fails with SQLAlchemy 2, so it can't continue a study.
    """

    def __init__(self, **options: Any) -> None:
        self.options = parse(SearchSettings, options, "hydra.sweeper.")

    def sweep(self, arguments: list[str]) -> None:
        folder = Path(self.config.hydra.sweep.dir)
        with removed_if_empty(folder):
            fixed, space = self.search_space(arguments)
            folder.mkdir(parents=True, exist_ok=True)
            try:
                with FileLock(folder / LOCK, blocking=False):
                    self.search(folder, fixed, space)
            except Timeout:
                raise UserError(f"Another search is running in {shown(folder)}. Stop it, or let it finish.") from None

    def search_space(self, arguments: list[str]) -> tuple[list[str], dict[str, Any]]:
        """Return the fixed overrides, and each searched key's distribution: the command's, or else the model's."""
        given = dict(zip(arguments, self.parser.parse_overrides(arguments), strict=True))
        fixed = [word for word, override in given.items() if not override.is_sweep_override()]
        ranges = [override for override in given.values() if override.is_sweep_override()]
        if not ranges:
            kind = plan_jobs(self.hydra_context, self.config, [fixed])[0].settings.model.kind
            preset = self.options.spaces.get(kind, {})
            keys = [key for key in preset if key not in map(key_of, fixed)]
            ranges = self.parser.parse_overrides([f"++{key}={preset[key]}" for key in keys])
        if not ranges:
            example = pasteable("optimizer.lr=tag(log,interval(1e-4,1e-2))", "model.depth=2,4")
            raise UserError(f"There is nothing to search. Give some ranges, such as {example}.")
        return fixed, {override.get_key_element(): distribution(override) for override in ranges}

    def search(self, folder: Path, fixed: list[str], space: dict[str, Any]) -> None:
        study = self.open_study(folder, fixed, space)
        again = pasteable(f"hydra.sweep.dir={shown(folder)}")
        log.info(
            f"Searching {', '.join(key_of(key) for key in space)}, up to {self.options.n_trials} trials. This command "
            f"chooses each trial, so the search pauses if it ends. To go on, repeat it with {again}."
        )
        results: dict[int, JobReturn] = {}
        while (count := min(self.options.n_jobs, self.options.n_trials - len(study.trials))) > 0:
            trials = [study.ask(space) for _ in range(count)]
            runs = [[*fixed, *(f"{key}={rounded(trial.params[key])}" for key in space)] for trial in trials]
            self.validate_batch_is_legal(runs)
            for trial, result in zip(trials, self.launcher.launch(runs, trials[0].number), strict=True):
                finish_trial(study, trial.number, outcome(result) if result.status == JobStatus.COMPLETED else None)
                results[trial.number] = result
        try:
            conclude([folder], results)
        finally:
            if has_scores(study):
                best = [f"{key}={rounded(value)}" for key, value in study.best_params.items()]
                command = pasteable("hybridcast", "train", *fixed, *best)
                console().print(f"\nThe best trial is {shown(folder / str(study.best_trial.number))}:\n  {command}")

    def open_study(self, folder: Path, fixed: list[str], distributions: dict[str, Any]) -> Any:
        """Create or continue the folder's study. A journal file needs no database, and is safe on network disks."""
        optuna = import_optuna()
        if not (folder / STUDY).exists() and any(map(holds_results, folder.iterdir())):
            raise UserError(f"{shown(folder)} holds runs that are no search's. Choose another hydra.sweep.dir.")
        journal = optuna.storages.journal
        path = str(folder / STUDY)
        # The default lock is a symbolic link, which takes privileges on Windows, and which some disks lack.
        storage = optuna.storages.JournalStorage(journal.JournalFileBackend(path, journal.JournalFileOpenLock(path)))
        study = optuna.create_study(storage=storage, study_name="hybridcast", direction="minimize", load_if_exists=True)
        definition = sorted(word for word in fixed if not key_of(word).startswith(INCIDENTAL))
        definition += [f"{key}={each}" for key, each in sorted(distributions.items())]
        # A trial whose job outlived the last command has left its score in its folder.
        for trial in study.get_trials(states=[optuna.trial.TrialState.RUNNING]):
            finish_trial(study, trial.number, Record.read(folder / str(trial.number)).validation_score)
        changed = set(definition) ^ set(study.user_attrs.get("question", []))
        if changed and has_scores(study):
            raise UserError(
                f"The search in {shown(folder)} had another {key_of(min(changed))}, so its scores say nothing about "
                "this one's. Repeat its command, or choose another hydra.sweep.dir."
            )
        study.set_user_attr("question", definition)
        # With the same seed, a study that goes on would draw its first trials again.
        study.sampler = optuna.samplers.TPESampler(
            seed=len(study.trials), n_startup_trials=self.options.n_startup_trials
        )
        return study


def plan_jobs(context: HydraContext, config: DictConfig, runs: Sequence[Sequence[str]], first: int = 0) -> list[Job]:
    """Return the jobs of the runs with valid settings, or raise if there are none. The others fail when launched."""
    if (ranks := started_ranks()) and ranks.total > 1:
        raise UserError(f"Each of these {ranks.total} tasks would run the whole sweep. Use hydra/launcher=slurm.")
    jobs, errors = [], []
    sweep_config = HydraConfig.instance().cfg
    for number, overrides in enumerate(runs, first):
        composed = context.config_loader.load_sweep_config(config, list(overrides))
        with open_dict(composed):
            composed.hydra.job.id = composed.hydra.job.num = number
            composed.hydra.runtime.output_dir = str(Path(config.hydra.sweep.dir, str(number)).absolute())
        HydraConfig.instance().set_config(composed)
        try:
            with without_inheritance_notice():
                jobs.append(Job.of(OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])))
        except UserError as error:
            errors.append(error)
        finally:
            HydraConfig.instance().cfg = sweep_config
    if not jobs:
        raise errors[0]
    return jobs


def outcome(result: JobReturn) -> Any:
    """Return a run's score or its error. Hydra's `return_value` would print and raise the error."""
    return result._return_value


def conclude(folders: list[Path], results: dict[int, JobReturn]) -> None:
    """Rank the runs that finished, and name those that failed by the values that set them apart."""
    failed = {number: each for number, each in results.items() if each.status != JobStatus.COMPLETED}
    if print_ranking(find_runs(folders)):
        again = pasteable("hybridcast", "compare", *(str(shown(folder)) for folder in folders))
        console().print(f"\nTo see this again, or with output=FILE.csv to save it:\n  {again}")
    if failed:
        common = set.intersection(*(set(each.overrides or []) for each in results.values()))
        lines = [f"{len(failed)} of {len(results)} runs failed."]
        for number, each in failed.items():
            distinct = [word for word in each.overrides or [] if word not in common]
            lines.append(f"  {' '.join([f'run {number}', *distinct])}: {last_line(error_text(outcome(each)))}")
        raise UserError("\n".join(lines))


def import_optuna() -> Any:
    require_extra("hydra/sweeper=optuna", "search", "optuna")
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    return optuna


def has_scores(study: Any) -> bool:
    return any(trial.value is not None for trial in study.trials)


def finish_trial(study: Any, number: int, score: float | None) -> None:
    if score is not None and math.isfinite(score):
        study.tell(number, score)
    else:
        study.tell(number, state=import_optuna().trial.TrialState.FAIL)


def distribution(override: Override) -> Any:
    """Return Optuna's distribution for an interval or a range of Hydra's. Any other sweep is a set of choices."""
    kinds = import_optuna().distributions
    sweep = override.value()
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


def rounded(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)
