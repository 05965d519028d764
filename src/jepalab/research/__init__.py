"""The research loop: plan, edit, run, keep or discard. One function a command."""

from typing import TYPE_CHECKING

from jepalab.lazy import exports

if TYPE_CHECKING:
    from jepalab.research.agent import loop as loop
    from jepalab.research.creation import init as init
    from jepalab.research.runners import Spread as Spread
    from jepalab.research.standing import finish as finish, status as status
    from jepalab.research.trial import try_edit as try_edit

__getattr__ = exports(__name__)
