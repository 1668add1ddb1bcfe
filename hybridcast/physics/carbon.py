"""Ecosystem respiration, and the partition of net exchange into respiration and photosynthesis."""

import torch
from torch import Tensor

from hybridcast.physics.process import RADIATION, TEMPERATURE, Forcing, Output, Parameter, Process, Values

REFERENCE_CELSIUS = 15.0
MEGAJOULES_PER_WATT_DAY = 0.0864
# °C: where Lloyd and Taylor's respiration would cease.
LLOYD_TAYLOR_ZERO = -46.02
# hPa: the vapour pressure deficit at which stomata begin to close.
CLOSING_DEFICIT = 10.0
NEE_ALIASES = ("NEE_VUT_REF", "NEE_CUT_REF", "NEE_PI", "fc")
Q10_FACTOR = Parameter(2.0, 1.0, 4.0, "1", "rise of respiration over 10 degrees")


def respiration(temperature: Tensor, rb: Tensor, q10: Tensor) -> Tensor:
    return rb * q10 ** ((temperature - REFERENCE_CELSIUS) / 10)


class Q10(Process):
    """R = rb · Q10^((T − 15) / 10) (van 't Hoff 1898; as a hybrid, Reichstein et al. 2022)."""

    forcings = {"temperature": TEMPERATURE}
    parameters = {"rb": Parameter(3.0, 0.0, 13.0, "umol m-2 s-1", "respiration at 15 degrees"), "q10": Q10_FACTOR}
    outputs = {
        "respiration": Output(
            "umol m-2 s-1",
            long_name="respiration",
            substance="carbon",
            aliases=("reco", "resp", "r", "RECO_NT_VUT_REF", "RECO_DT_VUT_REF"),
        )
    }

    def step(self, temperature: Tensor, rb: Tensor, q10: Tensor) -> Values:
        return {"respiration": respiration(temperature, rb, q10)}


class FluxPartition(Process):
    """NEE = R − GPP, with GPP = light-use efficiency × radiation (Monteith 1972).

    The efficiency falls in bright light, along the rectangular hyperbola of Lasslop et al. (2010). A constant one
    would fit the slope of that curve, and the uptake that this leaves out would be missing from both GPP and R.
    """

    caveat = (
        "Daily net exchange can't tell a steady uptake from less respiration, so flux_partition as a rule gives too "
        "little of both. With half-hourly files, use experiment=fluxnet_partition_half_hourly."
    )
    forcings = {"temperature": TEMPERATURE, "radiation": RADIATION}
    parameters = {
        "rb": Parameter(3.0, 0.0, 13.0, "g m-2 day-1", "carbon respired at 15 degrees"),
        "q10": Q10_FACTOR,
        "lue_max": Parameter(0.5, 0.0, 5.0, "g MJ-1", "carbon fixed for each unit of dim shortwave light"),
        "half_saturation": Parameter(200.0, 20.0, 2000.0, "W m-2", "radiation that halves the light-use efficiency"),
    }
    outputs = {
        "nee": Output(
            "g m-2 day-1",
            long_name="net ecosystem exchange of carbon",
            substance="carbon",
            aliases=NEE_ALIASES,
        ),
        "gpp": Output("g m-2 day-1", long_name="gross primary production of carbon", substance="carbon"),
        "respiration": Output("g m-2 day-1", long_name="ecosystem respiration of carbon", substance="carbon"),
        "lue": Output("g MJ-1", long_name="light-use efficiency"),
    }

    def step(
        self, temperature: Tensor, radiation: Tensor, rb: Tensor, q10: Tensor, lue_max: Tensor, half_saturation: Tensor
    ) -> Values:
        light = radiation.clamp_min(0)
        lue = lue_max / (1 + light / half_saturation)
        gpp = lue * light * MEGAJOULES_PER_WATT_DAY
        respired = respiration(temperature, rb, q10)
        return {"nee": respired - gpp, "gpp": gpp, "respiration": respired, "lue": lue}


class Lasslop(Process):
    """NEE = R − GPP by the half hour or hour, with the equations of Lasslop et al. (2010).

    R = rb · exp(E0 · (1 / (15 − T0) − 1 / (T − T0))), with T0 = −46.02 °C (Lloyd and Taylor 1994).
    GPP = α β Rg / (α Rg + β), where β = β0 · exp(−k · (VPD − 10 hPa)) in air that is drier than 10 hPa.

    Pyranometers read a few W m-2 in the dark, so radiation below `darkness` counts as none.

    Respiration learns from the night alone, as in Reichstein et al. (2005). Days have far more measurements, and would
    bend it to make up for whatever the light response lacks.
    """

    longest_step_seconds = 3600
    forcings = {
        "temperature": TEMPERATURE,
        "radiation": RADIATION,
        "vpd": Forcing(
            "hPa", -5, 150, long_name="vapour pressure deficit", reaches=1.0, aliases=("VPD_F", "VPD_PI", "VPD_PI_F")
        ),
    }
    parameters = {
        "rb": Parameter(3.0, 0.0, 25.0, "umol m-2 s-1", "respiration at 15 degrees"),
        "e0": Parameter(150.0, 50.0, 400.0, "K", "sensitivity of respiration to temperature"),
        "alpha": Parameter(0.05, 0.0, 0.25, "umol J-1", "carbon fixed for each unit of dim shortwave light"),
        "beta": Parameter(20.0, 0.0, 120.0, "umol m-2 s-1", "GPP in saturating light and moist air"),
        "k": Parameter(0.02, 0.0, 0.25, "hPa-1", "fall of beta with the vapour pressure deficit"),
        "darkness": Parameter(10.0, 0.0, 100.0, "W m-2", "radiation below which it is night"),
    }
    outputs = {
        "nee": Output("umol m-2 s-1", long_name="net ecosystem exchange", substance="carbon", aliases=NEE_ALIASES),
        "gpp": Output("umol m-2 s-1", long_name="gross primary production", substance="carbon"),
        "respiration": Output("umol m-2 s-1", long_name="ecosystem respiration", substance="carbon"),
    }

    def step(
        self,
        temperature: Tensor,
        radiation: Tensor,
        vpd: Tensor,
        rb: Tensor,
        e0: Tensor,
        alpha: Tensor,
        beta: Tensor,
        k: Tensor,
        darkness: Tensor,
    ) -> Values:
        is_dark = radiation < darkness
        warmth = (temperature - LLOYD_TAYLOR_ZERO).clamp_min(1)
        respired = rb * torch.exp(e0 * (1 / (REFERENCE_CELSIUS - LLOYD_TAYLOR_ZERO) - 1 / warmth))
        respired = torch.where(is_dark, respired, respired.detach())
        by_light = alpha * torch.where(is_dark, 0, radiation)
        capacity = beta * torch.exp(-k * (vpd - CLOSING_DEFICIT).clamp_min(0))
        gpp = by_light * capacity / (by_light + capacity).clamp_min(1e-6)
        return {"nee": respired - gpp, "gpp": gpp, "respiration": respired}
