"""`hybridcast evaluate`, `predict`, `explain` and `export`: the commands that start from a checkpoint.

Each imports torch only once its settings are checked, so that `--help` and a mistyped key are answered at once.
"""

from contextlib import AbstractContextManager
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, ClassVar

from hydra.core.hydra_config import HydraConfig
from pydantic import Field, PositiveInt

from hybridcast.commands.composition import launch, resolved
from hybridcast.commands.overrides import as_typed
from hybridcast.core.durations import Duration
from hybridcast.core.errors import UserError
from hybridcast.core.sections import Names
from hybridcast.core.settings import Section, parse
from hybridcast.core.station_settings import ScoredStationSettings, StationSettings
from hybridcast.core.terminal import console
from hybridcast.core.writing import SCORES, has_line, refuse_to_replace
from hybridcast.evaluation.notices import gathering_notices

REPORT_FOOTER = '<footer class="aside">Written by hybridcast'


class CheckpointCommand(Section):
    """A command whose keys are its fields. The file in conf/ that has its name holds their defaults."""

    open_sections: ClassVar[tuple[str, ...]] = ("data",)
    #: The trained model: a `model.ckpt` or its run's folder. For `predict`, `evaluate` and `plot`, a list of several
    #: makes an ensemble.
    checkpoint: Annotated[Names, Field(min_length=1)]
    #: The data to use, as `data.path=FILES`. Without it, the files of training are read. Other `data.*` keys say how to
    #: read the files where that differs from training, such as `data.names` or `data.step`.
    data: dict[str, Any] = Field(default_factory=dict)
    #: Whether the checkpoint may import the code of your own that it names. Set it only for files whose origin you
    #: know.
    trust_checkpoint: bool = False

    @classmethod
    def main(cls, words: list[str]) -> None:
        launch(cls.__name__.lower(), words, lambda config: parse(cls, resolved(config)).run(), cls.open_sections)

    def run(self) -> None:
        raise NotImplementedError

    def open_inputs(self) -> AbstractContextManager[Any]:
        """Load the model, and open the `Inputs` that the `data` keys name."""
        from hybridcast.api.forecaster import load
        from hybridcast.api.trained_model import open_inputs

        options = dict(self.data)
        path = options.pop("path", None)
        paths = None if path is None else [str(each) for each in (path if isinstance(path, list) else [path])]
        model = load(self.checkpoint, trust_checkpoint=self.trust_checkpoint)
        return open_inputs(model, paths, options)


class Evaluate(CheckpointCommand, ScoredStationSettings):
    """This command scores a trained model beside its baselines, on its test split or on new data."""

    open_sections = ("data", "baselines", "points", "observations")
    #: The folder for the scores and the report. `null` makes a new one in `evaluations/`.
    output: str | None = None
    #: Whether to write `report.html` and its figures.
    report: bool = True
    #: A file with a climatology by `dayofyear` or `month`, which replaces that of the training period.
    climatology: str | None = None
    #: Files of other forecasts to score on the same values, as in `baselines.hres=hres.zarr`.
    baselines: dict[str, str] = Field(default_factory=dict)
    #: The number of cells at the edge of a map that are not scored.
    margin: int = 0
    #: The number of steps over which a rollout of maps is scored. It may be more than in training.
    horizon: int | None = None

    def run(self) -> None:
        from hybridcast.evaluation.base import ScoringOptions
        from hybridcast.evaluation.stations import evaluation_of
        from hybridcast.evaluation.table import COLUMNS
        from hybridcast.inference.overwriting import protect_inputs
        from hybridcast.report.evaluation import REPORT, evaluation_class, write_evaluation
        from hybridcast.tasks.checkpoint import locate
        from hybridcast.training.callbacks import METRICS

        scoring = ScoringOptions(self.climatology, self.baselines, self.margin, self.horizon)
        with gathering_notices(), self.open_inputs() as inputs:
            folder = output_folder(self.output, "evaluations")
            if folder.is_file():
                raise UserError(f"output={folder} is a file. Give a folder, in which {SCORES} will be written.")
            if (folder / SCORES).exists() and (folder / "config.yaml").exists():
                raise UserError(f"output={folder} is a run's folder, whose {SCORES} would be lost. Choose another.")
            protect_inputs(folder / SCORES, [*inputs.paths, *scoring.files, *self.station_paths])
            refuse_to_replace(folder / SCORES, "table of scores", has_line(",".join(COLUMNS)))
            if self.report:
                refuse_to_replace(folder / REPORT, "report", has_line(REPORT_FOOTER))
            first, *others = self.checkpoint
            curves = None if others else locate(Path(first)).with_name(METRICS)
            with evaluation_of(evaluation_class(inputs.task), inputs, scoring, self) as evaluation:
                evaluation.arguments = [as_typed(word.removeprefix("++")) for word in HydraConfig.get().overrides.task]
                report = write_evaluation(evaluation, folder, self.report, curves)
        evaluation.show()
        console().print(f"\nWrote {folder / SCORES}" + (f" and {report}" if report else ""))


