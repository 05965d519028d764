"""`jepalab meter ...`"""

from collections.abc import Callable
from typing import Annotated, Any

from typer import Option

import jepalab
from jepalab import meter, words
from jepalab.cli.command import RunFolder, Steps, command, group
from jepalab.cli.output import print_exhibit, print_keys, progress_bar

app = group("Say what a latent is worth, beside plain baselines.", "meter encoder")

_CUBE = "dim passes leak input_scale preset data columns dates seed out force"


@command(app, "meter encoder --k 7 --k 5 --leak 1", _CUBE)
def encoder(
    ks: Annotated[
        list[int] | None, Option("--k", help="Code sizes, as 2**k. Default: the three largest.")
    ] = None,
    noise: Annotated[float, Option(metavar="SIGMA", help="The added noise's deviation.")] = 0.2,
    **shared: Any,
) -> Steps:
    """Does the reservoir keep a song and drop the noise on it?"""
    yield from _noise(meter.encoder(_take_encoder(shared), ks or (), noise=noise, **shared))


@command(app, "meter predictor --hop 64", f"k hop {_CUBE}")
def predictor(
    epochs: Annotated[int, Option(help="Full-batch steps.")] = 100, **shared: Any
) -> Steps:
    """Can an LCN predict one song's next code? Exits with 1 unless `ok`."""
    yield from _train(meter.predictor, epochs=epochs, **shared)


@command(app, "meter world --k 6 --recipe classic", f"k recipe epochs {_CUBE}")
def world(
    steps: Annotated[int | None, Option(help="For fast: another number of steps.")] = None,
    **shared: Any,
) -> Steps:
    """Can the next code of an unheard song be predicted? Exits with 1 unless `ok`."""
    yield from _train(meter.world, steps=steps, **shared)


@command(app, "meter compression --k 5 --passes 40", f"k recipe epochs {_CUBE}")
def compression(
    last_tanh: Annotated[
        bool | None, Option(help="For classic: end the decoder with tanh. Default: as published.")
    ] = None,
    **shared: Any,
) -> Steps:
    """How much of a field comes back from its code? Exits with 1 unless `ok`."""
    yield from _train(meter.compression, last_tanh=last_tanh, **shared)


@command(app, "meter code runs/first", "seed backend trust out force")
def code(run: RunFolder, **shared: Any) -> Steps:
    """Does renaming variables move a code run's embedding less than other code does?"""
    yield from _noise(meter.code(run, **shared))


def _take_encoder(options: dict[str, Any]) -> jepalab.Encoder:
    """Made of the options that describe it, which are taken out."""
    taken = {x: options.pop(x, None) for x in ("dim", "k", "passes", "leak", "input_scale")}
    given = {"k": taken["dim"] - 1} | {name: x for name, x in taken.items() if x is not None}
    return jepalab.Encoder.preset(options.pop("preset"), seed=options["seed"], **given)


def _noise(result: dict[str, Any]) -> Steps:
    yield result
    print_exhibit(words.noise_exhibit(result))
    for row in words.noise_rows(result):
        label = f"At k {row['k']}" if "k" in row else "Verdict"
        print(f"{label}: {words.explained(row['verdict'])}.")
    print()
    print_keys(result)


def _train(run: Callable[..., Any], **options: Any) -> Steps:
    chosen = _take_encoder(options)
    with progress_bar("preparing") as show:
        result = run(chosen, watch=lambda done, error: show(done, f"error {error:.4g}"), **options)
    yield result, not result["ok"]
    print_exhibit(words.error_exhibit(result))
    print(f"Verdict: {words.explained(result['verdict'])}.")
    if rival := words.better_baseline(result):
        print(f"A baseline beats the net: {rival}.")
    print("`ok` is not the score: it says that training helped and that zero is a worse guess.\n")
    print_keys(result)
