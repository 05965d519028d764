"""`meter code`: noise against content, for a stored run."""

from jepalab import runs
from jepalab.arguments import checked
from jepalab.code import renaming
from jepalab.code.task import code_task
from jepalab.folders import AnyPath
from jepalab.training.stored import Run, load
from jepalab.training.task import Record


@checked
def code(
    run: AnyPath | Run,
    *,
    seed: int = 0,
    backend: str | None = None,
    trust: bool = False,
    out: AnyPath | None = None,
    force: bool = False,
) -> Record:
    """Does renaming a variable move an embedding less than a change of content does?

    `rel` and its verdict for a run's embeddings, beside the untrained model and token counts.
    """
    with runs.claim_any(out, force, run.folder if isinstance(run, Run) else run) as writer:
        run = load(run, backend, trust)
        ours, blank = map(code_task(run).wrap, (run.model, run.model.untrained()))
        result = renaming.measure(ours.embed_forms, blank.embed_forms, seed)
        if writer:
            writer.keep("meter", result, meter="code")
    return result
