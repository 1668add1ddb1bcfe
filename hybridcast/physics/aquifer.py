"""A well's head, from snow, soil moisture and linear reservoirs.

Snow and soil are simpler forms of HBV's. As in the time series models of groundwater hydrology, the head is a sum of
responses to the recharge, which flattens above the level at which drains or the surface take the water.
"""

import torch.nn.functional as F
from torch import Tensor

from hybridcast.physics.hbv import DRIEST, FLUX, SNOW, SOIL, rain_and_snowfall
from hybridcast.physics.process import PRECIPITATION, TEMPERATURE, Forcing, Output, Parameter, Process, State, Values

GAIN = "day mm-1"
STRESS = 0.5  # Below this wetness of the soil, evaporation falls short of the potential.
# The responses are departures from this wetness and this recharge in mm a day, so that a gain hardly moves the mean.
USUAL_WETNESS, USUAL_RECHARGE = 0.7, 1.0
DRAIN_SHARPNESS = 3.0


class Aquifer(Process):
    """A daily model of the head. Levels and gains are in standard deviations of the well's own record."""

    step_seconds = 86_400
    memory_steps = 0
    forcings = {
        "precipitation": PRECIPITATION,
        "temperature": TEMPERATURE,
        "evaporation": Forcing(
            FLUX, -1, 30, long_name="potential evaporation", substance="water", aliases=("pet", "et")
        ),
    }
    parameters = {
        "tt": Parameter(0.0, -4.0, 4.0, "degC", "threshold temperature of snow and melt"),
        "cfmax": Parameter(2.5, 0.3, 10.0, "mm day-1 K-1", "degree-day factor"),
        "fc": Parameter(200.0, 20.0, 800.0, "mm", "capacity of the soil"),
        "beta": Parameter(3.0, 0.3, 12.0, "1", "shape of the recharge curve"),
        "pet_factor": Parameter(0.8, 0.05, 2.0, "1", "scale of potential evaporation"),
        "uptake": Parameter(0.3, 0.0, 1.0, "1", "share of the unmet evaporation that groundwater supplies"),
        "fast_time": Parameter(5.0, 0.2, 100.0, "day", "response time of the reservoir that recharge enters"),
        "medium_time": Parameter(20.0, 1.0, 150.0, "day", "response time of the medium reservoir"),
        "slow_time": Parameter(80.0, 10.0, 250.0, "day", "response time of the slow reservoir"),
        "fast_gain": Parameter(0.15, 0.0, 5.0, GAIN, "rise of the head with the fast response"),
        "medium_gain": Parameter(0.3, 0.0, 5.0, GAIN, "rise of the head with the medium response"),
        "slow_gain": Parameter(0.4, 0.0, 5.0, GAIN, "rise of the head with the slow response"),
        "soil_gain": Parameter(1.0, 0.0, 15.0, "1", "rise of the head from a dry to a full soil"),
        "level": Parameter(0.0, -4.0, 4.0, "1", "head at the usual wetness and recharge"),
        "drain_level": Parameter(0.5, -3.0, 4.0, "1", "level at which the head's slope changes"),
        "drain_slope": Parameter(0.8, 0.01, 2.5, "1", "slope of the head above that level"),
        "correction": Parameter(0.0, -4.0, 4.0, "1", "what else moves the head, such as a river or pumping"),
    }
    states = {
        "snow": SNOW,
        "soil": SOIL,
        "fast": State(FLUX, USUAL_RECHARGE, long_name="fast response to recharge"),
        "medium": State(FLUX, USUAL_RECHARGE, long_name="medium response to recharge"),
        "slow": State(FLUX, USUAL_RECHARGE, long_name="slow response to recharge"),
    }
    outputs = {
        "head": Output("m", long_name="hydraulic head", standardised=True, aliases=("gwl", "groundwater_level")),
        "recharge": Output(FLUX, long_name="recharge, less the uptake from groundwater", substance="water"),
    }

    def before(
        self,
        precipitation: Tensor,
        temperature: Tensor,
        evaporation: Tensor,
        tt: Tensor,
        cfmax: Tensor,
        pet_factor: Tensor,
        fast_time: Tensor,
        medium_time: Tensor,
        slow_time: Tensor,
    ) -> Values:
        warmth = temperature - tt
        rain, snowfall = rain_and_snowfall(precipitation, warmth)
        return {
            "rain": rain,
            "snowfall": snowfall,
            "thaw": cfmax * warmth.relu(),
            "demand": pet_factor * evaporation.clamp_min(0),
            "fast_rate": 1 / (1 + fast_time),
            "medium_rate": 1 / (1 + medium_time),
            "slow_rate": 1 / (1 + slow_time),
        }

    def step(
        self,
        rain: Tensor,
        snowfall: Tensor,
        thaw: Tensor,
        demand: Tensor,
        snow: Tensor,
        soil: Tensor,
        fast: Tensor,
        medium: Tensor,
        slow: Tensor,
        fc: Tensor,
        beta: Tensor,
        uptake: Tensor,
        fast_rate: Tensor,
        medium_rate: Tensor,
        slow_rate: Tensor,
    ) -> Values:
        snow = snow + snowfall
        melt = snow.minimum(thaw)
        water, wetness = rain + melt, (soil / fc).clamp(DRIEST, 1)
        offered = soil + water
        wetted = (offered - water * wetness**beta).minimum(fc)
        evaporated = wetted.minimum(demand * (wetness / STRESS).clamp_max(1))
        recharge = offered - wetted - uptake * (demand - evaporated)
        fast = fast + fast_rate * (recharge - fast)
        return {
            "snow": snow - melt,
            "soil": wetted - evaporated,
            "fast": fast,
            "medium": medium + medium_rate * (fast - medium),
            "slow": slow + slow_rate * (fast - slow),
            "recharge": recharge,
        }

    def after(
        self,
        soil: Tensor,
        fast: Tensor,
        medium: Tensor,
        slow: Tensor,
        fc: Tensor,
        soil_gain: Tensor,
        fast_gain: Tensor,
        medium_gain: Tensor,
        slow_gain: Tensor,
        level: Tensor,
        drain_level: Tensor,
        drain_slope: Tensor,
        correction: Tensor,
    ) -> Values:
        undrained = level + soil_gain * (soil / fc - USUAL_WETNESS)
        for gain, response in ((fast_gain, fast), (medium_gain, medium), (slow_gain, slow)):
            undrained = undrained + gain * (response - USUAL_RECHARGE)
        above_drains = F.softplus(undrained - drain_level, DRAIN_SHARPNESS)
        return {"head": undrained + (drain_slope - 1) * above_drains + correction}
