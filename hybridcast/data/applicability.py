"""The area of applicability (Meyer and Pebesma 2021): the places that are like those which a model was trained on.

A place's dissimilarity index is the distance from its predictors to the nearest of training, over the mean distance
within training. The threshold is the largest index, outliers aside, that a training place has from other groups.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from hybridcast.core.categories import code_of

# So many samples of training are stored, at most.
MAX_SAMPLES = 3000
SAMPLES_AT_A_TIME = 512
# Distances are computed in float32, which rounds them by about this much.
ROUNDING = 2e-3


@dataclass(frozen=True, eq=False)
class Applicability:
    """Samples of training's predictors, and the index beyond which a place counts as outside.

    Values are (sample, variable), in the files' units and with codes for categories. All variables count alike.
    """

    names: tuple[str, ...]
    classes: dict[str, list[str]]  # The labels of each category.
    centre: np.ndarray  # (variable,)
    scale: np.ndarray  # (variable,)
    samples: np.ndarray = field(default_factory=lambda: np.empty((0, 0), np.float32))
    mean_distance: float = 1.0
    threshold: float = 0.0

    @classmethod
    def fit(
        cls,
        names: Sequence[str],
        values: np.ndarray,
        classes: Mapping[str, Collection[str]],
        groups: np.ndarray,
        places: np.ndarray | None = None,
    ) -> "Applicability | None":
        """Fit on training's samples, of which those in one of the `groups` are held out together.

        A place may have several samples. With a single group there is nothing to measure, and the result is None.
        """
        kept = np.sort(np.random.default_rng(0).permutation(len(values))[:MAX_SAMPLES])
        values, groups, places = values[kept], groups[kept], kept if places is None else places[kept]
        if len(np.unique(groups)) < 2:
            return None
        present = np.ma.masked_invalid(values.astype(np.float64))
        centre, spread = present.mean(axis=0).filled(0.0), present.std(axis=0).filled(0.0)
        # What is constant in training is measured against its own size.
        scale = np.where(spread > 1e-6 * np.abs(centre), spread, np.where(centre != 0, np.abs(centre), 1.0))
        labels = {name: list(each) for name, each in classes.items() if each}
        fitted = cls(tuple(names), labels, centre, scale, values.astype(np.float32))
        points = fitted.points(fitted.samples)
        total, nearest = 0.0, np.empty(len(points))
        for part in _parts(len(points)):
            distances = np.sqrt(_squared_distances(points[part], points))
            total += float(distances.sum(dtype=np.float64))
            nearest[part] = np.where(groups[part, None] == groups, np.inf, distances).min(axis=1)
        mean_distance = max(total / (len(points) * (len(points) - 1)), ROUNDING)
        positions = np.unique(places, return_inverse=True)[1]
        indices = np.bincount(positions, nearest) / np.bincount(positions) / mean_distance
        lower, upper = np.quantile(indices, [0.25, 0.75])
        whisker = min(indices.max(), upper + 1.5 * (upper - lower))
        return replace(fitted, mean_distance=mean_distance, threshold=float(whisker + ROUNDING))

    def _indicators(self, values: np.ndarray, name: str) -> np.ndarray:
        codes = np.array([code_of(label) for label in self.classes[name]], np.float32)
        return values[:, self.names.index(name), None] == codes

    def points(self, values: np.ndarray) -> np.ndarray:
        """Standardise the numbers, with 0 for missing ones, and turn the categories into indicators.

        Two classes then lie as far apart as two random values of a number do.
        """
        numeric = [name not in self.classes for name in self.names]
        numbers = np.nan_to_num((values - self.centre) / self.scale)[:, numeric]
        return np.hstack([numbers, *(self._indicators(values, name) for name in self.classes)], dtype=np.float32)

    def dissimilarity(self, values: np.ndarray) -> np.ndarray:
        """Return each sample's index. A class that training never saw adds the threshold, and so lies outside."""
        points, reference = self.points(values), self.points(self.samples)
        nearest = np.empty(len(points), int)
        for part in _parts(len(points)):
            nearest[part] = _squared_distances(points[part], reference).argmin(axis=1)
        distances = np.linalg.norm(points - reference[nearest], axis=1)  # The squares are rounded too much near 0.
        is_unseen = np.zeros(len(values), bool)
        for name in self.classes:
            is_unseen |= ~self._indicators(values, name).any(axis=1) & ~np.isnan(values[:, self.names.index(name)])
        return distances / self.mean_distance + self.threshold * is_unseen


def _parts(count: int) -> list[slice]:
    return [slice(start, start + SAMPLES_AT_A_TIME) for start in range(0, count, SAMPLES_AT_A_TIME)]


def _squared_distances(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the (point, other) squared distances."""
    squares = points @ (-2 * others.T)
    squares += np.square(others).sum(axis=1)
    squares += np.square(points).sum(axis=1, keepdims=True)
    return squares.clip(min=0, out=squares)
