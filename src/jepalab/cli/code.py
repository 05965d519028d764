"""`jepalab code ...`"""

import contextlib
import json
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from jepalab import IMPORTED_AT, code
from jepalab.cli.options import Backend, Force, Json, RunFolder, Seed, Trust
from jepalab.cli.output import print_json, print_keys, print_table, progress_bar, quiet
from jepalab.errors import InputError
from jepalab.words import ACCURACY_COLUMNS, headline_rows, printable

app = typer.Typer(
    help="Predict the embeddings of hidden spans of Clojure.",
    epilog="Example: jepalab code train --seconds 5",
    no_args_is_help=True,
)

Paths = Annotated[list[Path], Argument(metavar="PATH", help="Clojure files or folders.")]


@app.command(epilog="Example: jepalab code train --seconds 5 --out runs/first")
def train(
    paths: Annotated[
        list[Path] | None,
        Argument(metavar="PATH", help="Clojure files or folders; synthetic code if none."),
    ] = None,
    task: Annotated[str | None, Option(metavar="mask|value", help="Default: mask.")] = None,
    recipe: Annotated[
        str | None, Option(metavar="fast|classic|FILE.py", help="Default: fast, or real on a PATH.")
    ] = None,
    changes: Annotated[
        list[str] | None, Option("--set", metavar="NAME=VALUE", help="Change a recipe's setting.")
    ] = None,
    seconds: Annotated[
        float | None, Option(help="Training time. Default: 15, and 120 for classic.")
    ] = None,
    steps: Annotated[int | None, Option(help="A number of steps, which repeats exactly.")] = None,
    seed: Annotated[int | None, Option(help="Seed of weights and data. Default: 0.")] = None,
    seeds: Annotated[int, Option(help="Train this many seeds at once, as a GPU can.")] = 1,
    backend: Backend = None,
    out: Annotated[
        Path | None, Option(metavar="RUN", help="The run's folder. Default: a new one in runs/.")
    ] = None,
    resume: Annotated[
        bool, Option("--resume", help="Go on with --out, or the newest unfinished run in runs/.")
    ] = False,
    force: Force = False,
    trust: Trust = False,
    as_json: Json = False,
) -> None:
    """Train a model, store it and print its scores."""
    settings = dict(map(_setting, changes or []))
    with quiet(), progress_bar("compiling") as show:
        scores = code.train(
            paths or (),
            task=task,
            recipe=recipe,
            settings=settings,
            seconds=seconds,
            steps=steps,
            seed=seed,
            seeds=seeds,
            backend=backend,
            out=out,
            resume=resume,
            force=force,
            trust=trust,
            watch=lambda now: show(
                now.fraction,
                f"step {now.steps}  loss {now.loss:.3f}  effective rank {now.effective_rank:.1f}",
            ),
            started=IMPORTED_AT,
        )
    print_scores(scores, as_json)
    if not scores["finished"]:
        raise typer.Exit(130)


@app.command("eval", epilog="Example: jepalab code eval runs/first")
def evaluate(
    run: RunFolder,
    paths: Annotated[
        list[Path] | None,
        Argument(metavar="PATH", help="Other Clojure to score on, less any trained on."),
    ] = None,
    backend: Backend = None,
    trust: Trust = False,
    as_json: Json = False,
) -> None:
    """Score a run by family and span length, beside the baselines."""
    with quiet():
        scores = code.evaluate(run, paths or (), backend=backend, trust=trust, started=IMPORTED_AT)
    print_scores(scores, as_json)


