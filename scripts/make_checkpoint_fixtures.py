"""Make the small checkpoints that tests/test_checkpoint.py keeps loadable, each with the forecast that it must give.

    python -m scripts.make_checkpoint_fixtures [NAME ...]

With no name it makes those that are missing. A released fixture stands for the checkpoints that users hold: if one
fails, add a migration in hybridcast/tasks/checkpoint.py, and don't make it again.
"""

import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import torch
import xarray as xr

import hybridcast
from hybridcast.io.synthetic.soils import simulate_soils
from hybridcast.tasks import checkpoint
from scripts.make_release_fixtures import stop_part_way, store_run
from tests import synthetic
from tests.postprocessing import made_up
from tests.running import succeed

FOLDER = Path(__file__).parents[1] / "tests" / "fixtures" / f"format-{checkpoint.FORMAT}"
COMMON = "trainer=cpu trainer.precision=32-true trainer.max_steps=20 optimizer.lr=0.03 report=false rivals=[]"
LSTM = "model.width=8 model.depth=1"
TRANSFORMER = f"{LSTM} model.heads=2 model.multiple_of=8"
PLAIN_VIT = f"model=vit {TRANSFORMER} model.levels=[]"
TOKENS = "data.vocabulary=300"
SITES = "data.targets=[flow] data.forcings=[rain] data.statics=[rate] data.history=8"

FORECAST = f"{SITES} data.horizon=2 data.inputs=[level]"
PLAIN, COPIES = "model.summaries=false", "model.copies=2 data.batch_size=16"
QUANTILES = "loss.kind=quantile loss.quantiles=[0.1,0.5,0.9]"
POINT = "data.series.points.here=[36,90] data.targets=[t2m]"
DOCUMENTS = f"model=encoder data=documents {TRANSFORMER} {TOKENS} data.inputs=text data.targets=kind"
RAW, BOTH = "data.history=4 data.horizon=2", "data.targets=[t2m_obs,rain_obs]"
# This fixture's run is stopped part way and stored in this subfolder. Its model is that of the resumed run.
STOPPED, RUN = "stopped", "run"


def maps() -> xr.Dataset:
    return synthetic.maps(40, "1D")


def years() -> xr.Dataset:
    """Maps of over a year, for normals that follow the seasons."""
    return synthetic.maps(120, "5D", "2000-12-01")


def sites() -> xr.Dataset:
    return synthetic.sites(40, ids=["007", "birch"])


def network() -> xr.Dataset:
    data = synthetic.stations(40, 12)
    data["tmax"][2, 5:10] = float("nan")
    return data


def mesh() -> xr.Dataset:
    return synthetic.mesh(40, 30).assign_coords(time=xr.date_range("2001-01-01", periods=40))


def hours() -> xr.Dataset:
    """Sites with a daily cycle, and with gaps in training."""
    data = synthetic.sites(80, "6h", "2001-01-08", ids=["007", "birch"])
    data["flow"][0, 30:33] = data["rain"][1, 5] = float("nan")
    return data


def gauges() -> xr.Dataset:
    """Sites with four totals of rain a day, each of the hours before its time."""
    data = synthetic.sites(160, "6h", "2001-01-01", ids=["007", "birch"])
    return data.assign(rain=data["rain"].assign_attrs(units="mm"))


def seasons() -> xr.Dataset:
    """Sites with enough steps for trees to split."""
    return synthetic.sites(150, ids=["007", "birch"])


def broken() -> xr.Dataset:
    """Sites with gaps in the target and in its driver."""
    data = synthetic.sites(120, ids=["007", "birch"])
    data["flow"][0, 7:10] = data["flow"][1, 9] = data["rain"][1, 9] = float("nan")
    return data


def towers() -> xr.Dataset:
    """Sites of two classes, some of which training doesn't see."""
    data = synthetic.sites(60, ids=list("abcdefgh"))[["flow", "rain"]]
    return data.assign(cover=("site", ["ENF", "GRA"] * 4), latitude=("site", [49.0, 49, 50, 50] * 2))


def respiration() -> xr.Dataset:
    data = sites()
    temperature = (4 * data["wind"]).assign_attrs(units="degC")
    flux = ((1 + data["rain"] / 10) * 1.5 ** ((temperature - 15) / 10)).assign_attrs(units="umol m-2 s-1")
    return data[["rain"]].assign(temperature=temperature, respiration=flux)


