"""The checks on a whole series: a score for each sample, and the stretches that break a limit."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from jepalab.arrays import Floats, Floats32
from jepalab.signal.detection.checks import SAME_FAULT, SPANS, Checks, pieces
from jepalab.signal.detection.expected import JUMP, KINDS, RELATION
from jepalab.tables.series import runs_of

BLOCK = 8  # samples that share a channel's score
PLAIN = 2  # times a limit; a breach below that may be only a part or an echo of its fault
_SKIRT = 0.5  # a stretch reaches as far as the score stays above this
_BLUR = SPANS[-1] // 2  # samples by which a mean can reach past its fault


@dataclass(frozen=True)
class Breaches:
    scores: Floats32  # [n]: the worst of all checks, where 1 is its limit
    broken: NDArray[np.uint8]  # [n]: a bit for each span that is past a limit, of values and jumps
    by_kind: Floats32  # [kinds, blocks]: the worst in each `BLOCK` of samples
    by_channel: Floats32  # [2, channels, blocks]: the same, of each channel alone and in relation

    def stretches(self, first: int) -> list[tuple[int, int]]:
        """From the sample `first` on."""
        found: list[tuple[int, int]] = []
        hills, over = first + runs_of(self.scores[first:] > _SKIRT), np.flatnonzero(self.broken)
        for start, stop in hills[np.diff(over.searchsorted(hills)).ravel() > 0].tolist():
            if found and start - found[-1][1] < SAME_FAULT:
                start = found.pop()[0]
            found.append((start, stop))
        return [self._trimmed(start, stop) for start, stop in found]

    def _trimmed(self, start: int, stop: int) -> tuple[int, int]:
        """To where the sharpest check near each end is broken. A jump echoes, so it comes last."""
        broken = self.broken[start:stop]
        places = [x for bit in range(8) if len(x := np.flatnonzero(broken & 1 << bit))]
        sharp = [np.flatnonzero(broken & 0b10001), *places]
        first = next((x[0] for x in sharp if len(x) and x[0] < _BLUR), 0)
        ends = (x[-1] + 1 for x in places if len(broken) - x[-1] < _BLUR and x[-1] >= first)
        return start + int(first), start + int(next(ends, len(broken)))

    def is_of_values(self, start: int, stop: int) -> bool:
        return bool((self.broken[start:stop] & 0b1111).any())


def examine(
    checks: Checks, rows: Floats32, seconds: Floats | None, factor: float, line: float
) -> Breaches:
    """Each mean is put at the middle of its rows. Scores times `factor` are held against `line`."""
    count, size = rows.shape
    scores, broken = np.empty(count, np.float32), np.zeros(count, np.uint8)
    blocks = -(-count // BLOCK)
    by_kind, by_channel = np.zeros((len(KINDS), blocks), "f"), np.zeros((2, size, blocks), "f")
    for part, own, times in pieces(rows, seconds, 0, count, _BLUR):
        length, trailing = part.stop - part.start, checks.scores(own, times)
        worst = np.zeros((len(KINDS), size + 1, length), np.float32)
        for bit, span in enumerate(SPANS):
            centred = trailing[bit, :, :, span // 2 :][:, :, :length]
            np.maximum(worst, centred, out=worst)
            for shift, kinds in ((0, centred[:JUMP]), (len(SPANS), centred[JUMP:])):
                broken[part] |= (factor * kinds.max(axis=(0, 1)) > line).astype(
                    np.uint8
                ) << bit + shift
        scores[part] = factor * worst.max(axis=(0, 1))
        starts = np.union1d(0, np.arange(-part.start % BLOCK, length, BLOCK))
        worst = np.float32(factor) * np.maximum.reduceat(worst, starts, axis=2)
        at = slice(part.start // BLOCK, part.start // BLOCK + len(starts))
        np.maximum(by_kind[:, at], worst.max(axis=1), out=by_kind[:, at])
        np.maximum(by_channel[:, :, at], channel_scores(worst), out=by_channel[:, :, at])
    return Breaches(scores, broken, by_kind, by_channel)


def channel_scores(scores: Floats32) -> Floats32:
    """[kinds, channels + 1, ...] -> [2, channels, ...]: each alone, and in relation to others."""
    alone = np.delete(scores[:, :-1], RELATION, axis=0).max(axis=0)
    return np.stack([alone, scores[RELATION, :-1]])


def culprit(scores: Floats32) -> int:
    """From `channel_scores`. One that is far off by itself also breaks the others' relations."""
    if scores[0].max() > PLAIN:
        return int(scores[0].argmax())
    worst = scores.max(axis=0)  # two break their relation alike, so then the odder one is to blame
    return int(np.where(worst >= 0.8 * worst.max(), scores[0], -1).argmax())
