"""Which of a user's Clojure files are held out of training."""

import logging
import zlib
from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np

from jepalab.code.project.files import Document, distinct
from jepalab.code.vocabulary import digest, split_of
from jepalab.errors import InputError

_RUN = 12  # tokens in a row that unrelated files seldom share

log = logging.getLogger(__name__)


def hold_out(documents: list[Document], sealed: bool = False) -> list[Document]:
    """One copy of each file, in the order of their hashes, with its split.

    Training and validation get a file at least, and with `sealed` the test does too. Near copies,
    such as the .clj and .cljs versions of one namespace, go to the same side.
    """
    unique, sides = distinct(documents), ("training", "validation", "test")[: 2 + sealed]
    if len(unique) < 2:
        raise InputError(
            f"{unique[0].path} is the only code found; training needs two different files,"
            " since whole files are held out for scoring"
        )
    if len(unique) < len(sides):
        raise InputError("research needs three different files: to train, to select and to test on")
    groups = _near_copies(unique)
    if len(groups) < len(sides):
        log.warning("the files are near copies of each other, so the scores will flatter the model")
        groups = [[index] for index in range(len(unique))]
    hashes = np.array([int(unique[group[0]].digest[:16], 16) for group in groups], np.uint64)
    splits = split_of(hashes).tolist()
    sizes = [sum(len(unique[index].source.tokens) for index in group) for group in groups]
    if len(groups) < 30:  # by chance, a small project could have most of its code held out
        splits[int(np.argmax(sizes))] = "training"
    for side in sides:
        if side not in splits:
            # The fullest split gives up a group of middling size.
            counts = Counter(splits)
            donor = max(counts, key=lambda split: (counts[split] > (split in sides), counts[split]))
            spare = sorted(
                (n for n, split in enumerate(splits) if split == donor), key=sizes.__getitem__
            )
            splits[spare[(len(spare) - 1) // 2]] = side
    side_of = {index: split for group, split in zip(groups, splits, strict=True) for index in group}
    return [replace(one, split=side_of[index]) for index, one in enumerate(unique)]


def _near_copies(documents: list[Document]) -> list[list[int]]:
    """Group files where half of one's runs of tokens are in the other."""
    from scipy.cluster.hierarchy import DisjointSet  # a slow import, which only training needs

    owners: dict[int, list[int]] = defaultdict(list)
    groups, sizes = DisjointSet(range(len(documents))), []
    for index, one in enumerate(documents):
        codes = {token: zlib.crc32(token.encode()) >> 1 for token in set(one.source.tokens)}
        ids = np.array([codes[token] for token in one.source.tokens] + [0] * (_RUN - 1), np.int32)
        hashes = digest(np.lib.stride_tricks.sliding_window_view(ids, _RUN))
        sample = np.unique(hashes[hashes % 4 == 0]).tolist()
        sizes.append(len(sample))
        shared = Counter(other for run in sample for other in owners[run][-8:])
        for other, count in shared.items():
            if count >= max(min(sizes[index], sizes[other]) / 2, 4):
                groups.merge(index, other)
        for run in sample:
            owners[run].append(index)
    return sorted(map(sorted, groups.subsets()))
