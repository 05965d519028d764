"""Linear probes: what ridge regression can read from embeddings."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, special
from threadpoolctl import threadpool_limits

from jepalab import linear, measures
from jepalab.arrays import Floats
from jepalab.data.items import Names
from jepalab.errors import InputError

MAX_CLASSES = 2000
FAMILIAR = 1.5  # the most `strangeness` that new items of the examples' kind usually have
CANDIDATES = 100  # among which an item's other half is to be found
_PENALTIES = 10 ** np.arange(-4, 3.1, 0.5)  # for each example, on inputs of variance 1
_FEW_EXAMPLES, _MOST_DRAWS = 1500, 20  # draws of a few labels go on until either is reached


def standardiser(x: Floats) -> tuple[Floats, Floats]:
    """Each column's mean and spread. One that barely varies here is not blown up."""
    mean = x.mean(axis=0, dtype=float).astype(np.float32)
    parts = np.array_split(x, len(x) // 1024 + 1)
    spread = np.sqrt(sum(np.square(part - mean).sum(axis=0) for part in parts) / len(x))
    return mean, spread + np.float32(0.02 * spread.mean() + 1e-12)


def ridge(x: Floats, y: Floats) -> tuple[linear.Affine, Floats]:
    """Ridge regression on standardised inputs, and its guess for each example if that is left out.

    The penalty is the one with the least such error. With more examples than inputs, every
    example is taken to have the mean leverage, which is generalised cross-validation.
    """
    (count, size), (mean, spread), y_mean = x.shape, standardiser(x), y.mean(axis=0)
    z, y = np.subtract(x, mean, dtype=np.float32), (y - y_mean).astype(np.float32)
    z /= spread
    penalties = (count * _PENALTIES).astype(np.float32)
    if count <= size:
        variances, axes = linalg.eigh(z @ z.T, driver="evd")
        variances, turned = np.maximum(variances, 0), axes.T @ y
        kept = variances / (variances + penalties[:, None])
        freedom = 1 - 1 / count - kept @ np.square(axes).T  # [penalties, examples]
        errors = [
            (y - axes @ (k[:, None] * turned)) / np.maximum(f, 1e-7)[:, None]
            for k, f in zip(kept, freedom, strict=True)
        ]
        best = int(np.argmin([np.square(error).sum() for error in errors]))
        matrix, error = (
            z.T @ (axes @ linear.solve(variances, turned, penalties[best])),
            errors[best],
        )
    else:
        variances, axes = linalg.eigh(z.T @ z, driver="evd")
        variances, turned = np.maximum(variances, 0), axes.T @ (y.T @ z).T
        inverse = 1 / (variances.astype(float) + penalties[:, None])
        explained = (inverse * (2 - variances * inverse)) @ np.square(turned).sum(axis=1)
        freedom = np.maximum(1 - (1 + inverse @ variances) / count, 1e-7)
        best = int(np.argmin((np.square(y).sum(dtype=float) - explained) / freedom**2))
        matrix = axes @ linear.solve(variances, turned, penalties[best])
        error = (y - z @ matrix) / freedom[best]
    matrix = matrix / spread[:, None]
    return linear.Affine(matrix, y_mean - mean @ matrix), y + y_mean - error


class Classifier:
    def __init__(self, x: Floats, labels: Names) -> None:
        self._examples = x
        self.classes, self._codes = np.unique(labels, return_inverse=True)
        if len(self.classes) > MAX_CLASSES:
            raise InputError(f"{len(self.classes):,} classes are over the limit of {MAX_CLASSES:,}")
        self._fit, self._left_out = ridge(
            x, np.eye(len(self.classes), dtype=np.float32)[self._codes]
        )

    def __call__(self, x: Floats) -> Names:
        return np.asarray(self.classes[self._fit(x).argmax(axis=1)])

    def chances(self, x: Floats) -> Floats:
        """[n, classes]: a softmax, as sharp as best fits the examples when each is left out.

        Beyond the examples a linear fit grows ever surer, so there the softmax is flattened.
        """
        doubt = np.maximum(self.strangeness(x) / FAMILIAR, 1)[:, None] ** 3
        logits = self._sharpness * self._fit(x).astype(float) / doubt
        return np.asarray(special.softmax(logits, axis=1))

    def strangeness(self, x: Floats) -> Floats:
        """How far each row is from the examples' mean, over the farthest of them."""
        mean, spread, farthest = self._reach
        return np.asarray(np.linalg.norm((x - mean) / spread, axis=1) / (farthest + 1e-30))

    @cached_property
    def _reach(self) -> tuple[Floats, Floats, float]:
        mean, spread = standardiser(self._examples)
        return mean, spread, np.linalg.norm((self._examples - mean) / spread, axis=1).max()

    @cached_property
    def _sharpness(self) -> float:
        some = slice(None, None, len(self._codes) // 5000 + 1)
        outputs, codes = self._left_out[some].astype(float), self._codes[some]
        # As if one more example had been of any class: a few right answers are no certainty.
        truth = (len(codes) * np.eye(len(self.classes))[codes] + 1 / len(self.classes)) / len(codes)
        tried = 2 ** np.arange(-3, 12, 0.25)
        return float(max(tried, key=lambda s: (truth * special.log_softmax(s * outputs, 1)).sum()))


def few_label_accuracy(x: Floats, labels: Names, queries: Floats, right: Names, each: int) -> float:
    """In percent, from `each` examples of a class: the mean over draws that are always the same."""
    rng, order = np.random.default_rng(0), np.argsort(labels, kind="stable")
    classes = np.split(order, np.unique(labels[order], return_index=True)[1][1:])
    shares = []
    with threadpool_limits(1, "blas"):  # NumPy's threads and SciPy's would wait for each other
        for _ in range(np.clip(_FEW_EXAMPLES // (each * len(classes)), 1, _MOST_DRAWS)):
            drawn = np.concatenate([rng.permutation(members)[:each] for members in classes])
            shares.append((Classifier(x[drawn], labels[drawn])(queries) == right).mean())
    return 100 * float(np.mean(shares))


def explained_variance(x: Floats, y: Floats, queries: Floats, right: Floats) -> float:
    """R squared, as the mean over the columns of y."""
    mean, spread = y.mean(axis=0), y.std(axis=0) + 1e-30
    guess, right = ridge(x, (y - mean) / spread)[0](queries), (right - mean) / spread
    varies = right.var(axis=0) > 0
    errors = np.square(guess - right).mean(axis=0)[varies] / right.var(axis=0)[varies]
    return 1 - float(errors.mean()) if varies.any() else 0.0


def matches(known: tuple[Floats, Floats], asked: tuple[Floats, Floats]) -> NDArray[np.bool_]:
    """Each pair is the embeddings of items' two halves. Whether each asked half finds its own.

    A ridge map from first to second halves is fitted on the known ones. Its guess must be nearer
    to the right half than to any other of up to `CANDIDATES`; a tie is a miss.
    """
    mean, spread = standardiser(known[1])
    guesses = ridge(known[0], (known[1] - mean) / spread)[0](asked[0])
    guesses, truths = map(measures.unit_rows, (guesses, (asked[1] - mean) / spread))
    hits, order = np.zeros(len(truths), bool), np.random.default_rng(0).permutation(len(truths))
    for members in np.array_split(order, -(-len(order) // CANDIDATES)):
        cosines = guesses[members] @ truths[members].T
        hits[members] = (cosines >= cosines.diagonal()[:, None] - 1e-6).sum(axis=1) == 1
    return hits
