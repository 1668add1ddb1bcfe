"""Training with `data.names`, which gives the files' variables the names that a run asks for."""

import xarray as xr

from hybridcast.core.data_settings import DataSettings
from hybridcast.data.roles import unused_names
from tests import synthetic
from tests.running import FORECAST, read_forecast, read_scores, refusal, saved, succeed
from tests.towers import half_hours, saved_tower


def test_a_renamed_variable_trains_as_it_does_under_its_own_name_and_the_checkpoint_remembers_the_name(here):
    data = synthetic.sites()
    saved(data, "plain.nc")
    saved(data.rename(flow="gauge_7"), "other.nc")
    command = f"train model=linear {FORECAST} rivals=[] report=false"
    succeed(f"{command} data.path=plain.nc hydra.run.dir=plain")
    names = "data.names.flow=gauge_7 data.names.snow=wind"
    renamed = succeed(f"{command} data.path=other.nc hydra.run.dir=renamed {names}")
    assert "data.names has no effect for snow" in renamed.err
    assert read_scores("renamed").equals(read_scores("plain"))

    succeed("predict checkpoint=plain starts=all output=expected.nc")
    for files in ("other.nc", "plain.nc data.names.flow=flow"):
        succeed(f"predict checkpoint=renamed data.path={files} starts=all output=forecast.nc")
        xr.testing.assert_equal(read_forecast("forecast.nc")["flow"], read_forecast("expected.nc")["flow"])


def test_a_hybrid_takes_a_driver_and_the_friction_velocity_from_columns_of_other_names(here):
    table = half_hours(45).rename(columns={"USTAR": "friction", "TA": "air"})
    folder = saved_tower(table, here / "towers")
    outcome = succeed(
        f"train experiment=fluxnet_partition_half_hourly data.path={folder} data.ustar_threshold=0.3 rivals=[]",
        *("data.names.ustar=friction", "data.names.ta=air", "trainer.max_steps=1", "report=false", "hydra.run.dir=run"),
    )
    assert "The u* filter leaves out" in outcome.out + outcome.err
    assert "no effect" not in outcome.err
    succeed("predict checkpoint=run output=partitioned.nc")
    assert read_forecast("partitioned.nc")["gpp"].notnull().all()


def test_a_name_that_only_forecasts_would_apply_is_refused(here):
    maps = synthetic.maps()
    saved(maps.assign(slp=maps["msl"] + 1), "maps.nc")
    assert "takes every variable, msl included" in refusal("train data=grid data.path=maps.nc data.names.msl=slp")


def test_positions_and_the_maps_of_indices_count_as_used():
    names = {"latitude": "north", "sst": "skin", "snow": "wind"}
    data = {"source": "grid", "targets": ["msl"], "inputs": ["nino34"], "indices": {"nino34": "sst"}, "names": names}
    assert unused_names(DataSettings(history=2, horizon=1, **data)) == ["snow"]
