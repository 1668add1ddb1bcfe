"""The demo's simulated weather: forced barotropic vorticity on a sphere, which carries a temperature about.

    ∂ζ/∂t = −J(ψ, ζ + f) − (ζ − ζ*) / τ + growth − diffusion,    ζ = ∇²ψ
    ∂T/∂t = −J(ψ, T) − (T − T*(latitude, season)) / τ' − diffusion

ζ* is two westerly jets. Eddies of middling size grow until they reach a set strength, which stands in for baroclinic
instability, so the flow is chaotic although nothing random happens after the start. Lengths are in Earth radii and
times in days. Spectral coefficients are (field, m, n): the zonal and the total wavenumber.
"""

import logging
from pathlib import Path

import numpy as np
import xarray as xr
from numpy.polynomial import legendre

from hybridcast.core.cache import current_cache

log = logging.getLogger(__name__)

# Raise this with any change to the simulation, so that an older cached file is not used.
VERSION = 1
TRUNCATION = 15
OMEGA = 2 * np.pi
METRES_PER_SECOND = 86400 / 6.371e6
STEPS_PER_OUTPUT, OUTPUTS_PER_DAY = 6, 4
SPIN_UP_DAYS = 60
DRAG_DAYS, COOLING_DAYS, DIFFUSION_DAYS, GROWTH_DAYS = 5.0, 3.0, 0.5, 0.5
JET_SPEED = 25.0  # m/s
EDDY_VORTICITY = 1.6  # per day: the root mean square at which growth stops
LATITUDES = np.linspace(84.375, -84.375, 16)
LONGITUDES = np.arange(32) * 11.25


