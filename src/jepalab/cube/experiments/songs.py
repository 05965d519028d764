"""The meters' data: songs of two sines."""

import numpy as np

from jepalab.arrays import Floats32, check_memory

_STRETCH = 0.15  # log of the most that a variation is sped up or slowed down


def songs(rng: np.random.Generator, n: int, window: int, samples: int | None = None) -> Floats32:
    """[n, samples], one window unless given. Each sine has 0.7 to 7.3 cycles a window."""
    samples = samples or window
    check_memory("these songs", 8 * n * samples)
    cycles, amplitude = rng.uniform(0.7, 7.3, (2, n, 1)), rng.uniform(0.3, 1, (2, n, 1))
    turns = cycles * (np.arange(samples) / window) + rng.random((2, n, 1))
    angle = (2 * np.pi * (turns - np.floor(turns))).astype(np.float32)
    return np.asarray((amplitude.astype(np.float32) * np.sin(angle)).sum(axis=0))


def variations(rng: np.random.Generator, heard: Floats32, n: int, samples: int) -> Floats32:
    """[n, samples] cut from the given songs: from anywhere, maybe negated or reversed, stretched.

    It knows nothing of sines. The songs must be a quarter longer than `samples`.
    """
    length = heard.shape[1]
    speed = np.exp(rng.uniform(-_STRETCH, _STRETCH, (n, 1)))
    room = length - 4 - speed * (samples - 1)
    at = (1 + rng.random((n, 1)) * room + speed * np.arange(samples)).astype(np.float32)
    whole = at.astype(np.int32)
    t = at - whole.astype(np.float32)
    whole += rng.integers(len(heard), size=(n, 1), dtype=np.int32) * length
    # The cubic through four neighbours: a straight line would add noise that the codes resolve.
    a, b, c, d = (heard.take(whole + shift) for shift in (-1, 0, 1, 2))
    bend = (a - 2 * b + c) * (2 - t) + (b - 2 * c + d) * (1 + t)
    cut = b + t * (c - b + (t - 1) * bend / 6)
    cut[::2] = cut[::2, ::-1]
    return np.asarray(cut * rng.choice(np.array([-1, 1], np.float32), (n, 1)))
