"""Search the encoder's settings for the `filter` preset: `python benchmarks/cube_preset.py`.

Wanted: the lowest mean rel at k 7, 6 and 5 with reconstruction as good as published. Settings are
screened with the linear decoder, and the best are then put to the classic one. The search has a
seed of its own; the scores in the docs come from others.
"""

import argparse
from functools import cache

import numpy as np

from jepalab import Encoder, meter
from jepalab.cube.experiments.filtering import Triples

SEED = 1000
PUBLISHED_ERRORS = {5: 0.0365, 6: 0.0245, 7: 0.0214}
LEAST_CONTENT = 0.12  # the classic decoder reads fainter codes badly
CHOICES = {
    "passes": [12, 16, 24, 32, 48, 64],
    "leak": [0.03, 0.05, 0.07, 0.1, 0.15, 0.25],
    "input_scale": [0.1, 0.2, 0.3, 0.4, 0.6, 0.8, 1.2],
    "history": [1, 2, 4, 8],
    "radius": [0.5, 0.65, 0.8, 0.9, 0.999],
}


def named(values):
    return dict(zip(CHOICES, values, strict=True))


def screen(tries):
    """Settings whose linear decoder is nowhere worse than the published ones', by their rel."""
    rng, triples = np.random.default_rng(0), Triples(8, 0.2, SEED)

    @cache
    def read(values):
        codes = Encoder(seed=SEED, **named(values)).encode(triples.fields)
        rows = [triples.read(codes[..., : 2**k]) for k in PUBLISHED_ERRORS]
        return np.array([[r["rel"], r["content"], r["reconstruction_mse"]] for r in rows]).T

    published = tuple(getattr(Encoder, name) for name in CHOICES)
    passed = {published: read(published)[0].mean()}
    for attempt in range(tries):
        # Random settings for the first half, then changes to one or two of a leader's.
        count = len(CHOICES) if attempt < tries / 2 else rng.integers(1, 3)
        names = rng.choice(list(CHOICES), count, replace=False)
        changes = {str(name): rng.choice(CHOICES[name]).item() for name in names}
        leaders = sorted(passed, key=passed.get)[:5]
        values = tuple((named(leaders[rng.integers(len(leaders))]) | changes).values())
        rel, content, errors = read(values)
        if (errors <= read(published)[2]).all() and content.min() >= LEAST_CONTENT:
            passed[values] = rel.mean()
    return sorted(passed.items(), key=lambda item: item[1])


def confirmed(settings):
    for k, published in PUBLISHED_ERRORS.items():
        encoder = Encoder(k=k, seed=SEED, **settings)
        error = meter.compression(encoder, recipe="classic", seed=SEED)["test_mse"]
        print(f"  k {k}: {error:.4f}, published {published}", flush=True)
        if error > published:
            return False
    return True


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tries", type=int, default=600)
    for values, rel in screen(parser.parse_args().tries):
        print(f"{named(values)}: rel {rel:.3f}")
        if confirmed(named(values)):
            break
