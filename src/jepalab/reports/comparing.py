"""Which of several trained runs is best. Runs that differ only in their seed count as one."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from scipy.special import stdtrit

from jepalab.training.stored import Run
from jepalab.training.task import Record
from jepalab.words import Exhibit, decimals


@dataclass(frozen=True)
class Standing:
    run: Run
    value: float
    interval: Sequence[float] | None
    baselines: Mapping[str, float]
    effective_rank: float
    collapsed: bool

    @staticmethod
    def recalled(run: Run, scores: Record) -> Standing:
        """From the scores that training gave."""
        ending = f"_{(name := run.task.metric.name)}"
        baselines = {k.removesuffix(ending): x for k, x in scores.items() if k.endswith(ending)}
        rank, collapsed = scores["effective_rank"], scores["collapsed"]
        return Standing(run, scores[name], scores["intervals"][name], baselines, rank, collapsed)


def compare(named: Mapping[str, Standing]) -> tuple[str, list[Exhibit]]:
    """A verdict and its tables."""
    standings = list(named.values())
    metric, rows = standings[0].run.task.metric, [_row(*pair) for pair in named.items()]
    columns = {key: key for key in rows[0]}
    if len({one.run.task.identity for one in standings}) > 1:
        verdict = (
            "These runs were scored on different tasks or data, so none can be called the best."
        )
        return verdict, [Exhibit("Side by side", rows, columns)]
    rows.sort(key=lambda row: (row["collapsed"], -metric.sign * row["score"]))
    means = sorted(
        _means(standings), key=lambda row: (row["collapsed"], -metric.sign * row["mean"])
    )
    shown = {key: key for key in ("recipe", "seeds", "mean", "deviation", "collapsed")}
    tables = [
        Exhibit(f"Mean {metric.name} over seeds", means, shown),
        Exhibit("Side by side", rows, columns),
    ]
    best = means[0]
    if len(means) == 1:
        spread = (
            f", give or take {decimals(best['deviation'])} from seed to seed"
            if best["deviation"] is not None
            else ""
        )
        return (
            f"These runs are all of one recipe: {metric.name} is {decimals(best['mean'])}{spread}.",
            tables,
        )
    if decimals((second := means[1])["mean"]) == decimals(best["mean"]):
        both = f"{best['recipe']} and {second['recipe']}"
        return f"{both} tie for the best mean {metric.name}, {decimals(best['mean'])}.", tables
    verdict = (
        f"{best['recipe']} has the best mean {metric.name}, {decimals(best['mean'])} against"
        f" {decimals(second['mean'])} for {second['recipe']}; {_lead(best, second)}."
    )
    return verdict, tables


def _row(name: str, one: Standing) -> Record:
    task = one.run.task
    return {
        "run": name,
        "recipe": one.run.model.recipe.name,
        "task": task.name,
        "seconds": one.run.clock.seconds,
        "metric": task.metric.name,
        "score": one.value,
        "95 % interval": one.interval,
        "best baseline": max(one.baselines.values(), key=lambda x: task.metric.sign * x),
        "effective rank": one.effective_rank,
        "collapsed": one.collapsed,
    }


def _means(standings: Sequence[Standing]) -> list[Record]:
    """A row for each recipe with its settings and budget, named by what sets it apart."""
    groups: dict[tuple[str, tuple[str, ...]], list[Standing]] = defaultdict(list)
    for one in standings:
        recipe, clock = one.run.model.recipe, one.run.clock
        budget = (
            f"{clock.budget_steps} steps" if clock.budget_steps else f"{clock.budget_seconds:g} s"
        )
        settings = (f"{key}={value}" for key, value in vars(recipe.settings).items())
        spent = budget + f", stopped at step {clock.steps}" * (not clock.finished)
        groups[recipe.script.source, (*settings, spent)].append(one)
    budgets = {key[1][-1] for key in groups}
    rows: list[Record] = []
    for (source, traits), members in groups.items():
        kin = [other for code, other in groups if code == source]
        own = [
            x
            for x in traits
            if any(x not in other for other in kin) or (x == traits[-1] and len(budgets) > 1)
        ]
        by_seed = defaultdict(list)  # a seed that is run twice is no second seed
        for one in members:
            by_seed[one.run.model.seed].append(one.value)
        values, name = list(map(fmean, by_seed.values())), members[0].run.model.recipe.name
        name += f" ({', '.join(own)})" * bool(own)
        rows.append(
            {
                "recipe": name
                + f" of {members[0].run.folder.name}" * any(x["recipe"] == name for x in rows),
                "seeds": len(values),
                "mean": fmean(values),
                "deviation": stdev(values) if len(values) > 1 else None,
                "collapsed": any(one.collapsed for one in members),
            }
        )
    return rows


def _lead(best: Record, second: Record) -> str:
    """By Welch's test at 95 %."""
    if min(best["seeds"], second["seeds"]) < 2:
        return "with a single seed of either, that may be luck"
    parts = [(row["deviation"] ** 2 / row["seeds"], row["seeds"] - 1) for row in (best, second)]
    variance = sum(part for part, _ in parts)
    freedom = variance**2 / sum(part**2 / count for part, count in parts) if variance else 1
    is_clear = abs(best["mean"] - second["mean"]) > stdtrit(freedom, 0.975) * variance**0.5
    return f"that is {'more' if is_clear else 'no more'} than the seeds can explain"
