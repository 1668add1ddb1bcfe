import numpy as np

from hybridcast.io.maps.tidy import grid
from hybridcast.io.synthetic import atmosphere


def test_the_weather_repeats_stays_plausible_and_changes_within_days():
    weather = atmosphere.simulate(days=120)
    np.testing.assert_allclose(atmosphere.simulate(days=1).msl, weather.msl[:4], atol=100)
    assert 90_000 < weather.msl.min() < weather.msl.max() < 107_000
    assert 220 < weather.t2m.min() < weather.t2m.max() < 320
    anomaly = (weather.msl - weather.msl.mean("valid_time")).values
    six_hours, five_days = ((anomaly[lag:] * anomaly[:-lag]).mean() / anomaly.var() for lag in (1, 20))
    assert six_hours > 0.9
    assert five_days < 0.4


def test_the_file_is_made_once_and_says_that_it_is_simulated(tmp_path, monkeypatch):
    monkeypatch.setenv("HYBRIDCAST_CACHE", str(tmp_path))
    short = [atmosphere.simulate(days=2)]
    monkeypatch.setattr(atmosphere, "simulate", short.pop)
    assert atmosphere.demo_file() == atmosphere.demo_file()
    tidy = grid([str(atmosphere.demo_file())], None)
    assert list(tidy) == ["msl", "t2m"]
    assert tidy.attrs["simulated"] and tidy.attrs["periodic"]
