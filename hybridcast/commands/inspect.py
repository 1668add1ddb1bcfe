"""`hybridcast inspect`."""

import re
from copy import deepcopy
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import DictConfig

from hybridcast.commands.composition import launch, resolved, sort_words
from hybridcast.commands.overrides import (
    exists,
    in_hydra_grammar,
    in_sections,
    key_of,
    pasteable,
    quoted,
    values_by_key,
)
from hybridcast.commands.table_advice import leading_to_tables, speaks_of_time, table_advice
from hybridcast.core.cache import Cache
from hybridcast.core.data_settings import DataSettings
from hybridcast.core.errors import UserError
from hybridcast.core.settings import AUTO, RolloutSettings, Settings, parse
from hybridcast.core.terminal import console

LIMITS = ("keep_free_gb", "max_unpacked_gb")
ANY_MODEL, ONE_NETWORK = "To train on it:", "To train a single network:"
TABLE_BLEND = "For the best prediction, a blend of a network and the baselines:"
BLEND = "For the best forecast, a blend of networks and baselines:"


def main(words: list[str]) -> None:
    words = with_preset(with_paths(words))
    launch("inspect", words, lambda config: job(config, words))


def with_paths(words: list[str]) -> list[str]:
    """Treat a bare file as `data.path`. An archive given alone is also `data.path`, since it may hold observations."""
    _, overrides = sort_words(words)
    words = [f"data.path={word}" if word in overrides and "=" not in word and exists(word) else word for word in words]
    values = values_by_key(words)
    archive = values.get("data.forecasts") or values.get("data.forecasts.path")
    if archive and archive != "null" and not values.keys() & {"data.path", "data", "experiment"}:
        return [f"data.path={archive}", *words]
    return words


def with_preset(words: list[str]) -> list[str]:
    """Return the words with the data preset that suits their `data.path`, unless they choose one themselves."""
    flags, overrides = sort_words(words)
    given = {key_of(word): in_hydra_grammar(word, sweeping=False) for word in overrides}
    if given.keys() & {"data", "experiment"}:
        return words
    if given.get("data.path", "data.path=null") != "data.path=null":
        return [f"data={preset_for(given)}", *words]
    if not flags:
        raise UserError("Say what to inspect, as in hybridcast inspect data.path=FOLDER, or data=demo.")
    return words


def preset_for(given: dict[str, str]) -> str:
    """Choose the data preset that suits the files. Hydra can't compose before that, so keys are parsed by hand."""
    from hybridcast.io.recognition import recognise

    def value(key: str) -> Any:
        try:
            return OverridesParser.create().parse_override(given[key]).value() if key in given else None
        except HydraException as error:
            raise UserError(f"{given[key]} can't be read. Put the value in quotes.") from error

    path = value("data.path")
    limits = {key: number for key in LIMITS if isinstance(number := value(f"data.{key}"), int | float)}
    with Cache.at(value("data.cache"), limits.pop("keep_free_gb", 1.0)).in_use():
        preset = recognise([str(each) for each in (path if isinstance(path, list) else [path])], **limits)
    return "series" if preset == "table" and speaks_of_time(given) else preset


def job(config: DictConfig, words: list[str]) -> None:
    from hybridcast.commands.inspection.gaps import GapPlan, gap_advice
    from hybridcast.commands.inspection.plan import Plan
    from hybridcast.commands.inspection.report import describe_files, describe_plan, describe_samples
    from hybridcast.commands.inspection.survey import survey_files, with_choices
    from hybridcast.commands.inspection.table import describe_table
    from hybridcast.commands.inspection.towers import partitioning_advice
    from hybridcast.data.pairing import map_settings
    from hybridcast.data.roles import available
    from hybridcast.data.sample_sources import SAMPLE_SOURCES
    from hybridcast.data.screening import recorded_warnings
    from hybridcast.data.sources import with_own_file
    from hybridcast.io.containers import closing_files

    settings = parse(Settings, resolved(config if names_model(words) else with_advised_window(config)))
    if source := SAMPLE_SOURCES.get(settings.data.source):
        console().print(*describe_samples(settings.data), how_to_train(words, {source.model: ANY_MODEL}, {}), sep="\n")
        return
    if settings.data.is_table:
        lines, choices = describe_table(settings.data)
        console().print(*lines, how_to_train(words, {AUTO: TABLE_BLEND, "mlp": ONE_NETWORK}, choices), sep="\n")
        return
    if not settings.data.forecasts and (archived := with_archive(words, settings.data)):
        typed = "data.horizon" in map(key_of, words)
        keys = {"forecasts.path": settings.data.path, "horizon": settings.data.horizon if typed else None}
        data = with_choices(settings.data, keys)
        words, settings = archived, settings.model_copy(update={"data": data})
    if settings.data.forecasts:
        with recorded_warnings(), closing_files():
            console().print(*describe_with_archive(with_own_file(settings.data), words), sep="\n")
        return
    # The files are read several times, and each notice is given once.
    with recorded_warnings(), closing_files(), leading_to_tables("inspect", words, settings.data):
        if series := settings.data.series:  # The maps set the steps, and training takes the whole horizon.
            maps = [name for name in settings.data.inputs if name not in settings.data.box_means]
            settings = settings.model_copy(
                update={"data": map_settings(settings.data.model_copy(update={"inputs": maps}))}
            )
            settings = settings.model_copy(update={"rollout": RolloutSettings(steps=settings.data.horizon or 1)})
        survey = survey_files(settings.data)
        try:
            plan = (GapPlan if settings.data.gaps else Plan)(survey, settings)
        except UserError as error:
            notes, advice = [], [f"These files can't be trained on as they are. {error}"]
            advice += table_advice("inspect", words, settings.data)
        else:
            network = "vit" if plan.index.domain.dims else "encoder"
            models = {AUTO: BLEND, "vit_scalar" if series else network: ONE_NETWORK}
            if settings.data.gaps:
                models = {network: ANY_MODEL}
            if series and "targets" in plan.choices:
                plan.choices["inputs"] = plan.choices.pop("targets")
            notes = plan.notes
            advice = [
                *describe_plan(plan),
                *gap_advice(plan),
                *partitioning_advice(plan, available(survey.tidy)),
            ]
            advice.append(how_to_train(words, models, plan.choices))
        lines = [*describe_files(survey, notes), *advice]
    console().print(*lines, sep="\n")


