"""What the commands that train have in common: options, the progress bar and the scores."""

import contextlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from jepalab.cli.command import Steps
from jepalab.cli.output import print_exhibit, print_keys, progress_bar
from jepalab.code import wording as code_wording
from jepalab.data import wording as data_wording
from jepalab.data.episodes import wording as episode_wording
from jepalab.errors import InputError
from jepalab.words import COLLAPSED, printable

if TYPE_CHECKING:
    from jepalab.training.fitting import Progress

OPTIONS = "changes steps seeds resume backend force trust"
Seed = Annotated[int | None, Option(help="Seed of weights and data. Default: 0.")]
Out = Annotated[
    Path | None, Option(metavar="RUN", help="The run's folder. Default: a new one in runs/.")
]


def trained(
    train: Callable[..., dict[str, Any]], paths: list[Path], changes: list[str] | None, **rest: Any
) -> Steps:
    settings = dict(map(named_value, changes or []))
    with progress_bar("reading and compiling") as show:
        scores = train(paths, settings=settings, watch=lambda now: show(*_shown(now)), **rest)
    yield scores, 0 if scores["finished"] else 130
    print_scores(scores)


def _shown(now: Progress) -> tuple[float, str]:
    terms = " + ".join(f"{name} {value:.3f}" for name, value in now.terms.items())
    loss = f"{now.loss:.3f}" + f" = {terms}" * bool(terms)
    return now.fraction, f"step {now.steps}  loss {loss}  effective rank {now.effective_rank:.1f}"


def named_value(change: str, flag: str = "--set") -> tuple[str, Any]:
    name, equals, text = change.partition("=")
    if not equals:
        raise InputError(f"{flag} {change}: write NAME=VALUE, as in {flag} size=32")
    for parse in (json.loads, float, {"True": True, "False": False}.__getitem__):
        with contextlib.suppress(ValueError, KeyError):
            return name, parse(text)
    return name, text


def print_scores(scores: dict[str, Any]) -> None:
    exhibits = []
    if "held_out_items" in scores:
        exhibits = [data_wording.exhibit(scores)]
    elif "held_out_episodes" in scores:
        exhibits = episode_wording.exhibits(scores)
    elif "val_class_acc_pct" in scores:
        exhibits = [*code_wording.breakdowns(scores)] if "by_family" in scores else []
        exhibits.append(code_wording.accuracies(scores))
    for one in exhibits:
        print_exhibit(one)
    if said := scores.get("verdict", COLLAPSED * bool(scores.get("collapsed"))):
        print(printable(said) + "\n")
    print_keys({key: x for key, x in scores.items() if key != "verdict"})
