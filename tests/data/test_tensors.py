"""A random dataset, written in a random layout, gives the model the tensors of the clean file."""

import numpy as np
import pytest
import torch

from hybridcast.core.settings import Settings, parse
from hybridcast.training.preparation import make_task, read_data
from tests import running, synthetic
from tests.io.maps.test_layouts import scrambled, write
from tests.io.sites.test_series import write as write_sites


def tensors(folder, model, **data):
    data |= {"path": str(folder), "history": 2, "horizon": 1}
    settings = {"data": data, "model": model | {"width": 16, "depth": 1}, "trainer": {"max_steps": 1}}
    datamodule = read_data(parse(Settings, settings))
    task = make_task(datamodule)
    batches = [running.whole_batch(datamodule, split) for split in ("train", "val", "test")]
    batches = [batch._replace(coordinates=batch.coordinates.valid_times) for batch in batches]
    return batches, dict(task.named_buffers())


def assert_same_tensors(clean, other, model, **data):
    running.saved(clean, other.parent / "clean.nc")
    expected, found = (tensors(path, model, **data) for path in (other.parent / "clean.nc", other))
    torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("seed", range(8))
def test_maps(tmp_path, seed):
    random = np.random.default_rng(seed)
    calendar, freq = random.choice(["standard", "noleap", "360_day"]), random.choice(["6h", "1D", "MS"])
    clean = synthetic.maps(24, freq, calendar=str(calendar), seed=seed).rename(latitude="lat", longitude="lon")
    clean["z"] = clean.msl.expand_dims(level=[500, 850], axis=1) / [[[2]], [[7]]]
    clean = clean.drop_vars("msl").drop_isel(time=random.integers(3, 12)).isel(lon=slice(random.choice([8, 5])))
    clean.level.attrs = {"units": "hPa"}
    (folder := tmp_path / "files").mkdir()
    cut = random.integers(4, 20)
    for number, span in enumerate([slice(cut - random.integers(3), None), slice(cut)]):
        part = scrambled(clean.isel(time=span), random)
        for name in part:
            write(part[[name]], folder / f"{number}{name}", random)
    assert_same_tensors(clean, folder, {"kind": "vit", "heads": 2}, source="grid", targets=["t2m", "z"])


@pytest.mark.parametrize("seed", range(12))
def test_sites(tmp_path, seed):
    random = np.random.default_rng(seed)
    freq = random.choice(["30min", "6h", "1D"])
    clean = synthetic.sites(24, freq, "2019-12-28", seed=seed, ids=synthetic.SITES[:3])[["flow", "rain"]]
    clean = clean.astype(float).round(2).drop_attrs()
    clean["rain"][random.integers(3), random.integers(1, 23)] = np.nan
    frame, kind = clean.to_dataframe().reset_index(), ["text", "text", "text", "parquet", "netcdf", "zarr"][seed % 6]
    (folder := tmp_path / "files").mkdir()
    if random.integers(2):
        write_sites(frame, folder / "all", kind, random)
    else:
        for site, rows in frame.groupby("site"):
            write_sites(rows.drop(columns="site"), folder / site, kind, random)
    assert_same_tensors(clean, folder, {"kind": "lstm"}, source="series", targets=["flow"], forcings=["rain"])
