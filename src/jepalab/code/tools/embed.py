"""`embed`: a vector for each top-level form."""

from jepalab.arguments import checked
from jepalab.arrays import Floats
from jepalab.code.project import files
from jepalab.code.task import code_model
from jepalab.folders import AnyPath, Paths, as_paths
from jepalab.outputs import output
from jepalab.training.stored import Run, load
from jepalab.training.task import Record


@checked
def embed(
    run: AnyPath | Run,
    paths: Paths,
    *,
    out: AnyPath | None = None,
    force: bool = False,
    backend: str | None = None,
    trust: bool = False,
) -> tuple[Floats, list[Record]]:
    """One embedding [forms, size] for each top-level form, and each form's path and line."""
    target = None if out is None else output(out, [".npy"], force)
    model, forms, texts = code_model(load(run, backend, trust)), [], []
    for document in files.read_documents(as_paths(paths)):
        source, path = document.source, str(document.path)
        model.check_readable(path, source)
        forms += [{"path": path, "line": line} for line, _ in source.places(source.forms)]
        texts += source.form_tokens()
    embeddings = model.embed_forms(texts)
    if target:
        target.write_array(embeddings)
    return embeddings, forms
