"""`hybridcast plot`. It imports torch and matplotlib only once its settings are checked."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import Field

from hybridcast.commands.trained import CheckpointCommand
from hybridcast.core.errors import UserError, listing
from hybridcast.core.sections import Names
from hybridcast.core.terminal import console
from hybridcast.plot.choices import Choices

if TYPE_CHECKING:
    from hybridcast.plot.subjects import Subject


class Plot(CheckpointCommand, Choices):
    """This command draws forecasts as maps, plumes or hydrographs, beside the truth where that is known."""

    open_sections = ("data", "units")
    #: The trained model whose forecasts are drawn. Give this or `forecast`.
    checkpoint: Names = Field(default_factory=list)
    #: A file that `predict` wrote, to draw in place of a checkpoint's forecasts. `data.path` then gives the truth.
    forecast: str | None = None
    #: The figure to write. It ends in `.png`, `.pdf` or `.svg` or, to animate maps, in `.gif`. `null` makes a new file
    #: in `plots/`.
    output: str | None = None

    def run(self) -> None:
        if bool(self.checkpoint) == bool(self.forecast):
            raise UserError(
                "Say what to draw: either a run, as checkpoint=RUN, or a file that predict wrote, as forecast=FILE."
            )
        from hybridcast.plot.figures import check_output, write_figure

        output = Path(self.output or f"plots/{datetime.now():%Y-%m-%d_%H-%M-%S}.png").expanduser()
        check_output(output)
        with self.open_subject() as subject:
            write_figure(subject, output)
            others = [name for name in subject.forecasts.names if name not in subject.variables]
        console().print(f"Wrote {output}: {listing(subject.variables)}.")
        if others and not self.variables:
            console().print(f"The key variables also takes {listing(others)}.")

    @contextmanager
    def open_subject(self) -> Iterator["Subject"]:
        from hybridcast.inference.window_inputs import WindowInputs
        from hybridcast.plot.subjects import subject_of_file, subject_of_model

        if self.forecast:
            with subject_of_file(self.forecast, self.data, self) as subject:
                yield subject
            return
        with self.open_inputs() as inputs:
            if not isinstance(inputs, WindowInputs):
                raise UserError(
                    "plot draws maps and sites. For a model of images, text or a table, see explain and its report. "
                    "For a table's predictions on maps, give the file that predict wrote, as forecast=FILE."
                )
            with subject_of_model(inputs, self) as subject:
                yield subject
