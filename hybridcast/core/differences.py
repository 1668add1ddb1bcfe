"""The differences between two runs' settings, by which a blend stores those of its networks."""

from typing import Any

from hybridcast.core.settings import Settings, parse


def differences(own: Settings, shared: Settings) -> dict[str, Any]:
    """Return the whole `model` section of `own`, and its other keys that differ from those of `shared`."""
    theirs: dict[str, Any] = shared.model_dump(mode="json") | {"model": {}}
    differing = {}
    for name, section in own.model_dump(mode="json").items():
        if section == theirs[name]:
            continue
        if isinstance(section, dict):
            section = {key: value for key, value in section.items() if (key, value) not in theirs[name].items()}
        differing[name] = section
    return differing


def with_differences(shared: Settings, differing: dict[str, Any]) -> Settings:
    """Return the settings whose `differences` from `shared` are these."""
    values: dict[str, Any] = shared.model_dump(mode="json") | {"model": {}}
    for name, section in differing.items():
        values[name] = values[name] | section if isinstance(values[name], dict) else section
    return parse(Settings, values)
