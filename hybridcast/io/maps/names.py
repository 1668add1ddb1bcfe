"""The short and long spellings of ERA5's variable names."""

import re

# The names in ERA5's NetCDF files, with the names of the CDS form, of WeatherBench 2 and of GRIB.
ERA5 = {
    "t2m": "2m_temperature 2t",
    "d2m": "2m_dewpoint_temperature 2d",
    "u10": "10m_u_component_of_wind 10u",
    "v10": "10m_v_component_of_wind 10v",
    "u100": "100m_u_component_of_wind 100u",
    "v100": "100m_v_component_of_wind 100v",
    "si10": "10m_wind_speed 10si",
    "i10fg": "instantaneous_10m_wind_gust",
    "msl": "mean_sea_level_pressure",
    "sp": "surface_pressure",
    "sst": "sea_surface_temperature",
    "skt": "skin_temperature",
    "siconc": "sea_ice_cover",
    "sd": "snow_depth",
    "sf": "snowfall",
    "tp": "total_precipitation",
    "cp": "convective_precipitation",
    "lsp": "large_scale_precipitation",
    "e": "evaporation",
    "pev": "potential_evaporation",
    "ro": "runoff",
    "tcc": "total_cloud_cover",
    "lcc": "low_cloud_cover",
    "mcc": "medium_cloud_cover",
    "hcc": "high_cloud_cover",
    "tcw": "total_column_water",
    "tcwv": "total_column_water_vapour",
    "blh": "boundary_layer_height",
    "cape": "convective_available_potential_energy",
    "tisr": "toa_incident_solar_radiation",
    "tsr": "top_net_solar_radiation",
    "ttr": "top_net_thermal_radiation",
    "ssr": "surface_net_solar_radiation",
    "str": "surface_net_thermal_radiation",
    "ssrd": "surface_solar_radiation_downwards",
    "strd": "surface_thermal_radiation_downwards",
    "slhf": "surface_latent_heat_flux",
    "sshf": "surface_sensible_heat_flux",
    "swh": "significant_height_of_combined_wind_waves_and_swell",
    "mwp": "mean_wave_period",
    "mwd": "mean_wave_direction",
    "lsm": "land_sea_mask",
    "slt": "soil_type",
    "cl": "lake_cover",
    "cvh": "high_vegetation_cover",
    "cvl": "low_vegetation_cover",
    "lai_hv": "leaf_area_index_high_vegetation",
    "lai_lv": "leaf_area_index_low_vegetation",
    "sdor": "standard_deviation_of_orography",
    "slor": "slope_of_sub_gridscale_orography",
    "z": "geopotential",
    "t": "temperature",
    "u": "u_component_of_wind",
    "v": "v_component_of_wind",
    "w": "vertical_velocity",
    "q": "specific_humidity",
    "r": "relative_humidity",
    "vo": "vorticity",
    "d": "divergence",
    "pv": "potential_vorticity",
    "o3": "ozone_mass_mixing_ratio",
    "cc": "fraction_of_cloud_cover",
    "ciwc": "specific_cloud_ice_water_content",
    "clwc": "specific_cloud_liquid_water_content",
    "crwc": "specific_rain_water_content",
    "cswc": "specific_snow_water_content",
    **{f"swvl{layer}": f"volumetric_soil_water_layer_{layer}" for layer in range(1, 5)},
    **{f"stl{layer}": f"soil_temperature_level_{layer}" for layer in range(1, 5)},
}
SHORT = {spelling: short for short, spellings in ERA5.items() for spelling in spellings.split()}


def short_name(name: str) -> str:
    """Return ERA5's short name, such as `z_500` for `geopotential_500`. Other names stay as they are."""
    base, _, level = name.rpartition("_")
    if name not in SHORT and base in SHORT and re.fullmatch(r"-?[\d.]+", level):
        return f"{SHORT[base]}_{level}"
    return SHORT.get(name, name)
