"""The cube meters beside the published tables: `python benchmarks/cube_scores.py [PART...]`.

The parts are encoder, classic, fast and lcn (the LCN on the fast recipe's data).
"""

import argparse
import time

import numpy as np
from measure import command, show

from jepalab import Encoder, WorldModel, meter
from jepalab.cube.experiments import prediction
from jepalab.measures import mse

KS = (7, 6, 5)
DECODINGS = [(16, k) for k in KS] + [(40, k) for k in (*KS, 4)]


def encoder(seeds):
    for preset in ("classic", "filter"):
        results = [meter.encoder(Encoder.preset(preset, seed=seed), seed=seed) for seed in seeds]
        for table in ("rows", "baselines")[: 2 if preset == "classic" else 1]:
            for rows in zip(*(result[table] for result in results), strict=True):
                title = f"{rows[0].get('name', preset)}, k {rows[0]['k']}"
                show(title, rows, "noise", "content", "rel", "reconstruction_mse")


def with_ridge(result):
    ridge = next(row for row in result["baselines"] if row["name"].startswith("ridge"))
    return result | {f"ridge_{key}": value for key, value in ridge.items()}


def trained(recipe, seeds):
    for k in KS:
        options = "meter", "world", "--k", k, "--recipe", recipe, "--seed"
        results = [with_ridge(command(*options, seed)) for seed in seeds]
        keys = "test_over_power", "test_over_identity", "ridge_test_over_power", "wall_seconds"
        show(f"world, {recipe}, k {k}", results, *keys)
    for passes, k in DECODINGS:
        results = [
            with_ridge(
                meter.compression(Encoder(8, k, passes, seed=seed), recipe=recipe, seed=seed)
            )
            for seed in seeds
        ]
        show(f"compression, {recipe}, T {passes}, k {k}", results, "test_mse", "ridge_test_mse")


def lcn(seeds):
    """As many passes over the same pairs as the fast recipe makes."""
    for k in KS:
        reservoir = Encoder(k=k, seed=seeds[0])
        heard, (_, validation, test) = prediction.world_data(reservoir, seeds[0])
        count = prediction.pool_size(prediction.FAST_STEPS)
        chunks = prediction.varied_pairs(reservoir, heard, count, seeds[0])
        pairs, began = map(np.concatenate, zip(*chunks, strict=True)), time.perf_counter()
        model = WorldModel(reservoir).fit(*pairs, epochs=10, batch_size=256, validation=validation)
        score = mse(model.predict(test[0]), test[1]) / mse(0, test[1])
        print(f"LCN, k {k}: test_over_power {score:.4f} in {time.perf_counter() - began:.0f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["encoder", "classic", "fast", "lcn"])
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    for part in options.parts:
        if part in ("classic", "fast"):
            trained(part, range(options.seeds))
        else:
            {"encoder": encoder, "lcn": lcn}[part](range(options.seeds))
