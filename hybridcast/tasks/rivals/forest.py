"""Decision trees as plain arrays, so that a checkpoint holds no model of LightGBM's and predicts without it."""

import math
from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from hybridcast.tasks.rivals.base import StoredFit

MAX_DEPTH, MAX_LEAVES = 32, 256
# About this many rows go down the trees together, which keeps their bits in the processor's cache.
ROWS = 6000
LEAST_BUFFER = 16
NO_TREES = "Its fit of trees has nodes that make no tree."


class Forest(NamedTuple):
    """Trees whose leaves' values are added up. A row goes to a node's second child if its test exceeds the threshold.

    The tests are the row's columns with NaN as the least value, then the same with NaN as the greatest, and then, for
    each of the `site_sets`, whether the row's site is outside it. A leaf is its own first child.
    """

    roots: np.ndarray  # (tree,)
    child: np.ndarray  # (node,): the first child, which the second follows.
    test: np.ndarray  # (node,)
    threshold: np.ndarray  # (node,), which is infinite at a leaf.
    value: np.ndarray  # (node,)
    site_sets: np.ndarray  # (site + 1, byte): a bit for each set. The last site stands for all unknown ones.

    @classmethod
    def of(cls, trees: Iterable[dict[str, Any]], weight: float, columns: int, sites: int) -> "Forest":
        """Convert the trees of LightGBM's `dump_model`, whose one category is the site, and weigh their leaves."""
        waiting = deque(tree["tree_structure"] for tree in trees)
        roots = np.arange(len(waiting), dtype=np.int32)
        nodes: list[tuple[int, int, float, float]] = []
        sets: dict[str, int] = {}
        while waiting:
            node = waiting.popleft()
            if "leaf_value" in node:
                nodes.append((len(nodes), 0, np.inf, weight * node["leaf_value"]))
                continue
            if node["decision_type"] == "==":
                test, threshold = 2 * columns + sets.setdefault(str(node["threshold"]), len(sets)), 0.5
            else:
                threshold = min(node["threshold"], float(np.finfo(np.float32).max))
                # Where training had no missing value, LightGBM takes one for 0.
                missing_goes_left = node["default_left"] if node["missing_type"] == "NaN" else threshold >= 0
                test = node["split_feature"] + (0 if missing_goes_left else columns)
            nodes.append((len(nodes) + len(waiting) + 1, test, threshold, 0.0))
            waiting += [node["left_child"], node["right_child"]]
        outside = np.ones((sites + 1, len(sets)), bool)
        for members, position in sets.items():
            outside[[int(site) for site in members.split("||")], position] = False
        child, tests, exact, value = np.array(nodes).reshape(-1, 4).T
        # Rounded down, a threshold parts float32 values just as the exact one does.
        rounded = exact.astype(np.float32)
        rounded[rounded > exact] = np.nextafter(rounded[rounded > exact], np.float32(-np.inf))
        indices = child.astype(np.int32), tests.astype(np.int32)
        return cls(roots, *indices, rounded, value.astype(np.float32), np.packbits(outside, axis=1))

    def levels(self, columns: int) -> list[np.ndarray]:
        """List the nodes at each depth, with the first children before the second. Refuse nodes that form no trees."""
        splits = self.threshold < np.inf
        reached = np.r_[self.roots, self.child[splits], self.child[splits] + 1]
        is_sound = (
            np.array_equal(np.sort(reached), np.arange(len(self.child)))
            and ((self.test >= 0) & (self.test < 2 * columns + 8 * self.site_sets.shape[1])).all()
        )
        levels = [self.roots]
        while is_sound and len(levels) <= MAX_DEPTH:
            if not len(first := self.child[levels[-1][splits[levels[-1]]]]):
                return levels
            levels.append(np.r_[first, first + 1])
        raise ValueError(NO_TREES)


def stored_forest(fit: StoredFit, key: str, sites: int) -> Forest:
    """Return the forest whose arrays a fit holds under the prefix `key`."""
    child = fit.require(f"{key}child", (None,), np.int32)
    return Forest(
        fit.require(f"{key}roots", (None,), np.int32),
        child,
        fit.require(f"{key}test", child.shape, np.int32),
        fit.require(f"{key}threshold", child.shape),
        fit.require(f"{key}value", child.shape),
        fit.require(f"{key}site_sets", (sites + 1, None), np.uint8),
    )