def net_exchange() -> xr.Dataset:
    """Sites with hours of net exchange, and of the weather that drives it."""
    data = synthetic.sites(120, "1h", "2001-01-09T20", ids=["007", "birch"])
    ta, sw_in = 10 + 4 * data["wind"], 30 * data["rain"]
    weather = {"ta": ta, "sw_in": sw_in, "vpd": abs(ta), "ustar": abs(data["wind"])}
    return xr.Dataset({"nee": ta / 5 - sw_in / 40, **weather}).drop_attrs()


def basins(steps: int = 40, start: str = "2001-01-01") -> xr.Dataset:
    """Sites with the forcings of HBV, and two measurements of rain."""
    data = synthetic.sites(steps, start=start, ids=["007", "birch"])
    depths = {"flow": data["flow"], "rain": data["rain"], "radar": data["rain"] + abs(data["wind"])}
    water = xr.Dataset({name: each.assign_attrs(units="mm day-1") for name, each in depths.items()}, attrs=data.attrs)
    return water.assign(temperature=(4 * data["wind"]).assign_attrs(units="degC"), latitude=("site", [40.0, 50.0]))


def snowy_basins() -> xr.Dataset:
    """Basins whose snow is observed too."""
    data = basins(100, "2000-11-30")
    temperature = (data["temperature"] - data["temperature"].mean()).assign_attrs(units="degC")
    return data.assign(temperature=temperature, swe=(-temperature).clip(min=0).assign_attrs(units="mm"))


def wells() -> xr.Dataset:
    """Heads far apart, and two products of rain, of which one has a gap."""
    data = sites()
    radar = 1.5 * data["rain"]
    radar[0, 7:10] = float("nan")
    head = (data["flow"] + xr.DataArray([10, 300], dims="site")).drop_attrs()
    weather = {"rain_gauge": data["rain"], "rain_radar": radar, "tmean": 4 * data["wind"], "pet": abs(data["wind"])}
    return xr.Dataset({"head": head, **weather}).drop_attrs()


def raw_forecasts() -> xr.Dataset:
    return made_up.stations(120, members=3)


def raw_maps() -> xr.Dataset:
    return made_up.maps(60, members=2)


def pictures() -> Path:
    return synthetic.pictures(Path("data"), 3, (6, 8))


def reports() -> Path:
    synthetic.reports(27).to_csv(path := Path("data.csv"), index=False)
    return path


def soils() -> Path:
    simulate_soils(1.8, 60).to_csv(path := Path("data.csv"), index=False, float_format="%.3f")
    return path


def sentences() -> Path:
    path = Path("data.txt")
    path.write_text("".join(synthetic.sentences().splitlines(keepends=True)[:42]), encoding="utf-8")
    return path


