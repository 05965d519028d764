"""`jepalab code ...`"""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from jepalab import code
from jepalab.cli import training
from jepalab.cli.command import RunFolder, Steps, command, group
from jepalab.cli.output import print_exhibit
from jepalab.errors import InputError
from jepalab.words import Exhibit, printable

app = group("Predict the embeddings of hidden spans of Clojure.", "code train --seconds 5")

Paths = Annotated[list[Path], Argument(metavar="PATH", help="Clojure files or folders.")]


@command(app, "code train --seconds 5 --out runs/first", training.OPTIONS)
def train(
    paths: Annotated[
        list[Path] | None,
        Argument(metavar="PATH", help="Clojure, or your task's data. Default: synthetic code."),
    ] = None,
    task: Annotated[str | None, Option(metavar="mask|value|FILE.py", help="Default: mask.")] = None,
    recipe: Annotated[
        str | None, Option(metavar="fast|classic|FILE.py", help="Default: fast, or real on a PATH.")
    ] = None,
    seconds: Annotated[
        float | None, Option(help="Training time. Default: 15, and 120 for classic.")
    ] = None,
    seed: training.Seed = None,
    out: training.Out = None,
    **shared: Any,
) -> Steps:
    """Train a model, store it and print its scores."""
    shared |= {"recipe": recipe, "task": task, "seconds": seconds, "seed": seed, "out": out}
    return training.trained(code.train, paths or [], **shared)


@command(app, "code eval runs/first", "backend trust", name="eval")
def evaluate(
    run: RunFolder,
    paths: Annotated[
        list[Path] | None,
        Argument(metavar="PATH", help="Other Clojure to score on, less any trained on."),
    ] = None,
    **shared: Any,
) -> Steps:
    """Score a run by family and span length, beside the baselines."""
    yield (scores := code.evaluate(run, paths or (), **shared))
    training.print_scores(scores)


@command(app, "code sample -n 5 --family B --masked", "seed")
def sample(
    n: Annotated[int, Option("-n", help="How many.")] = 10,
    family: Annotated[str, Option(metavar="A..U", help="Only this family.")] = "",
    masked: Annotated[bool, Option("--masked", help="Hide a span of each.")] = False,
    **shared: Any,
) -> Steps:
    """Show synthetic expressions with their values."""
    from jepalab.code.reader import write

    yield {"samples": (samples := code.sample(n, family, masked, **shared))}
    for one in samples:
        hidden = f"   MASK = {write(one['span'])}" if masked else ""
        print(f"{write(one['tokens'])}   ; => {one['value']}{hidden}")


@command(app, 'code fill runs/first "(let [x 3] (inc MASK))"', "backend trust")
def fill(
    run: RunFolder,
    text: Annotated[str | None, Argument(metavar="TEXT", help="Clojure with one MASK.")] = None,
    batch: Annotated[
        Path | None, Option(metavar="FILE", help='JSON Lines of {"text": ...}, in place of TEXT.')
    ] = None,
    max_span: Annotated[int, Option(help="The most tokens in an answer.")] = 5,
    top: Annotated[int, Option(help="How many answers.")] = 10,
    **shared: Any,
) -> Steps:
    """Rank answers for the MASK in a text."""
    from jepalab.code.tools.fill import read_batch

    if (text is None) == (batch is None):
        raise InputError("give either a TEXT or --batch FILE")
    texts = read_batch(batch) if batch else {"the text": text or ""}
    results = code.fill_batch(run, texts, top=top, max_span=max_span, **shared)
    yield {"results": results} if batch else results[0]
    for name, result in zip(texts, results, strict=True):
        columns = {"score": "score", "text": "answer"}
        print_exhibit(Exhibit(f"Answers for {name}", result["candidates"], columns))


@command(app, "code check runs/mine src", "backend trust")
def check(
    run: RunFolder,
    paths: Paths,
    threshold: Annotated[float, Option(help="The least score to report; lower finds more.")] = 1,
    strict: Annotated[bool, Option("--strict", help="Exit with 1 if anything is found.")] = False,
    **shared: Any,
) -> Steps:
    """List tokens that look like slips, as file:line:col: message."""
    findings = code.check(run, paths, threshold=threshold, **shared)
    yield {"findings": findings}, strict and bool(findings)
    for one in findings:
        print(printable("{path}:{line}:{column}: {message} (score {score:.1f})".format(**one)))


@command(app, "code similar runs/mine src --to src/core.clj:12", "backend trust")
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
    **shared: Any,
) -> Steps:
    """List top-level forms that are alike, whatever their locals are called."""
    shared |= {"to": to, "top": top, "min_score": min_score, "min_tokens": min_tokens}
    yield {"pairs": (pairs := code.similar(run, paths, **shared))}
    for pair in pairs:
        print(printable("{a}: like {b} (score {score:.2f})".format(**pair)))
    if not pairs:
        print("No two forms are alike.")


@command(app, "code embed runs/mine src --out forms.npy", "force backend trust")
def embed(
    run: RunFolder,
    paths: Paths,
    out: Annotated[Path, Option(metavar="F.npy", help="Where the embeddings go.")],
    **shared: Any,
) -> Steps:
    """Write one embedding for each top-level form, and list the forms in that order."""
    embeddings, forms = code.embed(run, paths, out=out, **shared)
    yield {"forms": forms, "size": embeddings.shape[1], "out": str(out)}
    for form in forms:
        print(f"{printable(form['path'])}:{form['line']}")


@command(app, "code tokens src/core.clj")
def tokens(file: Annotated[Path, Argument(metavar="FILE", help="A Clojure file.")]) -> Steps:
    """Show what the reader sees, with lines and columns from 1."""
    yield {"tokens": (found := code.tokens(file))}
    print("".join(f"{x['line']}:{x['column']}\t{printable(x['text'])}\n" for x in found), end="")
