"""Holding items out, so that none of them is known from a training item."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array, csgraph

from jepalab.data.copies import Likeness, Links, file_numbers
from jepalab.data.items import Indices, Items, Names
from jepalab.errors import InputError

HELD_OUT, MOST_HELD_OUT = 0.2, 5000  # for each split but training
LEAST_ITEMS = 10
_PIECES = 10  # that a class is cut into, where its items are all chained together


@dataclass(frozen=True)
class Part:
    """Some items of a set."""

    items: Items
    chosen: Indices  # in rising order
    units: Indices  # for each item of the set; the items of one unit may go together
    left_out: int = 0  # near copies and overlaps of another part's items
    is_known: bool = False  # all were such, so they stay

    def __len__(self) -> int:
        return len(self.chosen)

    def where(self, kept: NDArray[np.bool_] | Indices) -> Part:
        return Part(self.items, self.chosen[kept], self.units, self.left_out, self.is_known)

    def sample(self, most: int) -> Part:
        """Always the same one."""
        return self.where(np.sort(np.random.default_rng(0).permutation(len(self))[:most]))

    @property
    def labels(self) -> Names:
        return self.items.labels[self.chosen]


def whole(items: Items) -> Part:
    return Part(items, np.arange(len(items)), np.arange(len(items)))


def held_out(items: Items, units: Indices, own: NDArray[np.bool_], tied: NDArray[np.bool_]) -> Part:
    """The items that `own` marks, less those that are tied to another part."""
    if (clean := own & ~tied).sum() < 2:
        return Part(items, np.flatnonzero(own), units, is_known=bool((own & tied).any()))
    return Part(items, np.flatnonzero(clean), units, int((own & tied).sum()))


def split(items: Items, likeness: Likeness, names: list[str]) -> dict[str, Part]:
    """The part "training", and a held-out part for each of `names`. No seed changes them."""
    if len(items) < LEAST_ITEMS:
        raise InputError(
            f"{len(items)} items are too few to train and score on; at least {LEAST_ITEMS} are"
            " needed" + ", which a shorter `window=` may give" * ("start" in items.origins[0])
        )
    labels = np.unique(items.labels, return_inverse=True)[1]
    units = units_of(items, likeness.links)
    sides = sides_of(units, labels, len(names), min(HELD_OUT, MOST_HELD_OUT / len(items)))[units]
    parts = {"training": Part(items, np.flatnonzero(sides == len(names)), units)}
    for side, name in enumerate(names):
        parts[name] = held_out(items, units, sides == side, likeness.tied_to(sides > side))
        if len(parts[name]) < 2:
            raise InputError(
                f"nothing can be held out for {name}: a group is never split, and there are too"
                " few in each class; give more data, or leave out `groups`"
            )
    return parts


def units_of(items: Items, links: Links) -> Indices:
    """Sets of items that stay together: the user's groups, or files, or near copies."""
    labels, files = np.unique(items.labels, return_inverse=True)[1], file_numbers(items)
    if (items.groups != "").any():
        groups = np.unique(items.groups, return_inverse=True)[1]
        return np.where(items.groups == "", len(items) + files, groups)
    files_by_class = np.bincount(np.unique(np.stack([labels, files]), axis=1)[0])
    if files[-1] + 1 < len(items) and files_by_class.min() >= (2 if labels.any() else 5):
        return files
    if files[-1] + 1 < len(items):  # few files: stretches of them, since neighbours are alike
        joined = np.flatnonzero((np.diff(files) == 0) & (np.diff(labels) == 0))
        links = np.stack([joined, joined + 1], axis=1)
    graph = coo_array((np.ones(len(links), bool), tuple(links.T)), (len(items),) * 2).tocsr()
    units = csgraph.connected_components(graph, directed=False)[1].astype(np.intp)
    # A long chain is cut into pieces, in an order that keeps linked items close.
    order = csgraph.reverse_cuthill_mckee(graph)
    order = order[np.argsort(units[order], kind="stable")]
    place = np.empty_like(units)
    place[order] = np.arange(len(units)) - np.searchsorted(units[order], units[order])
    piece = np.zeros(units.max() + 1, np.intp)
    np.maximum.at(piece, units, np.bincount(labels)[labels] // _PIECES + 1)
    is_long = np.bincount(units) > 4 * piece
    pieces = np.where(is_long[units], place // piece[units], 0)
    return np.asarray(np.unique(units * len(units) + pieces, return_inverse=True)[1])


def sides_of(units: Indices, labels: Indices, count: int, share: float) -> Indices:
    """For each unit, its held-out part from 0, or `count` for training; evenly in each class."""
    sizes = np.bincount(units)
    label = np.zeros(len(sizes), np.intp)
    label[units] = labels
    label[units[label[units] != labels]] = -1  # units of several classes are dealt out together
    sides, order = np.full(len(sizes), count), np.random.default_rng(0).permutation(len(sizes))
    order = order[sizes[order] > 0]
    order = order[np.argsort(label[order], kind="stable")]
    for members in np.split(order, np.flatnonzero(np.diff(label[order])) + 1):
        wanted = share * sizes[members].sum()
        for side in range(count):
            # A unit too large for a held-out part goes last, and the last stays for training.
            members = members[np.argsort(sizes[members] > 2 * wanted, kind="stable")]
            middles = sizes[members].cumsum() - sizes[members] / 2
            taken = min(max(int((middles < wanted).sum()), 1), len(members) - 1)
            sides[members[:taken]], members = side, members[taken:]
    return sides
