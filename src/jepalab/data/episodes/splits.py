"""Holding whole episodes out."""

from dataclasses import replace

import numpy as np

from jepalab.data.episodes.reading import Episodes
from jepalab.data.splits import sides_of
from jepalab.errors import InputError

HELD_OUT, MOST_HELD_OUT = 0.1, 20_000  # a share and a number of frames, for each held-out part
LEAST_STEPS = 100
_LEAST_UNITS = 10


def split(episodes: Episodes, names: list[str]) -> dict[str, Episodes]:
    """The part "training", and a held-out part for each of `names`. No seed changes them.

    Copies of an episode are dropped, and a group stays together. A few long episodes are cut
    into stretches.
    """
    if len(firsts := np.unique(episodes.hashes, return_index=True)[1]) < len(episodes.hashes):
        episodes = episodes.only(np.sort(firsts))
    if (steps := episodes.lengths.sum()) < LEAST_STEPS:
        raise InputError(f"{episodes.name} has {steps} steps; at least {LEAST_STEPS} are needed")
    if (episodes.groups == "").all() and len(firsts) < _LEAST_UNITS:
        episodes = _cut(episodes)
    keys = np.where(episodes.groups == "", episodes.hashes, episodes.groups)
    units = np.unique(keys, return_inverse=True)[1]
    share = min(HELD_OUT, MOST_HELD_OUT / len(episodes.frames))
    sides = sides_of(units, np.zeros_like(units), len(names), share)[units]
    parts = {"training": episodes.only(np.flatnonzero(sides == len(names)))}
    for side, name in enumerate(names):
        if not (is_own := sides == side).any():
            raise InputError(
                f"nothing of {episodes.name} can be held out for {name}: a group is never split,"
                " and there are too few; give more, or leave out `groups`"
            )
        parts[name] = episodes.only(np.flatnonzero(is_own))
    return parts


def _cut(episodes: Episodes) -> Episodes:
    lengths, hashes = [], []
    for frames, mark in zip(episodes.lengths + 1, episodes.hashes, strict=True):
        pieces = np.array_split(np.arange(frames), np.clip(frames // 10, 1, _LEAST_UNITS))
        lengths += [len(piece) - 1 for piece in pieces]
        hashes += [f"{mark} {index}" for index in range(len(pieces))]
    cut = replace(episodes, lengths=np.array(lengths), hashes=np.array(hashes))
    return replace(cut, groups=np.full(len(lengths), ""), numbers=np.arange(len(lengths)))
