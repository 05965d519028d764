"""The gate, on drawn scores."""

import numpy as np
import pytest
from scipy import stats

from jepalab.research import gate


def verdict(judge, draw, level, gain):
    ours, theirs = [], []
    while (step := judge.step(ours, theirs)) in ("candidate", "incumbent"):
        is_ours = step == "candidate"
        (ours if is_ours else theirs).append(level + gain * is_ours + draw())
    judge.learn(ours, theirs, step == "keep")
    return step == "keep", len(ours) + len(theirs)


def test_its_intervals_are_scipys():
    ours, theirs = np.random.default_rng(0).normal(size=(2, 6)).tolist()
    expected = stats.ttest_rel(ours, theirs).confidence_interval()
    assert gate.paired(ours, theirs).interval() == pytest.approx(list(expected))
    expected = stats.ttest_ind(ours[:2], theirs).confidence_interval()
    found = gate.Gate(level=theirs[:4]).estimate(ours[:2], theirs[4:])
    assert found.interval() == pytest.approx(list(expected))


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_a_night_gains_nearly_as_much_as_keep_if_better_with_few_useless_edits(scale):
    rng, totals = np.random.default_rng(0), np.zeros((2, 2))
    for _ in range(100):
        effects = 3 * scale * rng.exponential(size=120) * rng.choice([-1.5] * 3 + [0, 1], 120)
        best, level = rng.normal(0, scale), 0
        for effect in effects[:119]:
            if (score := level + effect + rng.normal(0, scale)) > best:
                best, level, totals[0] = score, level + effect, totals[0] + (effect, effect <= 0)
        judge, level, spent = gate.Gate(), 0, 0
        for effect in effects:
            is_kept, runs = verdict(judge, lambda: rng.normal(0, scale), level, effect)
            if (spent := spent + 1 + runs) <= 240 and is_kept:
                level, totals[1] = level + effect, totals[1] + (effect, effect <= 0)
    gain, useless = totals[1] / totals[0]
    assert gain > 0.86 and useless < 0.25


@pytest.mark.parametrize(("strict", "most"), [(False, 0.04), (True, 0.015)])
def test_idle_edits_are_seldom_kept_and_good_ones_mostly(strict, most):
    draw, idle, good = np.random.default_rng(0).normal, [], []
    for _ in range(100):
        judge = gate.Gate(strict)
        idle += [verdict(judge, draw, 0, 0)[0] for _ in range(20)]
        good.append(verdict(judge, draw, 0, 3)[0])
    assert np.mean(idle) < most and np.mean(good) > 0.85


def test_without_noise_one_run_decides_and_new_noise_is_noticed():
    judge, draw = gate.Gate(), np.random.default_rng(0).normal
    found = [verdict(judge, lambda: 0, 0.1, gain) for gain in (0, -1e-9, 1e-9)]
    assert found == [(False, 4), (False, 1), (True, 1)] and judge.noise() == 0
    assert sum(verdict(judge, draw, 0.1, 0)[0] for _ in range(20)) <= 2 and judge.noise() > 0.1


@pytest.mark.parametrize("noise", [0, 0.01])
def test_a_shift_of_all_scores_is_no_noise(noise):
    rng, judge = np.random.default_rng(0), gate.Gate()
    for _ in range(10):
        verdict(judge, lambda: rng.normal(0, noise), 0, 0)
    judge.learn([0.5], [], True)
    judge.learn([], [-1], False)
    assert verdict(judge, lambda: rng.normal(0, noise), -1, 0.3)[0]


def test_it_follows_noise_that_shrinks_with_the_score():
    rng, judge = np.random.default_rng(0), gate.Gate()
    for _ in range(10):
        verdict(judge, lambda: rng.normal(0, 5), -100, 0)
    judge.learn([-1.0], [], True)
    for _ in range(2):
        verdict(judge, lambda: rng.normal(0, 0.02), -1, 0)
    assert verdict(judge, lambda: rng.normal(0, 0.02), -1, 0.3)[0]
