"""Decision trees as plain arrays, so that a checkpoint holds no model of LightGBM's and predicts without it."""

from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

MAX_DEPTH = 32
# So many pairs of a row and a tree are followed at once, which keeps them in the processor's cache.
PAIRS = 2**15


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

    def depth(self, columns: int) -> int:
        """Count the steps from the roots to the deepest leaf, or refuse arrays that make no trees."""
        splits = self.threshold < np.inf
        positions = np.r_[self.roots, self.child, self.child[splits] + 1]
        tests = range(2 * columns + 8 * self.site_sets.shape[1])
        is_sound = (
            ((positions >= 0) & (positions < len(self.child))).all()
            and ((self.test >= tests.start) & (self.test < tests.stop)).all()
            and (self.child[~splits] == np.flatnonzero(~splits)).all()
        )
        nodes = self.roots
        for depth in range(MAX_DEPTH if is_sound else 0):
            if not len(first := np.unique(self.child[nodes[splits[nodes]]])):
                return depth
            nodes = np.r_[first, first + 1]
        raise ValueError("Its fit of trees has nodes that make no tree.")

    def predict(self, rows: np.ndarray, site: np.ndarray, depth: int) -> np.ndarray:
        """Return the sum of the leaves that each of the (row, column) predictors reaches, at its site or −1."""
        child, test = self.child.astype(np.intp), self.test.astype(np.intp)
        sums, size = np.zeros(len(rows), np.float32), max(1, PAIRS // max(1, len(self.roots)))
        for start in range(0, len(rows), size):
            part = slice(start, start + size)
            outside = np.unpackbits(self.site_sets[site[part]], axis=1)
            tests = np.hstack([rows[part], np.fmin(rows[part], np.inf), outside])
            offsets = np.arange(len(tests))[:, None] * tests.shape[1]
            nodes = np.broadcast_to(self.roots, (len(tests), len(self.roots)))
            for _ in range(depth):
                nodes = child.take(nodes) + (tests.take(test.take(nodes) + offsets) > self.threshold.take(nodes))
            sums[part] = self.value.take(nodes).sum(axis=1)
        return sums
