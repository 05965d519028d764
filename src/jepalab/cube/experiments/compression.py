"""The compression meter: how much of a field can be had back from its code?"""

import time
from typing import Any

import numpy as np

from jepalab import linear
from jepalab.arrays import Floats
from jepalab.cube.decoder import Decoder
from jepalab.cube.encoder import Encoder
from jepalab.cube.experiments.filtering import baseline_codes, check_dim
from jepalab.cube.experiments.fitting import PUBLISHED, FitErrors, Samples, check_recipe
from jepalab.cube.experiments.recording import Recording
from jepalab.cube.experiments.songs import songs
from jepalab.cube.lcn import Watch
from jepalab.errors import InputError, check_seed
from jepalab.measures import mse

_COUNTS = (1024, 512, 512)  # fields for training, validation and test
_CUTS = np.cumsum(_COUNTS)[:2]
FAST_STEPS = 1500


def compression(
    encoder: Encoder | None = None,
    *,
    recipe: str = "fast",
    epochs: int | None = None,
    last_tanh: bool | None = None,
    seed: int = 0,
    data: Recording | None = None,
    watch: Watch | None = None,
) -> dict[str, Any]:
    """Train a decoder and score it on unseen fields. `epochs` and `last_tanh` are for classic."""
    started = time.perf_counter()
    check_recipe(recipe)
    if recipe == "fast" and (epochs, last_tanh) != (None, None):
        raise InputError("`epochs=` and `last_tanh=` belong to the classic recipe")
    encoder = encoder or Encoder()
    check_dim(encoder.dim)
    rng, size = np.random.default_rng([check_seed(seed), 105]), encoder.field_size
    fields = (
        np.concatenate(data.cut(rng, _COUNTS, size)) if data else songs(rng, sum(_COUNTS), size)
    )

    def split(codes: Floats) -> list[Samples]:
        return list(zip(np.split(codes, _CUTS), np.split(fields, _CUTS), strict=True))

    splits = split(encoder.encode(fields))
    if recipe == "fast":
        outcome = _fast(encoder, splits, data is None, seed, watch)
    else:
        epochs = 400 if epochs is None else epochs
        if last_tanh is None:
            # The errors published for 40 passes are below what outputs within -1..1 could reach.
            last_tanh = encoder.passes != 40
        outcome = _classic(encoder, splits, epochs, last_tanh, seed, watch)

    rivals = {"this code": splits} | {
        name: split(code(encoder.code_size))
        for name, code in baseline_codes(fields, splits[0][1], seed).items()
    }
    power = mse(0, splits[2][1])
    errors = {"zero": power} | {
        f"ridge from {name}": mse(linear.ridge(training, held)(test[0]), test[1])
        for name, (training, held, test) in rivals.items()
    }
    share = outcome.test_mse / power
    return outcome.scores(power) | {
        "field_power": power,
        "test_over_power": share,
        "verdict": "kept" if share < 0.1 else "partial" if share < 0.8 else "lost",
        "baselines": [
            {"name": name, "test_mse": error, "test_over_power": error / power}
            for name, error in errors.items()
        ],
        "recipe": recipe,
        "total_seconds": time.perf_counter() - started,
    }


def _classic(
    encoder: Encoder,
    splits: list[Samples],
    epochs: int,
    last_tanh: bool,
    seed: int,
    watch: Watch | None,
) -> FitErrors:
    training, validation, test = splits
    decoder = Decoder(encoder, 3 * encoder.k, last_tanh=last_tanh, seed=seed).fit(
        *training, epochs=epochs, validation=validation, watch=watch, **PUBLISHED
    )
    method = (
        f"LCN of depth {decoder.net.depth} and span {decoder.net.span}, last tanh"
        f" {'on' if last_tanh else 'off'}, Adam, {epochs} full-batch epochs"
    )
    errors = (mse(decoder.decode(x), y) for x, y in (training, test))
    return FitErrors(method, decoder.history.training[0], *errors)


def _fast(
    encoder: Encoder, splits: list[Samples], mirror: bool, seed: int, watch: Watch | None
) -> FitErrors:
    from jepalab.cube.experiments import mlp  # only this recipe pays for importing JAX

    training, validation, test = splits
    codes, fields = training
    if mirror:  # a song upside down or backwards is a song; a heartbeat is not
        fields = np.concatenate([fields, fields[:, ::-1]])
        fields = np.concatenate([fields, -fields])
        codes = encoder.encode(fields)
    fitted = mlp.fit([(codes, fields)], validation, FAST_STEPS, seed, watch)
    method = (
        f"{fitted.description}; trained on the training fields" + ", negated and reversed" * mirror
    )
    errors = (mse(fitted(x), y) for x, y in (training, test))
    return FitErrors(method, mse(0, training[1]), *errors)
