"""The reservoir's episode, sixteen fields at a time, one field a lane.

A new slice is added at once to the sums of all the later passes that will read it, so each of its
values is fetched once for four taps. What the start state adds is the same for every field, and is
worked out in advance.
"""

from typing import Any

import numpy as np

from jepalab.arrays import Floats32
from jepalab.cpu.compiling import kernel
from jepalab.cpu.lanes import load, store, tanh, zeros
from jepalab.cpu.threads import share, threads_for
from jepalab.cube.definition import Reservoir, neighbours
from jepalab.cube.kernels.lcn import gather
from jepalab.cube.kernels.memory import BLOCK, aligned_zeros, pack, scratch

TILE = 16
_TAPS = 4  # sums held in registers at once


class Episodes:
    """A reservoir in the kernel's layout."""

    def __init__(self, reservoir: Reservoir, passes: int, leak: float) -> None:
        size, history, dim = reservoir.recurrent.shape
        taps = -(-history // _TAPS) * _TAPS
        recurrent = np.pad(reservoir.recurrent, [(0, 0), (0, taps - history), (0, 0)])
        recurrent = recurrent.reshape(size, -1, _TAPS, dim).transpose(0, 1, 3, 2).copy()
        # At pass c the start state's slice m sits at tap m + c.
        sums = np.zeros((size, taps), np.float32)
        for axis in range(dim):
            start = neighbours(reservoir.start, axis).T
            for c in range(history):
                products = reservoir.recurrent[:, c:, axis] * start[:, : history - c]
                sums[:, c] += products.sum(axis=1)
        arrays = reservoir.input.copy(), recurrent, sums, reservoir.start[0].copy()
        self._arguments = (*arrays, passes, float(leak))
        self._cost = passes * size * dim * (history + 1)

    def run(self, fields: Floats32, face: int) -> Floats32:
        """Contiguous fields [n, N] -> the first `face` values of the last slice, [n, face]."""
        codes = np.empty((len(fields), face), np.float32)

        def work(_: int, rows: slice) -> None:
            _episodes(*self._arguments, fields[rows], codes[rows])

        share(work, len(fields), TILE, threads_for(len(fields), TILE, self._cost))
        return codes


@kernel
def _episodes(
    inputs: Floats32,  # [N, dim]
    recurrent: Floats32,  # [N, groups of taps, dim, 4]
    first_sums: Floats32,  # [N, taps]
    first_slice: Floats32,  # [N]
    passes: int,
    leak: float,
    fields: Floats32,
    codes: Floats32,
) -> None:
    size, groups, dim, _ = recurrent.shape
    taps, face = groups * _TAPS, codes.shape[1]
    memory = scratch((size * (taps + 2) + 5) * TILE)
    drive = memory[: size * TILE]
    newest = memory[size * TILE : 2 * size * TILE]
    sums = memory[(2 * size + 5) * TILE :]  # [N, taps, TILE], a ring: pass c reads tap c % taps
    for first in range(0, len(fields), TILE):
        count = min(TILE, len(fields) - first)
        for v in range(size):
            store(drive, v * TILE, zeros(TILE))
            for lane in range(count):
                drive[v * TILE + lane] = fields[first + lane, v]
            store(newest, v * TILE, zeros(TILE) + load(first_slice, v, 1))
            for tap in range(v * taps, (v + 1) * taps):
                store(sums, tap * TILE, zeros(TILE) + load(first_sums, tap, 1))

        for c in range(passes):
            later = min(passes - 1 - c, taps)
            needed, now, shift = size if later else face, c % taps, c & (size - 1)
            # Two loops, so that one vertex's long tanh overlaps with the next one's.
            for v in range(needed):
                total = load(sums, (v * taps + now) * TILE, TILE)
                for axis in range(dim):
                    x = load(drive, (v ^ shift ^ (1 << axis)) * TILE, TILE)
                    total += load(inputs, v * dim + axis, 1) * x
                store(sums, (v * taps + now) * TILE, total)
            for v in range(needed):
                old, at = load(newest, v * TILE, TILE), (v * taps + now) * TILE
                store(newest, v * TILE, old + leak * (tanh(load(sums, at, TILE)) - old))
                store(sums, at, zeros(TILE))

            for group in range(-(-later // _TAPS)):
                tap = c + 1 + group * _TAPS
                t0, t1 = tap % taps * TILE, (tap + 1) % taps * TILE
                t2, t3 = (tap + 2) % taps * TILE, (tap + 3) % taps * TILE
                for v in range(size if later > 1 else face):
                    at, w = v * taps * TILE, (v * groups + group) * dim * _TAPS
                    s0, s1 = load(sums, at + t0, TILE), load(sums, at + t1, TILE)
                    s2, s3 = load(sums, at + t2, TILE), load(sums, at + t3, TILE)
                    for axis in range(dim):
                        x = load(newest, (v ^ (1 << axis)) * TILE, TILE)
                        s0 += load(recurrent, w, 1) * x
                        s1 += load(recurrent, w + 1, 1) * x
                        s2 += load(recurrent, w + 2, 1) * x
                        s3 += load(recurrent, w + 3, 1) * x
                        w += _TAPS
                    store(sums, at + t0, s0)
                    store(sums, at + t1, s1)
                    store(sums, at + t2, s2)
                    store(sums, at + t3, s3)

        for lane in range(count):
            for v in range(face):
                codes[first + lane, v] = newest[v * TILE + lane]


def radius_factor(recurrent: Floats32, radius: float, rng: np.random.Generator) -> float:
    """The factor on recurrent weights [N, history, dim] that gives the delay line that radius.

    The largest eigenvalues are crowded, which suits no eigenvalue solver, but the rate at which the
    linear system grows settles quickly. The radius goes about as the factor to the power of one
    over the mean delay, so each longer run corrects the factor.
    """
    size, history, _ = recurrent.shape
    weights = pack(recurrent.transpose(2, 1, 0)[None])[0]
    ring = aligned_zeros(history + 1, max(size, BLOCK))
    ring[:, :size] = rng.standard_normal((history + 1, size))
    delays = np.arange(1, history + 1)
    say = np.exp(-2 * np.log(radius) * delays)  # how much each delay counts at this radius
    factor, mean_delay, done = float((3 * history / say.sum()) ** 0.5), say @ delays / say.sum(), 0
    for steps in np.array([5, 10, 20, 40, 60, 80, 120]) * max(history, 8):
        growth = np.empty(steps)
        energy = np.square(ring, dtype=float).sum(axis=1)
        _delay_line(weights, factor, ring, energy, done, growth)
        late = growth.cumsum()[steps // 4 :]
        rate = np.polyfit(np.arange(len(late)), late, 1)[0]
        factor *= float(np.exp((np.log(radius) - rate) * mean_delay))
        done += steps
    return factor


@kernel
def _delay_line(
    weights: Floats32, factor: float, ring: Floats32, energy: Any, done: int, growth: Any
) -> None:
    """Step the linear system, keeping it at unit size; `growth` gets each step's log gain.

    `energy` has the summed squares of each slot of the ring.
    """
    history, blocks, axes, _ = weights.shape
    slots, size = ring.shape
    squares = np.empty(BLOCK, np.float32)
    for step in range(len(growth)):
        new = (done + step) % slots
        before, running = energy.sum(), zeros(BLOCK)
        for block in range(blocks):
            total = zeros(BLOCK)
            for tap in range(history):
                at, field = (tap * blocks + block) * axes * BLOCK, (new + slots - 1 - tap) % slots
                total += gather(zeros(BLOCK), weights, at, ring, field * size, block, axes, BLOCK)
            total = factor * total
            store(ring, new * size + block * BLOCK, total)
            running += total * total
        store(squares, 0, running)
        energy[new] = squares.sum()
        after = energy.sum()
        growth[step] = 0.5 * np.log(after / before)
        if not 1e-6 < after < 1e12:
            for slot in range(slots):
                energy[slot] /= after
                for at in range(size):
                    ring[slot, at] /= np.float32(np.sqrt(after))