class Sphere:
    """Spherical-harmonic transforms on a Gaussian grid fine enough that products don't alias."""

    def __init__(self) -> None:
        self.mu, weights = legendre.leggauss((3 * TRUNCATION + 3) // 2)
        self.columns = 2 * len(self.mu)
        self.m, self.n = np.ogrid[: TRUNCATION + 1, : TRUNCATION + 1]
        values, slopes = _legendre(self.mu)
        self.to_gradient = np.concatenate([1j * self.m[..., None] * values, slopes], axis=2).astype(np.complex64)
        self.from_rows = (values * weights).swapaxes(1, 2).astype(np.complex64)
        self.laplacian = -self.n * (self.n + 1.0)
        self.inverse_laplacian = np.divide(1, self.laplacian, out=np.zeros_like(self.laplacian), where=self.n > 0)

    def analyse(self, fields: np.ndarray) -> np.ndarray:
        waves = np.fft.rfft(fields, norm="forward")[..., : TRUNCATION + 1]
        return (waves.transpose(2, 0, 1) @ self.from_rows).swapaxes(0, 1)

    def zonal(self, profile: np.ndarray) -> np.ndarray:
        return self.analyse(np.tile(profile[None, :, None], self.columns))[0]

    def advection(self, fields: np.ndarray) -> np.ndarray:
        """Return the spectral coefficients of −J(ψ, q) for each field q after the first, which is ψ."""
        waves = (fields.astype(np.complex64).swapaxes(0, 1) @ self.to_gradient).transpose(1, 2, 0)
        gradient = np.fft.irfft(waves, self.columns, norm="forward")
        east, north = gradient[:, : len(self.mu)], gradient[:, len(self.mu) :]
        return self.analyse(north[0] * east[1:] - east[0] * north[1:])


def demo_file() -> Path:
    """Return the cached file of three simulated years, which takes a few seconds to make on first use."""

    def write(draft: Path) -> None:
        log.info("Simulating the demo's atmosphere, once, into %s", current_cache().folder / "demo")
        simulate().to_netcdf(draft, engine="netcdf4")

    return current_cache().entry("demo", f"simulated_atmosphere_v{VERSION}.nc", write)


def simulate(days: int = 1095, seed: int = 0) -> xr.Dataset:
    """Simulate 6-hourly `msl` and `t2m` from the start of 2001, in the layout of a CDS download."""
    random = np.random.default_rng(seed)
    sphere = Sphere()
    states = _integrate(sphere, days, random)
    day = np.arange(len(states))[:, None, None] / OUTPUTS_PER_DAY
    latitude, longitude = np.radians(LATITUDES)[:, None], np.radians(LONGITUDES)
    # Geostrophic balance, p = ρ f ψ, for a surface wind a third as strong as the flow.
    stream = _on_output_grid(states[:, 0] * sphere.inverse_laplacian) * 6.371e6 / METRES_PER_SECOND
    pressure = 1.2 * 1.458e-4 * np.sin(latitude) * stream / 3
    pressure += 101325 - (pressure * np.cos(latitude)).mean() / np.cos(latitude).mean()
    land = (1 + np.tanh(2 * _on_output_grid(_random_field(sphere, random, 2, 5)))) / 2
    afternoon = np.cos(2 * np.pi * (day - 15 / 24) + longitude)
    temperature = _on_output_grid(states[:, 1]) + (0.5 + 3.5 * land) * np.cos(latitude) * afternoon
    return _in_cds_layout(pressure, temperature)


def _integrate(sphere: Sphere, days: int, random: np.random.Generator) -> np.ndarray:
    """Integrate vorticity and temperature by third-order Adams-Bashforth steps, giving (time, field, m, n)."""
    mu = sphere.mu
    dt = 1 / (OUTPUTS_PER_DAY * STEPS_PER_OUTPUT)
    planetary = sphere.zonal(2 * OMEGA * mu)
    # The vorticity of u = U sin²(2 latitude).
    jets = sphere.zonal(-4 * JET_SPEED * METRES_PER_SECOND * np.sqrt(1 - mu**2) * mu * (2 - 5 * mu**2))
    unstable = (sphere.m >= 2) & (sphere.n >= 5) & (sphere.n <= 8)
    target = np.stack([jets, sphere.zonal(301 - 45 * mu**2)])
    summer = np.stack([0 * jets, sphere.zonal(14 * mu)])
    relaxation = 1 / np.array([DRAG_DAYS, COOLING_DAYS])[:, None, None]
    diffusion = np.exp(-dt / DIFFUSION_DAYS * (sphere.laplacian / sphere.laplacian.min()) ** 3)

    state = target + np.stack([0.5 * _random_field(sphere, random, 3, 10), 0 * jets])
    states = np.empty((days * OUTPUTS_PER_DAY, *state.shape), np.complex64)
    older = old = np.zeros_like(state)
    for step in range(-round(SPIN_UP_DAYS / dt), len(states) * STEPS_PER_OUTPUT):
        if step >= 0 and step % STEPS_PER_OUTPUT == 0:
            states[step // STEPS_PER_OUTPUT] = state
        season = np.cos(2 * np.pi * (step * dt - 195) / 365)
        carried = sphere.advection(np.array([state[0] * sphere.inverse_laplacian, state[0] + planetary, state[1]]))
        new = carried + relaxation * (target + season * summer - state)
        eddies = state[0] * unstable
        new[0] += eddies * (1 - np.vdot(eddies, eddies).real / EDDY_VORTICITY**2) / GROWTH_DAYS
        state = diffusion * (state + dt / 12 * (23 * new - 16 * old + 5 * older))
        older, old = old, new
    return states


def _legendre(mu: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the unit-norm associated Legendre functions and their derivatives as (m, n, point), zero for n < m."""
    values, slopes = np.zeros((2, TRUNCATION + 1, TRUNCATION + 1, len(mu)))
    for n in range(TRUNCATION + 1):
        for m in range(n + 1):
            polynomial = legendre.Legendre.basis(n).deriv(m)
            scale = np.sqrt((n + 0.5) / np.arange(n - m + 1.0, n + m + 1).prod()) * (1 - mu**2) ** (m / 2)
            values[m, n] = scale * polynomial(mu)
            slopes[m, n] = scale * polynomial.deriv()(mu) - m * mu / (1 - mu**2) * values[m, n]
    return values, slopes


def _random_field(sphere: Sphere, random: np.random.Generator, lowest: int, highest: int) -> np.ndarray:
    """Draw a random field of unit variance and no zonal mean, within a band of total wavenumbers."""
    band = (sphere.m >= 1) & (sphere.m <= sphere.n) & (sphere.n >= lowest) & (sphere.n <= highest)
    return band * np.exp(2j * np.pi * random.random(band.shape)) / np.sqrt(band.sum())


def _on_output_grid(coefficients: np.ndarray) -> np.ndarray:
    values, _ = _legendre(np.sin(np.radians(LATITUDES)))
    return np.fft.irfft(np.einsum("...mn,mnj->...jm", coefficients, values), len(LONGITUDES), norm="forward")


def _in_cds_layout(pressure: np.ndarray, temperature: np.ndarray) -> xr.Dataset:
    dims = ("valid_time", "latitude", "longitude")
    times = np.datetime64("2001-01-01", "ns") + np.arange(len(pressure)) * np.timedelta64(24 // OUTPUTS_PER_DAY, "h")
    msl = {"long_name": "Simulated mean sea level pressure", "standard_name": "air_pressure_at_mean_sea_level"}
    t2m = {"long_name": "Simulated 2 metre temperature", "standard_name": "air_temperature"}
    weather = xr.Dataset(
        {
            "msl": (dims, pressure.astype(np.float32), msl | {"units": "Pa", "GRIB_stepType": "instant"}),
            "t2m": (dims, temperature.astype(np.float32), t2m | {"units": "K", "GRIB_stepType": "instant"}),
        },
        {
            "number": ((), 0, {"standard_name": "realization", "units": "1"}),
            "valid_time": ("valid_time", times, {"standard_name": "time", "long_name": "time"}),
            "latitude": ("latitude", LATITUDES, {"standard_name": "latitude", "units": "degrees_north"}),
            "longitude": ("longitude", LONGITUDES, {"standard_name": "longitude", "units": "degrees_east"}),
            "expver": ("valid_time", np.full(len(times), "0001")),
        },
        {
            "Conventions": "CF-1.7",
            "title": "A simulated atmosphere for hybridcast's demo. It is not real weather.",
            "simulated": "forced barotropic vorticity, with temperature as a tracer",
        },
    )
    weather["valid_time"].encoding = {"units": "seconds since 1970-01-01", "calendar": "proleptic_gregorian"}
    return weather
