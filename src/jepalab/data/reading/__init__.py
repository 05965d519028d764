"""From files and arrays to items."""

import logging
from dataclasses import replace

from jepalab.data.items import Items, Layout, Reading
from jepalab.data.reading import series
from jepalab.data.reading.collecting import Collector
from jepalab.data.reading.sources import Sources
from jepalab.errors import InputError

log = logging.getLogger(__name__)


def read(sources: Sources, reading: Reading, like: Layout | None = None) -> Items:
    """In the layout `like`, or in the one that suits the data."""
    items = _read(sources, reading, like)
    log.info("%s: %s", sources.name, items.describe())
    return items


def _read(sources: Sources, reading: Reading, like: Layout | None) -> Items:
    found = Collector(sources)
    others = (
        ("window", "hop", "labels", "groups", "columns") if sources.kind == "images" else ("size",)
    )
    for name in (x for x in others if getattr(reading, x)):
        raise InputError(f"{sources.name} holds {sources.kind}, for which `{name}=` means nothing")
    if sources.kind == "series":
        return found.items(series.read(sources, reading, like, found))

    from jepalab.data.reading import images

    items = found.items(images.read(sources, reading.size, like, found))
    pixels, (*sides, channels) = items.inputs, items.layout.shape
    if like is None and channels == 3 and all((x == x[..., :1]).all() for x in pixels):
        grey = replace(items.layout, shape=(*sides, 1))
        return replace(items, layout=grey, inputs=pixels[..., :1].copy())
    return items
