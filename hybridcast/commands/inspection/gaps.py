"""What `inspect` says of gap-filling: the artificial gaps that `data.gaps` would cut, or a hint to try that key."""

import numpy as np

from hybridcast.commands.inspection.plan import Plan, Rows
from hybridcast.core.errors import UserError
from hybridcast.data.folds import SPLITS
from hybridcast.data.gaps.artificial import artificial_gaps
from hybridcast.data.gaps.record import NOT_SITES, with_every_step
from hybridcast.data.gaps.window import GapFilling
from hybridcast.data.splits import rows_of


class GapPlan(Plan):
    """A plan whose splits are artificial gaps."""

    def _choose_targets(self) -> None:
        """Fill the variables that have gaps, and take the complete ones as their drivers."""
        super()._choose_targets()
        rows = Rows.of(self._one_cell(self.survey.tidy), self.data)
        roles, is_complete = rows.index.roles, rows.valid[rows.index.present].all(axis=0)
        drivers = [name for name, complete in zip(roles.targets, is_complete, strict=False) if complete]
        targets = [name for name in roles.targets if name not in drivers]
        if drivers and targets and not roles.forcings:
            note = "The command fills the variables that have gaps, and takes the complete ones as their drivers."
            self._choose(note, targets=targets, forcings=drivers)

    def _choose_window(self, rows: Rows) -> None:
        if self.index.domain.dims:
            raise UserError(NOT_SITES)
        self.index, places = with_every_step(self.index)
        measured = np.zeros((len(self.index.times), len(self.index.roles.targets)), bool)
        measured[places] = rows.valid[:, : measured.shape[1]]
        self.window, segments = GapFilling.at(self.index.time_axis), artificial_gaps(self.index, measured, self.data)
        for split in SPLITS:
            chosen = rows_of(self.index, segments, split)
            self.splits[split] = chosen, len(self.window.scoring_windows(self.index, chosen, chosen))


def gap_advice(plan: Plan) -> list[str]:
    """Point to gap-filling, if the plan is for series whose targets have gaps."""
    if plan.data.gaps or plan.index.domain.dims or not plan.has_gaps:
        return []
    return ["The targets have gaps. For a command that fills them, add data.gaps=true to this one."]