FIXTURES = {
    "vit": (maps, f"{PLAIN_VIT} model.patch=2 data.history=2 data.horizon=2"),
    "vit_levels": (years, f"model=vit {TRANSFORMER} model.patch=4 data.history=2 data.horizon=3 rollout.steps=1"),
    "unet": (maps, f"model=unet {LSTM} data.history=2 data.horizon=2 rollout.conserve.msl=mean"),
    "vit_windows": (maps, f"model=vit {TRANSFORMER} model.depth=2 model.patch=1 model.window=3 data.horizon=2"),
    "ensemble_levels": (maps, f"model=vit {TRANSFORMER} data.history=2 data.horizon=2 model.members=2"),
    "downscaling_levels": (maps, f"model=vit {TRANSFORMER} data.targets=[t2m] data.coarse.factor=2"),
    "emulation": (
        maps,
        f"model=unet {LSTM} data.targets=[t2m] data.forcings=[global] data.indices.global.smooth=5 data.horizon=0 "
        "rivals=[linear]",
    ),
    "vit_scalar": (maps, f"model=vit_scalar {TRANSFORMER} model.patch=2 {POINT} data.history=2 data.horizon=1"),
    "encoder": (sites, f"model=encoder {TRANSFORMER} {SITES} data.horizon=2 model.normalize=true"),
    "seq2seq": (sites, f"model=seq2seq {TRANSFORMER} {FORECAST} {PLAIN}"),
    "lstm": (sites, f"model=lstm {LSTM} {SITES} data.horizon=0 data.transform.flow=log {PLAIN}"),
    "mlp": (sites, f"model=lstm model.kind=mlp {LSTM} {SITES} data.horizon=0 {PLAIN}"),
    "ensemble": (maps, f"{PLAIN_VIT} model.patch=2 data.history=2 data.horizon=2 model.members=2"),
    "quantiles": (sites, f"model=lstm {LSTM} {SITES} data.horizon=2 {QUANTILES} {COPIES}"),
    "maps_to_maps": (maps, f"model=seq2seq {TRANSFORMER} model.patch=[2,2,2] data.history=2 data.horizon=2"),
    "maps_to_series": (
        maps,
        f"model=seq2seq {TRANSFORMER} model.patch=2 data.series.points.a=[0,90] data.targets=[t2m] data.horizon=2",
    ),
    "hybrid": (
        respiration,
        f"model=hybrid physics=q10 {TRANSFORMER.replace('model.', 'model.network.')} data.targets=[respiration] "
        "data.forcings=[temperature,rain] data.history=8",
    ),
    "hybrid_components": (
        basins,
        "model=hybrid physics=hbv_corrected model.network.kind=mlp model.network.width=8 data.targets=[flow] "
        "data.history=8 data.warmup=4 physics.components=2 physics.parameters.beta.kind=neural "
        "physics.weights.precipitation.kind=site physics.variables.precipitation=[rain,radar] rivals=[process_by_site]",
    ),
    "hybrid_forecast": (
        snowy_basins,
        "model=hybrid physics=hbv model.network.kind=mlp model.network.width=8 data.targets=[flow,swe] data.history=16 "
        "data.warmup=11 data.horizon=2 data.inputs=[radar] physics.components=2 physics.parameters.beta.kind=neural "
        "rivals=[process_by_site]",
    ),
    "lasslop": (
        net_exchange,
        "model=hybrid physics=lasslop model.network.width=8 data.targets=[nee] data.history=8 data.ustar_threshold=0.1 "
        "physics.parameters.e0.kind=global physics.intervals=true",
    ),
    "aquifer": (
        wells,
        "model=hybrid physics=aquifer data.targets=[head] data.forcings=[rain_gauge,rain_radar,tmean,pet] "
        "data.product=[gauge,radar] physics.variables.precipitation=rain_radar data.history=8 data.warmup=4",
    ),
    "categories": (
        towers,
        f"model=mlp {LSTM} data.targets=[flow] data.forcings=[rain,potential_radiation] data.statics=[cover] "
        "data.history=8 data.horizon=0 data.split.by=site model.copies=1",
    ),
    "downscaling": (maps, f"{PLAIN_VIT} model.patch=2 data.targets=[t2m] data.coarse.factor=2"),
    "rim": (maps, f"{PLAIN_VIT} model.patch=2 data.horizon=2 data.rim=1 data.diagnostics=[t2m]"),
    "images": (pictures, f"model=vit_scalar data=images {TRANSFORMER} model.stem=[4]"),
    "documents": (reports, DOCUMENTS),
    "shortcut": (reports, f"{DOCUMENTS} model.shortcut=true"),
    "translation": (sentences, f"model=seq2seq data=translation {TRANSFORMER} {TOKENS} trainer.max_steps=200"),
    "summaries": (hours, f"model=seq2seq {TRANSFORMER} {FORECAST} {COPIES}"),
    "summaries_simulation": (sites, f"model=encoder {TRANSFORMER} {SITES} data.horizon=0 {COPIES}"),
    "gated": (sites, f"model=lstm {LSTM} {SITES} data.horizon=0 model.gated=true data.identify_sites=false {COPIES}"),
    "linear": (seasons, f"model=linear {FORECAST}"),
    "linear_quantiles": (seasons, f"model=linear {FORECAST} {QUANTILES}"),
    "trees": (seasons, f"model=trees {FORECAST}"),
    "trees_quantiles": (seasons, f"model=trees {SITES} data.horizon=0 {QUANTILES}"),
    "linear_maps": (maps, "model=linear data.history=2 data.horizon=2"),
    "linear_maps_to_series": (maps, f"model=linear {POINT} data.history=2 data.horizon=2"),
    "rivals": (seasons, f"model=lstm {LSTM} {FORECAST} {COPIES} rivals=[linear,trees]"),
    "auto": (seasons, f"model=auto {LSTM} +model.heads=2 {FORECAST} data.batch_size=16 rivals=[linear,trees]"),
    "auto_hybrid": (
        respiration,
        f"model=auto physics=q10 {LSTM} data.targets=[respiration] data.forcings=[temperature,rain] data.history=8 "
        "data.horizon=0 model.networks.hybrid.model.network.width=8 model.networks.hybrid.model.network.depth=1 "
        "model.networks.lstm.data.history=6 model.networks.lstm.data.forcings=[temperature] data.batch_size=16",
    ),
    "anomalies": (years, f"model=vit {TRANSFORMER} model.patch=4 data.history=2 data.horizon=2 data.anomalies=true"),
    "index": (
        years,
        f"model=auto {LSTM} +model.heads=2 data.targets=[tropics] data.indices.tropics.variable=t2m data.history=2 "
        "data.horizon=2 data.anomalies=seasonal rivals=[linear,trees]",
    ),
    "gap_filling": (broken, f"model=encoder {TRANSFORMER} {SITES} data.gaps=true rivals=[trees]"),
    "daily_totals": (gauges, f"model=lstm {LSTM} {SITES} data.horizon=2 data.step=1D data.stamp.rain=end {PLAIN}"),
    "postprocessing": (raw_forecasts, f"model=mlp model.width=8 {RAW} {COPIES} {BOTH} rivals=[linear]"),
    "postprocessing_trees": (raw_forecasts, f"model=trees {RAW} data.targets=[rain_obs]"),
    "postprocessing_maps": (raw_maps, f"model=unet {LSTM} {RAW} data.targets=[t2m_obs] model.members=2"),
    "table_auto": (soils, f"model=auto data=table {LSTM} +model.copies=2 data.targets=[soc] rivals=[linear,trees]"),
    "table_hybrid": (
        soils,
        "model=hybrid data=table physics=soil_carbon model.network.width=4 +model.network.copies=2",
    ),
    "stations": (network, f"data=points {TRANSFORMER} data.targets=[tmax] data.inputs=[wind] data.history=2"),
    "linear_mesh": (mesh, "model=linear data=mesh data.history=2 data.horizon=2"),
    STOPPED: (sites, f"model=seq2seq {TRANSFORMER} {FORECAST} {COPIES} optimizer.averaging=0.5"),
}


