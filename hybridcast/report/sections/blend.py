"""The weights of a blend's parts, and how each fares alone."""

from collections.abc import Iterator
from functools import partial
from itertools import cycle

import numpy as np
from matplotlib.figure import Figure

from hybridcast.evaluation.blend import error_table, weight_table
from hybridcast.report.sections.base import Part, Plate, Table, Text, WindowSection
from hybridcast.report.style import BLUE, chart, colour, lead_axis, with_legend
from hybridcast.tasks.blend.task import BlendTask

NETWORK_COLOURS = (BLUE, "#7fc0e8", "#003f63", "#009e73", "#8fd9c2", "#00523b")


class Blend(WindowSection):
    title = "The blend"
    task: BlendTask

    def suits(self) -> bool:
        return isinstance(self.task, BlendTask) and not self.out_of_fold

    def compute(self) -> Iterator[Part]:
        yield Text("The model is a weighted mean of these forecasts, with weights that were fitted on validation.")
        if self.horizon > 1:
            for name in self.drawn:
                caption = f"Each part's share of the forecast of {name}."
                yield Plate(f"weights_{name}", caption, partial(self.shares, name))
        yield Table("The weights", *weight_table(self.task), folded=self.horizon > 1)
        yield Table("The RMSE of the blend, and of each part alone", *error_table(self.task, self.evaluation.scores))

    def shares(self, name: str, width: float) -> Figure:
        figure, axes = chart(width, self.figure_title(name))
        places = lead_axis(axes.xaxis, self.time_axis, self.horizon)
        weights = self.task.weights[:, self.targets.index(name)].cpu().numpy()
        colours = dict(zip(self.task.networks, cycle(NETWORK_COLOURS)))
        tops = weights.cumsum(1)
        edges = np.append(places[1:], places[-1] + places[1]) - places[1] / 2
        for part, top, share in zip(self.task.parts, tops.T, weights.T, strict=True):
            axes.stairs(
                top, edges, baseline=top - share, fill=True, color=colours.get(part) or colour(part), label=part
            )
        axes.set(xlim=edges[[0, -1]], ylim=(0, 1), ylabel="weight")
        return with_legend(figure)
