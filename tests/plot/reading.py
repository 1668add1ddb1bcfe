"""Reading a figure back."""

import numpy as np


def panels(figure):
    """Each map's values, by its title and its note."""
    maps = [axes for axes in figure.axes if axes.get_title("left")]
    return {(axes.get_title("left"), note(axes)): axes.collections[0].get_array().filled(np.nan) for axes in maps}


def note(axes):
    return next((text.get_text() for text in axes.texts if hasattr(text, "xycoords")), "")


def titles(figure):
    return [axes.get_title("left") for axes in figure.axes if axes.get_title("left")]


def bars(figure):
    return [axes.get_xlabel().replace("\xa0", " ") for axes in figure.axes if axes.get_xlabel()]


def facts(figure):
    return figure.texts[-1].get_text().replace("\n", " · ")


def lines(axes):
    return {line.get_label(): line for line in axes.lines}


def as_drawn(field):
    """A global map from south to north, and from the date line eastward."""
    turned = field.assign_coords(longitude=(field["longitude"] + 180) % 360 - 180)
    return turned.sortby(["latitude", "longitude"]).to_numpy()
