"""The code JEPA: masked-span and value prediction on Clojure. One function a command."""

from typing import TYPE_CHECKING

from jepalab.lazy import exports

if TYPE_CHECKING:
    from jepalab.code.alike import similar
    from jepalab.code.checking import check
    from jepalab.code.evaluation import evaluate
    from jepalab.code.queries import embed, fill, fill_batch
    from jepalab.code.reader import tokens
    from jepalab.code.stored import load
    from jepalab.code.synthetic import sample
    from jepalab.code.training import train

__all__ = [
    "check",
    "embed",
    "evaluate",
    "fill",
    "fill_batch",
    "load",
    "sample",
    "similar",
    "tokens",
    "train",
]
__getattr__ = exports(
    __name__,
    {
        "alike": ["similar"],
        "checking": ["check"],
        "queries": ["embed", "fill", "fill_batch"],
        "reader": ["tokens"],
        "evaluation": ["evaluate"],
        "stored": ["load"],
        "synthetic": ["sample"],
        "training": ["train"],
    },
)
