import pytest

from hybridcast.io.forecasts.pairing import forecasts_of


@pytest.mark.parametrize(
    ("name", "variables", "expected"),
    [
        ("t2m_obs", "t2m_hres t2m_ens* t2m_ctrl", "t2m_ens"),
        ("obs", "elev t2m_sd t2m_mean", "t2m_mean"),
        ("rain", "rain rainfc", "rainfc"),
        ("Next_Tmax", "Present_Tmax WRF_Tmax_lapse WRF_Tmin_lapse", "WRF_Tmax_lapse"),
        ("2m_temperature", "t2m d2m", "t2m"),
        ("precip", "precip_gfs precip_icon", "precip_gfs precip_icon"),
        ("T2.obs", "T2.gfs T2.eta PCP24.gfs", "T2.gfs T2.eta"),
        ("precip", "tp t2m", "tp"),
        ("precip", "tp precip_hres", "precip_hres"),
        ("temp", "temp_850 temp_500", ""),
        ("obs", "gfs icon elevation", ""),
        ("precip", "precip_probability", ""),
        ("wind", "wind_gust wind_direction", ""),
        ("temp", "temp_max temp_sd", ""),
        ("t2m", "t2m t2m_max", "t2m"),
    ],
)
def test_a_forecast_is_found_by_its_name_or_not_at_all(name, variables, expected):
    """A star marks a variable with members."""
    assert forecasts_of(name, {each.rstrip("*"): each.endswith("*") for each in variables.split()}) == expected.split()
