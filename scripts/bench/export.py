"""Exported default models beside `predict`, run by run_exported.py in environments that lack hybridcast."""

import subprocess
import sysconfig
import time
import venv
from importlib import metadata
from pathlib import Path

import numpy as np
import xarray as xr
from packaging.requirements import Requirement

import hybridcast
from hybridcast.io.synthetic.atmosphere import simulate
from hybridcast.io.synthetic.sites import simulate_catchments
from scripts.bench.commands import DATA, row

RUNNER = Path(__file__).with_name("run_exported.py")
RUNTIMES = {".onnx": "onnxruntime", ".pt2": "torch"}
QUICK = ["trainer=cpu", "trainer.max_steps=40", "trainer.limit_val_batches=2", "compile=false", "rivals=[]"]
QUICK += ["report=false"]
ROLLOUT_STEPS, STARTS = 12, 3


def environment(folder: Path, *names: str) -> Path:
    """Make a virtual environment that has only these packages and what they require, and return its Python.

    They are linked from the present environment, so nothing is downloaded.
    """
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    wanted, done = list(names), set()
    while wanted:
        if (name := wanted.pop()) in done:
            continue
        done.add(name)
        distribution = metadata.distribution(name)
        for top in {file.parts[0] for file in distribution.files or ()} - {"..", "__pycache__"}:
            if not (packages / top).exists():
                (packages / top).symlink_to(distribution.locate_file(top))
        required = map(Requirement, distribution.requires or ())
        wanted += [each.name for each in required if not each.marker or each.marker.evaluate({"extra": ""})]
    return folder / "bin" / "python"


def maps() -> tuple[str, xr.Dataset]:
    files = sorted(DATA.glob("era5/*.nc"))
    data = xr.load_dataset(files[0]) if files else simulate(days=200)
    return "ERA5" if files else "simulated maps", data.rename({"valid_time": "time"} if "valid_time" in data else {})


def compare(label: str, model: hybridcast.Forecaster, data: xr.Dataset, steps: int | None, folder: Path) -> None:
    """Print the largest difference of each target, in its own units and in its standard deviations in the data."""
    starts = data.sizes["time"] - 30 + np.arange(STARTS)
    first, last = (str(each) for each in data.time.to_numpy()[starts[[0, -1]]].astype("datetime64[s]"))
    predicted = model.predict(data, starts=(first, last), horizon=steps)
    raw = {name: each.transpose("site", ..., missing_dims="ignore").to_numpy() for name, each in data.variables.items()}
    raw = {name: each.astype(str) if each.dtype == object else each for name, each in raw.items()}
    raw |= {"time": data.time.to_numpy().astype("datetime64[s]").astype(np.int64), "starts": starts}
    np.savez(folder / "raw.npz", **raw)
    for suffix, runtime in RUNTIMES.items():
        started, file = time.process_time(), folder / f"model{suffix}"
        output = model.export(file)["outputs"][0]
        cost = f"{time.process_time() - started:.0f} s, {file.stat().st_size / 1e6:.1f} MB"
        row(f"{label}, {suffix}: exported in", cost)
        python = folder / runtime / "bin" / "python"
        subprocess.run([python, "-I", RUNNER, file, "raw.npz", str(steps or 1), "out.npy"], cwd=folder, check=True)
        by_channel = np.moveaxis(np.load(folder / "out.npy"), output["dimensions"].index("channel"), 0)
        for channel, values in zip(output["channels"], by_channel, strict=True):
            order = ("init_time", "site", "quantile", "lead_time", ...)
            expected = predicted[channel["variable"]].transpose(*order, missing_dims="ignore").to_numpy()
            difference = np.abs(values - expected.reshape(values.shape)).max()
            share = difference / float(data[channel["variable"]].std())
            row(f"  {channel['name']}: off by {difference:.1e} {channel['units']}", f"{share:.1e} sd", "under 1e-4")


def map_model(folder: Path) -> None:
    name, data = maps()
    model = hybridcast.train(data, "model=vit", "data=grid", "data.history=4", *QUICK, folder=folder / "maps")
    compare(f"vit on {name}, {ROLLOUT_STEPS} steps", model, data, ROLLOUT_STEPS, folder)


def site_model(folder: Path) -> None:
    data = simulate_catchments()
    roles = ["data.targets=[discharge]", "data.forcings=[prcp,tmean,pet]", "data.statics=[latitude,soil_capacity]"]
    settings = ["model=lstm", "data=series", *roles, "data.horizon=7", "loss.kind=quantile", *QUICK]
    model = hybridcast.train(data, *settings, folder=folder / "sites")
    compare("lstm on simulated sites, quantiles", model, data, None, folder)


def export(folder: Path) -> None:
    for runtime in RUNTIMES.values():
        environment(folder / runtime, runtime, "numpy")
    map_model(folder)
    site_model(folder)
