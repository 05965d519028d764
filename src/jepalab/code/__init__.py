"""The code JEPA: masked-span and value prediction on Clojure. One function a command."""

from typing import TYPE_CHECKING

from jepalab.lazy import exports

if TYPE_CHECKING:
    from jepalab.code.reader import tokens as tokens
    from jepalab.code.synthetic.sampling import sample as sample
    from jepalab.code.tools.check import check as check
    from jepalab.code.tools.embed import embed as embed
    from jepalab.code.tools.fill import fill as fill, fill_batch as fill_batch
    from jepalab.code.tools.similar import similar as similar
    from jepalab.training.results import evaluate as evaluate
    from jepalab.training.stored import load as load
    from jepalab.training.trainer import train as train

__getattr__ = exports(__name__)