def train_with_a_stop(data: xr.Dataset, settings: str, run: str, stopped: Path) -> None:
    """Stop a run part way, store it with its data in `stopped`, and resume it."""
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        data.to_netcdf("sites.nc", format="NETCDF3_CLASSIC", engine="netcdf4")
        stop_part_way(f"train {settings} data=series data.path=sites.nc hydra.run.dir=out")
        store_run(Path("out"), stopped)
        shutil.copy("sites.nc", stopped)
        succeed("train resume=out")
        shutil.copy(Path("out", checkpoint.BEST), run)


def train_on_an_archive(data: xr.Dataset, settings: str, run: str) -> None:
    """Post-process a file that holds both forecasts and observations. The network counts, whatever it has gained."""
    data.to_netcdf(file := Path(run, "data.nc"))
    source = "grid" if "latitude" in data.dims else "series"
    succeed(f"train {settings} data={source} data.path={file} data.forecasts={file} hydra.run.dir={run}/out")
    contents = torch.load(Path(run, "out", checkpoint.BEST), weights_only=True)
    contents["hybridcast"]["settings"]["data"]["forecasts"]["path"] = [file.name]
    if "recalibration.share" in contents["state_dict"]:
        contents["state_dict"]["recalibration.share"].fill_(0.5)
    checkpoint.write(contents, Path(run, checkpoint.BEST))


def make(name: str) -> None:
    simulate, settings = FIXTURES[name]
    shutil.rmtree(folder := FOLDER / name, ignore_errors=True)
    folder.mkdir(parents=True)
    with chdir(folder):
        data = simulate()
    data = folder / data if isinstance(data, Path) else data
    with tempfile.TemporaryDirectory() as run:
        if name == STOPPED:
            train_with_a_stop(data, f"{COMMON} {settings}", run, folder / RUN)
        elif name.startswith("postprocessing"):
            train_on_an_archive(data, f"{COMMON} {settings}", run)
        else:
            hybridcast.train(data, *f"{COMMON} {settings}".split(), folder=run)
        contents = torch.load(Path(run, checkpoint.BEST), weights_only=True)
    contents["hybridcast"]["settings"]["data"]["path"] = [data.name if isinstance(data, Path) else "data.nc"]
    checkpoint.write(contents, folder / checkpoint.BEST)
    if isinstance(data, Path):
        hybridcast.load(folder).predict(data).to_netcdf(
            folder / "forecast.nc", format="NETCDF3_CLASSIC", engine="netcdf4"
        )
        return
    data = data.isel(time=slice({gauges: 52, snowy_basins: 46}.get(simulate, 12)))
    data = data.isel(issue_time=slice(12), missing_dims="ignore")
    data.to_netcdf(folder / "data.nc", format="NETCDF3_CLASSIC", engine="netcdf4")
    forecast = hybridcast.load(folder).predict(folder / "data.nc", starts="2001-01-10")
    forecast.to_netcdf(folder / "forecast.nc", format="NETCDF3_CLASSIC", engine="netcdf4")


if __name__ == "__main__":
    for each in sys.argv[1:] or [name for name in FIXTURES if not (FOLDER / name).exists()]:
        make(each)
