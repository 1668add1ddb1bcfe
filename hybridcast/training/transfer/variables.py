"""The variables that a run shares with the model that it is fine-tuned from, and the scaling that they keep."""

from dataclasses import replace

from hybridcast.core.errors import listing
from hybridcast.core.units import same_units
from hybridcast.data.info import DatasetInfo
from hybridcast.data.scaling import Statistics
from hybridcast.io.maps.names import short_name


def shared_variables(old: DatasetInfo, new: DatasetInfo) -> dict[str, str]:
    """Map old names to new ones for the variables that enter both networks alike. ERA5's two spellings match."""
    shared = {}
    for before, after in dict.fromkeys([(old.source, new.source), (old, new)]):
        by_short_name = {short_name(name): name for name in after.roles.names}
        for name in before.roles.names:
            other = name if name in after.roles.names else by_short_name.get(short_name(name))
            is_predicted = name in before.roles.targets and other in after.roles.targets
            if other and _form(before, name, is_predicted) == _form(after, other, is_predicted):
                shared[name] = other
    return shared


def _form(info: DatasetInfo, name: str, is_predicted: bool) -> tuple[object, ...]:
    """Describe how a variable enters a network and, if both runs predict it, how it leaves."""
    statistics = info.file_statistics[name]
    is_direct = is_predicted and statistics.direct
    return statistics.transform, bool(statistics.classes), name in info.anomalies.variables, is_direct


def with_scaling_of(old: DatasetInfo, new: DatasetInfo, shared: dict[str, str]) -> DatasetInfo:
    """Give the `shared` variables the scaling that they were trained with. In other units they keep their own."""
    statistics = dict(new.statistics)
    for before, after in shared.items():
        if before in old.statistics and after in statistics and same_units(old.units(before), new.units(after)):
            statistics[after] = _kept(old.statistics[before], statistics[after], before in old.roles.targets)
    ratios = [new.statistics[name].std / statistics[name].std for name in new.roles.targets]
    spreads = (new.site_spreads * ratios).astype("float32")
    paired = {stream: with_scaling_of(old.paired[stream], each, shared) for stream, each in new.paired.items()}
    return replace(new, statistics=statistics, cycles=old.cycles, site_spreads=spreads, paired=paired)


def _kept(old: Statistics, new: Statistics, was_predicted: bool) -> Statistics:
    kept = replace(old, variance=new.variance, lower=new.lower, upper=new.upper, direct=new.direct)
    return kept if was_predicted or new.direct else replace(kept, change=new.change * new.std / old.std)


def describe_variables(old: DatasetInfo, new: DatasetInfo, shared: dict[str, str]) -> str:
    """Say whose weights are kept, and which variables are new, have another role, or are gone."""
    before, after = (dict.fromkeys([*info.source.roles.names, *info.roles.names]) for info in (old, new))
    sentences = [f"The weights of {listing(shared.values())} are kept."]
    if added := [name for name in after if name not in shared.values()]:
        changed = [name for name in added if name in before]
        reason = f" ({listing(changed)}: with another transform, or otherwise prepared)" if changed else ""
        sentences.append(f"Those of {listing(added)} start at zero{reason}.")
    if moved := [name for was, name in shared.items() if _role(old, was) != _role(new, name)]:
        sentences.append(f"In another role, only some of those of {listing(moved)} apply.")
    if dropped := [name for name in before if name not in shared and name not in after]:
        sentences.append(f"Those of {listing(dropped)} are dropped.")
    return " ".join(sentences)


def _role(info: DatasetInfo, name: str) -> str | None:
    return next((role for role, names in info.roles.as_keys().items() if name in names), None)
