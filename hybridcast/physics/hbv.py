"""The HBV rainfall-runoff model (Bergström 1992), with the stores and the parameter names of Seibert and Vis (2012)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcast.physics.process import LATITUDE, PRECIPITATION, TEMPERATURE, Output, Parameter, Process, State, Values

FLUX = "mm day-1"
SLEET_DEGREES = 2.0  # Snow turns to rain over this range, as in HBV-96 (Lindström et al. 1997).
ROUTING_DAYS = 12
LATENT_HEAT = 2.45  # MJ kg-1
SOLAR_CONSTANT = 118.08  # MJ m-2 day-1
DRIEST = 1e-5  # The soil's least wetness in the recharge curve, since the slope of a power is infinite at 0.
SNOW = State(
    "mm", long_name="frozen water in the snowpack", substance="water", aliases=("swe", "snow_water_equivalent")
)
SOIL = State("mm", 100.0, long_name="soil moisture", substance="water", aliases=("soil_moisture", "sm"))


def extraterrestrial_radiation(latitude: Tensor, time_of_year: Tensor) -> Tensor:
    """Return the radiation in MJ m-2 day-1, by equations 21 to 25 of FAO-56 (Allen et al. 1998)."""
    angle = 2 * math.pi * (time_of_year + 1 / 365)
    phi = latitude.deg2rad().clamp(-1.57, 1.57)
    inverse_distance = 1 + 0.033 * angle.cos()
    declination = 0.409 * (angle - 1.39).sin()
    sunset = (-phi.tan() * declination.tan()).clamp(-1, 1).acos()
    height = sunset * phi.sin() * declination.sin() + phi.cos() * declination.cos() * sunset.sin()
    return SOLAR_CONSTANT / math.pi * inverse_distance * height


def oudin_pet(temperature: Tensor, latitude: Tensor, time_of_year: Tensor) -> Tensor:
    """Return the potential evapotranspiration in mm a day (Oudin et al. 2005)."""
    return extraterrestrial_radiation(latitude, time_of_year) / LATENT_HEAT * (temperature + 5).clamp_min(0) / 100


def rain_and_snowfall(precipitation: Tensor, warmth: Tensor) -> tuple[Tensor, Tensor]:
    """Divide precipitation into rain and snow. `warmth` is the temperature above the threshold between them."""
    water = precipitation.clamp_min(0)
    rain = water * (0.5 + warmth / SLEET_DEGREES).clamp(0, 1)
    return rain, water - rain


class HBV(Process):
    """A daily water balance: precipitation = evapotranspiration + discharge + the change of the six stores."""

    step_seconds = 86_400
    memory_steps = ROUTING_DAYS - 1
    forcings = {"precipitation": PRECIPITATION, "temperature": TEMPERATURE, "latitude": LATITUDE}
    parameters = {
        "tt": Parameter(0.0, -3.0, 3.0, "degC", "threshold temperature of snow and melt"),
        "cfmax": Parameter(3.5, 0.5, 10.0, "mm day-1 K-1", "degree-day factor"),
        "cfr": Parameter(0.05, 0.0, 0.2, "1", "refreezing as a share of the degree-day factor"),
        "cwh": Parameter(0.1, 0.0, 0.3, "1", "water that snow holds"),
        "fc": Parameter(250.0, 30.0, 1000.0, "mm", "capacity of the soil"),
        "beta": Parameter(2.5, 0.5, 8.0, "1", "shape of the recharge curve"),
        "lp": Parameter(0.7, 0.2, 1.0, "1", "wetness above which evapotranspiration is potential"),
        "pet_factor": Parameter(1.0, 0.0, 3.0, "1", "scale of potential evapotranspiration"),
        "perc": Parameter(2.0, 0.0, 10.0, FLUX, "greatest percolation"),
        "uzl": Parameter(20.0, 0.0, 100.0, "mm", "threshold of quick flow"),
        "k0": Parameter(0.35, 0.05, 0.95, "day-1", "recession of quick flow"),
        "k1": Parameter(0.12, 0.01, 0.6, "day-1", "recession of the upper store"),
        "k2": Parameter(0.03, 0.001, 0.2, "day-1", "recession of the lower store"),
        "routing_shape": Parameter(2.0, 0.5, 8.0, "1", "shape of the gamma unit hydrograph"),
        "routing_time": Parameter(1.3, 0.2, 6.0, "day", "mean of the gamma unit hydrograph"),
    }
    states = {
        "snow": SNOW,
        "snow_water": State("mm", long_name="liquid water in the snowpack"),
        "soil": SOIL,
        "upper_store": State("mm", long_name="upper groundwater store"),
        "lower_store": State("mm", 10.0, long_name="lower groundwater store"),
    }
    outputs = {
        "discharge": Output(
            FLUX, long_name="discharge", substance="water", aliases=("streamflow", "runoff", "flow", "q", "qobs")
        ),
        "evapotranspiration": Output(FLUX, long_name="actual evapotranspiration", substance="water"),
        "potential_evapotranspiration": Output(FLUX, long_name="potential evapotranspiration", substance="water"),
        "channel_store": Output("mm", long_name="runoff on its way to the outlet", is_store=True),
    }

    def before(
        self,
        precipitation: Tensor,
        temperature: Tensor,
        latitude: Tensor,
        time_of_year: Tensor,
        tt: Tensor,
        cfmax: Tensor,
        cfr: Tensor,
        pet_factor: Tensor,
    ) -> Values:
        warmth = temperature - tt
        rain, snowfall = rain_and_snowfall(precipitation, warmth)
        return {
            "rain": rain,
            "snowfall": snowfall,
            "thaw": cfmax * (warmth.relu() - cfr * (-warmth).relu()),
            "potential_evapotranspiration": pet_factor * oudin_pet(temperature, latitude, time_of_year),
        }

    def step(
        self,
        rain: Tensor,
        snowfall: Tensor,
        thaw: Tensor,
        potential_evapotranspiration: Tensor,
        snow: Tensor,
        snow_water: Tensor,
        soil: Tensor,
        upper_store: Tensor,
        lower_store: Tensor,
        cwh: Tensor,
        fc: Tensor,
        beta: Tensor,
        lp: Tensor,
        perc: Tensor,
        uzl: Tensor,
        k0: Tensor,
        k1: Tensor,
        k2: Tensor,
    ) -> Values:
        snow = snow + snowfall
        melt = thaw.clamp(-snow_water, snow)  # Below zero, it refreezes.
        snow, liquid = snow - melt, snow_water + melt + rain
        snow_water = liquid.minimum(cwh * snow)
        water = liquid - snow_water

        wetted = (soil + water - water * (soil / fc).clamp(DRIEST, 1) ** beta).minimum(fc)
        upper_store = upper_store + (water + soil - wetted).relu()
        evapotranspiration = wetted.minimum(potential_evapotranspiration * (wetted / (lp * fc)).clamp_max(1))

        percolation = upper_store.minimum(perc)
        upper_store, lower_store = upper_store - percolation, lower_store + percolation
        quick = k0 * (upper_store - uzl).relu()
        upper_flow, base_flow = quick + k1 * (upper_store - quick), k2 * lower_store
        return {
            "snow": snow,
            "snow_water": snow_water,
            "soil": wetted - evapotranspiration,
            "upper_store": upper_store - upper_flow,
            "lower_store": lower_store - base_flow,
            "evapotranspiration": evapotranspiration,
            "runoff": upper_flow + base_flow,
        }

    def after(self, runoff: Tensor, routing_shape: Tensor, routing_time: Tensor) -> Values:
        """Route each day's runoff over the days from then on, in the shares of a gamma density at their middles."""
        if routing_shape.stride(1) == routing_time.stride(1) == 0:  # They are constant, so one day's shares serve all.
            routing_shape, routing_time = routing_shape[:, :1], routing_time[:, :1]
        days = torch.arange(ROUTING_DAYS, device=runoff.device)[:, None, None] + 0.5
        shares = ((routing_shape - 1) * days.log() - days * (routing_shape / routing_time)).softmax(dim=0)
        discharge = shares[0] * runoff
        for lag, share in enumerate(shares[1 : runoff.shape[1]], start=1):
            discharge = discharge + F.pad(share * runoff, (lag, -lag))
        return {"discharge": discharge, "channel_store": (runoff - discharge).cumsum(dim=1)}


class CorrectedHBV(HBV):
    """HBV with a factor on precipitation, for the snow that gauges miss and the bias of a gridded product.

    Its water balance closes with the `corrected_precipitation`.
    """

    parameters = HBV.parameters | {"precipitation_factor": Parameter(1.0, 0.3, 2.5, "1", "scale of precipitation")}
    outputs = HBV.outputs | {
        "corrected_precipitation": Output(FLUX, long_name="precipitation after its correction", substance="water")
    }

    def before(  # type: ignore[override]
        self,
        precipitation: Tensor,
        temperature: Tensor,
        latitude: Tensor,
        time_of_year: Tensor,
        tt: Tensor,
        cfmax: Tensor,
        cfr: Tensor,
        pet_factor: Tensor,
        precipitation_factor: Tensor,
    ) -> Values:
        corrected = precipitation_factor * precipitation.clamp_min(0)
        fluxes = super().before(corrected, temperature, latitude, time_of_year, tt, cfmax, cfr, pet_factor)
        return fluxes | {"corrected_precipitation": corrected}
