"""What the columns, dimensions and variables of forecast files are commonly called."""

import re

from hybridcast.io.tables.table import bare, keyword, words_of

# These patterns are matched against a name's `keyword`.
_WHEN = r"(?:date|time|stamp|day|at|on|utc|gmt|z)"
_ISSUED = (
    r"(?:forecast|fcst|fc|model)?(?:issued?|issuance|init(?:ial(?:i[sz](?:ation|ed))?)?|ref(?:erence)?|base|run|cycle"
    r"|origin|analysis|cutoff|created|creation|made|published)|(?:forecast|fcst|fc)start"
)
ISSUE = re.compile(rf"(?:(?:date|time)(?:of)?)?(?:{_ISSUED}){_WHEN}*|i(?:date|time)")
ISSUE_HOUR = re.compile(rf"(?:{_ISSUED})(?:hour|hr|time)?(?:utc|z)?")
VALID_HOUR = re.compile(r"(?:valid|target)(?:hour|hr|time)(?:utc|z)?")
VALID = re.compile(
    rf"(?:date|time)?(?:forecast|fcst|fc)?(?:valid(?:ity|for)?|verif(?:ication|ying)?|target|for){_WHEN}*"
    r"|v(?:date|time)"
)
UNIT = r"minutes?|mins?|hours?|hrs?|h|days?|d|weeks?|months?"
LEAD_WORD = r"lead(?:_?time)?|step|horizon"
LEAD = re.compile(
    rf"(?:forecast|fcst|fc)?(?:{LEAD_WORD}|tau)(?:in)?({UNIT})?|(?:forecast|fcst|fc|f)({UNIT})|({UNIT})(?:ahead|lead)"
    r"|(?:forecast|fcst|fc)(?:period|time|range)|predictiontimedelta"
)
MEMBER_WORD = r"(?:ens(?:emble)?_?)?mem(?:ber)?s?|ens(?:emble)?|reali[sz]ations?|perturbation|trace"
MEMBER = re.compile(rf"(?:{MEMBER_WORD})(?:id|no|nr|num|number)?|number|models?")

# These are single words within a variable's name.
OBSERVED_WORDS = {
    *("obs", "observed", "observation", "observations", "measured", "measurement", "actual", "actuals", "truth"),
    *("true", "verif", "verification", "verifying", "target", "next", "tomorrow"),
}
FORECAST_WORDS = {
    *("fc", "fcs", "fcst", "forecast", "forecasts", "forecasted", "hindcast", "reforecast", "pred", "predicted"),
    *("prediction", "raw", "nwp", "model", "ens", "ensemble", "eps", "member", "members"),
}
MODEL_WORDS = {
    *("aifs", "arome", "arpege", "cfs", "cosmo", "ecmwf", "gdps", "gefs", "gem", "geps", "gfs", "graphcast"),
    *("harmonie", "hres", "hrrr", "icon", "ifs", "jma", "ldaps", "nam", "pangu", "seas5", "ukmo", "ukv", "wrf"),
}
MEAN_WORDS = {"mean", "avg", "ensmean", "median"}
SPREAD_WORDS = {"sd", "std", "stdev", "stddev", "spread", "enssd", "ensspread"}
SYNONYMS = {
    **dict.fromkeys(("rainfall", "precip", "precipitation", "prcp", "pcp", "ppt", "pr", "tp", "apcp"), "rain"),
    **dict.fromkeys(("temperature", "t2m", "t2", "tas", "tair", "tmean", "tavg"), "temp"),
    **dict.fromkeys(("streamflow", "discharge"), "flow"),
    **{"tasmax": "tmax", "mx2t": "tmax", "tasmin": "tmin", "mn2t": "tmin"},
}
# With such a word, a name is that of another quantity.
OTHER_QUANTITY = re.compile(r"max\w*|min\w*|prob\w*|gust|anom\w*|dir\w*|err\w*|bias|var\w*|[qp]\d+|flag|type")
# A word that ends so, as `rainfc` does, is two words.
GLUED = re.compile(r"(?<=[a-z]{3})(?=(?:fc|fcst|forecast|obs)\b)")


def words_in(name: str) -> frozenset[str]:
    return frozenset(GLUED.sub(" ", words_of(bare(name))).split())


def is_named_forecast(name: str) -> bool:
    return not words_in(name).isdisjoint(FORECAST_WORDS | MODEL_WORDS)


def is_named_moment(name: str) -> bool:
    """Tell whether a name is that of an ensemble's mean or spread."""
    return not words_in(name).isdisjoint({*MEAN_WORDS, *SPREAD_WORDS, "var"})


def is_named_observed(name: str) -> bool:
    return not words_in(name).isdisjoint(OBSERVED_WORDS) and not is_named_forecast(name)


def may_date_forecasts(header: str) -> bool:
    """Tell whether a column may give a forecast's issue, lead or member, even if it holds numbers."""
    return any(each.fullmatch(keyword(header)) for each in (ISSUE, ISSUE_HOUR, VALID, LEAD, MEMBER))


def unit_in_name(name: str) -> str | None:
    """Return the unit that the name of a lead gives, as `lead_hours` does."""
    found = LEAD.fullmatch(keyword(name))
    return next(filter(None, found.groups()), None) if found else None
