"""The normals of a map network's targets: a smooth climatology, from which it predicts the departures."""

import torch
from torch import Tensor, nn

from hybridcast.data.harmonics import MAX_HARMONICS, year_terms
from hybridcast.data.info import DatasetInfo
from hybridcast.tasks.derived import register_derived


class Normals(nn.Module):
    """The training split's scaled climatology, as a few harmonics of the year for each time of day.

    A short record gets fewer harmonics. More would follow its weather, and so tell the network the answer.
    """

    coefficients: Tensor  # (hour, term, target, y, x)

    def __init__(self, info: DatasetInfo) -> None:
        super().__init__()
        scaler, (by_hour, by_season) = info.scaler(info.roles.targets), info.cycles
        table = scaler(torch.from_numpy(info.climatology.table[0]))
        table = table if by_hour else table.nanmean(dim=1, keepdim=True)
        seasons = len(table)
        years = sum(each.last - each.first for each in info.segments_of("train")) / info.time_axis.year
        harmonics = min(MAX_HARMONICS, round(years), (seasons - 1) // 2) if by_season else 0
        # The training data covers the seasons but the normals ignore them, as with `data.calendar=false`.
        self.lacks_seasons = round(years) > 0 and not harmonics and info.time_axis.months < 12
        mean = scaler(torch.from_numpy(info.climatology.mean[None, :1]))[0].nan_to_num(0.0)
        for filler in (table.nanmean(dim=0), mean):
            table = torch.where(table.isnan(), filler, table)
        terms = year_terms(torch.arange(seasons) / seasons, harmonics)
        coefficients = torch.einsum("sk,sh...->hk...", terms / terms.square().sum(0), table)
        register_derived(self, "coefficients", coefficients.contiguous(), info.domain)

    @property
    def harmonics(self) -> int:
        return self.coefficients.shape[1] // 2

    def forward(self, phases: Tensor, coefficients: Tensor) -> Tensor:
        """Return (batch, time, target, y, x) normals from (batch, time, 2) phases and each sample's coefficients."""
        day, year = phases.unbind(-1)
        hours = len(self.coefficients)
        hour = (day * hours + 1e-3).long() % hours
        is_hour = hour[..., None] == torch.arange(hours, device=hour.device)
        terms = (is_hour[..., None] * year_terms(year, self.harmonics)[..., None, :]).flatten(2)
        with torch.autocast(phases.device.type, enabled=False):  # A departure may be smaller than bfloat16's steps.
            return (terms @ coefficients.flatten(1, 2).flatten(2)).unflatten(2, coefficients.shape[3:])
