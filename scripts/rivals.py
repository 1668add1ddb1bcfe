"""The default networks and model=auto beside the best baseline, on real series. docs/results.md has the table.

python -m scripts.rivals [TASK ...] [--seeds 0 1 2] [--split val]

With no task named, all run. The files are sought under $HYBRIDCAST_DATA, or in data/, and a task without its file is
left out. Each task and seed is one run of model=auto, which scores its networks and the baselines too. The runs are
kept in runs/rivals, and a finished one is not trained again.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from scripts.bench.commands import DATA, HYBRIDCAST, timed

MODELS = {"seq2seq": "seq2seq", "lstm": "lstm", "model": "auto"}


class Task(NamedTuple):
    """A file, and the keys that say what is to be predicted from it. None of them is a setting of the model."""

    path: str
    keys: str

    def words(self) -> list[str]:
        return [*self.keys.split(), f"data.path={DATA / self.path}"]


def periods(*years: str) -> str:
    return " ".join(f"data.split.{split}=[{each}]" for split, each in zip(("train", "val", "test"), years, strict=True))


CAMELS = "data=camels " + periods("1999-10-01,2008-09-30", "1994-10-01,1999-09-30", "2008-10-01,2013-09-30")
TASKS = {
    "basins_forecast": Task("camels_us", f"{CAMELS} data.horizon=7"),
    "basins_simulation": Task("camels_us", CAMELS),
    "towers": Task("fluxnet", "data=fluxnet"),
    "river": Task(
        "caravan",
        "data=caravan data.sites=[hysets_01075000] data.statics=[] data.horizon=5 "
        + periods("2001,2012", "2013,2016", "2017,2020"),
    ),
    "wells": Task(
        "wells/germany_weekly.nc",
        "data=series data.targets=[gwl] data.forcings=[precip,temp,rh] data.horizon=12 "
        + periods("1980,2007", "2008,2011", "2012,2015"),
    ),
    "transformer": Task(
        "ett/ETTh1.csv", "data=series data.targets=[OT] data.inputs=[HUFL,HULL,MUFL,MULL,LUFL,LULL] data.horizon=24"
    ),
    "nino": Task(
        "enso/nino_indices.csv",
        "data=series data.targets=[nino34_anom] data.inputs=[nino12_anom,nino3_anom,nino4_anom] data.horizon=6",
    ),
    "station": Task(
        "stations/produkt_klima_tag_19840301_19871231_00174.txt",
        "data=series data.targets=[TMK] data.inputs=[TXK,TNK,UPM,NM,RSK] data.horizon=3",
    ),
    "half_hours": Task(
        "fluxnet_towers/half_hourly.nc",
        "data=series data.targets=[nee] data.forcings=[ta,sw_in,vpd] data.horizon=0 "
        "+data.quality.nee={flag:nee_qc,max:0}",
    ),
}


def errors(scores: pd.DataFrame, split: str) -> pd.Series:
    """Return each forecast's RMSE over all leads, as the geometric mean over the sites, so that each counts alike."""
    rows = scores[(scores["split"] == split) & (scores["metric"] == "rmse") & scores["lead"].isna()]
    by_site = rows[rows["site"].notna() & (rows["site"] != "median")]
    return np.exp(np.log(by_site.pivot(index="site", columns="forecast", values="value")).mean())


def scores_of(name: str, seed: int, folder: Path) -> pd.DataFrame:
    """Return the scores of a task's run, and train it first unless it is finished."""
    run = folder.absolute() / f"{name}_{seed}"
    if not (run / "scores.csv").exists():
        start = ["model=auto", *TASKS[name].words(), f"seed={seed}", "report=false", f"hydra.run.dir={run}"]
        cost = timed([*HYBRIDCAST, "train", *([f"resume={run}"] if run.exists() else start)], folder)
        print(f"{name}, seed {seed}: {cost.seconds:.0f} s", flush=True)
    return pd.read_csv(run / "scores.csv", dtype={"site": str})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="*", metavar="task")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--split", choices=["val", "test"], default="test")
    parser.add_argument("--folder", type=Path, default=Path("runs/rivals"))
    arguments = parser.parse_args()
    if unknown := set(arguments.tasks) - TASKS.keys():
        parser.error(f"there is no task {', '.join(unknown)}")
    if not (names := [name for name in arguments.tasks or TASKS if (DATA / TASKS[name].path).exists()]):
        parser.error(f"none of the files is in {DATA}. Set HYBRIDCAST_DATA")

    arguments.folder.mkdir(parents=True, exist_ok=True)
    ratios, best = {}, {}
    for name in names:
        seeds = [errors(scores_of(name, seed, arguments.folder), arguments.split) for seed in arguments.seeds]
        mean = pd.DataFrame(seeds).mean()
        best[name] = mean.drop(list(MODELS)).idxmin()
        ratios[name] = mean[list(MODELS)].rename(MODELS) / mean[best[name]]
    table = pd.DataFrame(ratios).T
    table.loc["mean"] = table.mean()
    print(f"Error over the best baseline's on `{arguments.split}`, with seeds {arguments.seeds}:")
    print(table.assign(baseline=pd.Series(best)).to_string(float_format="{:.3f}".format, na_rep=""))


if __name__ == "__main__":
    main()
