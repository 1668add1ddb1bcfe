import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr

import hybridcast
from hybridcast.core.categories import code_of, decoded, encoded
from hybridcast.data.scaling import Scaler, Statistics
from tests import synthetic
from tests.running import prepared, read_scores, saved, stirred, succeed, train, whole_batch

YIELDS = {"ENF": 0.2, "GRA": 1.0, "CRO": 0.5}
ROLES = "data=series data.targets=[flow] data.forcings=[rain] data.statics=[cover] data.history=4 data.horizon=0"


def plots(covers, steps=60):
    """Made-up sites whose flow is the share of the rain that their cover yields."""
    data = synthetic.sites(steps, ids=[f"s{n:02}" for n in range(len(covers))])[["rain"]]
    yields = xr.DataArray([YIELDS.get(cover, 0.6) for cover in covers], dims="site")
    return data.assign(flow=data["rain"] * yields, cover=("site", list(covers)))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("categories")
    line = f"model=mlp {ROLES} data.split.by=site optimizer.lr=0.03 rivals=[linear,trees]"
    train(folder / "run", saved(plots([*YIELDS] * 5), folder / "plots.nc"), line, steps=80)
    return hybridcast.load(folder / "run")


def test_codes_follow_from_the_labels_alone():
    codes, attributes = encoded(np.array([["ENF ", b"GRA", None], ["7.0", "NA", 170900010203]], object))
    assert decoded(codes, attributes).tolist() == [["ENF", "GRA", ""], ["7", "", "170900010203"]]
    assert codes[0, 0] == code_of("ENF") == -1_787_300_736  # Checkpoints rely on it.
    assert codes[1, 0] == 7


def test_an_unknown_class_is_the_mean_of_training():
    scaler = Scaler([Statistics.of_classes({"a": 0.75, "b": 0.25}, gappy=True), Statistics(mean=1, std=2)], 0)
    values = torch.tensor([[code_of("b"), 5], [code_of("new"), 1], [np.nan, 3]])[:, None]
    assert scaler.features(values)[:, 0].tolist() == [[2, -0.75, 0.75, 0], [0, 0, 0, 0], [1, 0, 0, 1]]
    assert scaler.feature_count == 4


def test_classes_come_from_the_training_sites_alone(caplog):
    split = {"by": "site"}
    keys = {"forcings": ["rain"], "statics": ["cover"], "horizon": 0, "split": split}
    _, datamodule = prepared(plots([f"class {n}" for n in range(8)]), **keys)
    trained = {f"class {int(each.site[1:])}" for each in datamodule.info.segments_of("train")}
    assert set(datamodule.info.statistics["cover"].classes) == trained != {f"class {n}" for n in range(8)}
    tested = datamodule.info.segments_of("test")[0].site
    assert f"class {int(tested[1:])} (at {tested})" in caplog.text


def test_the_network_and_its_rivals_learn_each_class(run, here):
    data = plots(["GRA", "ENF", "GRA", "ENF"]).assign_coords(site=list("abcd"))
    succeed(f"evaluate checkpoint={run.folder} data.path={saved(data, 'new.nc')} output=scored")
    scores = read_scores("scored")["all"].xs(("flow", "", 0, "rmse"), level=[1, 2, 3, 4])
    blind = float((data["flow"] - 0.6 * data["rain"]).std())
    assert scores["model"] < 0.4 * blind
    assert scores["trees"] < 0.75 * blind
    assert scores["linear"] < 0.9 * blind
    importance = run.explain(data)["importance"]
    assert importance["variable"].to_numpy().tolist() == ["rain", "cover"]
    assert importance["rmse_increase"].sel(variable="cover").item() > 0.5 * blind


def test_a_table_a_file_of_attributes_and_netcdf_read_alike(here):
    data = plots(["ENF", "GRA", "", "ENF"], steps=20)
    data.to_dataframe().to_csv("long.csv")
    data.drop_vars("cover").to_dataframe().to_csv("series.csv")
    data["cover"].to_dataframe().to_csv("sites.csv")
    for path, *keys in (["long.csv"], ["series.csv", "data.attributes=sites.csv"], [saved(data, "data.nc")]):
        for targets in ("[flow]", "null"):
            read = hybridcast.read(path, f"data.targets={targets}", "data.statics=[cover]", *keys)
            assert read["cover"].to_numpy().tolist() == ["ENF", "GRA", "", "ENF"]
    table = pd.read_csv("long.csv")
    table.loc[3, "cover"] = "CRO"
    with pytest.raises(hybridcast.UserError, match="changes in time at s00"):
        hybridcast.read(table, "data.targets=[flow]", "data.statics=[cover]")


def test_numbers_are_classes_if_declared():
    data = plots([*YIELDS] * 2).assign(soil=("site", [3, 12, 3.0004, 7, 12, 3]))
    task, datamodule = prepared(data, statics=["soil"], categories=["soil"])
    assert task.info.statistics["soil"].classes == {"12": 2 / 6, "3": 3 / 6, "7": 1 / 6}
    assert stirred(task).predict(whole_batch(datamodule)).values.isfinite().all()
    with pytest.raises(hybridcast.UserError, match=r"not in data\.statics"):
        prepared(data, statics=["soil"], categories=["soils"])


def test_a_model_of_maps_takes_a_map_of_text():
    cover = np.resize(["sea", "ice", "forest", "sea"], (5, 8))
    task, datamodule = prepared(synthetic.maps(40).assign(cover=(("latitude", "longitude"), cover)), statics=["cover"])
    assert task.info.statistics["cover"].classes == {"forest": 0.25, "ice": 0.25, "sea": 0.5}
    assert stirred(task).predict(whole_batch(datamodule)).values.isfinite().all()


def test_a_map_gives_its_classes_as_text_or_as_codes_with_meanings(run, caplog):
    data = plots(["GRA", "ENF", "CRO", "URB"]).drop_vars("flow").assign_coords(site=list("abcd"))
    expected, maps = run.predict(data)["flow"], synthetic.on_a_grid(data, (2, 2))
    assert "URB (at d)" in caplog.text
    meanings = "Evergreen_Needleleaf_Forests gra Croplands urban"
    codes = maps["cover"].copy(data=[[10, 1], [12, 13]])
    for cover in (maps["cover"], codes.assign_attrs(flag_values=[1, 10, 12, 13], flag_meanings=meanings)):
        flow = run.predict(maps.assign(cover=cover))["flow"].stack(site=["latitude", "longitude"])
        np.testing.assert_allclose(flow.transpose(*expected.dims), expected, rtol=1e-4, atol=1e-5)
    assert "urban (in 1 cell)" in caplog.text
    with pytest.raises(hybridcast.UserError, match="flag_values and flag_meanings"):
        run.predict(maps.assign(cover=codes))
