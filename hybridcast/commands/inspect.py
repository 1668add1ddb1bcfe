"""`hybridcast inspect`."""

import re
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import DictConfig

from hybridcast.commands.composition import launch, resolved, sort_words
from hybridcast.commands.overrides import in_hydra_grammar, key_of, pasteable, quoted
from hybridcast.core.cache import Cache
from hybridcast.core.domain import Grid
from hybridcast.core.errors import UserError
from hybridcast.core.settings import Settings, parse
from hybridcast.core.terminal import console

LIMITS = ("keep_free_gb", "max_unpacked_gb")


def main(words: list[str]) -> None:
    flags, overrides = sort_words(words)
    given = {key_of(word): in_hydra_grammar(word, sweeping=False) for word in overrides}
    if not given.keys() & {"data", "experiment"}:
        if given.get("data.path", "data.path=null") != "data.path=null":
            words = [f"data={preset_for(given)}", *words]
        elif not flags:
            raise UserError("Say what to inspect, as in hybridcast inspect data.path=FOLDER, or data=demo.")
    launch("inspect", words, lambda config: job(config, words))


def preset_for(given: dict[str, str]) -> str:
    """The preset decides which keys there are, so it is chosen before Hydra composes them."""
    from hybridcast.io.recognition import recognise

    def value(key: str) -> Any:
        try:
            return OverridesParser.create().parse_override(given[key]).value() if key in given else None
        except HydraException as error:
            raise UserError(f"{given[key]} can't be read. Put the value in quotes.") from error

    path = value("data.path")
    limits = {key: number for key in LIMITS if isinstance(number := value(f"data.{key}"), int | float)}
    with Cache.at(value("data.cache"), limits.pop("keep_free_gb", 1.0)).in_use():
        return recognise([str(each) for each in (path if isinstance(path, list) else [path])], **limits)


def job(config: DictConfig, words: list[str]) -> None:
    from hybridcast.commands.inspection import samples
    from hybridcast.data.sample_sources import SAMPLE_SOURCES

    settings = parse(Settings, resolved(config))
    if source := SAMPLE_SOURCES.get(settings.data.source):
        console().print("\n".join(samples.survey(settings.data)))
        console().print(f"\nTo train on it:\n  {train_command(words, source.model, {})}")
        return
    from hybridcast.commands.inspection.plan import plan
    from hybridcast.commands.inspection.report import report
    from hybridcast.commands.inspection.survey import survey
    from hybridcast.data.screening import recorded_warnings

    with recorded_warnings():  # The files are read several times, and each notice is given once.
        found = survey(settings.data)
        made = plan(found, settings)
    console().print("\n".join(report(found, made)))
    if made.index is not None and not made.obstacle:
        model = "vit" if isinstance(made.index.domain, Grid) else "encoder"
        console().print(f"\nTo train on it:\n  {train_command(words, model, made.choices)}")


def train_command(words: list[str], model: str, choices: dict[str, Any]) -> str:
    chosen = {f"data.{key}": f"data.{key}={spelt(value)}" for key, value in choices.items()}
    kept = [word for word in words if key_of(word) not in chosen]
    has_model = any(key_of(word) in ("model", "experiment") for word in words)
    return pasteable("hybridcast", "train", *[f"model={model}"] * (not has_model), *kept, *chosen.values())


def spelt(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(spelt, value))}]"
    text = "null" if value is None else str(value).removesuffix(".0") if isinstance(value, float) else str(value)
    return text if re.fullmatch(r"[\w.+-]+", text, re.ASCII) else quoted(text)
