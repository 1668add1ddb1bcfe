"""The steps and the ranges of values that training gets, after `data.step` and `data.quality`."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from hybridcast.commands.inspection.survey import Survey, native_times, stretches_to_read, with_choices
from hybridcast.core.data_settings import DataSettings
from hybridcast.core.errors import UserError
from hybridcast.data.decoding import Decoder, holds_maps
from hybridcast.data.reading import roles_to_read
from hybridcast.data.roles import Roles
from hybridcast.data.screening import Range
from hybridcast.data.store import Index


@dataclass
class Resampled:
    """The `index` of training's steps, if there are any, and each variable's range at them.

    `notices` say what resampling moves or leaves out.
    """

    index: Index | None
    ranges: dict[str, Range]
    notices: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, survey: Survey) -> "Resampled":
        """Resample as training would. If that is refused, describe the files' own steps, and let the plan say why."""
        ranges = {name: variable.screen.range for name, variable in survey.variables.items()}
        if not survey.tidy.sizes.get("time"):
            return cls(None, ranges)
        native, _ = native_times(survey.tidy)
        try:
            decoder = Decoder(survey.tidy, roles_to_read(survey.tidy, survey.data), survey.data, native)
        except UserError:
            plain = with_choices(survey.data, {"step": None, "finest_step": None, "quality": {}, "accumulation": {}})
            return cls(Decoder(survey.tidy, Roles(()), with_choices(plain, {"stamp": {}}), native).index, ranges)
        if not decoder.index.roles.varying or (holds_maps(survey.tidy) and _keeps_the_maps(decoder, survey)):
            return cls(decoder.index, ranges, decoder.notices)
        found = {name: Range() for name in decoder.index.roles.varying}
        for block in _sampled_blocks(decoder, survey.data):
            for channel, each in enumerate(found.values()):
                each.add(block[:, channel])
        notices = decoder.notices
        if len(decoder.index.times) and not any(each.size for each in found.values()):
            return cls(decoder.index, ranges, [*notices, "The figures are those of the files' own steps."])
        return cls(decoder.index, ranges | found, notices)


def _keeps_the_maps(decoder: Decoder, survey: Survey) -> bool:
    """Tell whether the steps' maps are the files' own, which then need not be read a second time."""
    names = decoder.index.roles.varying
    untouched = all(decoder.tidy[name].data.name == survey.tidy[name].data.name for name in names)
    return untouched and not decoder.notices and np.array_equal(np.unique(decoder.index.times), decoder.fine_times)


def _sampled_blocks(decoder: Decoder, data: DataSettings) -> Iterator[np.ndarray]:
    """Yield the (row, channel, *space) values of all the steps or, of many maps, of some stretches of them."""
    tidy = decoder.tidy
    if not holds_maps(tidy) or len(stretches := stretches_to_read(tidy)) == 1:
        yield from decoder.blocks()
        return
    for stretch in stretches:
        part = Decoder(tidy.isel(time=stretch), decoder.index.roles, data, decoder.native)
        # The steps at a stretch's ends may lack some of their maps.
        rows = np.arange(len(part.index.times))
        whole = (rows > 0) & (rows < len(rows) - 1)
        for block in part.blocks() if whole.any() else ():
            yield block[whole[: len(block)]]
            whole = whole[len(block) :]
