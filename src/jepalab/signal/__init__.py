"""Anomalies and forecasts for the user's own signals. One function a command."""

from typing import TYPE_CHECKING

from jepalab.lazy import exports

if TYPE_CHECKING:
    from jepalab.signal.codes import encode as encode
    from jepalab.signal.detection.findings import anomalies as anomalies
    from jepalab.signal.detection.fitting import fit as fit
    from jepalab.signal.detection.monitor import Monitor as Monitor, watch as watch
    from jepalab.signal.frames import to_frame as to_frame
    from jepalab.signal.many import each as each
    from jepalab.signal.prediction.forecasts import forecast as forecast
    from jepalab.signal.pump import example as example

__getattr__ = exports(__name__)
