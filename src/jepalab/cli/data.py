"""`jepalab train`, `eval`, `embed`, `classify` and `similar`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import jepalab
from jepalab.cli import training
from jepalab.cli.command import RunFolder, Steps, command
from jepalab.cli.output import print_exhibit, print_keys
from jepalab.data.wording import name_of
from jepalab.errors import InputError
from jepalab.words import Exhibit, printable

app = typer.Typer()

READING = "kind size window hop labels groups columns dates"
_USING = "window hop dates backend trust"
_HELP = "Arrays (.npz, .npy), images, signal files, or folders of them."
Data = Annotated[list[Path], Argument(metavar="DATA...", help=_HELP)]
AnyData = Annotated[list[Path] | None, Argument(metavar="[DATA]...", help=_HELP)]


@command(app, "train photos --seconds 30 --out runs/photos", f"{READING} {training.OPTIONS}")
def train(
    data: AnyData = None,
    recipe: Annotated[
        str | None, Option(metavar="fast|ijepa|lejepa|FILE.py", help="Default: fast.")
    ] = None,
    task: Annotated[
        str | None, Option(metavar="FILE.py", help="Your own task, for any other data.")
    ] = None,
    seconds: Annotated[
        float | None, Option(help="Training time. Default: 15, episodes 30.")
    ] = None,
    seed: training.Seed = None,
    out: training.Out = None,
    **shared: Any,
) -> Steps:
    """Train on your series, images, episodes or Clojure, and say whether it was worth it."""
    if not (data or task or shared["resume"]):
        raise InputError("give the DATA to train on; `jepalab code train` needs none")
    shared |= {"recipe": recipe, "task": task, "seconds": seconds, "seed": seed, "out": out}
    return training.trained(jepalab.train, data or [], **shared)


@command(app, "eval runs/photos new-photos", "backend trust", name="eval")
def evaluate(run: RunFolder, data: AnyData = None, **shared: Any) -> Steps:
    """Score a run again, or on other data, beside the baselines."""
    yield (scores := jepalab.evaluate(run, data, **shared))
    training.print_scores(scores)


@command(app, "embed runs/photos photos --out photos.npy", f"force {_USING}")
def embed(
    run: RunFolder,
    data: Data,
    out: Annotated[Path, Option(metavar="F.npy", help="Where the embeddings go.")],
    **shared: Any,
) -> Steps:
    """Write one embedding for each item, and list the items in that order."""
    embeddings, items = jepalab.embed(run, data, out=out, **shared)
    yield {"items": items, "size": embeddings.shape[1], "out": str(out)}
    names = (f"{x['path']}:{x['line']}" if "line" in x else name_of(x) for x in items)
    print("\n".join(map(printable, names)))
    print(
        printable(f"{out}: {len(items):,} embeddings of {embeddings.shape[1]:,} values"),
        file=sys.stderr,
    )


@command(app, "classify runs/photos unsorted --examples sorted", f"labels {_USING}")
def classify(
    run: RunFolder,
    data: Data,
    examples: Annotated[
        list[Path], Option(metavar="LABELLED", help="Data with labels; one path or more.")
    ],
    **shared: Any,
) -> Steps:
    """Give each item a label and its chance, learned from a few labelled examples."""
    yield (result := jepalab.classify(run, data, examples=examples, **shared))
    rows = [one | {"item": name_of(one)} for one in result["items"]]
    keys = ["item", "start_time", "label", "chance"]
    keys += ["unfamiliar"] * any(one["unfamiliar"] for one in rows)
    print_exhibit(Exhibit("Labels", rows, {x: x for x in keys}))
    print_keys(result)


def with_all_examples(arguments: list[str]) -> list[str]:
    """In `classify RUN DATA --examples a b`, the parser would take b for more DATA."""
    if arguments[:1] != ["classify"] or any(x.startswith("-") for x in arguments[1:3]):
        return arguments
    found: list[str] = []
    for word in arguments:
        found += ["--examples"] * (found[-2:-1] == ["--examples"] and word[:1] != "-") + [word]
    return found


@command(app, "similar runs/photos photos --to photos/cat/1.jpg", _USING)
def similar(
    run: RunFolder,
    data: Data,
    to: Annotated[
        str | None, Option(metavar="ITEM", help="A file, FILE:ROW, or an item's number from 0.")
    ] = None,
    top: Annotated[int, Option(help="How many pairs.")] = 10,
    **shared: Any,
) -> Steps:
    """List the items that are nearest to one item, or to each other."""
    yield {"pairs": (pairs := jepalab.similar(run, data, to=to, top=top, **shared))}
    for pair in pairs:
        print(printable("{a}: like {b} (score {score:.4f})".format(**pair)))
