"""The forcings that the built-in process models share, under the names that common datasets give them."""

from hybridcast.physics.process import Forcing

TEMPERATURE = Forcing(
    "degC",
    -90,
    70,
    long_name="air temperature",
    aliases=("tmean", "tavg", "temp", "ta", "tair", "tas", "t2m", "TA_F", "temperature_2m_mean", ("tmax", "tmin")),
)
PRECIPITATION = Forcing(
    "mm day-1",
    -0.1,  # Packed reanalyses dip just below zero.
    2000,
    long_name="precipitation",
    substance="water",
    reaches=1.0,
    missing=0.0,
    aliases=("prcp", "precip", "rain", "rainfall", "p", "pr", "tp", "P_F", "total_precipitation_sum"),
)
RADIATION = Forcing(
    "W m-2",
    -50,  # Pyranometers read a little below zero at night.
    1600,
    long_name="incoming shortwave radiation",
    reaches=50.0,
    aliases=("SW_IN_F", "sw_in", "rg", "rsds", "ssrd"),
)
LATITUDE = Forcing("degree", -90, 90, long_name="latitude", static=True, aliases=("lat", "gauge_lat"))
