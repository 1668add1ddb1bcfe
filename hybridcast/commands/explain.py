"""`hybridcast explain`."""

from datetime import datetime
from pathlib import Path
from typing import Any

from omegaconf import DictConfig
from pydantic import PositiveInt

from hybridcast.commands.composition import launch, resolved
from hybridcast.commands.trained import CheckpointSettings
from hybridcast.core.settings import parse
from hybridcast.core.terminal import console


class ExplainSettings(CheckpointSettings):
    output: str | None = None
    at: Any = None
    windows: PositiveInt | None = None


def main(words: list[str]) -> None:
    launch("explain", words, job, open_sections=("data",))


def job(config: DictConfig) -> None:
    settings = parse(ExplainSettings, resolved(config))
    from hybridcast.explain import sample_figures
    from hybridcast.explain.explainers import explain
    from hybridcast.explain.explanation import Explanation, refuse_several
    from hybridcast.explain.files import check_folder, write_explanation
    from hybridcast.explain.summary import print_explanation

    refuse_several(len(settings.checkpoint))
    with settings.open() as (_, inputs):
        folder = Path(settings.output or f"explanations/{datetime.now():%Y-%m-%d_%H-%M-%S}").expanduser()
        check_folder(folder, inputs.paths)
        explanation = explain(inputs, settings.at, settings.windows)
    if isinstance(explanation, Explanation):
        names = write_explanation(explanation, folder)
        print_explanation(explanation)
    else:
        names = sample_figures.write_explanation(explanation, folder)
        sample_figures.print_explanation(explanation)
    console().print(f"\nWrote, in {folder}: {', '.join(names)}")