@app.command(epilog="Example: jepalab code sample -n 5 --family B --masked")
def sample(
    n: Annotated[int, Option("-n", help="How many.")] = 10,
    family: Annotated[str, Option(metavar="A..U", help="Only this family.")] = "",
    masked: Annotated[bool, Option("--masked", help="Hide a span of each.")] = False,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Show synthetic expressions with their values."""
    from jepalab.code.reader import write

    samples = code.sample(n, family, masked, seed)
    if as_json:
        return print_json({"samples": samples})
    for one in samples:
        hidden = f"   MASK = {write(one['span'])}" if masked else ""
        print(f"{write(one['tokens'])}   ; => {one['value']}{hidden}")


@app.command(epilog='Example: jepalab code fill runs/first "(let [x 3] (inc MASK))"')
def fill(
    run: RunFolder,
    text: Annotated[str | None, Argument(metavar="TEXT", help="Clojure with one MASK.")] = None,
    batch: Annotated[
        Path | None, Option(metavar="FILE", help='JSON Lines of {"text": ...}, in place of TEXT.')
    ] = None,
    max_span: Annotated[int, Option(help="The most tokens in an answer.")] = 5,
    top: Annotated[int, Option(help="How many answers.")] = 10,
    backend: Backend = None,
    trust: Trust = False,
    as_json: Json = False,
) -> None:
    """Rank answers for the MASK in a text."""
    from jepalab.code.queries import read_batch

    if (text is None) == (batch is None):
        raise InputError("give either a TEXT or --batch FILE")
    texts = read_batch(batch) if batch else {"the text": text or ""}
    with quiet():
        results = code.fill_batch(
            run, texts, top=top, max_span=max_span, backend=backend, trust=trust
        )
    if as_json:
        return print_json({"results": results} if batch else results[0])
    for name, result in zip(texts, results, strict=True):
        title = f"Answers for {printable(name)}"
        print_table(title, result["candidates"], {"score": "score", "text": "answer"})


@app.command(epilog="Example: jepalab code check runs/mine src")
def check(
    run: RunFolder,
    paths: Paths,
    threshold: Annotated[
        float | None, Option(help="The least score to report; lower finds more. Default: 1.")
    ] = None,
    strict: Annotated[bool, Option("--strict", help="Exit with 1 if anything is found.")] = False,
    backend: Backend = None,
    trust: Trust = False,
    as_json: Json = False,
) -> None:
    """List tokens that look like slips, as file:line:col: message."""
    given = {} if threshold is None else {"threshold": threshold}
    with quiet():
        findings = code.check(run, paths, backend=backend, trust=trust, **given)
    if as_json:
        print_json({"findings": findings})
    else:
        for one in findings:
            print(printable("{path}:{line}:{column}: {message} (score {score:.1f})".format(**one)))
    raise typer.Exit(int(strict and bool(findings)))


@app.command(epilog="Example: jepalab code similar runs/mine src --to src/core.clj:12")
def similar(
    run: RunFolder,
    paths: Paths,
    to: Annotated[
        str | None, Option(metavar="FILE:LINE", help="Rank forms by likeness to this one.")
    ] = None,
    top: Annotated[
        int | None, Option(help="How many pairs. Default: all, or 10 with --to.")
    ] = None,
    min_score: Annotated[float, Option(help="Without --to: the least score of a pair.")] = 0.7,
    min_tokens: Annotated[int, Option(help="Without --to: leave out shorter forms.")] = 12,
    backend: Backend = None,
    trust: Trust = False,
    as_json: Json = False,
) -> None:
    """List top-level forms that are alike, whatever their locals are called."""
    limits: dict[str, Any] = {"top": top, "min_score": min_score, "min_tokens": min_tokens}
    with quiet():
        pairs = code.similar(run, paths, to=to, backend=backend, trust=trust, **limits)
    if as_json:
        return print_json({"pairs": pairs})
    for pair in pairs:
        print(printable("{a}: like {b} (score {score:.2f})".format(**pair)))
    if not pairs:
        print("No two forms are alike.")


@app.command(epilog="Example: jepalab code embed runs/mine src --out forms.npy")
def embed(
    run: RunFolder,
    paths: Paths,
    out: Annotated[Path, Option(metavar="F.npy", help="Where the embeddings go.")],
    force: Force = False,
    backend: Backend = None,
    trust: Trust = False,
    as_json: Json = False,
) -> None:
    """Write one embedding for each top-level form, and list the forms in that order."""
    with quiet():
        embeddings, forms = code.embed(
            run, paths, out=out, force=force, backend=backend, trust=trust
        )
    if as_json:
        return print_json({"forms": forms, "size": embeddings.shape[1], "out": str(out)})
    for form in forms:
        print(f"{printable(form['path'])}:{form['line']}")


@app.command(epilog="Example: jepalab code tokens src/core.clj")
def tokens(
    file: Annotated[Path, Argument(metavar="FILE", help="A Clojure file.")], as_json: Json = False
) -> None:
    """Show what the reader sees, with lines and columns from 1."""
    found = code.tokens(file)
    if as_json:
        return print_json({"tokens": found})
    print("".join(f"{x['line']}:{x['column']}\t{printable(x['text'])}\n" for x in found), end="")


def _setting(change: str) -> tuple[str, Any]:
    name, equals, text = change.partition("=")
    if not equals:
        raise InputError(f"--set {change}: write NAME=VALUE, as in --set tau=0.999")
    for parse in (json.loads, float):
        with contextlib.suppress(ValueError):
            return name, parse(text)
    return name, text


def print_scores(scores: dict[str, Any], as_json: bool) -> None:
    if as_json:
        return print_json(scores)
    if "by_family" in scores:
        title = "Accuracy in % on one-token holes, by family"
        print_table(title, scores["by_family"], {"family": "family"} | ACCURACY_COLUMNS)
        told = "length_unknown_acc_pct" in scores["by_span_length"][0]
        title = "Accuracy in % by span length" + ", choosing among spans of that length" * told
        print_table(title, scores["by_span_length"], {"length": "length"} | ACCURACY_COLUMNS)
    print_table(
        "Accuracy in % on held-out data",
        headline_rows(scores),
        {"score": "answer"} | ACCURACY_COLUMNS,
    )
    if scores["collapsed"]:
        print(
            "The model has collapsed: its embeddings are nearly alike, so cosines mean nothing.\n"
        )
    print_keys(scores)
