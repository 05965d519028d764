"""The child process in which a recipe trains, and then answers the harness's questions."""

import gc
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection

from jepalab.errors import InputError
from jepalab.machine import peak_memory_mb, processor, usable_cores
from jepalab.nn.backend import get_backend
from jepalab.training.learner import Learner
from jepalab.training.loop import Clock
from jepalab.training.recipe import Recipe

_FREE_SECONDS = 0.5  # of a recipe's own set-up; the rest comes out of its budget


def serve(line: Connection) -> None:
    """Each message is a stage that has been reached, and what goes with it."""
    task, script, seed, settings = line.recv()
    backend, own = get_backend(settings.backend), 0.0

    def timed[Result](work: Callable[[], Result]) -> Result:
        nonlocal own
        line.send(("set-up", own))
        began, result = time.perf_counter(), work()
        own += time.perf_counter() - began
        line.send(("compiling", None))
        return result

    recipe = timed(lambda: Recipe(script, task.preset(), {}, backend.is_cuda))
    recipe.require(task.functions)
    task.for_recipe(recipe)
    model = task.model(recipe, backend, seed)
    model.state = timed(model.first_state)

    spent = max(own - _FREE_SECONDS, 0) + task.fitting_seconds
    clock = Clock(None if settings.steps else settings.seconds, settings.steps, spent)
    learner = Learner([model], [task.batches(recipe, seed, backend.is_cuda)], clock)
    line.send(("training", None))
    began, used = time.perf_counter(), time.process_time()
    for _ in learner:
        pass
    facts = {
        "seconds": clock.seconds,
        "steps": clock.steps,
        "cores": (time.process_time() - used) / (time.perf_counter() - began),
        "device": f"{backend.device}, {usable_cores()} cores of {processor()}",
    }
    learner.hand_back()
    line.send(("scoring", facts | {"memory_mb": peak_memory_mb()}))
    while True:
        line.send(("answer", model.call(*line.recv())))


if __name__ == "__main__":
    gc.set_threshold(100_000)  # as in `cli.run`
    connection = Connection(int(sys.argv[1]))
    try:
        serve(connection)
    except (InputError, MemoryError) as error:
        connection.send(("error", str(error) or "out of memory"))
    except EOFError, ConnectionError:
        pass
