"""`hybridcast train`."""

import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from hybridcast.commands.composition import launch, resolved
from hybridcast.commands.overrides import pasteable, quoted
from hybridcast.settings import Settings, parse
from hybridcast.terminal import console

if TYPE_CHECKING:
    from hybridcast.tasks.task import Task


def main(words: list[str]) -> None:
    launch("train", words, job)


def job(config: DictConfig) -> float:
    """Returns the validation score, for a sweeper to minimise."""
    folder = Path(HydraConfig.get().runtime.output_dir)
    try:
        return run(parse(Settings, resolved(config)), folder)
    finally:
        with suppress(OSError):  # Hydra made the folder; a run that was refused leaves none.
            folder.rmdir()


def run(settings: Settings, folder: Path) -> float:
    from hybridcast.hybrid.findings import print_parameters
    from hybridcast.scores.summary import print_scores
    from hybridcast.scores.table import validation_score
    from hybridcast.training.run import train

    result = train(settings, folder)
    print_scores(result.scores, result.task.description, "test")
    print_parameters(result.task)
    shown = folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder
    console().print(f"\nThe run is in {shown}{os.sep}. Next, forecast with it:\n  {next_command(result.task, shown)}")
    return validation_score(result.scores)


def next_command(task: "Task", folder: Path) -> str:
    description, paths = task.description, task.settings.data.path
    words = ["hybridcast", "predict", f"checkpoint={folder / 'model.ckpt'}"]
    if paths:
        words.append(f"data.path={paths[0]}" if len(paths) == 1 else f"data.path=[{','.join(map(quoted, paths))}]")
    if description.roles.forcings and not description.frame.simulates:
        # Beyond the end of these files there are no forcings to forecast from.
        test = [segment for segment in description.segments if segment.split == "test"]
        first, last = min(each.first for each in test), max(each.last for each in test)
        words.append(f"starts=[{description.clock.format(first)},{description.clock.format(last)}]")
    if task.settings.own_code:
        words.append("trust_checkpoint=true")
    return pasteable(*words, f"output={folder / 'forecast.nc'}")
