"""What `inspect` suggests for the half hours of a flux tower."""

from hybridcast.commands.inspection.plan import Plan
from hybridcast.data.ustar_filter import LONGEST_STEP
from hybridcast.io.sites.fluxnet_names import COLUMNS


def partitioning_advice(plan: Plan, variables: list[str]) -> list[str]:
    """Point to partitioning, if the files hold a net exchange by the hour or half hour that isn't yet filtered."""
    has_exchange = not {"NEE", *COLUMNS["nee"]}.isdisjoint(map(str.upper, variables))
    if not has_exchange or plan.index.time_axis.duration > LONGEST_STEP or plan.data.ustar_threshold is not None:
        return []
    return [
        "This looks like a flux tower. data.ustar_threshold=auto leaves out its calm periods, and "
        "experiment=fluxnet_partition_half_hourly divides its net exchange into GPP and respiration."
    ]
