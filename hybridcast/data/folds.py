"""Assigning groups of sites, or blocks of time, to the training, validation and test splits.

Each `deal_` function returns one label for each item, which is the position of the item's split in `SPLITS`.
"""

import numpy as np

SHARES = {"train": 0.70, "val": 0.15, "test": 0.15}
SPLITS = tuple(SHARES)
TRAIN, VAL, TEST = range(3)
UNUSED = -1  # The label of a row that is in no split.
# Without folds, one in so many groups or blocks is tested.
ROUND = round(1 / SHARES["test"])
# Things are dealt in a fixed order, so that runs with different seeds are scored on the same ones.
ORDER_SEED = 0
NOT_IN_TRAINING = "has no value in the training split. Leave it out, or change data.split.train."


def deal_in_order(count: int, splits: list[str]) -> np.ndarray:
    """Divide `count` items into one consecutive stretch for each of the `splits`, in the proportions of `SHARES`."""
    shares = np.array([SHARES[split] for split in splits])
    edges = np.rint(count * shares.cumsum() / shares.sum()).astype(int)
    return np.repeat([SPLITS.index(split) for split in splits], np.diff(edges, prepend=0))


def deal_in_rounds(count: int, splits: list[str]) -> np.ndarray:
    """Assign blocks in a repeating pattern of training, validation and test, which ends with the last block."""
    held_out = [SPLITS.index(split) for split in splits if split != "train"]
    pattern = [TRAIN] * (ROUND - len(held_out)) * ("train" in splits) + held_out
    return np.array(pattern)[np.arange(-count, 0) % len(pattern)]


def deal_groups(sizes: np.ndarray, folds: int, fold: int) -> np.ndarray:
    """Assign groups with these numbers of sites. From the largest on, each joins the fold that has the fewest sites.

    Validation takes whole groups from the folds that are not tested, up to its share of the sites.
    """
    order = np.random.RandomState(ORDER_SEED).permutation(len(sizes))
    labels, filled = np.full(len(sizes), TRAIN), np.zeros(folds, int)
    for group in order[np.argsort(-sizes[order], kind="stable")]:
        emptiest = filled.argmin()
        filled[emptiest] += sizes[group]
        if emptiest == fold:
            labels[group] = TEST
    rest = np.roll(order, -fold)
    rest = rest[labels[rest] == TRAIN]
    room = min(round(SHARES["val"] * sizes.sum()), sizes[rest].sum() // 2)
    for group in rest:
        if sizes[group] <= room:
            labels[group] = VAL
            room -= sizes[group]
    if VAL not in labels and len(rest):
        labels[rest[sizes[rest].argmin()]] = VAL
    return labels


def deal_stretches(count: int, folds: int, fold: int, validates: bool) -> np.ndarray:
    """Divide `count` steps into folds that are each one consecutive stretch, and label the steps for one fold."""
    tested = np.arange(count) * folds // count == fold
    return _with_validation(tested, _distance_to_next(tested), validates)


def deal_blocks(count: int, folds: int, fold: int, validates: bool) -> np.ndarray:
    """Assign blocks to the folds in rounds of one block each, so that every fold is spread over the record.

    The first round is in order. Later rounds are shuffled, because a fold of months could otherwise get the same months
    in every year.
    """
    random = np.random.RandomState(ORDER_SEED)
    rounds = [np.arange(folds), *(random.permutation(folds) for _ in range(count // folds))]
    tested = np.concatenate(rounds)[:count] == fold
    distances = _distance_to_next(tested) + random.random_sample(count)
    distances[0] = np.inf  # The first block has no history before it, and may hold no window.
    return _with_validation(tested, distances, validates)


def _distance_to_next(tested: np.ndarray) -> np.ndarray:
    """Return the distance from each item to the next tested one, wrapping around from the end to the start."""
    places, ahead = np.arange(len(tested)), np.flatnonzero(np.tile(tested, 2))
    return ahead[np.searchsorted(ahead, places)] - places


def _with_validation(tested: np.ndarray, distances: np.ndarray, validates: bool) -> np.ndarray:
    """Label the items, giving validation those that come just before the tested ones.

    Validation may not look back into the test split, and training may look back into neither. This order therefore
    loses the fewest windows.
    """
    labels, rest = np.where(tested, TEST, TRAIN), np.flatnonzero(~tested)
    if validates:
        count = max(1, round(SHARES["val"] * len(tested)))
        labels[rest[np.argsort(distances[rest], kind="stable")[:count]]] = VAL
    return labels
