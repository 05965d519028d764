"""The child process in which a recipe trains, and then answers the harness's questions."""

import sys
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from jepalab.code import files, loop, reader, training
from jepalab.code.recipe import Recipe
from jepalab.code.stored import Training
from jepalab.errors import InputError
from jepalab.machine import peak_memory_mb, processor, usable_cores

_FREE_SECONDS = 0.5  # of a recipe's own set-up; the rest comes out of its budget


def serve(line: Connection) -> None:
    """Each message is a stage that has been reached, and what goes with it."""
    job = line.recv()
    on_gpu = training.on_gpu(job["backend"])
    documents = [files.Document(Path(), reader.read(text), "training") for text in job["texts"]]

    own = 0.0

    def timed(work: Any) -> Any:
        nonlocal own
        line.send(("set-up", own))
        began, result = time.perf_counter(), work()
        own += time.perf_counter() - began
        line.send(("compiling", None))
        return result

    recipe = timed(lambda: Recipe(job["name"], job["source"], job["task"], {}, on_gpu))
    if recipe.ranks != bool(documents):
        raise InputError(
            f"{job['name']}: a recipe has `rank` if, and only if, its task is real code"
        )
    model, batcher = training.start(
        recipe, job["task"].replace("real", "mask"), documents, job["seed"], job["backend"]
    )
    model.state = timed(model.first_state)

    clock = Training(job["seconds"], None, seconds=max(own - _FREE_SECONDS, 0))
    marks: list[float] = []

    def ready() -> None:
        line.send(("training", None))
        marks.extend((time.perf_counter(), time.process_time()))

    loop.run_loop(loop.Trainee(model, batcher), clock, ready=ready)
    cores = (time.process_time() - marks[1]) / (time.perf_counter() - marks[0])
    facts = {
        "seconds": clock.seconds,
        "steps": clock.steps,
        "cores": cores,
        "device": f"{model.backend.device}, {usable_cores()} cores of {processor()}",
    }
    line.send(("scoring", facts | {"memory_mb": peak_memory_mb()}))
    while True:
        line.send(("answer", model.call(*line.recv())))


if __name__ == "__main__":
    connection = Connection(int(sys.argv[1]))
    try:
        serve(connection)
    except (InputError, MemoryError) as error:
        connection.send(("error", str(error) or "out of memory"))
    except (EOFError, ConnectionError):
        pass
