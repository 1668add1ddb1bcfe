"""What `inspect` says of gap-filling: the artificial gaps that `data.gaps` would cut, or that it could be of use."""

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
