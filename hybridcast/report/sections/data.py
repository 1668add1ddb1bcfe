"""The data that the scores came from: its steps, its splits and its variables."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations

from hybridcast.core.domain import Grid
from hybridcast.core.errors import listing
from hybridcast.data.splits import SPLITS, Segment
from hybridcast.report.sections.base import MAX_ROWS, Part, Table, Text, WindowSection, number


class Data(WindowSection):
    title = "Data"

    def compute(self) -> Iterator[Part]:
        info, index, time_axis = self.task.info, self.index, self.time_axis
        window_text = info.window.describe(time_axis)
        facts = [f"Steps of {time_axis.span()} in the {time_axis.calendar} calendar.", f"A window is {window_text}."]
        if isinstance(info.source.domain, Grid):
            facts.append(f"The grid has {info.source.domain}.")
        if self.horizon:
            facts.append(f"{len(self.windows):,} forecasts were scored.")
        yield Text(" ".join(["Simulated data.", *facts] if index.synthetic else facts))
        yield from self.splits()
        if self.evaluation.split not in SPLITS:
            where = index.domain.extent(len(set(index.site_of[self.scored_rows])))
            yield Text(f"The data that is scored here runs from {self.period(self.scored_rows)}, at {where}.")
        rows = []
        groups = [(role[:-1], tuple(names), info) for role, names in info.roles.as_keys().items()]
        groups += [("map", each.roles.names, each) for each in info.paired.values()]
        for role, names, source in groups:
            for name in names:
                attributes, statistics = source.attributes[name], source.statistics[name]
                meaning = attributes.get("long_name") or attributes.get("standard_name", "")
                mean = "–" if statistics.transform else number(statistics.mean)
                rows.append([name, role, meaning, source.units(name), mean, number(statistics.variance**0.5)])
        columns = ["variable", "role", "meaning", "units", "training mean", "standard deviation"]
        yield Table("Variables", columns, rows, words=(0, 1, 2, 3))

    def splits(self) -> Iterator[Part]:
        """Give each split's dates or, where those of different sites would seem to overlap, each site's own."""
        info = self.task.info
        by_split = {split: info.segments_of(split) for split in SPLITS}
        spans = {split: (min(s.first for s in each), max(s.last for s in each)) for split, each in by_split.items()}
        sites = {split: {segment.site for segment in each} for split, each in by_split.items()}
        overlap = any(one[0] <= other[1] and other[0] <= one[1] for one, other in combinations(spans.values(), 2))
        if len(info.sites) == 1:  # One split may lie on both sides of another.
            rows = [[each.split, self.date(each.first), self.date(each.last)] for each in info.segments]
            yield Table("Periods", ["split", "from", "to"], rows)
        elif not overlap:
            rows = [[split, *map(self.date, spans[split]), f"{len(sites[split]):,}"] for split in SPLITS]
            yield Table("Periods", ["split", "earliest", "latest", "sites"], rows)
        elif not any(one & other for one, other in combinations(sites.values(), 2)):
            yield Text("Each split has sites of its own, so the splits share dates but no values.")
            rows = [
                [split, *map(self.date, spans[split]), f"{len(sites[split]):,}", listing(sorted(sites[split]))]
                for split in SPLITS
            ]
            yield Table("Splits", ["split", "earliest", "latest", "sites", "which"], rows, words=(0, 4))
        else:
            yield Text(
                "Each site's record is split by itself, so no site has a value in two splits. One site may be trained "
                "on dates at which another is tested. To give all sites the same periods, set data.split.train, "
                "data.split.val and data.split.test."
            )
            yield self.periods_by_site()

    def periods_by_site(self) -> Table:
        by_site: dict[str, list[Segment]] = defaultdict(list)
        for segment in self.task.info.segments:
            by_site[segment.site].append(segment)

        def periods(segments: list[Segment], split: str) -> str:
            spans = [f"{self.date(each.first)} to {self.date(each.last)}" for each in segments if each.split == split]
            return "; ".join(spans) or "–"

        rows = [[site, *(periods(each, split) for split in SPLITS)] for site, each in list(by_site.items())[:MAX_ROWS]]
        title = "Periods by site" if len(by_site) <= MAX_ROWS else f"Periods of the first {MAX_ROWS:,} sites"
        return Table(title, ["site", *SPLITS], rows, words=(0, 1, 2, 3), folded=len(rows) > 8)
