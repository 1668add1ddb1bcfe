import shutil
import zipfile

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from hybridcast.core.data_settings import DataSettings
from hybridcast.data.sample_sources import sample_source
from hybridcast.io.collection import split
from tests import synthetic
from tests.running import DOCUMENTS, IMAGES, PAIRS, TINY, refusal, succeed


def source(kind, path, **keys):
    return sample_source(DataSettings(source=kind, path=str(path), history=1, horizon=0, **keys))


def documents(path, **keys):
    return source("documents", path, inputs="text", targets="kind", **keys).for_training()


def test_an_image_is_the_same_however_it_was_saved(tmp_path):
    pixels = np.random.default_rng(0).integers(255, size=(6, 9, 3), dtype=np.uint8)
    image, turned = Image.fromarray(pixels), Image.Exif()
    turned[0x0112] = 6
    image.save(tmp_path / "a.PNG")
    image.convert("RGBA").save(tmp_path / "b.tif")
    image.rotate(90, expand=True).save(tmp_path / "c.png", exif=turned)
    image.resize((18, 12)).convert("L").save(tmp_path / "d.bmp")
    (tmp_path / "._a.PNG").write_bytes(b"\0")
    images = source("images", tmp_path).read().images()
    assert images.shape == (4, 3, 6, 9)
    np.testing.assert_array_equal(images[:3], [pixels.transpose(2, 0, 1)] * 3)


def test_sixteen_bits_are_not_clipped(tmp_path):
    pixels = np.arange(20, dtype=np.uint16).reshape(4, 5) * 3000
    Image.fromarray(pixels).save(tmp_path / "a.png")
    np.testing.assert_array_equal(source("images", tmp_path).read().images()[0, 0], pixels)


def test_a_zip_and_folders_for_the_splits(tmp_path):
    synthetic.pictures(tmp_path / "all" / "train", 10)
    synthetic.pictures(tmp_path / "all" / "Test", 2, seed=1)
    shutil.copy(tmp_path / "all/Test/along/0.png", tmp_path / "all/preview.png")
    for path in (tmp_path / "all", shutil.make_archive(tmp_path / "packed", "zip", tmp_path / "all")):
        parts = split(source("images", path).for_training(), by_class=True)
        assert {name: len(part) for name, part in parts.items()} == {"train": 24, "val": 6, "test": 6}
        assert all(name.startswith("Test/") for name in parts["test"].names)


@pytest.mark.parametrize(
    "saved", [{"sep": ";"}, {"sep": "\t", "lineterminator": "\r\n"}, {"encoding": "utf-8-sig", "quoting": 1}]
)
def test_a_table_is_the_same_however_it_was_saved(tmp_path, saved):
    table = synthetic.reports()
    table.loc[0, ["text", "kind"]] = 'He said; "NA",\nand left', "None"
    table.to_csv(tmp_path / "clean.csv", index=False)
    table.rename(columns=lambda name: f" {name.upper()}").to_csv(tmp_path / "other.csv.gz", index=False, **saved)
    clean = documents(tmp_path / "clean.csv").table
    assert clean.loc[0, ["name", "label"]].tolist() == ['He said; "NA", and left', "None"]
    pd.testing.assert_frame_equal(documents(tmp_path / "other.csv.gz").table, clean)


@pytest.mark.parametrize("delimiter", [";", "\t"])
def test_commas_in_the_header_and_the_texts_are_no_delimiter(tmp_path, delimiter):
    table = "text|kind|damage, in euros\n3, 4 or 5 cm|Hail|12,5\n20, gusting|Wind|3,5\n"
    (tmp_path / "data.csv").write_text(table.replace("|", delimiter))
    assert documents(tmp_path / "data.csv").names == ["3, 4 or 5 cm", "20, gusting"]


def test_splits_keep_groups_whole_drop_repeats_and_ignore_the_order_of_rows(tmp_path):
    table = synthetic.reports()
    table = pd.concat([table, table[:9].assign(text=table["text"].str.upper()[:9], episode=99)])
    splits = []
    for rows in (table, table[::-1]):
        rows.to_csv(tmp_path / "data.csv", index=False)
        parts = split(documents(tmp_path / "data.csv", group="episode"), by_class=True)
        everything = pd.concat([part.table.assign(split=name) for name, part in parts.items()])
        assert everything["key"].is_unique
        assert (everything.groupby("group")["split"].nunique() == 1).all()
        assert set(parts["test"].labels) == {"Flood", "Hail", "Wind"}
        splits.append(set(parts["test"].names))
    assert splits[0] == splits[1]


def test_pairs_come_from_a_zip_with_credits_and_a_note(tmp_path):
    with zipfile.ZipFile(tmp_path / "pairs.zip", "w") as archive:
        archive.writestr("deu.txt", 'Hi.\tHallo!\tCC-BY\r\n"Go," I said.\t„Geh“\r\nHi.\tServus!\r\nA b c d\tx\r\n')
        archive.writestr("_about.txt", "Where these come from.\n")
    pairs = source("translation", tmp_path / "pairs.zip", max_words=3).for_training()
    assert pairs.names == ["Hi.", '"Go," I said.', "Hi."]
    assert pairs.labels == ["Hallo!", "„Geh“", "Servus!"]
    assert pairs.table["group"].nunique() == 2


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (f"{IMAGES} data.path=pictures/along", "only the class along"),
        (f"{IMAGES} data.path=broken", "page.png can't be read"),
        (f"{IMAGES} data.path=pictures data.classes=[alng,bright]", "Did you mean along?"),
        (f"{IMAGES} data.path=pictures data.horizon=2", "data.horizon means nothing"),
        (f"{IMAGES} data.path=pictures model.members=4", "model.members"),
        ("model=vit data=images data.path=pictures", "model=vit_scalar"),
        ("model=seq2seq data=documents data.path=reports.csv", "model=encoder"),
        ("model=encoder data=documents data.path=reports.csv", "data.inputs=COLUMN"),
        (f"{DOCUMENTS} data.path=reports.csv data.targets=knd", "Did you mean kind?"),
        (f"{DOCUMENTS} data.path=ragged.csv", "double quotes"),
        (f"{DOCUMENTS} data.path=reports.csv data.group=kind", "leaves nothing for val, test"),
        (f"{DOCUMENTS} data.path=reports.csv data.vocabulary=50", "data.vocabulary=50 is too few"),
        (f"{PAIRS} data.path=reports.csv", "have no translation"),
    ],
)
def test_mistakes_are_named(here, line, expected):
    synthetic.pictures(here / "pictures", 3)
    synthetic.reports().to_csv("reports.csv", index=False)
    (here / "ragged.csv").write_text("text,kind\nwind, then hail,Hail\n")
    (here / "broken").mkdir()
    (here / "broken" / "page.png").write_text("<html>")
    assert expected in refusal(f"train {TINY} {line}")


def test_inspect_knows_images_and_counts_their_classes(here):
    synthetic.pictures(here / "pictures", 7)
    out = succeed("inspect data.path=pictures").out
    assert "3 band(s) of 10 × 14 pixels" in out
    assert "along        5    1     1" in out
    assert "hybridcast train model=vit_scalar data=images data.path=pictures" in out
