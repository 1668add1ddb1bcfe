"""Where the CPU time of a whole run goes at 500 made-up sites, beside that of its training steps."""

import io
import pkgutil
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import xarray as xr

from hybridcast.cli import run
from hybridcast.core.allocator import tune_memory
from hybridcast.io.synthetic.sites import STATICS, simulate_discharge, simulate_weather
from scripts.bench.commands import row

SITES, YEARS, STEPS = 500, 6, 50
JOBS = {"simulation": "data.horizon=0 data.history=365", "7-day forecast": "data.horizon=7 data.history=128"}
TRAINING, REST = "training steps", "the rest"
# A stage's time leaves out that of the stages within it.
STAGES = {
    "reading and statistics": "training.run:Scoring.read",
    "windows and calibration": "training.run:make_task",
    TRAINING: "training.run:fit",
    "validations": "tasks.base:Task.validation_step",
    "fitting linear and trees": "tasks.rivals.fitting:fit_rival",
    "predicting with linear and trees": "tasks.baselines.rivals:RivalBaseline.predict",
    "predicting with the network": "tasks.window:WindowTask.predict",
    "scoring": "evaluation.base:Evaluation.score",
    "writing scores.csv": "report.evaluation:write_csv",
    "the report": "report.page:Page.write",
}


def write_catchments(file: Path) -> None:
    rng, days = np.random.default_rng(0), pd.date_range("2000", periods=365 * YEARS)
    statics = {name: rng.uniform(min(values), max(values), SITES) for name, (values, _, _) in STATICS.items()}
    series = simulate_weather(rng, days, statics["latitude"])
    series["discharge"] = simulate_discharge(series, statics)
    variables = {name: (("time", "site"), values) for name, values in series.items()}
    constants = {name: ("site", values) for name, values in statics.items()}
    coords = {"time": days, "site": [f"s{site}" for site in range(SITES)]}
    xr.Dataset({**variables, **constants}, coords, {"simulated": "These are not observations."}).to_netcdf(file)


def seconds_by_stage(words: list[str]) -> dict[str, float]:
    """Run a command in this process, and return each stage's CPU time."""
    seconds: dict[str, float] = defaultdict(float)
    entered = [REST]

    def timed(stage: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **keywords: Any) -> Any:
            entered.append(stage)
            started = time.process_time()
            result = function(*arguments, **keywords)
            spent = time.process_time() - started
            seconds[entered.pop()] += spent
            seconds[entered[-1]] -= spent
            return result

        return call

    with ExitStack() as stack, redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()) as errors:
        for stage, name in STAGES.items():
            function = pkgutil.resolve_name(f"hybridcast.{name}")
            stack.enter_context(patch(f"hybridcast.{name.replace(':', '.')}", timed(stage, function)))
        started = time.process_time()
        if run(words):
            raise SystemExit(errors.getvalue())
        seconds[REST] += time.process_time() - started
    return seconds


def sites(folder: Path) -> None:
    tune_memory()
    write_catchments(file := folder / "catchments.nc")
    roles = f"data.targets=[discharge] data.forcings=[prcp,tmean,pet] data.statics=[{','.join(STATICS)}]"
    for number, (job, window) in enumerate(JOBS.items()):
        words = f"train model=lstm data=series trainer=cpu trainer.max_steps={STEPS} {roles} {window}".split()
        seconds = seconds_by_stage([*words, f"data.path={file}", f"hydra.run.dir={folder / str(number)}"])
        total, step = sum(seconds.values()), seconds[TRAINING] / STEPS
        row(f"a {job} at {SITES} made-up sites, {YEARS} years", f"{total:.1f} s of CPU")
        for stage in (*STAGES, REST):
            row(f"  {stage}", f"{seconds[stage] / total:.0%}", f"as long as {seconds[stage] / step:,.0f} steps")
