"""The data that the scores came from: its steps, its splits and its variables."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import combinations, pairwise

from hybridcast.core.domain import Grid
from hybridcast.core.errors import listing
from hybridcast.data.folds import SPLITS
from hybridcast.data.splits import Segment, describe_fold
from hybridcast.report.sections.base import MAX_ROWS, Part, Table, Text, WindowSection, number


def _periods(segments: Iterable[Segment]) -> list[list[Segment]]:
    """Gather the segments, in time order, into periods: runs of one split's that overlap each other."""
    periods: list[list[Segment]] = []
    end = 0
    for segment in sorted(segments, key=lambda each: each.first):
        if periods and segment.split == periods[-1][0].split and segment.first <= end:
            periods[-1].append(segment)
            end = max(end, segment.last)
        else:
            periods.append([segment])
            end = segment.last
    return periods


class Data(WindowSection):
    title = "Data"

    def compute(self) -> Iterator[Part]:
        info, index, time_axis = self.task.info, self.index, self.time_axis
        window_text = info.window.describe(time_axis)
        facts = [f"Steps of {time_axis.span()} in the {time_axis.calendar} calendar.", f"A window is {window_text}."]
        if isinstance(info.source.domain, Grid):
            facts.append(f"The grid has {info.source.domain}.")
        elif info.source.domain.dims:
            facts.append(f"There are {info.source.domain}.")
        if self.horizon:
            facts.append(f"{len(self.windows):,} forecasts were scored.")
        yield Text(" ".join(["Simulated data.", *facts] if index.synthetic else facts))
        if self.out_of_fold:
            yield Text("The splits are in the table of folds. The training statistics below are those of fold 0.")
        else:
            yield from self.splits()
        if self.evaluation.split not in SPLITS:
            where = index.domain.extent(len(set(index.site_of[self.scored_rows])))
            yield Text(f"The data that is scored here runs from {self.period(self.scored_rows)}, at {where}.")
        rows = []
        groups = [(role[:-1], tuple(names), info) for role, names in info.roles.as_keys().items()]
        groups += [("map", each.roles.names, each) for each in info.paired.values()]
        for role, names, source in groups:
            for name in names:
                attributes, statistics = source.attributes[name], source.file_statistics[name]
                meaning = attributes.get("long_name") or attributes.get("standard_name", "")
                mean = "–" if statistics.transform else number(statistics.mean)
                numbers = [mean, number(statistics.variance**0.5)]
                if statistics.classes:
                    meaning, numbers = f"{meaning or 'a category'}: {listing(statistics.classes)}", ["–", "–"]
                rows.append([name, role, meaning, source.units(name), *numbers])
        columns = ["variable", "role", "meaning", "units", "training mean", "standard deviation"]
        yield Table("Variables", columns, rows, words=(0, 1, 2, 3))

    def splits(self) -> Iterator[Part]:
        """Give each split's periods or, where those of different sites would seem to overlap, each site's own."""
        info = self.task.info
        tests_on_training = info.trained_on_test_of(info)
        if (division := describe_fold(self.task.settings.data.split)) and not tests_on_training:
            yield Text(division)
        sites = {split: {segment.site for segment in info.segments_of(split)} for split in SPLITS}
        periods = _periods(info.segments)
        overlap = any(max(each.last for each in earlier) >= later[0].first for earlier, later in pairwise(periods))
        if tests_on_training:
            yield Text("The test split was trained on as well, in a refit or by another of the checkpoints.")
            yield self.periods_by_site()
        elif not sites["train"] <= set(info.sites):
            yield Text("The data is of several trajectories, and no window crosses from one into another.")
            yield self.periods_by_site("trajectory", "trajectories")
        elif len(info.sites) > 1 and not any(one & other for one, other in combinations(sites.values(), 2)):
            shared = ", so the splits share dates but no values" if overlap else ", and dates of its own"
            yield Text(f"Each split has sites of its own{shared}.")
            yield self.sites_by_split()
        elif not overlap:
            yield self.common_periods(periods)
        else:
            yield Text(
                "Each site's record is split by itself, so no site has a value in two splits. One site may be trained "
                "on dates at which another is tested. To give all sites the same periods, set data.split.train, "
                "data.split.val and data.split.test."
            )
            yield self.periods_by_site()

    def common_periods(self, periods: list[list[Segment]]) -> Table:
        rows = []
        for segments in periods[:MAX_ROWS]:
            first, last = segments[0].first, max(each.last for each in segments)
            rows.append([segments[0].split, self.date(first), self.date(last), f"{len({s.site for s in segments}):,}"])
        title = "Periods" if len(periods) <= MAX_ROWS else f"The first {MAX_ROWS:,} periods"
        if len(self.task.info.sites) == 1:
            return Table(title, ["split", "from", "to"], [row[:-1] for row in rows], folded=len(rows) > 8)
        return Table(title, ["split", "earliest", "latest", "sites"], rows, folded=len(rows) > 8)

    def sites_by_split(self) -> Table:
        rows = []
        for split in SPLITS:
            segments = self.task.info.segments_of(split)
            sites = sorted({each.site for each in segments})
            rows.append([split, self.joined_periods(segments), f"{len(sites):,}", listing(sites)])
        return Table("Splits", ["split", "dates", "sites", "which"], rows, words=(0, 1, 3))

    def joined_periods(self, segments: list[Segment]) -> str:
        """Name the dates that any of the segments covers."""
        spans = [(period[0].first, max(each.last for each in period)) for period in _periods(segments)]
        return "; ".join(f"{self.date(first)} to {self.date(last)}" for first, last in spans) or "–"

    def periods_by_site(self, noun: str = "site", plural: str = "sites") -> Table:
        by_site: dict[str, list[Segment]] = defaultdict(list)
        for segment in self.task.info.segments:
            by_site[segment.site].append(segment)

        rows = []
        for site, segments in list(by_site.items())[:MAX_ROWS]:
            by_split = ([each for each in segments if each.split == split] for split in SPLITS)
            rows.append([site, *map(self.joined_periods, by_split)])
        title = f"Periods by {noun}" if len(by_site) <= MAX_ROWS else f"Periods of the first {MAX_ROWS:,} {plural}"
        return Table(title, [noun, *SPLITS], rows, words=(0, 1, 2, 3), folded=len(rows) > 8)
