"""The domain: the places that one time step of a record covers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np


class Domain(ABC):
    """What one time step covers: a `Site`, or the cells of a `Grid`. Values are (..., variable, *shape)."""

    dims: ClassVar[tuple[str, ...]]
    noun: ClassVar[str]  # What messages call data on such a domain.
    # Whether a step without any value counts as observed, so that windows pass over it. Otherwise it is a gap.
    keeps_empty_steps: ClassVar[bool]

    @property
    @abstractmethod
    def weights(self) -> np.ndarray:
        """Return the (*shape) weight of each place in a spatial mean."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.weights.shape

    @abstractmethod
    def boundary(self, cells: int) -> np.ndarray:
        """Mark the (*shape) places that lie within so many cells of an edge."""

    @abstractmethod
    def matches(self, other: "Domain") -> bool:
        """Tell whether another domain covers the same places in the same order."""

    @abstractmethod
    def place(self, site: str, position: tuple[int, ...]) -> str:
        """Name the place of the value at a position in a site's (..., *shape) array."""

    @abstractmethod
    def extent(self, sites: int) -> str:
        """Count in words the places that so many sites' records cover."""

    def describe(self, sites: int) -> str:
        """Say which places so many sites' records cover."""
        return self.extent(sites)


@dataclass(frozen=True)
class Site(Domain):
    """One station or catchment, which has a single value of each variable at each step."""

    dims = ()
    noun = "site series"
    keeps_empty_steps = True

    @property
    def weights(self) -> np.ndarray:
        return np.ones((), np.float32)

    def boundary(self, cells: int) -> np.ndarray:
        """Mark the site as lying within a boundary of any width, since it has no interior."""
        return np.array(cells > 0)

    def matches(self, other: Domain) -> bool:
        return isinstance(other, Site)

    def place(self, site: str, position: tuple[int, ...]) -> str:
        return site

    def extent(self, sites: int) -> str:
        return "1 site" if sites == 1 else f"{sites:,} sites"

    def __str__(self) -> str:
        return self.noun
