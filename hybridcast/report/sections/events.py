"""The scores at thresholds."""

from collections.abc import Iterator

from hybridcast.evaluation.summary import event_scores
from hybridcast.report.parts import Part, Section, Table, Text, fixed
from hybridcast.report.subject import Subject


class Events(Section[Subject]):
    title = "Events"

    def compute(self) -> Iterator[Part]:
        if len(table := event_scores(self.subject.evaluation.scores, self.subject.task.info)):
            yield Text(
                "An event is a value at or above a threshold. The CSI is the share of forecast or observed events that "
                "were both. On maps, the FSS compares how often they occur within a square of cells, so it forgives "
                "a near miss. Both go from 0 to 1, which is best."
            )
            rows = [[name, *map(fixed, values)] for name, *values in table.itertuples()]
            yield Table("Over all leads", ["", *table.columns], rows)
