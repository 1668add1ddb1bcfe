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
    from hybridcast.api.forecaster import explain_inputs
    from hybridcast.explain.explanation import check_folder, write_explanation
    from hybridcast.explain.windows import refuse_several

    refuse_several(len(settings.checkpoint))
    with settings.inputs() as inputs:
        folder = Path(settings.output or f"explanations/{datetime.now():%Y-%m-%d_%H-%M-%S}").expanduser()
        check_folder(folder, inputs.paths)
        explanation = explain_inputs(inputs, settings.at, settings.windows)
    names = write_explanation(explanation, folder)
    explanation.show()
    console().print(f"\nWrote, in {folder}: {', '.join(names)}")
