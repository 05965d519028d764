"""How many steps apart two embeddings are, learned from the transitions that were observed.

A straight line between embeddings may run through a wall. So moments from all over the training
episodes become landmarks, and every observed step counts as a move from one landmark to another.
The distance between two is minus the logarithm of the chance that the recorded play leads from one
to the other, discounted for each step. That is a shortest path, softened: a route that was seen
often is worth more than one that was seen once, which may be an error.

Such a path is too hopeful where momentum matters, since every rounding to a landmark is a free
push. So the predictor corrects it: a landmark is never nearer than its best action leads to.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from jepalab import linear
from jepalab.arrays import Floats32
from jepalab.data.episodes.landmarks import nearest, spread_out, squared_distances
from jepalab.data.episodes.reading import Episodes
from jepalab.data.items import Indices

Rollout = Callable[[Floats32, Floats32], Floats32]  # [n, history, size], [n, steps, values]

_LANDMARKS, _CANDIDATES, _SAMPLE = 2**11, 2**14, 2**12  # moments; the first sets the table's size
_DISCOUNT = 0.5  # 0 would give shortest paths, and 1 would not care how long a route is
_ACTIONS, _HOLD = 8, 3  # that are tried from each landmark, and their steps
_ROUNDS = 16  # of correction, each of which looks `_HOLD` steps farther
_GOALS = 1024  # whose distances are remembered
_GAP = 0.6  # between landmarks at least, over the usual difference that one action makes
_BLUR = 0.6  # of the distances between landmarks, over their spacing
_ENDS = 4  # landmarks around a goal, through any of which it is reached
_NEAR = 32  # landmarks that a search looks at, for each step of its horizon
_AHEAD = 6  # steps of the futures by which moments are compared


@dataclass(frozen=True)
class Atlas:
    """A moment's *place* is its last embeddings, flattened, times `projection`."""

    projection: Floats32  # [history * size, axes]
    landmarks: Floats32  # [landmarks, axes], as places
    moves: NDArray[np.int32]  # [moves, 3]: from which landmark, to which, how often
    scales: Floats32  # the landmarks' spacing, and how far a step moves a place
    outcomes: NDArray[np.int32]  # [actions, landmarks, ends]: the landmarks around each prediction
    shares: Floats32  # of those

    def places(self, past: Floats32) -> Floats32:
        """[..., history, size] -> [..., axes]"""
        return np.asarray(past.reshape(*past.shape[:-2], -1) @ self.projection)

    def are_still(self, past: Floats32) -> NDArray[np.bool_]:
        """Whether the last two of the embeddings [n, history, size] show hardly any move."""
        before, now = (self.places(past[:, [at] * past.shape[1]]) for at in (-2, -1))
        return np.asarray(np.linalg.norm(now - before, axis=1) < self.scales[1] / 10)

    @cached_property
    def steps(self) -> Floats32:
        """[from, to], between landmarks."""
        counts = np.zeros((len(self.landmarks),) * 2)
        counts[*self.moves.T[:2]] = self.moves[:, 2]
        counts *= -_DISCOUNT / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        np.fill_diagonal(counts, counts.diagonal() + 1)
        # Transposed, it needs no pivoting, so that even the tiniest chances keep their digits.
        visits = np.linalg.inv(counts.T).T
        some = np.arange(len(visits))[:: len(visits) // 32 + 1]
        is_joined = visits > 1e-300
        distances = np.log(visits.diagonal()) - np.log(np.where(is_joined, visits, 1))
        # The unit is set by the mean length of the likely routes to a few landmarks.
        lengths = visits @ visits[:, some] / np.maximum(visits[:, some], 1e-300)
        lengths, known = lengths - lengths[some, np.arange(len(some))], is_joined[:, some]
        distances *= (lengths[known].sum() + 1) / (distances[:, some][known].sum() + 1)
        distances[~is_joined] = distances[is_joined].max() + 1
        return np.asarray(distances, np.float32)

    @cached_property
    def _steps_to(self) -> Callable[[tuple[int, ...]], Floats32]:
        """From every landmark to the nearest of a few."""
        steps, (actions, count, ends) = self.steps, self.outcomes.shape
        rows = np.arange(actions * count + 1) * ends
        entries = self.shares.ravel(), self.outcomes.ravel(), rows
        led_to = csr_array(entries, (actions * count, count))

        @lru_cache(_GOALS)
        def corrected(goal: tuple[int, ...]) -> Floats32:
            found = least = steps[:, goal].min(axis=1)
            for _ in range(_ROUNDS):
                best = _HOLD + (led_to @ found).reshape(actions, count).min(axis=0)
                found = np.where(least > _HOLD, np.maximum(least, best), least)
            return np.asarray(found)

        return corrected

    def judge(self, now: Floats32, goals: Floats32, horizon: int) -> Callable[[Floats32], Floats32]:
        """From places [n, axes], a function of places [n, m, axes] that may soon follow `now`.

        It gives the steps [n, m] that would be left to each goal. Only landmarks that are a few
        steps from `now` count, so a prediction that strays through a wall gains nothing.
        """
        spacing, stride = self.scales
        from_now = self.steps[nearest(now, self.landmarks)]
        count = min(_NEAR * horizon, len(self.landmarks))
        near = np.argpartition(from_now, count - 1, axis=1)[:, :count]
        landmarks = self.landmarks[near]
        ends = np.sort(_around(squared_distances(goals, self.landmarks))).tolist()
        left = np.take_along_axis(np.array([self._steps_to(tuple(x)) for x in ends]), near, axis=1)

        def steps_left(places: Floats32) -> Floats32:
            weights = _weights(squared_distances(places, landmarks), spacing)
            found = (weights @ left[..., None])[..., 0] / weights.sum(axis=2)
            # Landmarks are too coarse for the last two steps, where a straight line is right.
            straight = np.linalg.norm(places - goals[:, None], axis=2) / stride
            return np.asarray(found + np.minimum(straight, 2) / 2)

        return steps_left


def fit_atlas(
    episodes: Episodes, embeddings: Floats32, actions: Floats32, history: int, rollout: Rollout
) -> Atlas:
    """`embeddings` and encoded `actions` have a row for each frame."""
    rng, before = np.random.default_rng(0), episodes.usable(history) - 1
    moments, going = episodes.moments(before, 0), episodes.moments(before, 1)
    past = embeddings[episodes.around(np.arange(len(embeddings)), history - 1, 0)]

    # Two moments are alike if their futures are. That weighs velocity against position.
    some = past[rng.choice(moments, _SAMPLE)]
    future = rollout(some, actions[rng.integers(len(actions), size=(_SAMPLE, _AHEAD))])
    flat = some.reshape(_SAMPLE, -1)
    matrix = linear.fit(flat, future.reshape(_SAMPLE, -1), 1e-12, 1e-5).matrix
    variances, axes = linear.principal_axes(flat @ matrix)
    kept = axes[:, : max(linear.components_for(variances, 0.999), 2)]
    projection = (matrix @ kept / _AHEAD**0.5).astype(np.float32)
    places = past.reshape(len(past), -1) @ projection

    # Landmarks need be no closer than the choice of one action can tell apart.
    one, other = (
        rollout(some, actions[rng.integers(len(actions), size=(_SAMPLE, 1))]) for _ in "ab"
    )
    effect = np.linalg.norm((one - other)[:, 0] @ projection[-one.shape[2] :], axis=1).mean()
    candidates = rng.permutation(moments)[:_CANDIDATES]
    chosen = candidates[spread_out(places[candidates], _LANDMARKS, _GAP * effect)]
    landmarks = places[chosen]
    apart = np.partition(squared_distances(landmarks, landmarks), len(landmarks[:2]) - 1, axis=1)
    spacing = np.sqrt(np.median(apart[:, :2].max(axis=1)))
    stride = np.quantile(np.linalg.norm(places[going + 1] - places[going], axis=1), 0.9)

    cells = nearest(places, landmarks)
    pairs, counts = np.unique(cells[going] * len(landmarks) + cells[going + 1], return_counts=True)
    moves = np.stack([*np.divmod(pairs, len(landmarks)), counts], axis=1).astype(np.int32)
    scales = np.maximum([spacing, max(stride, spacing)], 1e-9).astype(np.float32)

    outcomes, shares, tried = [], [], actions[rng.integers(len(actions), size=_SAMPLE)]
    for action in tried[spread_out(tried, _ACTIONS, 0)]:
        held = np.broadcast_to(action, (len(chosen), _HOLD, len(action)))
        path = np.hstack([past[chosen], rollout(past[chosen], held)])[:, -history:]
        squares = squared_distances(path.reshape(len(path), -1) @ projection, landmarks)
        outcomes.append(_around(squares).astype(np.int32))
        weights = _weights(np.take_along_axis(squares, outcomes[-1], axis=1), scales[0])
        shares.append(weights / weights.sum(axis=1, keepdims=True))
    return Atlas(projection, landmarks, moves, scales, np.array(outcomes), np.array(shares))


def _around(squares: Floats32) -> Indices:
    """The few nearest landmarks, from the squared distances to all."""
    count = min(_ENDS, squares.shape[1])
    return np.argpartition(squares, count - 1, axis=1)[:, :count]


def _weights(squares: Floats32, spacing: float) -> Floats32:
    """Of landmarks at these squared distances, for a mean over them."""
    logits = squares / (-2 * (_BLUR * spacing) ** 2)
    return np.asarray(np.exp(np.maximum(logits - logits.max(axis=-1, keepdims=True), -30)))
