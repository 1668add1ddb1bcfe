"""Regular and irregular rows, mixed at random and cut into batches at every line."""

import csv
import io

import numpy as np
import pytest

from hybridcast.io.tables import body, reader
from hybridcast.io.tables.reader import read_table
from hybridcast.io.tables.table import ReadOptions

HEADER = ["date", "flow", "note"]
NOTES = ["dry", "", "a, b; c", '5" of snow', "two\nlines", "gelée", "#1"]


@pytest.mark.parametrize("batch", [1, 100, 10_000])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("delimiter", ",;\t|")
def test_cells_and_line_numbers_are_those_written(tmp_path, monkeypatch, delimiter, quoting, batch):
    monkeypatch.setattr(reader, "HEAD_LINES", (10, 10))
    monkeypatch.setattr(body, "BATCH_CHARACTERS", batch)
    rng = np.random.default_rng(0)
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator="\n")
    writer.writerow(HEADER)
    expected = {}
    for day in np.arange("2020-01-01", "2020-03-01", dtype="datetime64[D]"):
        row = [str(day), f"{rng.normal():.2f}", str(rng.choice(NOTES))]
        expected[text.getvalue().count("\n") + 1] = row
        writer.writerow(row)
        if rng.random() < 0.3:
            writer.writerow([HEADER, [], ["", "", ""], ["# 2020-01-01", "1", "2"]][rng.integers(4)])
    (tmp_path / "a.csv").write_text(text.getvalue(), encoding="utf-8")
    cells = read_table(str(tmp_path / "a.csv"), ReadOptions()).cells
    assert cells.index.tolist() == list(expected)
    assert cells.to_numpy().tolist() == list(expected.values())


def test_blanks_separate_cells_around_empty_lines_and_comments(tmp_path):
    (tmp_path / "a.txt").write_text("year flow\n 2019\t 1.5 \n\n  \n  #2020 9\nyear flow\n2021 -2")
    cells = read_table(str(tmp_path / "a.txt"), ReadOptions(delimiter="space")).cells
    assert cells.T.to_dict("list") == {2: ["2019", "1.5"], 7: ["2021", "-2"]}
