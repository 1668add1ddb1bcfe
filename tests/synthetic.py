"""Small simulated data sets. Their sizes are uneven and their scales unlike, which shows up swapped axes and names."""

import itertools

import numpy as np
import pandas as pd
import xarray as xr
from PIL import Image

SITES = ("007", "01013500", "birch", "cedar", "hazel")


def maps(steps=120, freq="6h", start="2001-01-01", calendar="standard", seed=0):
    """A global grid of 5 × 8 cells on which `msl` and `t2m` drift east, a cell a step."""
    random = np.random.default_rng(seed)
    dims = ("time", "latitude", "longitude")

    def drifting():
        fields = [random.standard_normal((5, 8))]
        for _ in range(steps - 1):
            fields.append(0.95 * np.roll(fields[-1], 1, axis=1) + 0.3 * random.standard_normal((5, 8)))
        return np.array(fields, np.float32)

    return xr.Dataset(
        {
            "msl": (dims, 101_300 + 900 * drifting(), {"units": "Pa", "long_name": "simulated pressure"}),
            "t2m": (dims, 280 + 7 * drifting(), {"units": "K", "standard_name": "air_temperature"}),
        },
        {
            "time": xr.date_range(start, periods=steps, freq=freq, calendar=calendar),
            "latitude": ("latitude", [72.0, 36, 0, -36, -72], {"units": "degrees_north"}),
            "longitude": ("longitude", np.arange(8) * 45.0, {"units": "degrees_east"}),
        },
        {"simulated": "drifting noise"},
    )


def sites(steps=200, freq="1D", start="2001-01-01", calendar="standard", seed=0, ids=SITES):
    """Linear stores: `rain` fills them, `flow` leaves at the site's `rate`, and `level` is what stays."""
    random = np.random.default_rng(seed)
    rate = np.linspace(0.3, 0.7, len(ids))
    rain = random.gamma(0.8, 5.0, (len(ids), steps))
    store = np.empty_like(rain)
    for step in range(steps):
        store[:, step] = rain[:, step] + (1 - rate) * (store[:, step - 1] if step else 4.0)
    series = {
        "flow": (store * rate[:, None], "mm day-1"),
        "level": (100 + 3 * store * (1 - rate[:, None]), "mm"),
        "rain": (rain, "mm day-1"),
        "wind": (random.normal(4, 1, rain.shape), "m s-1"),
    }
    return xr.Dataset(
        {name: (("site", "time"), values.astype("f4"), {"units": units}) for name, (values, units) in series.items()}
        | {"rate": ("site", rate, {"units": "1"})},
        {"site": list(ids), "time": xr.date_range(start, periods=steps, freq=freq, calendar=calendar)},
        {"simulated": "linear stores"},
    )


def pictures(folder, count=12, size=(10, 14), seed=0):
    """Classes that differ in their red band alone, by stripes across or along, or by brightness."""
    random, (rows, columns) = np.random.default_rng(seed), np.indices(size)
    for name, red in {"=across": 150 * (rows % 2), "along": 150 * (columns % 2), "bright": 200}.items():
        (folder / name).mkdir(parents=True)
        for number in range(count):
            pixels = random.integers(50, size=(*size, 3))
            pixels[..., 0] += red
            Image.fromarray(pixels.astype(np.uint8)).save(folder / name / f"{number}.png")
    return folder


def reports(count=90, seed=0):
    """One word of each text tells its kind. Three reports make an episode."""
    random, kinds = np.random.default_rng(seed), {"Flood": "water", "Hail": "stones", "Wind": "gusts"}
    rows = []
    for number in range(count):
        kind = list(kinds)[number // 3 % 3]
        words = [*random.choice(["near", "the", "farm", "road", "was", "seen", "Köln,"], random.integers(3, 9))]
        words.insert(random.integers(len(words)), kinds[kind])
        rows.append({"text": " ".join(words), "kind": kind, "episode": number // 3})
    return pd.DataFrame(rows)


def sentences():
    """Pairs of up to three numbers in words, which are translated one by one."""
    words = {"one": "eins", "two": "zwei", "three": "drei", "four": "vier", "five": "fünf", "six": "sechs"}
    lines = [each for length in (1, 2, 3) for each in itertools.product(words, repeat=length)]
    return "".join(f"{' '.join(line)}\t{' '.join(map(words.get, line))}\n" for line in lines)


def on_a_grid(records, shape):
    """The sites of `sites`, row by row, as the cells of a map."""
    cells = records.drop_vars("site").coarsen(site=shape[1]).construct(site=("latitude", "longitude"), keep_attrs=True)
    coords = {"latitude": 50.0 - np.arange(shape[0]), "longitude": 3.0 + np.arange(shape[1])}
    return cells.assign_coords(coords).transpose("time", ...)


def stations(steps=160, count=30, seed=0):
    """Scattered stations, over which the weather moves 2° east in a day. Each has a level of its own."""
    random = np.random.default_rng(seed)
    north, east = random.uniform(44, 50, count), random.uniform(-4, 8, count)
    numbers, phases = random.uniform(0.2, 0.9, (12, 1, 1)), random.uniform(0, 7, (12, 1, 1))
    weather = np.sin(numbers * (east[:, None] - 2 * np.arange(steps)) + phases).sum(0)
    return xr.Dataset(
        {
            "tmax": (("site", "time"), (60 - north[:, None] + weather).astype("f4"), {"units": "degC"}),
            "wind": (("site", "time"), random.normal(4, 1, weather.shape).astype("f4"), {"units": "m s-1"}),
        },
        {
            "site": [f"{number:03}" for number in range(count)],
            "time": xr.date_range("2001-01-01", periods=steps),
            "latitude": ("site", north, {"units": "degrees_north"}),
            "longitude": ("site", east, {"units": "degrees_east"}),
        },
        {"simulated": "travelling waves"},
    )


def mesh(steps=60, count=150, seed=0):
    """Random points all over the globe, round which a wave of `msl` travels."""
    random = np.random.default_rng(seed)
    north, east = np.degrees(np.arcsin(random.uniform(-1, 1, count))), random.uniform(0, 360, count)
    wave = np.cos(np.radians(north)) * np.sin(np.radians(2 * east) - 0.7 * np.arange(steps)[:, None])
    return xr.Dataset(
        {"msl": (("time", "cell"), (101_300 + 900 * wave).astype("f4"), {"units": "Pa"})},
        {"time": xr.date_range("2001-01-01", periods=steps, freq="6h"), "lat": ("cell", north), "lon": ("cell", east)},
        {"simulated": "a travelling wave"},
    )
