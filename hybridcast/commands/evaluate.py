"""`hybridcast evaluate`."""

from datetime import datetime
from pathlib import Path

from omegaconf import DictConfig
from pydantic import Field

from hybridcast.commands.composition import launch, resolved
from hybridcast.commands.trained import CheckpointSettings
from hybridcast.core.errors import UserError
from hybridcast.core.settings import parse
from hybridcast.core.terminal import console
from hybridcast.core.writing import SCORES, has_line, refuse_to_replace

REPORT_FOOTER = '<footer class="aside">Written by hybridcast'


class EvaluateSettings(CheckpointSettings):
    output: str | None = None
    report: bool = True
    climatology: str | None = None
    baselines: dict[str, str] = Field(default_factory=dict)
    margin: int = 0


def main(words: list[str]) -> None:
    launch("evaluate", words, job, open_sections=("data", "baselines"))


def job(config: DictConfig) -> None:
    settings = parse(EvaluateSettings, resolved(config))
    from hybridcast.evaluation.base import Outside
    from hybridcast.evaluation.table import COLUMNS
    from hybridcast.inference.overwriting import protect_inputs
    from hybridcast.report.evaluation import REPORT, evaluation_class, write_evaluation
    from hybridcast.tasks.checkpoint import locate
    from hybridcast.training.curves import METRICS

    outside = Outside(settings.climatology, settings.baselines, settings.margin)
    with settings.inputs() as inputs:
        folder = Path(settings.output or f"evaluations/{datetime.now():%Y-%m-%d_%H-%M-%S}").expanduser()
        if folder.is_file():
            raise UserError(f"output={folder} is a file. Give a folder, in which {SCORES} will be written.")
        if (folder / SCORES).exists() and (folder / "config.yaml").exists():
            raise UserError(f"output={folder} is a run's folder, whose {SCORES} would be lost. Choose another folder.")
        protect_inputs(folder / SCORES, [*inputs.paths, *outside.files])
        refuse_to_replace(folder / SCORES, "table of scores", has_line(",".join(COLUMNS)))
        if settings.report:
            refuse_to_replace(folder / REPORT, "report", has_line(REPORT_FOOTER))
        first, *others = settings.checkpoint
        curves = None if others else locate(Path(first)).with_name(METRICS)
        with evaluation_class(inputs.task).of_inputs(inputs, outside) as evaluation:
            report = write_evaluation(evaluation, folder, settings.report, curves)
    evaluation.show()
    console().print(f"\nWrote {folder / SCORES}" + (f" and {report}" if report else ""))
