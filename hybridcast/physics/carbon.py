"""Ecosystem respiration, and the partition of net exchange into respiration and photosynthesis."""

from torch import Tensor

from hybridcast.physics.process import RADIATION, TEMPERATURE, Output, Parameter, Process, Values

REFERENCE_CELSIUS = 15.0
MEGAJOULES_PER_WATT_DAY = 0.0864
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
            aliases=("NEE_VUT_REF", "NEE_CUT_REF", "NEE_PI", "fc"),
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
