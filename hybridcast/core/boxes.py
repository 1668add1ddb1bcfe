"""Boxes of latitude and longitude, and those that are known by name."""

import re
from typing import NamedTuple

import numpy as np

from hybridcast.core.domain import wrap_longitude

# A centre up to this many degrees beyond an edge counts as on it. float32 holds a longitude near 360 to about 3e-5.
TOLERANCE = 1e-4


class Box(NamedTuple):
    """A box in degrees. It runs eastward from `west` to `east`, which may be in either convention of longitude."""

    south: float = -90
    north: float = 90
    west: float = 0
    east: float = 360

    @property
    def width(self) -> float:
        return 360 if self.east - self.west >= 360 else (self.east - self.west) % 360

    def contains(self, latitude: np.ndarray, longitude: np.ndarray) -> np.ndarray:
        """Mark the positions that lie in the box or on its edge."""
        eastward = wrap_longitude(longitude, self.west - TOLERANCE) - self.west
        in_band = (latitude >= self.south - TOLERANCE) & (latitude <= self.north + TOLERANCE)
        return in_band & (eastward <= self.width + TOLERANCE)

    def __str__(self) -> str:
        if self == Box():
            return "the globe"
        band = "–".join(_degrees(each, "SN") for each in (self.south, self.north))
        if self.width == 360:
            return band
        ends = wrap_longitude(np.array([self.west, self.east]), -180)
        return f"{band}, {'–'.join(_degrees(each, 'WE') for each in ends)}"


def _degrees(value: float, sides: str) -> str:
    return f"{abs(value):g}°" + ("" if value % 180 == 0 else sides[int(value > 0)])


# The indices of these boxes are of the sea's surface temperature.
OCEAN_BOXES = {
    "nino12": Box(-10, 0, -90, -80),
    "nino3": Box(-5, 5, -150, -90),
    "nino34": Box(-5, 5, -170, -120),
    "nino4": Box(-5, 5, 160, -150),
    "iod_west": Box(-10, 10, 50, 70),
    "iod_east": Box(-10, 0, 90, 110),
    "atl3": Box(-3, 3, -20, 0),
    "tna": Box(5.5, 23.5, -57.5, -15),
    "tsa": Box(-20, 0, -30, 10),
    "north_atlantic": Box(0, 60, -80, 0),
}
ZONES = {"northern_extratropics": Box(20, 90), "tropics": Box(-20, 20), "southern_extratropics": Box(-90, -20)}
BOXES = {
    "global": Box(),
    **OCEAN_BOXES,
    **ZONES,
    "northern_hemisphere": Box(0, 90),
    "southern_hemisphere": Box(-90, 0),
    "arctic": Box(60, 90),
    "antarctic": Box(-90, -60),
    "europe": Box(35, 75, -12.5, 42.5),
    "north_america": Box(25, 60, -120, -75),
    "east_asia": Box(25, 60, 102.5, 150),
}
SPELLINGS = {name.replace("_", ""): name for name in BOXES} | {"globe": "global", "globalmean": "global"}


def known_box(name: str) -> str | None:
    """Return the key in `BOXES` of a name such as `nino34`, `Niño3.4` or `NINO1+2`, if it has one."""
    return SPELLINGS.get(re.sub(r"[\s._+-]", "", name.lower().replace("ñ", "n")))