class Predict(CheckpointCommand, StationSettings):
    """This command forecasts from new data with a trained model, and writes the result to a file."""

    open_sections = ("data", "thresholds", "points")
    #: The file to write, which you must name. It ends in `.nc` or `.zarr` or, for sites, points and tables, in `.csv`.
    output: str
    #: The times from which forecasts start: `last`, `all`, one date, or `[first,last]`. `last` forecasts beyond the end
    #: of the data.
    starts: str | list[str] = "last"
    #: Also write the chance of passing these levels, as in `[20,below_0]`, or for one target `thresholds.flow=[20]`.
    thresholds: Any = None
    #: Fail if the last observation or the newest outside forecast is older than this, such as `36h`.
    max_age: Duration | None = None
    #: The number of steps to forecast. `null` is as many as in training. Only a rollout of maps can go further.
    horizon: int | None = None
    #: Also write the outputs of these encoder blocks, which are counted from 0.
    features: list[int] | None = None
    #: A file from `save_states`. A hybrid model goes on from it, and then needs only the new time steps.
    states: str | None = None
    #: The NetCDF file in which a hybrid model leaves its states for the next run.
    save_states: str | None = None

    def run(self) -> None:
        from hybridcast.inference.ages import refuse_older
        from hybridcast.inference.chances import parse_events, with_chances
        from hybridcast.inference.output import check_output, contents, write_forecast
        from hybridcast.inference.overwriting import protect_inputs, protect_others
        from hybridcast.inference.stations import go_to_stations
        from hybridcast.inference.yearly import YEAR, print_yearly

        with self.open_inputs() as inputs:
            output = Path(self.output).expanduser()
            go_to_stations(inputs, self, self.features)
            check_output(output, maps=inputs.gives_maps or self.features is not None)
            protect_inputs(output, [*inputs.paths, *self.station_paths])
            protect_others(output, inputs.task.settings.data)
            if self.save_states and Path(self.save_states).expanduser().resolve() == output.resolve():
                raise UserError(f"output and save_states both name {output}. Give each a file of its own.")
            inputs.carry_states(self.states, self.save_states)
            events = parse_events(inputs.task, self.thresholds)
            with inputs.prediction(self.starts, self.horizon, self.features) as forecast:
                if self.max_age:
                    refuse_older(forecast, self.max_age)
                forecast = with_chances(forecast, inputs.task, events)
                write_forecast(forecast, output)
                console().print(f"Wrote {output}: {contents(forecast)}")
                if YEAR in forecast.dims:
                    print_yearly(forecast, output)


class Explain(CheckpointCommand):
    """This command shows which inputs a trained model relies on, what it attends to, and a hybrid's parameters."""

    #: The folder for the tables and figures. `null` makes a new one in `explanations/`.
    output: str | None = None
    #: Whose attention is shown. On maps it is a `[latitude,longitude]`, by default the middle. For images and text it
    #: is a sample's position, or a text of your own.
    at: Any = None
    #: The number of samples to use. `null` takes as many as need a few seconds.
    windows: PositiveInt | None = None

    def run(self) -> None:
        from hybridcast.api.trained_model import explain_inputs
        from hybridcast.explain.explanation import check_folder, write_explanation
        from hybridcast.explain.windows import refuse_several

        refuse_several(len(self.checkpoint))
        with self.open_inputs() as inputs:
            folder = output_folder(self.output, "explanations")
            check_folder(folder, inputs.paths)
            explanation = explain_inputs(inputs, self.at, self.windows)
        names = write_explanation(explanation, folder)
        explanation.show()
        console().print(f"\nWrote, in {folder}: {', '.join(names)}")


class Export(CheckpointCommand):
    """This command writes a trained model to a file that runs without hybridcast. It reads no data."""

    open_sections = ()
    #: The file to write. It ends in `.pt2`, for a torch.export program, or in `.onnx`. Its description is written
    #: beside it, with `.json` added to the name.
    output: str

    def run(self) -> None:
        from hybridcast.api.forecaster import load
        from hybridcast.export.description import description_file, show

        if any(self.data.values()):
            raise UserError("export reads no data, since the checkpoint has all that it needs. Leave data.path out.")
        output = Path(self.output).expanduser()
        description = load(self.checkpoint, trust_checkpoint=self.trust_checkpoint).export(output)
        show(description)
        console().print(f"Wrote {output} and its full description, {description_file(output)}")


def output_folder(output: str | None, parent: str) -> Path:
    return Path(output or f"{parent}/{datetime.now():%Y-%m-%d_%H-%M-%S}").expanduser()
