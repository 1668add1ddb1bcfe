"""The intervals of a hybrid's global parameters, which are part of its section for series and for tables alike."""

from collections.abc import Iterator

from hybridcast.evaluation.parameters import interval_warnings, parameter_table
from hybridcast.report.sections.base import Part, Table, Text
from hybridcast.tasks.hybrid.parameters import Parameters


def interval_parts(network: Parameters) -> Iterator[Part]:
    if not network.current_intervals:
        return
    columns, rows = parameter_table(network)
    yield Table("Global parameters", columns, rows, words=(0, 3))
    yield Text(
        "The intervals come from the training split. They allow for errors that go together, and for what the network "
        "could do in a parameter's place, but they take the equations to be right.",
        "aside",
    )
    yield from map(Text, interval_warnings(network))
