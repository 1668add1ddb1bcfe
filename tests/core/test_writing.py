import csv

import pandas as pd
import pytest

from hybridcast.core.writing import write_csv
from tests import running, synthetic


def cells(path):
    with path.open(encoding="utf-8", newline="") as file:
        return {cell for row in csv.reader(file) for cell in row}


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_would_be_formulas_are_text_and_numbers_stay_numbers(tmp_path, dtype):
    formulas, harmless = ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t=1"], ["-12", "007", "a=b"]
    table = pd.DataFrame({"=name": pd.Series(formulas + harmless, dtype=dtype), "value": -1.5})
    write_csv([table], tmp_path / "a.csv")
    assert cells(tmp_path / "a.csv") == {*(f"'{text}" for text in [*formulas, "=name"]), *harmless, "value", "-1.5"}


def test_scores_and_forecasts_keep_names_as_text(here):
    table = synthetic.sites(steps=60, ids=["=1+1", "b"])[["flow"]].rename(flow="=flow").to_dataframe()
    table.to_csv(path := here / "sites.csv")
    running.train(here / "run", path, "model=lstm data=series data.history=4", steps=1)
    running.succeed("evaluate checkpoint=run output=scored")
    running.succeed("predict checkpoint=run data.path=sites.csv output=forecast.csv")
    for file in ("run/scores.csv", "scored/scores.csv", "forecast.csv"):
        assert {cell for cell in cells(here / file) if "=" in cell} == {"'=1+1", "'=flow"}