def names_model(words: list[str]) -> bool:
    return bool({"model", "experiment"} & set(map(key_of, words)))


def with_advised_window(config: DictConfig) -> DictConfig:
    """Set `data.history` to null if the models in the printed commands would let the data choose it."""
    advised = deepcopy(config)
    advised.model.kind = AUTO
    if advised.data.get("history", 1) is not None:
        return config
    advised.data.history = None
    advised.model.kind = config.model.kind
    return advised


def with_archive(words: list[str], data: DataSettings) -> list[str] | None:
    """Add `data.forecasts` to the words if their `data.path` is an archive and no key rules that out, or give None."""
    from hybridcast.io.forecasts.recognition import holds_forecasts

    given = values_by_key(words)
    is_plain = any(in_sections(key, ("data.forecasts", "data.select", "experiment")) for key in given)
    if is_plain or "data.path" not in given or data.source not in ("series", "grid") or data.horizon == 0:
        return None
    with data.open_cache().in_use(), data.reading_rules.in_use():
        return [*words, f"data.forecasts={given['data.path']}"] if holds_forecasts(data.path, data.options) else None


def describe_with_archive(data: DataSettings, words: list[str]) -> list[str]:
    """Describe an archive and its observations, and give a command that trains on both."""
    from hybridcast.commands.inspection.archive import Archive, describe_archive
    from hybridcast.commands.inspection.archive_plan import ArchivePlan, survey_observations
    from hybridcast.commands.inspection.report import describe_files, describe_plan
    from hybridcast.commands.inspection.survey import with_choices

    archive = Archive.read(data)
    if (survey := survey_observations(with_choices(data, archive.choices), archive.tidy)) is None:
        kept = [word for word in words if key_of(word) not in ("data", "data.path")]
        chosen = [f"data.{key}={as_text(value)}" for key, value in archive.choices.items()]
        command = pasteable("hybridcast", "inspect", "data.path=OBSERVATIONS", *kept, *chosen)
        advice = f"These files hold no observations. For a command that trains, name those too:\n  {command}"
        return [*describe_archive(archive.tidy), *(f"- {note}" for note in archive.notes), advice]
    try:
        plan = ArchivePlan(data, archive, survey)
    except UserError as error:
        advice = f"These files can't be trained on as they are. {error}"
        return [*describe_archive(archive.tidy), "Its observations", *describe_files(survey, archive.notes), advice]
    models = {AUTO: BLEND, "encoder": ONE_NETWORK}
    if "y" in survey.tidy.dims or plan.post_processes:
        models = {"vit" if "y" in survey.tidy.dims else "mlp": ANY_MODEL}
    return [
        *describe_archive(plan.archive),
        "Its observations",
        *describe_files(plan.survey, plan.notes),
        *(describe_plan(plan) if plan.splits else ()),
        how_to_train(words, models, plan.choices),
    ]


def how_to_train(words: list[str], models: dict[str, str], choices: dict[str, Any]) -> str:
    """Return a command for each of the `models`, under its heading, or one for the model that the `words` choose."""
    chosen = {f"data.{key}": f"data.{key}={as_text(value)}" for key, value in choices.items()}
    kept = [*(word for word in words if not in_sections(key_of(word), chosen)), *chosen.values()]
    commands = {heading: [f"model={model}", *kept] for model, heading in models.items()}
    if names_model(words):
        commands = {ANY_MODEL: kept}
    return "\n".join(f"\n{heading}\n  {pasteable('hybridcast', 'train', *each)}" for heading, each in commands.items())


def as_text(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(as_text, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{name}:{as_text(each)}" for name, each in value.items()) + "}"
    if value is None:
        return "null"
    text = str(value).removesuffix(".0") if isinstance(value, float) else str(value)
    return text if re.fullmatch(r"[\w.+-]+", text, re.ASCII) else quoted(text)
