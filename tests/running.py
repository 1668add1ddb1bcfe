"""Running hybridcast inside the test's own process, with networks that train in a moment."""

import io
import re
import shlex
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import torch
import xarray as xr

from hybridcast import cli
from hybridcast.core.cache import current_cache
from hybridcast.data.batches import Batches
from hybridcast.training.preparation import make_datamodule, make_task

TINY = "model.width=16 model.depth=1 trainer=cpu trainer.precision=32-true report=false rivals=[]"
MAPS = "model=vit data=grid model.patch=1 model.heads=2 data.history=2 data.horizon=3 data.batch_size=8"
ROLES = "data=series data.targets=[flow] data.forcings=[rain] data.statics=[rate]"
FORECAST = f"{ROLES} data.history=8 data.horizon=3"
SIMULATION = f"{ROLES} data.history=16 data.horizon=0"
IMAGES = "model=vit_scalar data=images model.stem=[8] model.patch=4 optimizer.lr=0.02 data.batch_size=16"
DOCUMENTS = "model=encoder data=documents data.inputs=text data.targets=kind data.vocabulary=320 optimizer.lr=0.02"
PAIRS = "model=seq2seq data=translation data.vocabulary=330 model.dropout=0 optimizer.lr=0.02 data.batch_size=32"
# A test that lists the forecasts of maps or sites lists these, so that a new baseline fails no test.
RELEASED_FORECASTS = {"model", "gaussian", "process", "interpolation", "persistence", "seasonal", "climatology"}


@dataclass(frozen=True)
class Outcome:
    status: int
    out: str
    err: str


def attempt(line, *words):
    """Run the words of `line` and then `words`, which may hold spaces."""
    out, err = io.StringIO(), io.StringIO()
    line = re.sub(r"^evaluate\b", "evaluate report=false", line)  # Drawing takes seconds. A later report=true wins.
    with redirect_stdout(out), redirect_stderr(err):
        try:
            status = cli.run([*shlex.split(line), *words])
        except SystemExit as stop:
            status = stop.code or 0
    return Outcome(status, out.getvalue(), err.getvalue())


def succeed(line, *words):
    outcome = attempt(line, *words)
    assert outcome.status == 0, outcome.err
    return outcome


def refusal(line, *words):
    """The message of a command that must fail in a few plain lines."""
    outcome = attempt(line, *words)
    assert outcome.status == 1, outcome.out
    assert "Traceback" not in outcome.err, outcome.err
    message = outcome.err.partition("Error: ")[2].strip()
    assert 0 < len(message) < 700, outcome.err
    assert len(message.splitlines()) <= 3, message
    return message


def train(folder, path, line, steps=5):
    """A run in `folder` on the files at `path`. The keys in `line` override the tiny defaults."""
    limit = f"trainer.max_steps={steps}" if steps is not None else ""
    return succeed(f"train {TINY} {limit} {line}", f"data.path={path}", f"hydra.run.dir={folder}")


def saved(dataset, path):
    dataset.to_netcdf(path)
    return path


def read_forecast(path):
    """Its times are in seconds, as in memory. To pandas 2, times in two units differ."""
    return xr.load_dataset(path, decode_times=xr.coders.CFDatetimeCoder(time_unit="s"))


def read_scores(folder):
    """scores.csv as a series with sorted keys. A lead of 0 stands for all leads."""
    return indexed(pd.read_csv(Path(folder, "scores.csv"), dtype={"site": str}))


def indexed(scores):
    table = scores.fillna({"site": "", "lead": 0})
    return table.astype({"lead": int}).set_index(list(table.columns[:-1]))["value"].sort_index()


def weights(path):
    return torch.load(path, weights_only=True)["state_dict"]


def prepared(dataset, model=None, settings=None, **data):
    """The untrained task and the datamodule of a run on `dataset`, whose `data.*` keys are `data`."""
    if "site" in dataset.dims:
        data = {"source": "series", "targets": ["flow"], "history": 8, "horizon": 3} | data
        model = {"kind": "lstm"} | (model or {})
    else:
        data = {"source": "grid", "history": 2, "horizon": 3} | data
        model = {"kind": "vit", "patch": 1} | (model or {})
    size = {"width": 16, "depth": 1} | ({} if model["kind"] == "lstm" else {"heads": 2, "multiple_of": 8})
    config = {"data": data, "model": size | model, "trainer": {"max_steps": 1}} | (settings or {})
    # From a file, so that the task can be scored and explained on the files of training.
    datamodule = make_datamodule(config, saved(dataset, Path(tempfile.mkdtemp(dir=current_cache().folder), "data.nc")))
    return make_task(datamodule), datamodule


def whole_batch(datamodule, split="train"):
    windows = datamodule.windows[split]
    return Batches(datamodule.store, windows, datamodule.info.sites)[torch.arange(len(windows)).numpy()]


def stirred(module, seed=0):
    """Heads start at zero, which would hide whatever reaches them. Give every weight a value."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for weight in module.parameters():
            weight.add_(0.2 * torch.randn(weight.shape, generator=generator))
    return module.eval()


def contents(folder):
    """Every file under the folder, to show that a command left them alone."""
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
