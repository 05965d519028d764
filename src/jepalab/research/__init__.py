"""The research loop: plan, edit, run, keep or discard. One function a command."""

from typing import TYPE_CHECKING

from jepalab.lazy import exports

if TYPE_CHECKING:
    from jepalab.research.agent import loop
    from jepalab.research.creation import init
    from jepalab.research.harness import Spread
    from jepalab.research.standing import finish, status
    from jepalab.research.trial import try_edit

__all__ = ["Spread", "finish", "init", "loop", "status", "try_edit"]
__getattr__ = exports(
    __name__,
    {
        "agent": ["loop"],
        "creation": ["init"],
        "harness": ["Spread"],
        "standing": ["finish", "status"],
        "trial": ["try_edit"],
    },
)
