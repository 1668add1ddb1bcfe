"""Cell areas, from edges that lie halfway between the centres."""

import numpy as np

from hybridcast.core.domain import unit_vectors


def edges(centres: np.ndarray) -> np.ndarray:
    """Compute the n + 1 edges of n cells along the first axis. The outer edges are extrapolated."""
    if len(centres) == 1:
        return np.concatenate([centres - 0.5, centres + 0.5])
    padded = np.concatenate([2 * centres[:1] - centres[1:2], centres, 2 * centres[-1:] - centres[-2:-1]])
    return (padded[:-1] + padded[1:]) / 2


def on_sphere(latitude: np.ndarray, longitude: np.ndarray, periodic: bool) -> np.ndarray:
    """Compute (y, x) areas from increasing 1-D angles in degrees, about the true pole or a rotated one."""
    bounds = edges(latitude).clip(-90, 90)
    for end, pole in ((0, -90), (-1, 90)):
        # The last row of a global Gaussian grid stops a little short of the pole, with no room for another.
        if periodic and abs(pole - bounds[end]) < 0.99 * abs(bounds[end] - latitude[end]):
            bounds[end] = pole
    if periodic:
        widths = np.diff(edges(np.r_[longitude[-1] - 360, longitude, longitude[0] + 360]))[1:-1]
    else:
        widths = np.diff(edges(longitude))
    return np.outer(np.diff(np.sin(np.radians(bounds))), np.radians(widths))


def curvilinear(latitude: np.ndarray, longitude: np.ndarray) -> np.ndarray:
    """Compute (y, x) areas from 2-D centres, in three dimensions so that poles and the date line need no care."""
    if min(latitude.shape) < 2:
        return np.ones(latitude.shape)
    corners = edges(edges(unit_vectors(latitude, longitude)).swapaxes(0, 1)).swapaxes(0, 1)
    corners /= np.linalg.norm(corners, axis=-1, keepdims=True)
    diagonals = corners[1:, 1:] - corners[:-1, :-1], corners[1:, :-1] - corners[:-1, 1:]
    areas = np.linalg.norm(np.cross(*diagonals), axis=-1) / 2
    # Ocean models leave the coordinates of some land cells missing.
    known = np.isfinite(areas)
    return np.where(known, areas, np.median(areas[known]) if known.any() else 1.0)


def is_periodic(latitude: np.ndarray, longitude: np.ndarray) -> bool:
    """Tell whether the last column of a curvilinear grid is the first one's neighbour."""
    if latitude.shape[1] < 4:
        return False
    first, before_last, last = (unit_vectors(latitude[:, i], longitude[:, i]) for i in (0, -2, -1))
    across, step = (np.nansum(np.linalg.norm(last - other, axis=-1)) for other in (first, before_last))
    return bool(0.5 * step < across < 1.5 * step)
