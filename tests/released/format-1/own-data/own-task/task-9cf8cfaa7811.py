"""A task of your own: given a stretch of a noisy tone, pick out the stretch that comes next."""

import numpy as np

from jepalab.training import Metric, Score, Task, random_batches

LENGTH, CHOICES = 32, 16


def tones(rng, n):
    """Stretches [n, LENGTH], and the ones that follow them."""
    angle = rng.uniform(0.2, 0.8, (n, 1)) * np.arange(2 * LENGTH) + rng.uniform(0, 7, (n, 1))
    both = (np.sin(angle) + rng.normal(0, 0.2, angle.shape)).astype(np.float32)
    return both[:, :LENGTH], both[:, LENGTH:]


def held_out(split, n):
    return tones(np.random.default_rng({"validation": 1, "test": 2}[split]), n or 4096)


def misses(guesses, targets):
    """For each guess, whether another target in its group of CHOICES is nearer than its own."""
    both = (x / (np.linalg.norm(x, axis=1, keepdims=True) + 1e-9) for x in (guesses, targets))
    guesses, targets = (x.reshape(-1, CHOICES, x.shape[1]) for x in both)
    return ((guesses @ targets.mT).argmax(axis=2) != np.arange(CHOICES)).ravel()


class Tones(Task):
    metric = Metric("miss_rate", higher_is_better=False, ceiling=0)
    functions = ("predict", "embed")

    def problem(self):
        return LENGTH

    def batches(self, recipe, seed, on_gpu):
        return random_batches(tones, recipe.settings.batch, recipe.shards, seed)

    def score(self, model, split, limit=None):
        context, target = held_out(split, limit)
        embeddings, predictions = model.call("predict", context)
        return Score.mean(misses(predictions, model.call("embed", target)[0]), embeddings)

    def baselines(self, split):
        context, target = held_out(split, None)
        spectra = (np.abs(np.fft.rfft(x, 8 * LENGTH)) for x in (context, target))
        return {"chance": 1 - 1 / CHOICES, "nearest spectrum": misses(*spectra).mean()}
