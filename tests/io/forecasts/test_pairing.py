import pytest

from hybridcast.io.forecasts.pairing import forecast_of


@pytest.mark.parametrize(
    ("name", "variables", "expected"),
    [
        ("t2m_obs", "t2m_hres t2m_ens* t2m_ctrl", "t2m_ens"),
        ("obs", "elev t2m_sd t2m_mean", "t2m_mean"),
        ("rain", "rain rainfc", "rainfc"),
        ("Next_Tmax", "Present_Tmax WRF_Tmax_lapse WRF_Tmin_lapse", "WRF_Tmax_lapse"),
        ("2m_temperature", "t2m d2m", "t2m"),
        ("precip", "precip_gfs precip_icon", None),
        ("precip", "precip_probability", None),
        ("wind", "wind_gust wind_direction", None),
        ("temp", "temp_max temp_sd", None),
        ("t2m", "t2m t2m_max", "t2m"),
    ],
)
def test_a_forecast_is_found_by_its_name_or_not_at_all(name, variables, expected):
    """A star marks a variable with members."""
    assert forecast_of(name, {each.rstrip("*"): each.endswith("*") for each in variables.split()}) == expected
