"""`jepalab record` and `play`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import jepalab
from jepalab.cli.command import RunFolder, Steps, command
from jepalab.cli.output import print_exhibit, print_keys, progress_bar
from jepalab.cli.training import named_value
from jepalab.data.episodes.wording import play_exhibit

app = typer.Typer()

Env = Annotated[str, Argument(metavar="ENV", help="maze, or a Gymnasium id, or MODULE:ID.")]
Options = Annotated[
    list[str] | None, Option("--option", metavar="NAME=VALUE", help="For the environment.")
]


def _parsed(options: list[str] | None) -> dict[str, Any]:
    return dict(named_value(one, "--option") for one in options or [])


@command(app, "record maze --out maze.npz", "seed force")
def record(
    env: Env,
    out: Annotated[Path, Option(metavar="F.npz", help="Where the episodes go.")],
    episodes: Annotated[int, Option(help="How many.")] = 400,
    steps: Annotated[int, Option(help="The most in an episode.")] = 100,
    pixels: Annotated[bool, Option("--pixels", help="Pictures in place of vectors.")] = False,
    size: Annotated[int, Option(metavar="PIXELS", help="Shrink pictures to this side.")] = 64,
    options: Options = None,
    **shared: Any,
) -> Steps:
    """Write episodes of random play in an environment, to train a world model on."""
    shared |= {"episodes": episodes, "steps": steps, "pixels": pixels, "size": size}
    with progress_bar("recording") as show:
        shared |= {"options": _parsed(options), "watch": lambda done: show(done, "recording")}
        result = jepalab.record(env, out=out, **shared)
    yield result
    print_keys(result)


@command(app, "play runs/maze maze --out maze.gif", "seed force backend trust")
def play(
    run: RunFolder,
    env: Env,
    goal: Annotated[
        Path | None, Option(metavar="FILE", help="A picture or .npy. Default: random frames.")
    ] = None,
    trials: Annotated[int, Option(help="How many.")] = 50,
    steps: Annotated[int, Option(help="The most in a trial.")] = 150,
    tolerance: Annotated[float, Option(help="How near is near enough, in deviations.")] = 0.2,
    options: Options = None,
    out: Annotated[
        Path | None, Option(metavar="F.gif", help="An animation. Default: play.gif, of pictures.")
    ] = None,
    **shared: Any,
) -> Steps:
    """Steer an environment to goals, and give the success rate beside random actions."""
    loaded = jepalab.load(run, shared.pop("backend"), shared.pop("trust"))
    sees_pictures = loaded.task.kind == "episodes" and loaded.problem.form.is_picture
    shared |= {"out": out or (Path("play.gif") if sees_pictures else None), "goal": goal}
    shared |= {"trials": trials, "steps": steps, "tolerance": tolerance}
    with progress_bar("playing") as show:
        shared |= {"options": _parsed(options), "watch": lambda done: show(done, "playing")}
        result = jepalab.play(loaded, env, **shared)
    yield result
    print_exhibit(play_exhibit(result))
    print_keys(result)
