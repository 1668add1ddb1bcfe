"""What a command has written, and whether it is what the release wrote."""

import json

import numpy as np
import pandas as pd
import xarray as xr

TABLES = ("metrics.csv", "scores.csv", "parameters.csv", "ranking.csv")
# The columns that say which score a row holds.
SCORE_LABELS = ["split", "forecast", "variable", "site", "lead", "metric"]
# Another CPU rounds in another order, and each step of training carries that on.
TOLERANCE = 2e-4


def output_names(folder):
    """List the files in `folder`, and the columns, variables, attributes and keys in each."""
    readers = {".csv": _columns, ".nc": _variables, ".json": _keys}
    names = []
    for path in sorted(folder.iterdir()):
        names.append(path.name)
        if path.suffix in readers:
            names += [f"{path.name}: {name}" for name in readers[path.suffix](path)]
    return names


def _columns(path):
    return list(pd.read_csv(path, nrows=0).columns)


def _variables(path):
    dataset = xr.load_dataset(path, decode_cf=False)
    names = [f"attribute {key}" for key in dataset.attrs]
    for name, variable in dataset.variables.items():
        names.append(f"{name} on ({', '.join(variable.dims)})")
        names += [f"attribute {key} of {name}" for key in variable.attrs]
    return names


def _keys(path):
    record = json.loads(path.read_text(encoding="utf-8"))
    return [*record, *(f"attempts.{key}" for key in record["attempts"][-1])]


def assert_as_released(folder, released):
    """Check the files in `folder` against those stored in `released`. More files, columns and scores may be there."""
    names = (released / "names.txt").read_text(encoding="utf-8").splitlines()
    assert set(names) - set(output_names(folder)) == set()
    for name in TABLES:
        if name in names:
            ours = pd.read_csv(folder / name, dtype={"site": str})
            theirs = pd.read_csv(released / f"{name}.gz", dtype={"site": str})
            if name == "scores.csv":
                _assert_same_scores(ours, theirs)
            else:
                pd.testing.assert_frame_equal(ours[theirs.columns], theirs, rtol=TOLERANCE, atol=1e-9, obj=name)


def _assert_same_scores(ours, theirs):
    """A bias or a correlation may lie near 0, so a score's tolerance follows the largest of its kind."""
    both = theirs.merge(ours, how="left", on=SCORE_LABELS, suffixes=("_released", ""), validate="one_to_one")
    kinds = both["value_released"].abs().groupby([both["variable"], both["metric"]], dropna=False)
    close = np.isclose(both["value"], both["value_released"], rtol=0, atol=TOLERANCE * kinds.transform("max"))
    assert close.all(), f"These scores differ:\n{both[~close].head(10).to_string()}"
