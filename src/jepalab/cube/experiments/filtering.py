"""The encoder meter: does the code keep the song and drop the noise?"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jepalab import linear, measures
from jepalab.arrays import Floats
from jepalab.cube.encoder import Encoder
from jepalab.cube.experiments.recording import Recording
from jepalab.cube.experiments.songs import songs
from jepalab.errors import InputError, check_range, check_seed, check_whole

TRIPLES = 1024
MAX_DIM = 12  # the baselines and the linear decoder grow with the square of a field's size


def check_dim(dim: int) -> None:
    check_whole("dim, for a meter,", dim, 2, MAX_DIM)


class Triples:
    """Songs, the same with noise, and other songs; and separate clean songs to fit on."""

    def __init__(self, dim: int, noise: float, seed: int, data: Recording | None = None) -> None:
        check_dim(dim)
        check_range("noise", noise, 1e-4, 1000)
        rng = np.random.default_rng([check_seed(seed), 100])
        if data:
            self.training, held, test = data.cut(rng, (TRIPLES, TRIPLES, 2 * TRIPLES), 2**dim)
            song, other = np.split(test, 2)
        else:
            song, other, self.training, held = np.split(songs(rng, 4 * TRIPLES, 2**dim), 4)
        if not measures.distance(song, other):
            raise InputError("the last quarter of the data is constant, so it has no content")
        noisy = song + np.float32(noise) * rng.standard_normal(song.shape, np.float32)
        self.fields = np.stack([song, noisy, other, self.training, held])

    def read(self, codes: Floats) -> dict[str, Any]:
        """Judge the codes [5, n, size] of `fields`."""
        decode = linear.ridge((codes[3], self.fields[3]), (codes[4], self.fields[4]))
        result = measures.noise_against_content(list(codes[:3]), list(self.fields[:3]))
        error = measures.mse(decode(codes[0]), self.fields[0])
        return {"size": codes.shape[-1]} | result | {"reconstruction_mse": error}


def encoder(
    encoder: Encoder | None = None,
    ks: Sequence[int] = (),
    *,
    noise: float = 0.2,
    seed: int = 0,
    data: Recording | None = None,
) -> dict[str, Any]:
    """Does noise move a code less than a change of content does?

    `rel` and a verdict for each k: by default the encoder's own and the two below it.
    """
    encoder = encoder or Encoder()
    ks = list(dict.fromkeys(ks or range(encoder.k, max(encoder.k - 3, 0), -1)))
    for k in ks:
        replace(encoder, k=k)  # refuses a wrong k before any work
    triples = Triples(encoder.dim, noise, seed, data)
    widest = replace(encoder, k=max(ks)).with_reservoir(encoder.reservoir)
    codes, (song, noisy, other) = widest.encode(triples.fields), triples.fields[:3]
    return {
        "field_ratio": measures.distance(song, noisy) / measures.distance(song, other),
        "field_power": measures.mse(0, song),
        "rows": [{"k": k} | triples.read(codes[..., : 2**k]) for k in ks],
        "baselines": [
            {"name": name, "k": k} | triples.read(code(2**k))
            for name, code in baseline_codes(triples.fields, triples.training, seed).items()
            for k in ks
        ],
        "encoder": widest.settings(),
    }


def baseline_codes(
    fields: Floats, training: Floats, seed: int
) -> dict[str, Callable[[int], Floats]]:
    """Plain ways to cut fields [..., N] to a given size."""
    variances, axes = linear.principal_axes(training)
    # Components past those that hold the songs would add only noise.
    principal = fields @ axes[:, : linear.components_for(variances, 0.9999)].astype(np.float32)
    n = fields.shape[-1]
    random = np.random.default_rng([seed, 101]).standard_normal((n, n // 2), np.float32) / n**0.5
    return {
        "raw crop": lambda size: fields[..., :size],
        "block averages": lambda size: fields.reshape(*fields.shape[:-1], size, -1).mean(axis=-1),
        "random projection": lambda size: fields @ random[:, :size],
        "PCA": lambda size: principal[..., :size],
    }
