"""`hybridcast predict`."""

from pathlib import Path

from omegaconf import DictConfig

from hybridcast.commands.composition import launch, resolved
from hybridcast.commands.trained import CheckpointSettings
from hybridcast.core.settings import parse
from hybridcast.core.terminal import console


class PredictSettings(CheckpointSettings):
    output: str
    starts: str | list[str] = "last"
    horizon: int | None = None
    features: list[int] | None = None


def main(words: list[str]) -> None:
    launch("predict", words, job, open_sections=("data",))


def job(config: DictConfig) -> None:
    settings = parse(PredictSettings, resolved(config))
    from hybridcast.inference.output import check_output, contents, write_forecast
    from hybridcast.inference.overwriting import protect_inputs, protect_others

    with settings.inputs() as inputs:
        output = Path(settings.output).expanduser()
        check_output(output, maps=inputs.gives_maps or settings.features is not None)
        protect_inputs(output, [*settings.checkpoint, *inputs.paths])
        protect_others(output, inputs.task.settings.data)
        with inputs.prediction(settings.starts, settings.horizon, settings.features) as forecast:
            write_forecast(forecast, output)
            console().print(f"Wrote {output}: {contents(forecast)}")
