"""Soil carbon in a steady state, which needs no time steps."""

from torch import Tensor

from hybridcast.physics.carbon import Q10_FACTOR, REFERENCE_CELSIUS
from hybridcast.physics.process import TEMPERATURE, Forcing, Output, Parameter, Process, Values


class SoilCarbon(Process):
    """One pool that decays as fast as litter feeds it (Olson 1963), at a rate that rises by Q10 over 10 degrees."""

    forcings = {
        "temperature": TEMPERATURE,
        "litter": Forcing("kg m-2 year-1", 0, 20, long_name="carbon input", substance="carbon", aliases=("npp",)),
    }
    parameters = {"base_rate": Parameter(0.05, 0.002, 0.5, "year-1", "rate of decay at 15 degrees"), "q10": Q10_FACTOR}
    outputs = {
        "soc": Output("kg m-2", long_name="stock of soil organic carbon", substance="carbon"),
        "age": Output("year", long_name="mean age of the carbon"),
    }

    def step(self, temperature: Tensor, litter: Tensor, base_rate: Tensor, q10: Tensor) -> Values:
        rate = base_rate * q10 ** ((temperature - REFERENCE_CELSIUS) / 10)
        return {"soc": litter / rate, "age": 1 / rate}
