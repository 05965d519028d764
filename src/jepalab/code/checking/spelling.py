"""Names as words: which are English, and which two names could be taken for each other."""

import re
from collections.abc import Container
from functools import cache
from importlib.resources import files

from rapidfuzz.distance import OSA

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_TERMS = frozenset(files(__package__).joinpath("terms.txt").read_text().split())
_LONGEST = 64  # letters of a name that may hold a slip
_ENDINGS = ("ing", "ed", "er", "or", "ion", "ation", "al")


def words_of(name: str) -> list[str]:
    """`max`, `pool` and `size` for `max-pool-size`, `max_pool_size` and `maxPoolSize`."""
    return [word.lower() for word in _WORD.findall(name)]


@cache
def _english() -> Container[str]:
    from spellchecker import SpellChecker  # 0.3 s, which a clean file need not wait for

    words: Container[str] = SpellChecker().word_frequency.dictionary
    return words


def is_word(word: str) -> bool:
    """English, or a term of the web, of databases or of Clojure."""
    return word in _TERMS or word in _english()


def is_one_slip_from(name: str, meant: str) -> bool:
    """Names that differ by a number or a mark, such as `x2`, `nil?` or `parse*`, are meant to."""
    edits = 1 + (len(meant) > 11)
    letters = [re.sub(r"[^a-zA-Z-]", "", x) for x in (name, meant)]
    return (
        OSA.distance(name, meant, score_cutoff=edits) <= edits
        and letters[0] != letters[1]
        and len(letters[1]) > 2
    )


def stubs(name: str) -> set[str]:
    """The name, and it without each letter in turn. Names that are one edit apart share one."""
    letters = [at for at, x in enumerate(name[:_LONGEST]) if not x.isdigit()]
    return {name, *(name[:at] + name[at + 1 :] for at in letters)}


def is_coined(name: str, other: str) -> bool:
    """As `xmin` is beside `min` or `ymin`, and `catn` beside `cat`. That is seldom a slip."""
    return (
        (name[1:] == other and name[0] != other[0])
        or (name[:-1] == other and name[-1] not in (other[-1], "s"))
        or (name[1:] == other[1:] and len(name) > 3 and is_word(name[1:].removesuffix("s")))
    )


def is_plural_of(name: str, other: str) -> bool:
    """Or the other way round."""
    return name.endswith("s") != other.endswith("s") and gist(name) == gist(other)


def stem(word: str) -> str:
    """The same for `branch`, `branches` and `branching`."""
    word = re.sub(r"ies$", "y", word).removesuffix("s")
    for ending in _ENDINGS:
        if word.endswith(ending) and len(word) > len(ending) + 2:
            word = word.removesuffix(ending)
    return re.sub(r"([a-z])\1$", r"\1", word.removesuffix("e"))


def gist(name: str) -> tuple[str, ...]:
    """The same for names that differ by their words' endings, or by how those are joined."""
    return *map(stem, words_of(name)), re.sub(r"[\w?!-]", "", name)
