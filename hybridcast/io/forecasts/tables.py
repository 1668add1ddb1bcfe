"""Tables of forecasts: which columns date and label their rows, and the parts that the others hold."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from hybridcast.core.errors import Undecided, UserError, listing
from hybridcast.core.forecast_settings import ForecastSettings
from hybridcast.core.periods import STAMP
from hybridcast.io.forecasts import vocabulary
from hybridcast.io.forecasts.date_columns import find_dates, named
from hybridcast.io.forecasts.headers import Column, parse_headers
from hybridcast.io.forecasts.parts import ISSUE, LEAD, MEMBER, SITE, Labels, Part
from hybridcast.io.forecasts.timing import MIN_REPEATED, Dates, Leads, Timing, count_repeats
from hybridcast.io.sites.columns import read_variables
from hybridcast.io.sites.labels import find_labels, labels_in, measured_columns, site_ids, value_columns
from hybridcast.io.tables.numbers import holds_numbers, to_numbers
from hybridcast.io.tables.stacking import has_decimals, without_footer
from hybridcast.io.tables.table import WITH_UNITS, Table, listed, named_column, position_names
from hybridcast.io.tables.times import holds_dates, read_times


class ForecastTable:
    """A table whose rows are forecasts. Its cells are parsed only when they are asked for."""

    def __init__(self, table: Table, settings: ForecastSettings) -> None:
        if table.cells.empty:
            raise UserError(f"{table.file} has no rows. Download or export it again, or leave it out.")
        self.table, self.settings = table, settings
        self.dates = find_dates(table)
        if first := next(iter(self.dates.values()), None):
            self.table = without_footer(table, first.get("stamp") or first["year"])
        self.lead = self._find_column("lead_column", vocabulary.LEAD)
        self.member = self._find_column("member_column", vocabulary.MEMBER)
        self.time_attrs: dict[str, str] = {}

    @property
    def date_columns(self) -> list[str]:
        return [column for parts in self.dates.values() for column in parts.values()]

    @property
    def label_columns(self) -> list[str]:
        """The columns that date a row and give its member."""
        return [*self.date_columns, *listed(self.lead), *listed(self.member)]

    @property
    def rows_state_leads(self) -> bool:
        return self.leads is not None or len(self.dates) > 1

    def _find_column(self, key: str, pattern: re.Pattern[str]) -> str | None:
        table = self.table
        if stated := getattr(self.settings, key):
            return named_column(f"data.forecasts.{key}", stated, table.header, table.file)
        taken = [*self.date_columns, *listed(table.options.site_column)]
        others = [name for name in table.cells if name not in taken and not holds_dates(table.cells[name])]
        # A column `model` or `ens` may be the forecast itself.
        whole = [name for name in others if pattern is not vocabulary.MEMBER or not has_decimals(table, name)]
        return named(pattern, whole)

    @cached_property
    def labels(self) -> tuple[list[str], str | None]:
        """The columns of the site, and the one that names each row's variable."""
        return find_labels(self.table, self.label_columns, None, None)

    @cached_property
    def columns(self) -> dict[str, Column]:
        """What each column of values holds."""
        table, (site, variable) = self.table, self.labels
        taken = [*self.label_columns, *site, *listed(variable), *position_names(table.header).values()]
        headers = value_columns(table, taken) if variable else measured_columns(table, taken)
        headers = [name for name in headers if name not in table.cells or not holds_dates(table.cells[name])]
        in_headers = not self.rows_state_leads and not self.settings.lead
        return parse_headers(headers, in_headers, numbers_are_leads=self.settings.lead_unit is not None)

    @cached_property
    def series_codes(self) -> np.ndarray:
        """A number for each row's site and variable."""
        site, variable = self.labels
        return site_ids(self.table, [*site, *listed(variable)], "").cat.codes.to_numpy()

    @cached_property
    def timing(self) -> Timing:
        table, dates = self.table, {}
        for role, parts in self.dates.items():
            times, attrs = read_times(table, parts, site_ids(table, self.labels[0], ""))
            seconds = (times - pd.Timestamp(0)).dt.total_seconds().round().to_numpy()
            dates[role] = Dates(next(iter(parts.values())), seconds)
            self.time_attrs |= attrs if role != "issue" else {}
        timing = Timing(table.file, dates.get("issue"), dates.get("valid"), dates.get("date"), self.leads)
        if timing.date and timing.lead and len(dates) == 1 and not self.settings.dated_by:
            return self._dated_by_observations(timing)
        return timing

    @cached_property
    def leads(self) -> Leads | None:
        if self.lead is None:
            return None
        table, cells = self.table, self.table.text(self.lead)
        if not cells.str.contains(r"\d ?[A-DF-Za-df-z:]").any() and holds_numbers(table.cells[self.lead]):
            bracketed = WITH_UNITS.fullmatch(self.lead)
            unit = (bracketed[2] or bracketed[3]) if bracketed else table.attrs.get(self.lead, {}).get("units")
            numbers = to_numbers(table, self.lead).astype(float)
            return Leads(self.lead, numbers, unit or vocabulary.unit_in_name(self.lead))
        lengths = pd.to_timedelta(cells.str.replace(r"(?<=\d) ?d$", "D", regex=True), errors="coerce")
        if lengths.isna().any():
            table.refuse(cells, lengths.isna(), "is no lead time, such as 24 or 24h. Mend it.")
        return Leads(self.lead, lengths.dt.total_seconds().to_numpy(), "s")

    def _dated_by_observations(self, timing: Timing) -> Timing:
        """Name the plain date, if a column of observations repeats with only one of its two meanings."""
        observed = [to_numbers(self.table, header) for header in self.columns if vocabulary.is_named_observed(header)]
        fitting = []
        for reading in replace(timing, issue=timing.date, date=None), replace(timing, valid=timing.date, date=None):
            valid = np.add(*reading.resolved(self.settings))
            if any(count_repeats(values, valid, self.series_codes) >= MIN_REPEATED for values in observed):
                fitting.append(reading)
        return fitting[0] if len(fitting) == 1 else timing

    @cached_property
    def has_lead_columns(self) -> bool:
        return any(column.lead is not None for column in self.columns.values())

    def times_of(self, column: Column) -> tuple[np.ndarray, np.ndarray]:
        """Return the issue time and the lead of each of a column's values, in seconds.

        Beside a column for each lead, a column without one is of the time of its row.
        """
        timing = self.timing
        if column.lead is not None:
            timing = replace(timing, lead=Leads("the leads in its headers", np.array(column.lead), column.unit))
        elif self.has_lead_columns:
            timing = replace(timing, lead=Leads("no lead", np.array(0.0), "s"))
        try:
            issue, lead = timing.resolved(self.settings)
        except Undecided as doubt:
            raise self._with_advice(doubt) from None
        rows = np.zeros(len(self.table.cells))
        return issue + rows, lead + rows

    def _with_advice(self, doubt: Undecided) -> Undecided:
        """Add what the headers suggest to a doubt about the times."""
        if "forecasts.lead" in doubt.choice and (
            numbered := [key for key, each in self.columns.items() if each.member]
        ):
            advice = f"If {listing(numbered[:2])} and so on are leads, and not members, give data.forecasts.lead_unit."
            return Undecided(f"{doubt} {advice}", doubt.choice)
        looks_ahead = any(vocabulary.words_in(header) & {"next", "tomorrow"} for header in self.columns)
        looks_ahead |= self.has_lead_columns and not any("previous" in header.lower() for header in self.columns)
        if "forecasts.dated_by" in doubt.choice and looks_ahead:
            return Undecided(str(doubt), {"forecasts.dated_by": "issue"})
        return doubt

    def parts(self, site: str) -> Iterator[Part]:
        """Yield a part for each column, or for each variable of a long table. `site` is the id if there are none."""
        table, (site_columns, variable) = self.table, self.labels
        shared = {SITE: Labels.of(site_ids(table, site_columns, site).to_numpy(object))}
        if self.member:
            shared[MEMBER] = Labels.of(labels_in(table, self.member, "names no member. Fill it in.").to_numpy(object))
        found = read_variables(table, None, set(table.header) - set(self.forecast_columns))
        by_lead: dict[tuple, dict[str, Labels]] = {}
        for name, header in found.columns.items():
            column = self.columns[header]
            if (key := (column.lead, column.unit)) not in by_lead:
                issue, lead = self.times_of(column)
                by_lead[key] = {ISSUE: Labels.of(issue), LEAD: Labels.of(lead)}
            labels = shared | by_lead[key] | ({MEMBER: Labels.of(column.member)} if column.member else {})
            attrs = found.attrs.get(name, {}) | {key: self.time_attrs[key] for key in self.time_attrs.keys() & {STAMP}}
            may_repeat = column.is_plain and len(labels[LEAD].values) > 1
            name_and_values = name if column.is_plain else column.variable, found.values[name]
            for own, values in self._by_variable(*name_and_values, variable):
                own_labels = self._without_needless_members(labels, values)
                repeats = count_repeats(values, issue + lead, self.series_codes) if may_repeat else 0
                yield Part(own, table.file, values.shape, own_labels, partial(_take, values), attrs, repeats=repeats)

    def _without_needless_members(self, labels: dict[str, Labels], values: np.ndarray) -> dict[str, Labels]:
        """Take a column that only repeats itself in the row of each member for a single forecast."""
        if self.member and count_repeats(values, *(labels[dim].codes for dim in (SITE, ISSUE, LEAD))) > 1:
            return {dim: each for dim, each in labels.items() if dim != MEMBER}
        return labels

    @property
    def forecast_columns(self) -> list[str]:
        """The columns of values, but for those that the headers show to be no forecasts.

        Such a column has no lead where others have one, or has the plain name of the members beside it.
        """
        if self.has_lead_columns:
            return [header for header, column in self.columns.items() if column.lead is not None]
        ensembles = {Column(column.variable) for column in self.columns.values() if column.member}
        return [header for header, column in self.columns.items() if column not in ensembles]

    def _by_variable(self, name: str, values: np.ndarray, column: str | None) -> Iterator[tuple[str, np.ndarray]]:
        """Share out a column's values among the variables that another column names."""
        if column is None:
            yield name, values
            return
        variables = labels_in(self.table, column, "names no variable. Fill it in, or set data.variable_column.")
        is_alone = len({each.variable for each in self.columns.values()}) == 1
        for label in variables.cat.categories:
            yield label if is_alone else f"{label}_{name}", np.where(variables == label, values, np.float32(np.nan))


def _take(values: np.ndarray, positions: list[np.ndarray]) -> np.ndarray:
    return values[positions[0]]
