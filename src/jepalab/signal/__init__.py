"""Anomalies and forecasts for the user's own signals. One function a command."""

from typing import TYPE_CHECKING

from jepalab.lazy import exports

if TYPE_CHECKING:
    from jepalab.signal.codes import encode
    from jepalab.signal.findings import anomalies
    from jepalab.signal.forecasting import forecast
    from jepalab.signal.many import each
    from jepalab.signal.pump import example
    from jepalab.signal.stored import fit

__all__ = ["anomalies", "each", "encode", "example", "fit", "forecast"]
__getattr__ = exports(
    __name__,
    {
        "codes": ["encode"],
        "findings": ["anomalies"],
        "forecasting": ["forecast"],
        "many": ["each"],
        "pump": ["example"],
        "stored": ["fit"],
    },
)
