"""The scores of each station of a network, which `ScoreTable` would otherwise only pool as it does a map's cells."""

import pandas as pd
import torch
from torch import Tensor

from hybridcast.core.points import Stations


class StationErrors:
    """An aggregator of each forecast's errors at each station, for its RMSE, MAE and bias."""

    def __init__(self, stations: Stations, targets: tuple[str, ...], by_lead: bool) -> None:
        self.ids, self.targets, self.by_lead = stations.ids, targets, by_lead
        # The (4, lead, target, station) counts, and the sums of the errors, of their sizes and of their squares.
        self.sums: dict[str, Tensor] = {}

    def add(self, name: str, forecast: Tensor, truth: Tensor) -> None:
        """Add a batch of (batch, time, target, 1, station) values. The truth is NaN where nothing is scored."""
        errors = (forecast.double() - truth.double())[..., 0, :]
        sums = torch.stack([errors.isfinite().double(), errors, errors.abs(), errors.square()]).nansum(1)
        overall = sums.sum(1, keepdim=True)
        sums = torch.cat([overall, sums], dim=1) if self.by_lead else overall
        self.sums[name] = self.sums.get(name, 0) + sums

    def rows(self) -> pd.DataFrame:
        """Return the scores with the columns of scores.csv, but for the split. Lead 0 stands for all leads."""
        frames = []
        for name, (count, errors, sizes, squares) in self.sums.items():
            labels = [range(len(count)), self.targets, self.ids]
            rows = pd.MultiIndex.from_product(labels, names=["lead", "variable", "site"]).to_frame(index=False)
            scores = {"rmse": (squares / count).sqrt(), "mae": sizes / count, "bias": errors / count}
            for metric, values in scores.items():
                frames.append(rows.assign(forecast=name, metric=metric, value=values.flatten().numpy()))
        return pd.concat(frames)
