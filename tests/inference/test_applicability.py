from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import hybridcast
from hybridcast.core.categories import code_of
from hybridcast.data.applicability import Applicability
from hybridcast.plot.choices import Choices
from hybridcast.plot.maps import MapFigures
from hybridcast.plot.subjects import subject_of_file
from tests import synthetic
from tests.conventions import cf_complaints
from tests.running import prepared, saved, succeed

FIXTURES = Path(synthetic.__file__).with_name("fixtures")
MODEL = FIXTURES / "format-2" / "categories"
RUN = "hydra.run.dir=run"


def fitted(values, groups):
    return Applicability.fit(["x"], np.array(values, float)[:, None], {}, np.array(groups))


def test_the_index_and_its_threshold_are_those_worked_by_hand():
    area = fitted([0, 1, 3, 6], groups=[0, 1, 2, 3])  # The six distances have the mean 10/3.
    np.testing.assert_allclose(area.dissimilarity(np.array([[3.0], [4.0], [16.0]])), [0, 0.3, 3], atol=2e-3)
    assert area.threshold == pytest.approx(0.9, abs=3e-3)
    # The nearest others lie 1, 1, 1, 2, 3 and 93 away, and the whisker ends at 2.75 + 1.5 × 1.75.
    area = fitted([0, 1, 2, 4, 7, 100], groups=range(6))
    assert area.threshold == pytest.approx(5.375 / np.mean(np.abs(area.samples - area.samples.T)) / 1.2, abs=3e-3)


def test_neighbours_that_are_held_out_together_do_not_narrow_the_area():
    twins = [0, 0.01, 1, 1.01, 2, 2.01]
    alone, together = fitted(twins, range(6)), fitted(twins, [0, 0, 1, 1, 2, 2])
    assert alone.threshold < together.dissimilarity(np.array([[0.5]])).item() < together.threshold
    assert fitted(twins, [0] * 6) is None


def test_a_class_that_training_never_saw_lies_outside():
    values = np.array([[x, code_of(label)] for x, label in enumerate("abcd")], np.float32)
    area = Applicability.fit(["x", "cover"], values, {"cover": "abcd"}, np.arange(4))
    index = area.dissimilarity(np.array([[1, code_of("b")], [1, np.nan], [1, code_of("e")]], np.float32))
    assert (index <= area.threshold).tolist() == [True, True, False]


@pytest.mark.parametrize("ids", [["lone"], list("abc")])
def test_nothing_but_training_shapes_the_area(ids):
    data = synthetic.sites(100, ids=ids)
    changed = data.assign(rain=data["rain"].where(data["time"] < data["time"][70], 1000))
    first, second = (prepared(each, forcings=["rain"], horizon=0)[1].info.applicability for each in (data, changed))
    np.testing.assert_array_equal(first.samples, second.samples)
    assert 0 < first.threshold == second.threshold


def new_places():
    """Two sites like those of training, one in a deluge, one of a new class, and two at sea."""
    data = synthetic.sites(40, ids=list("uvwxyz"), seed=5)[["rain"]]
    data["rain"] *= xr.DataArray([1, 1, 20, 1, np.nan, np.nan], dims="site")
    return data.assign(cover=("site", ["ENF", "GRA", "GRA", "URB", "", ""]), latitude=("site", [50.0] * 3 + [49] * 3))


def test_new_sites_are_marked_and_named(here):
    new_places().isel(site=slice(4)).to_dataframe().to_csv("new.csv")
    said = succeed(f"predict checkpoint={MODEL} data.path=new.csv output=flow.nc").err
    assert "2 of the 4 sites: w, x." in said
    assert xr.load_dataset("flow.nc").coords["area_of_applicability"].to_numpy().tolist() == [1, 1, 0, 0]
    with subject_of_file("flow.nc", {}, Choices()) as subject:
        assert [subject.forecasts.is_outside(site) for site in "vw"] == [False, True]


def test_a_model_of_a_table_marks_rows_and_cells(here):
    random = np.random.default_rng(0)
    soils = pd.DataFrame({"clay": random.uniform(0, 40, 80), "cover": ["ENF", "GRA"] * 40})
    soils.assign(carbon=soils["clay"] + random.normal(0, 9, 80)).to_csv("soils.csv", index=False)
    succeed("train model=linear data=table data.path=soils.csv data.targets=[carbon] rivals=[] report=false", RUN)
    layers = {"clay": [[soils["clay"].median(), 90], [20, np.nan]], "cover": [[1, 1], [13, 1]]}
    maps = xr.Dataset({name: (("lat", "lon"), each) for name, each in layers.items()}, {"lat": [1, 0], "lon": [3, 4]})
    command = f"predict checkpoint=run data.path={saved(maps, 'maps.nc')} data.legends.cover=modis output=carbon.nc"
    assert "2 of the 3 cells" in succeed(command).err
    with subject_of_file("carbon.nc", {}, Choices()) as subject:
        ((panel,),) = MapFigures(subject, animated=False).sheets[0]
        assert (panel.note, panel.hatched.sum()) == ("", 2)
    pd.DataFrame({"clay": [90, soils["clay"].median()], "cover": "GRA"}).to_csv("new.csv", index=False)
    assert "1 of the 2 rows" in succeed("predict checkpoint=run data.path=new.csv output=carbon.csv").err
    assert pd.read_csv("carbon.csv")["area_of_applicability"].tolist() == [0, 1]


def test_a_map_is_marked_and_its_plot_is_hatched(here):
    sites = new_places()
    maps = synthetic.on_a_grid(sites.drop_vars("latitude"), (2, 3))
    maps["cover"] = maps["cover"].copy(data=[[1, 10, 10], [13, 17, 17]])
    command = f"predict checkpoint={MODEL} data.path={saved(maps, 'maps.nc')} output=flow.nc"
    assert "3 of the 4 cells" in succeed(command, "data.legends.cover={1:ice,10:GRA,13:URB}").err
    assert "2 of the 4 cells (50.0%" in succeed(f"{command} data.legends.cover=modis").err
    assert not cf_complaints("flow.nc")
    result = xr.load_dataset("flow.nc")
    index, inside = result["dissimilarity_index"], result["area_of_applicability"]
    np.testing.assert_array_equal(inside, [[1, 1, 0], [0, np.nan, np.nan]])
    np.testing.assert_array_equal(inside == 1, index <= index.attrs["threshold"])
    as_sites = hybridcast.load(MODEL).predict(sites.isel(site=slice(4)))
    np.testing.assert_allclose(index.to_numpy().ravel()[:4], as_sites["dissimilarity_index"], atol=2e-3)
    with subject_of_file("flow.nc", {}, Choices(variables=["flow", "dissimilarity_index"])) as subject:
        figures = MapFigures(subject, animated=False)
        assert [sheet[0][0].hatched.sum() for sheet in figures.sheets] == [2, 2]
        assert sum(bool(getattr(each, "hatches", [None])[0]) for each in figures.still().axes[0].collections) == 1