class BitSlicedForest:
    """A forest that is laid out to predict many rows at once.

    A set of rows is held as a bit for each row. Each distinct comparison is made once, whichever nodes ask for it, and
    gives such a set. A node's rows are then parted between its children by bitwise operations on whole words.
    """

    def __init__(self, forest: Forest, columns: int) -> None:
        levels = forest.levels(columns)
        nodes, splits = np.concatenate(levels), forest.threshold < np.inf
        pairs, comparison = np.unique(np.c_[forest.test, forest.threshold][splits], axis=0, return_inverse=True)
        tests, thresholds = pairs[:, 0].astype(int), pairs[:, 1:].astype(np.float32)
        of_columns = tests < 2 * columns
        self.thresholds = {test: thresholds[tests == test] for test in np.unique(tests[of_columns]).tolist()}
        self.outside = np.unpackbits(forest.site_sets, axis=1).take(tests[~of_columns] - 2 * columns, axis=1)
        # From here on, a node is known by its position among all the levels' nodes.
        comparison_of = np.full(len(splits), -1)
        comparison_of[splits] = comparison.ravel()
        self.comparison_of = comparison_of[nodes]
        self.parents, trees = [], [np.arange(len(forest.roots))]
        for level in levels[:-1]:
            self.parents.append(sum(map(len, trees[:-1])) + np.flatnonzero(splits[level]))
            trees.append(np.tile(trees[-1][splits[level]], 2))
        self.leaves = _leaf_table(np.concatenate(trees), ~splits[nodes], len(forest.roots))
        self.values = np.append(forest.value[nodes], np.float32(0))[self.leaves].T.copy()  # (tree, leaf)

    def predict(self, columns: np.ndarray, site: np.ndarray) -> np.ndarray:
        """Return the sum of the leaves that each row of (column, row) predictors reaches, at its site or −1."""
        sums = np.zeros(len(site), np.float32)
        size = math.ceil(len(site) / max(1, round(len(site) / ROWS))) or 1
        for start in range(0, len(site), size):
            part = slice(start, start + size)
            leaf_rows = self._descend(self._compare(columns[:, part], site[part]))
            for values, leaves in zip(self.values, _leaf_numbers(leaf_rows, len(sums[part])), strict=True):
                sums[part] += values.take(leaves, mode="wrap")  # It is the fastest mode, and nothing wraps.
        return sums

    def _compare(self, columns: np.ndarray, site: np.ndarray) -> np.ndarray:
        """Return the (comparison, byte) sets of rows whose test exceeds the threshold."""
        of_sites = np.zeros((math.ceil(len(site) / 8), self.outside.shape[1]), np.uint8)
        for bit in range(8):
            of_sites += of_sites
            of_sites[: len(site[bit::8])] += self.outside[site[bit::8]]
        sets, exceeds = [], np.empty((max(map(len, self.thresholds.values()), default=0), len(site)), bool)
        # NumPy would copy short rows through its buffer, so the buffer is made small. `errstate` restores its size
        # afterwards.
        with np.errstate():
            np.setbufsize(LEAST_BUFFER)
            for test, thresholds in self.thresholds.items():
                values = columns[test] if test < len(columns) else np.fmin(columns[test - len(columns)], np.inf)
                sets.append(np.packbits(np.greater(values, thresholds, out=exceeds[: len(thresholds)]), axis=1))
        return np.concatenate([*sets, of_sites.T.copy()])

    def _descend(self, exceeding: np.ndarray) -> np.ndarray:
        """Return the (leaf, tree, byte) sets of rows that reach each leaf."""
        reaching = np.empty((len(self.comparison_of) + 1, exceeding.shape[1]), np.uint8)
        end = len(self.values)
        reaching[:end], reaching[-1] = 0xFF, 0
        for parents in self.parents:
            start, end = end, end + 2 * len(parents)
            first, second = np.split(reaching[start:end], 2)
            rows = reaching.take(parents, axis=0)
            np.bitwise_and(rows, exceeding.take(self.comparison_of[parents], axis=0), out=second)
            np.bitwise_xor(rows, second, out=first)
        return reaching.take(self.leaves, axis=0)


def _leaf_table(tree_of: np.ndarray, is_leaf: np.ndarray, trees: int) -> np.ndarray:
    """Return the (leaf, tree) nodes that are leaves, filled up with −1 to a power of two."""
    leaves = np.flatnonzero(is_leaf)
    leaves = leaves[np.argsort(tree_of[leaves], kind="stable")]
    numbers = np.arange(len(leaves)) - np.searchsorted(tree_of[leaves], tree_of[leaves])
    if (last := int(numbers.max(initial=0))) >= MAX_LEAVES:
        raise ValueError(NO_TREES)
    table = np.full((2 ** last.bit_length(), trees), -1)
    table[numbers, tree_of[leaves]] = leaves
    return table


def _leaf_numbers(sets: np.ndarray, rows: int) -> np.ndarray:
    """Turn (leaf, tree, byte) sets of rows into the (tree, row) numbers of the leaves, from their highest bit down."""
    numbers = np.zeros((sets.shape[1], rows), np.uint8)
    while len(sets) > 1:
        lower, upper = np.split(sets, 2)
        numbers += numbers
        numbers += np.unpackbits(np.bitwise_or.reduce(upper), axis=1, count=rows)
        sets = np.bitwise_or(lower, upper, out=lower)
    return numbers
