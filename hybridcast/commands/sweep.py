"""A sweep whose runs are checked before any starts, and whose failures neither stop it nor go unnoticed."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf, open_dict

from hybridcast.commands.compare import find_runs, last_line, print_ranking
from hybridcast.commands.job import Job, error_text
from hybridcast.commands.overrides import pasteable
from hybridcast.core.errors import UserError
from hybridcast.core.terminal import console, shown
from hybridcast.training.ranks import started_ranks


class Sweep(Sweeper):
    """One run for each combination of values."""

    def __init__(self, params: dict[str, str] | None = None) -> None:
        self.preset = [f"{key}={values}" for key, values in (params or {}).items()]

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self.hydra_context, self.config = hydra_context, config
        self.launcher = Plugins.instance().instantiate_launcher(hydra_context, task_function, config)

    def sweep(self, arguments: list[str]) -> None:
        assert self.config and self.hydra_context and self.launcher
        parser = OverridesParser.create(config_loader=self.hydra_context.config_loader)
        (runs,) = BasicSweeper.split_arguments(parser.parse_overrides([*self.preset, *arguments]), None)
        folder = Path(self.config.hydra.sweep.dir)
        try:
            jobs = planned(self.hydra_context, self.config, runs)
            for job in jobs:
                job.refuse_to_overwrite(leads=True)
            results = self.launcher.launch(runs, initial_job_idx=0)
        finally:
            with suppress(OSError):  # A sweep that was refused leaves no folder.
                folder.rmdir()
        conclude([job.folder for job in jobs if job.settings.resume] or [folder], dict(enumerate(results)))


def planned(context: HydraContext, config: DictConfig, runs: Sequence[Sequence[str]], first: int = 0) -> list[Job]:
    """The runs whose settings are sound. The others fail in their turn; but if none is sound, none starts."""
    if (ranks := started_ranks()) and ranks.total > 1:
        raise UserError(f"Each of these {ranks.total} tasks would run the whole sweep. Use hydra/launcher=slurm.")
    jobs, errors, before = [], [], HydraConfig.instance().cfg
    for number, overrides in enumerate(runs, first):
        composed = context.config_loader.load_sweep_config(config, list(overrides))
        with open_dict(composed):
            composed.hydra.job.id = composed.hydra.job.num = number
            composed.hydra.runtime.output_dir = str(Path(config.hydra.sweep.dir, str(number)).absolute())
        HydraConfig.instance().set_config(composed)
        try:
            jobs.append(Job.of(OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])))
        except UserError as error:
            errors.append(error)
        finally:
            HydraConfig.instance().cfg = before
    if not jobs:
        raise errors[0]
    return jobs


def outcome(result: JobReturn) -> Any:
    """The score or the error. Hydra's `return_value` would print and raise the error."""
    return result._return_value


def conclude(folders: list[Path], results: dict[int, JobReturn]) -> None:
    """Rank what finished, and name what failed by the values that set it apart."""
    failed = {number: each for number, each in results.items() if each.status != JobStatus.COMPLETED}
    if any(run.record.validation_score is not None for run in find_runs(folders)):
        print_ranking(folders, unfinished=False)
        again = pasteable("hybridcast", "compare", *(str(shown(folder)) for folder in folders))
        console().print(f"\nTo see this again, or with output=FILE.csv to save it:\n  {again}")
    if failed:
        common = set.intersection(*(set(each.overrides or []) for each in results.values()))
        lines = [f"{len(failed)} of {len(results)} runs failed."]
        for number, each in failed.items():
            own = [word for word in each.overrides or [] if word not in common]
            lines.append(f"  {' '.join([f'run {number}', *own])}: {last_line(error_text(outcome(each)))}")
        raise UserError("\n".join(lines))
