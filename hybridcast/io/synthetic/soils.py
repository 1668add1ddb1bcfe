"""Made-up soil samples, whose carbon is in balance between litter and a decay that rises with the temperature."""

from pathlib import Path

import numpy as np
import pandas as pd

from hybridcast.core.cache import current_cache

VERSION = 1
PLOTS_PER_SITE = 4
# Each land use's factors of the litter and of the rate of decay.
LAND_USES = {"cropland": (0.7, 1.4), "grassland": (1.0, 0.85), "forest": (1.3, 1.0), "wetland": (1.1, 0.55)}
# The shares of the samples that lack each column.
GAPS = {"ph": 0.05, "soc (kg/m2)": 0.1, "age (year)": 0.6}


def simulate_soils(q10: float, rows: int, seed: int = 0) -> pd.DataFrame:
    """Simulate plots that lie in fours at sites across Europe.

    Cold sites are wetter, more acid and less often farmed, all of which slows decay. A model with one rate for all
    soils takes that for an effect of the temperature, and finds too high a Q10.
    """
    random = np.random.default_rng(seed)
    site = np.arange(rows) // PLOTS_PER_SITE

    def by_site(values: np.ndarray, scatter: float) -> np.ndarray:
        return values[site] + scatter * random.standard_normal(rows)

    sites = site[-1] + 1
    latitude, longitude = by_site(random.uniform(38, 66, sites), 0.02), by_site(random.uniform(-8, 30, sites), 0.03)
    temperature = 17 - 0.6 * (latitude - 38) + by_site(random.normal(0, 2, sites), 0.3)
    rain = np.exp(6.6 - 0.02 * (temperature - 9) + by_site(random.normal(0, 0.3, sites), 0.03))
    clay = 60 * by_site(random.beta(2, 3, sites), 0.05).clip(0.03, 1)
    ph = (6 + 0.08 * (temperature - 9) - np.log(rain / 750) + random.normal(0, 0.6, rows)).clip(3.5, 8.5)
    odds = np.outer(temperature - 9, [0.12, 0.02, -0.06, -0.12]) + np.array([0, 0, 0.2, -1])
    use = (odds + random.gumbel(size=odds.shape)).argmax(axis=1)
    litter_factor, decay_factor = np.array(list(LAND_USES.values()))[use].T
    litter = 0.35 * litter_factor * np.sqrt(rain / 750) * random.lognormal(0, 0.25, rows)
    base_rate = 0.09 * decay_factor * np.exp(-0.018 * (clay - 25)) / (1 + np.exp(-1.2 * (ph - 4)))
    base_rate /= 1 + (rain / 2000) ** 2
    rate = base_rate * q10 ** ((temperature - 15) / 10)
    table = pd.DataFrame(
        {
            "sample_id": [f"{row:05}" for row in range(1, rows + 1)],
            "site": [f"S{number:04}" for number in site + 1],
            "latitude": latitude,
            "longitude": longitude,
            "temperature (degC)": temperature,
            "precipitation (mm)": rain,
            "litter (kg/m2/year)": litter,
            "clay (%)": clay,
            "ph": ph,
            "slope (degree)": random.gamma(2, 3, rows),  # It has no effect.
            "land_use": np.array(list(LAND_USES))[use],
            "soc (kg/m2)": litter / rate * (1 + 0.12 * random.standard_normal(rows)),
            "age (year)": 1 / rate * (1 + 0.15 * random.standard_normal(rows)),
        }
    )
    return table.assign(**{name: table[name].mask(random.random(rows) < share) for name, share in GAPS.items()})


def soils_file(q10: float, rows: int, seed: int) -> Path:
    def write(draft: Path) -> None:
        simulate_soils(q10, rows, seed).to_csv(draft, index=False, float_format="%.4f")

    return current_cache().entry("demo", f"soils-{q10}-{rows}-{seed}-v{VERSION}.csv", write)
