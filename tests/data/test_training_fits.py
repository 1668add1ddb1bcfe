import errno
from pathlib import Path

import numpy as np
import pytest

from hybridcast.data import info, training_fits
from hybridcast.training.preparation import make_datamodule
from tests import synthetic
from tests.running import saved

MAPS = {"source": "grid", "history": 2, "horizon": 3}


@pytest.fixture
def described(here, monkeypatch):
    """The function from `data.*` keys to the info of some made-up maps, of which one is constant."""
    monkeypatch.setenv("HYBRIDCAST_CACHE", str(here / "cache"))
    maps = synthetic.maps(120)
    path = saved(maps.assign(flat=maps["msl"] * 0 + 1), here / "maps.nc")

    def describe(cached=True, **data):
        monkeypatch.setattr(training_fits, "MIN_BYTES", 0 if cached else np.inf)
        return make_datamodule({"data": MAPS | data, "model": {"kind": "vit"}, "trainer": {"max_steps": 1}}, path).info

    return describe


def assert_same(one, other):
    assert one.statistics == other.statistics
    np.testing.assert_array_equal(one.climatology.table, other.climatology.table, strict=True)
    np.testing.assert_array_equal(one.climatology.mean, other.climatology.mean, strict=True)
    np.testing.assert_array_equal(one.autocorrelation, other.autocorrelation, strict=True)


def test_a_second_run_makes_no_pass_over_training_and_gives_the_same_notices(described, monkeypatch, caplog):
    fitted = described(cached=False)
    described()
    for name in ("fit_statistics", "fit_autocorrelation", "Climatology.fit"):
        monkeypatch.setattr(f"{info.__name__}.{name}", lambda *_: pytest.fail("it was fitted again"))
    caplog.clear()
    assert_same(described(batch_size=4), fitted)
    assert "nothing is learnt from: flat" in caplog.text


@pytest.mark.parametrize(
    "change",
    [
        {"transform": {"msl": "log"}},
        {"horizon": 2},
        {"split": {"train": ["2001-01-10", "2001-01-20"], "val": ["2001-01-21", "2001-01-25"]}},
    ],
    ids=lambda change: next(iter(change)),
)
def test_other_settings_are_fitted_anew(described, change):
    described()
    assert_same(described(**change), described(cached=False, **change))


def test_a_run_on_a_cached_store_needs_no_room_for_its_fits(described, here, monkeypatch):
    fitted = described(cached=False)
    assert_same(described(keep_free_gb=1e9), fitted)

    def on_full_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", on_full_disk)
    assert_same(described(), fitted)
    assert not list(here.rglob(training_fits.FIT))


def test_another_release_makes_its_own_fits(described, here, monkeypatch):
    described()
    count = len(list(here.rglob(training_fits.FIT)))
    monkeypatch.setattr(training_fits, "version", lambda _: "99.0")
    described()
    assert len(list(here.rglob(training_fits.FIT))) == 2 * count > 0
