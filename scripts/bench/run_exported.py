"""Forecast with an exported file as a stranger would: from its description alone, with NumPy and the file's runtime.

    python run_exported.py MODEL RAW.npz STEPS FORECAST.npy

RAW.npz has each variable as its file does: maps as (time, y, x), and series as (site, time). It also has `time` as the
description asks for it, any ids in `site`, and the positions in time of the `starts`.
"""

import importlib.util
import json
import sys
import zlib

import numpy as np


def load(path):
    """Return the description that the file holds, and the function from its inputs to its outputs, both by name."""
    if str(path).endswith(".onnx"):
        import onnxruntime

        session = onnxruntime.InferenceSession(path)
        description = json.loads(session.get_modelmeta().custom_metadata_map["hybridcast.json"])
        names = [each["name"] for each in description["outputs"]]
        return description, lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))
    import torch

    stored = {"hybridcast.json": ""}
    module = torch.export.load(path, extra_files=stored).module()
    description = json.loads(stored["hybridcast.json"])
    return description, by_name(description, module)


def by_name(description, module):
    import torch

    def run(inputs):
        outputs = module(*[torch.as_tensor(inputs[each["name"]]) for each in description["inputs"]])
        return {each["name"]: values.numpy() for each, values in zip(description["outputs"], outputs, strict=True)}

    return run


def read(port, raw, site, start):
    """Return one sample's values of an input that has channels."""
    channels = []
    for channel in port["channels"]:
        values = raw[channel["name"] if channel["name"] in raw else channel["variable"]]
        values = values if site is None else values[site]
        if "step" in port["dimensions"]:
            count = port["shape"][1]
            first = start + 1 if port["name"] in ("forcings", "boundary") else start + 1 - count
            values = values[first : first + count]
        channels.append(channel["classes"].get(str(values), np.nan) if "classes" in channel else values)
    return np.stack(channels, axis=port["dimensions"].index("channel") - 1)


def noise(ports, start, site, call):
    """Return one sample's noise as `predict` draws it. `start` is the time of its history's first step."""
    random = np.random.default_rng([ports["noise"]["seed"], start % 2**62, zlib.crc32(site.encode())])
    drawn = {"noise": random.standard_normal((call + 1, *ports["noise"]["shape"][1:]), np.float32)[call]}
    if "noise_fields" in ports:
        import torch

        generators = [torch.Generator().manual_seed(abs(int(each[0].view(np.int32)))) for each in drawn["noise"]]
        sizes = ports["noise_fields"]["sizes"]
        drawn["noise_fields"] = [
            torch.cat([torch.randn(size, generator=each) for size in sizes]) for each in generators
        ]
    return drawn


def sample(description, raw, site, start, call):
    """Return one sample's inputs for a call of a rollout, or for the only call."""
    ports = {each["name"]: each for each in description["inputs"]}
    name = "" if site is None else str(raw["site"][site])
    inputs = {key: read(port, raw, site, start + call) for key, port in ports.items() if "channels" in port}
    inputs["time"] = raw["time"][start]
    if "site" in ports:
        inputs["site"] = description["sites"].index(name) if name in description["sites"] else -1
    if "latitude" in ports:
        inputs["latitude"] = raw["latitude"][site]
    if "memory" in ports:
        inputs["memory"] = np.zeros(ports["memory"]["shape"][1:])
    if "noise" in ports:
        inputs |= noise(ports, int(raw["time"][start + 1 - description["history"]]), name, call)
    return {key: np.asarray(inputs[key], port["dtype"]) for key, port in ports.items()}


def forecast(description, run, raw, steps=1):
    """Return the output `forecast` for each start and, within that, each site. A rollout takes so many steps."""
    sites = range(len(raw["site"])) if "site" in raw else [None]
    fed_back, forecasts = {}, []
    for call in range(steps if "rollout" in description else 1):
        samples = [sample(description, raw, site, start, call) for start in raw["starts"] for site in sites]
        outputs = run({name: np.stack([each[name] for each in samples]) for name in samples[0]} | fed_back)
        feed_back = description.get("rollout", {}).get("feed_back", {})
        fed_back = {name: outputs[output] for output, name in feed_back.items()}
        forecasts.append(outputs["forecast"])
    return np.concatenate(forecasts, axis=description["outputs"][0]["dimensions"].index("step"))


if __name__ == "__main__":
    if importlib.util.find_spec("hybridcast"):
        sys.exit("This environment can import hybridcast.")
    model, raw, steps, output = sys.argv[1:]
    np.save(output, forecast(*load(model), dict(np.load(raw)), int(steps)))
