"""The predictor meter (one song, cut in time) and the world meter (songs never heard)."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jepalab import linear
from jepalab.arrays import Floats32
from jepalab.cube.encoder import Encoder
from jepalab.cube.experiments.filtering import check_dim
from jepalab.cube.experiments.fitting import PUBLISHED, FitErrors, Samples, check_recipe
from jepalab.cube.experiments.recording import Recording
from jepalab.cube.experiments.songs import songs, variations
from jepalab.cube.lcn import Watch
from jepalab.cube.world import WorldModel
from jepalab.errors import InputError, check_seed, check_whole
from jepalab.measures import mse

SONGS, WINDOWS = (640, 128, 128), 8
FAST_STEPS = 5000
_PAIRS_A_STEP, _MOST_PAIRS = 48, 1_000_000  # the pool that the fast recipe draws its batches from
_VARIATION_WINDOWS, _VARIATION_CHUNK = 5, 2048


def predictor(
    encoder: Encoder | None = None,
    *,
    hop: int | None = None,
    epochs: int = 100,
    seed: int = 0,
    data: Recording | None = None,
    watch: Watch | None = None,
) -> dict[str, Any]:
    """Can an LCN predict one song's next code better than by copying the present one?"""
    encoder = encoder or Encoder()
    check_dim(encoder.dim)
    size = encoder.field_size
    hop = size if hop is None else hop
    check_whole("hop", hop, 1, 16 * size)
    rng = np.random.default_rng([check_seed(seed), 102])
    if data:
        parts = data.cut(rng, (1024, 512, 512), size + hop)
        splits = [(encoder.encode(x[:, :size]), encoder.encode(x[:, hop:])) for x in parts]
    else:
        song = songs(rng, 1, size, size + 2047 * hop)[0]
        codes = encoder.encode(sliding_window_view(song, size)[::hop])
        splits = [_pairs(part[None]) for part in np.split(codes, [1024, 1536])]
    return _judge(_classic(encoder, splits, epochs, seed, watch), splits) | {"hop": hop}


def world(
    encoder: Encoder | None = None,
    *,
    recipe: str = "fast",
    epochs: int | None = None,
    steps: int | None = None,
    seed: int = 0,
    data: Recording | None = None,
    watch: Watch | None = None,
) -> dict[str, Any]:
    """Predict the next code of unheard songs. `epochs` is for classic, and `steps` for fast."""
    started = time.perf_counter()
    check_recipe(recipe)
    if (epochs if recipe == "fast" else steps) is not None:
        raise InputError("the fast recipe takes `steps=`, and classic takes `epochs=`")
    encoder = encoder or Encoder()
    heard, splits = world_data(encoder, seed, data)
    if recipe == "classic":
        outcome = _classic(encoder, splits, 800 if epochs is None else epochs, seed, watch)
    else:
        outcome = _fast(encoder, heard, splits, FAST_STEPS if steps is None else steps, seed, watch)
    return _judge(outcome, splits) | {
        "recipe": recipe,
        "total_seconds": time.perf_counter() - started,
    }


def world_data(
    encoder: Encoder, seed: int, data: Recording | None = None
) -> tuple[Floats32 | None, list[Samples]]:
    """The training songs, unless there is data, and the pairs for training, validation and test."""
    check_dim(encoder.dim)
    rng, size = np.random.default_rng([check_seed(seed), 103]), encoder.field_size
    if data:
        parts = data.cut(rng, [count * (WINDOWS - 1) for count in SONGS], 2 * size)
        return None, [_song_pairs(encoder, part) for part in parts]
    parts = [songs(rng, count, size, WINDOWS * size) for count in SONGS]
    return parts[0], [_song_pairs(encoder, part) for part in parts]


def pool_size(steps: int) -> int:
    return min(_PAIRS_A_STEP * steps, _MOST_PAIRS)


def varied_pairs(encoder: Encoder, heard: Floats32, count: int, seed: int) -> Iterator[Samples]:
    """At least `count` pairs from variations of the training songs, a chunk at a time."""
    rng, samples = np.random.default_rng([seed, 104]), _VARIATION_WINDOWS * encoder.field_size
    for _ in range(0, count, _VARIATION_CHUNK * (_VARIATION_WINDOWS - 1)):
        yield _song_pairs(encoder, variations(rng, heard, _VARIATION_CHUNK, samples))


def _song_pairs(encoder: Encoder, some: Floats32) -> Samples:
    return _pairs(encoder.encode(some.reshape(len(some), -1, encoder.field_size)))


def _pairs(codes: Floats32) -> Samples:
    """[songs, windows, size] -> each code and the next one of its song."""
    size = codes.shape[-1]
    return codes[:, :-1].reshape(-1, size), codes[:, 1:].reshape(-1, size)


def _classic(
    encoder: Encoder, splits: list[Samples], epochs: int, seed: int, watch: Watch | None
) -> FitErrors:
    training, validation, test = splits
    model = WorldModel(encoder, seed=seed).fit(
        *training, epochs=epochs, validation=validation, watch=watch, **PUBLISHED
    )
    method = (
        f"LCN of depth {model.depth} and span {model.span}, Adam, {epochs} full-batch epochs"
        f" on {len(training[0]):,} pairs"
    )
    errors = (mse(model.predict(x), y) for x, y in (training, test))
    return FitErrors(method, model.history.training[0], *errors)


def _fast(
    encoder: Encoder,
    heard: Floats32 | None,
    splits: list[Samples],
    steps: int,
    seed: int,
    watch: Watch | None,
) -> FitErrors:
    from jepalab.cube.experiments import mlp  # only this recipe pays for importing JAX

    check_whole("steps", steps, 1, 10**7)
    chunks = splits[:1] if heard is None else varied_pairs(encoder, heard, pool_size(steps), seed)
    fitted = mlp.fit(chunks, splits[1], steps, seed, watch)
    method = f"{fitted.description}; trained on {fitted.samples:,} pairs"
    if heard is not None:
        method += f" cut from the {len(heard)} training songs at any offset,"
        method += " negated, reversed and stretched"
    training, _, test = splits
    return FitErrors(method, mse(0, training[1]), *(mse(fitted(x), y) for x, y in (training, test)))


def _judge(outcome: FitErrors, splits: list[Samples]) -> dict[str, Any]:
    now, then = splits[2]
    identity, power = mse(now, then), mse(0, then)
    errors = {
        "copy-last": identity,
        "zero": power,
        "ridge": mse(linear.ridge(*splits[:2])(now), then),
    }

    def ratios(error: float) -> dict[str, float | None]:
        return {
            "test_over_power": error / power if power else None,
            "test_over_identity": error / identity if identity else None,
        }

    return {
        **outcome.scores(power),
        **ratios(outcome.test_mse),
        "identity": identity,
        "next_power": power,
        "verdict": verdict(outcome.test_mse, identity, power),
        "baselines": [{"name": name, "test_mse": e} | ratios(e) for name, e in errors.items()],
    }


def verdict(error: float, identity: float, power: float) -> str:
    if identity <= 0.01 * power:
        return "static"
    if error < 0.8 * identity:
        return "learned"
    return "persistence" if error <= 1.25 * identity else "worse"
